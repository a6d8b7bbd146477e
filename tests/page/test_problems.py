"""The page, `status` and the metrics say the same about what is wrong."""

import contextlib
import json
import os
import re
import signal
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

from tests.page.site import TOGETHER
from tests.support.waiting import until

pytestmark = TOGETHER

LONG = "a-pool-whose-name-is-so-long-that-only-its-end-tells-it-"
FAILS = """
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(500)
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
TALKS = """
import contextlib, itertools, time
from ebbtide.worker import hold
with contextlib.ExitStack() as stack:
    for n in range(8):
        stack.enter_context(hold(f"task-{n}"))
    for n in itertools.count():
        print("line", n, flush=True)
        time.sleep(0.1 * (n > 600))
"""
ON_LOAD = {"max_replicas": 1, "rules": [{"type": "event", "name": "load", "target": 1}]}
BROKEN = {"type": "command", "name": "lag", "run": "exit 3", "target": 1}
POOLS = {
    LONG + "crashes": {"run": "exit 7", **ON_LOAD},
    LONG + "returns": {"run": "sleep 0.3", **ON_LOAD},
    "blind": {"run": "work", "max_replicas": 1, "rules": [BROKEN]},
    "api": {
        "kind": "service",
        "run": [sys.executable, "-c", FAILS],
        "listen": "127.0.0.1:0",
        "max_replicas": 1,
    },
    "full": {
        "kind": "service",
        "run": "work",
        "listen": "127.0.0.1:0",
        "max_replicas": 0,
        "max_queue": 0,
    },
    "cramped": {
        "kind": "shards",
        "run": "work",
        "capacity": 1,
        "max_replicas": 0,
        "tenants": {"big": {"vreplicas": 2}},
    },
    "consumers": {
        "kind": "shards",
        "run": "work",
        "capacity": 1,
        "max_replicas": 0,
        "tenants": {"t": {"vreplicas": 0, "max_vreplicas": 1, "rules": [BROKEN]}},
    },
    "solvers": {"kind": "jobs", "applications": ["mesh"], "max_replicas": 1},
    "talker": {"run": [sys.executable, "-c", TALKS], "min_replicas": 1, "max_replicas": 1},
}


def test_a_bad_day(own_site, browser, tmp_path):
    site, page, client = own_site, browser, own_site.client
    site.write(json.dumps({"pools": POOLS}))
    site.up()
    client.event("load", 1)
    client.submit(
        [{"project": "wing", "task_definition": "t", "command": ["true"], "applications": ["x"]}]
    )
    # A link that was opened while signed out leads to its own view after the sign-in.
    page.open(f"{site.url}/#/pools/blind")
    page.shows("Sign in", "h1")
    page.open(f"{site.url}/#code={site.new_code()}")
    page.shows("Rule lag is unavailable", "[aria-label=Problems]")
    page.shows("no source of holds", "[aria-label=Warnings]")
    assert page.keys("main")["Demand"] == "unknown"

    def send_requests(pool, charted):
        page.go(f"/pools/{pool}")
        page.shows(pool, "h1")
        url = until(lambda: client.pool(pool)["details"]["url"])

        def is_charted():
            with contextlib.suppress(HTTPError):
                urlopen(url, timeout=60)
            return re.search("[1-9]", page.keys("[aria-label=Requests]").get(charted, ""))

        until(lambda: is_charted() and client.pool(pool)["problems"])

    send_requests("api", "Failed each second")
    send_requests("full", "Refused each second")
    page.shows("requests, because its queue was full.", "[aria-label=Problems]")

    page.go("/?show=problems")
    expected = {
        LONG + "crashes": ("crash_loop", "keep failing, with"),
        LONG + "returns": ("crash_loop", "restarts in"),
        "blind": ("failing_rule", "Rule lag is unavailable"),
        "api": ("failing_requests", "failed with a 5xx status"),
        "full": ("failing_requests", "It refused"),
        "cramped": ("stuck_work", "Tenant 'big' has no place for 2 vreplicas, because"),
        "consumers": ("failing_rule", "Rule lag of tenant 't' is unavailable"),
        "solvers": ("stuck_work", "'wing/t' has 1 pending job, but no pool can run it"),
    }
    for name, (_, text) in expected.items():
        until(lambda name=name, text=text: text in page.row(name)[-1])
    assert page.row("blind")[2] == "unknown"
    names = "[...document.querySelectorAll('tbody th .name')]"
    assert page.run(f"{names}.every((name) => name.scrollWidth <= name.clientWidth)")
    printed = " ".join(site.run("status").split())
    assert all(text in printed for _, text in expected.values())
    assert printed.count("Rule lag is unavailable") == 1
    series = re.compile(r'ebbtide_problem{pool="(.*)",type="(.*)"}')
    types = {(name, type) for name, (type, _) in expected.items()}
    until(lambda: set(series.findall(site.ask("GET", "/metrics", site.token)[1])) == types)
    client.event("load", 0)
    until(lambda: LONG not in page.texts("[aria-label=Pools]")[0])

    page.go("/pools/solvers")
    page.shows("solvers", "h1")
    # Both clicks carry their own time, so that a slow machine cannot part them.
    click = """{
        const event = new MouseEvent("click", {detail: 1, screenX: 9, screenY: 9});
        Object.defineProperty(event, "timeStamp", {value: %d});
        document.querySelector(".title .aside > button").dispatchEvent(event);
    }"""
    page.run(click % 0)
    page.shows("Resume", "button")
    page.run(click % 350)
    page.focus("input[name=replicas]")
    page.type("1")
    page.press("Enter")
    page.shows("solvers may have at most 1 worker", ".notice")
    page.shows("at most 1", ".title")
    assert [url for url in page.requests if url.endswith("/resume")] == []

    page.look(height=400)
    page.go("/pools/talker")
    page.use("button", "and 3 more")
    until(lambda: len(page.texts(".hold")) == 8)
    page.use("[aria-label=Workers] a")
    until(lambda: any("line 0\n" not in text for text in page.texts("pre.output")))
    page.run("document.querySelector('pre.output').scrollTop = 100")
    page.shows("held back", "dialog footer")
    [held], asked = page.texts("pre.output"), len(page.requests)
    until(lambda: page.run("1") and sum("/logs" in url for url in page.requests[asked:]) >= 2)
    assert page.texts("pre.output") == [held] and "line 0\n" not in held
    page.use("button", "Earlier lines")
    page.shows("line 0\n", "pre.output")
    page.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path / "saved"))
    page.use("button", "Download")
    [saved] = until(lambda: list(tmp_path.glob("saved/*.txt")))
    until(lambda: saved.read_text().startswith("line 0\n"))
    page.use("button", "Follow")
    until(lambda: "line 0\n" not in page.texts("pre.output")[0])

    page.press("Escape")
    [talker] = site.workers("talker")
    os.kill(talker["pid"], signal.SIGKILL)
    page.shows(
        f"Worker {talker['id']} got SIGKILL from something other than Ebbtide while it held 'task-",
        "[aria-label=Problems]",
    )
    page.shows("and 5 more, so work may have been lost", "[aria-label=Problems]")


def test_a_rollback_is_shown(own_site, browser):
    def deploy(run):
        pool = {"run": run, "min_replicas": 1, "max_replicas": 1}
        site.write(json.dumps({"pools": {"p": pool}}))

    site = own_site
    deploy("exec sleep 600")
    site.up()
    [good] = site.wait_for(1, state="ready")
    site.sign_in(browser)
    deploy("exec sleep 601")
    site.wait_for(0, id=good["id"])
    site.run("rollback", "p")
    browser.shows("rolled back", "[aria-label=Pools] .badge")
    browser.go("/pools/p")
    browser.shows("rolled back", ".title .badge")
    browser.shows("was rolled back", "[aria-label=Problems]")
