"""Cost, the replay of a pool's history, and charts that outlast the controller."""

import json
import re
import signal
import subprocess

import pytest

from tests.page.site import TOGETHER
from tests.support.stores import sql
from tests.support.waiting import until

pytestmark = TOGETHER

COST, WHAT_IF = '[aria-label="Cost"]', '[aria-label="What if"]'
POOLS = {
    "solvers": {"kind": "jobs", "max_replicas": 3, "price": 3600},
    "vanishes": {
        "run": "exec sleep 600",
        "max_replicas": 1,
        "rules": [{"type": "event", "name": "load", "target": 1}],
    },
}


def test_cost_a_replay_and_the_charts_after_a_kill(own_site, browser):
    site = own_site
    site.write(json.dumps({"pools": POOLS}))
    site.up()
    site.sign_in(browser)
    browser.shows("No worker has run", COST)
    site.client.event("load", 1)
    job = {"project": "<b>wing", "task_definition": "solve", "command": ["sleep", "1"]}
    site.client.wait(site.client.submit([job] * 3))
    site.wait_for(0, "solvers")
    until(lambda: len(list(site.client.history("solvers"))) > 0)
    query = "SELECT 1 FROM chart_pieces WHERE owner = 'solvers' AND curve LIKE '%replicas%'"
    until(lambda: sql(site.state / "state.db", query))
    until(lambda: site.client.cost(pool="vanishes")["total"]["worker_seconds"])
    assert site.client.cost()["total"]["estimated_seconds"] == 0
    spent = site.client.cost()["total"]["cost"]
    site.stop(signal.SIGKILL)
    # The worker ends while no controller runs, and nothing is left to say when.
    site.close()
    for path in site.state.glob("lifetimes/vanishes-*"):
        path.unlink()
    site.up()
    seconds = until(lambda: site.client.cost()["total"]["estimated_seconds"])
    note = r"note: ([\d.]+) worker-hours are estimated, since workers ended unobserved\n"
    command = site.spawn(site.command, "cost", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    printed, _ = command.communicate(timeout=120)
    [hours] = re.findall(note, printed)
    assert float(hours) == pytest.approx(seconds / 3600, rel=0.01)

    site.sign_in(browser)
    browser.use("button", "15d")
    browser.shows(f"{spent:.2f}", f"{COST} .figures")
    shown = "< 0.001" if seconds < 3.6 else "0."
    browser.shows(f"of which {shown}", f"{COST} .figures small")
    assert re.search(r"Worker-hours\s.+\sof which [<\d. ]+ estimated", browser.texts(COST)[0])
    browser.use(f"{COST} button", "Projects")
    browser.shows("<b>wing", f"{COST} tbody")
    browser.go("/pools/solvers?span=1296000")
    browser.shows("all the time", COST)
    until(lambda: "V0" in browser.run("document.querySelector('path.between').getAttribute('d')"))

    def replay(**fields):
        for name, text in fields.items():
            browser.focus(f"input[name={name}]")
            browser.run("document.activeElement.select()")
            browser.type(text)
        browser.press("Enter")

    replay(wait="soon")
    browser.shows("must be a duration", WHAT_IF)
    replay(wait="1s", most="1")
    browser.shows("simulations of the 3 requests or jobs", WHAT_IF)
    rows = {label: cells for label, *cells in browser.rows(WHAT_IF)}
    assert browser.texts(f"{WHAT_IF} thead th")[1:4] == ["As it is", "Changed", "Difference"]
    assert rows["Most workers"][:3] == ["3", "1", "\N{MINUS SIGN}2"]
    assert {"Cost", "Began within 1s", "99% began within"} <= rows.keys()
    assert site.client.pool("solvers")["max_replicas"] == 3
