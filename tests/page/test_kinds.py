"""What each kind adds to a pool's view."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import distributed

from ebbtide.dask import Cluster, with_resources
from tests.page.site import HOSTILE, TOGETHER
from tests.support.waiting import until

pytestmark = TOGETHER


def test_a_service_shows_its_waits_and_rates(site, page):
    page.go("/pools/api")
    url = until(lambda: site.client.pool("api")["details"]["url"])
    page.shows(url, "[aria-label=Requests]")
    page.shows("99% are to begin within 2s")

    site.client.pause("api", 0)
    site.wait_for(0, "api")
    with ThreadPoolExecutor() as threads:
        try:
            reply = threads.submit(lambda: urlopen(url).status)
            until(lambda: page.keys("[aria-label=Requests]")["Each second"] != "0")
            until(lambda: page.keys("[aria-label=Requests]")["Waiting"] == "1")
            until(lambda: page.keys("[aria-label=Requests]")["Longest wait"] != "0s")
        finally:
            site.client.resume("api")
    assert reply.result() == 204
    page.shows("give or take", ".figures")


def test_jobs_by_project_with_output_cancel_and_retry(site, page):
    def submit(script, project=HOSTILE):
        command = ["sh", "-c", script, HOSTILE]
        [id] = site.client.submit(
            [{"project": project, "task_definition": "t", "command": command}]
        )
        return id

    def state(id):
        return site.client.job(id)["state"]

    flaky = submit('echo "said $0"; test -e mended')
    site.client.wait([flaky])
    long, *others = (submit("exec sleep 600") for _ in range(3))
    until(lambda: state(long) == "running")
    site.client.set_project("bystander", paused=True)
    bystander = submit("true", "bystander")
    page.go("/pools/solvers")
    until(lambda: page.row(HOSTILE)[2:7] == ["2", "1", "0", "1", "0"])

    page.use("[aria-label=Jobs] a", str(long))
    page.shows("running", "dialog h2")
    page.use("dialog button", "Cancel")
    page.shows("cancelled", "dialog h2")
    page.press("Escape")
    until(lambda: page.row(HOSTILE)[6] == "1")
    page.use("[aria-label=Projects] tr:has([title^='<']) button", "Cancel all")
    assert site.client.wait([long, *others]) == dict.fromkeys([long, *others], "cancelled")
    assert page.dialogs.pop().startswith(f"Cancel the 2 unfinished jobs of {HOSTILE}/t?")
    assert state(bystander) == "pending"

    page.use("[aria-label=Projects] a", HOSTILE)
    until(lambda: len(page.rows("[aria-label=Jobs]")) == 4)
    page.use("[aria-label=Jobs] button", "Failed")
    until(lambda: [row[0] for row in page.rows("[aria-label=Jobs]")] == [str(flaky)])
    page.use("[aria-label=Projects] tr:has([title^='<']) button", "Retry failed")
    page.shows("Retrying 1 job.", ".notice")
    assert site.client.wait([flaky]) == {flaky: "failed"}

    page.use("[aria-label=Jobs] a", str(flaky))
    page.shows(f"said {HOSTILE}", "dialog .output")
    site.touch("mended")
    page.use("dialog button[aria-disabled=false]", "Retry")
    page.shows("succeeded", "dialog h2")
    site.client.cancel(bystander)


def test_a_study_shows_its_pools_jobs_with_their_dependencies_and_results(own_site, browser):
    site, page, client = own_site, browser, own_site.client
    other = {"kind": "jobs", "mode": "deployment", "application": "x", "max_replicas": 0}
    site.write(json.dumps({"pools": {"p": {"kind": "jobs", "max_replicas": 1}, "q": other}}))
    site.up()

    def job(name, script, *arguments, **keys):
        command = ["sh", "-c", script, *arguments]
        return {"project": "wing", "task_definition": name, "command": command, **keys}

    def states():
        return [each["state"] for each in client.jobs("wing", "queue")]

    result = json.dumps({HOSTILE: -1.5, "__proto__": [HOSTILE]})
    solve = 'echo "$0" > "$EBBTIDE_RESULT"; exit $1'
    ids = client.submit(job("solve", solve, result, n, parameters={"n": n}) for n in (0, 1))
    client.wait(client.submit([job("sum", ":", after=ids)]))
    client.submit([job("elsewhere", ":", applications=["x"])])
    site.sign_in(page)
    page.go("/pools/p?project=wing")
    until(lambda: [row[0] for row in page.rows("[aria-label=Jobs]")] == ["3", "2", "1"])
    assert "elsewhere" not in page.texts("[aria-label=Projects]")[0]
    page.go("/pools/p?project=wing&definition=solve")
    until(lambda: len(page.rows("[aria-label=Results]")) == 2)
    rows = [[*row[:3], *row[4:]] for row in page.rows("[aria-label=Results]")]
    values = ["-1.5", json.dumps([HOSTILE], ensure_ascii=False)]
    assert rows == [["1", "0", "succeeded", *values], ["2", "1", "failed", *values]]
    page.go("/pools/p?job=3")
    page.shows("It depends on job 2, which failed.", "dialog .problems")
    page.use("dialog [aria-label='Depends on'] a", "2")
    page.shows("blocked", "dialog [aria-label='Needed by']")
    page.press("Escape")

    client.submit([job("queue", "exec sleep 600")] * 4)
    page.go("/pools/p?project=wing&definition=queue&state=pending")
    until(lambda: len(page.rows("[aria-label=Jobs]")) == 3 and states()[0] == "running")
    # Both clicks carry their own time, so that a slow machine cannot part them.
    click = """{
        const event = new MouseEvent("click", {detail: 1, screenX: 9, screenY: 9});
        Object.defineProperty(event, "timeStamp", {value: %d});
        document.querySelector("[aria-label=Jobs] tbody button:last-child").dispatchEvent(event);
    }"""
    page.run(click % 0)
    until(lambda: len(page.rows("[aria-label=Jobs]")) == 2)
    page.run(click % 350)
    line = "[aria-label=Projects] tr:has([title=queue]) button[aria-disabled=false]"
    page.use(line, "Cancel pending")
    page.shows("Cancelled 2 jobs.", ".notice")
    assert page.dialogs.pop() == "Cancel the 2 jobs of wing/queue that are not running?"
    assert states() == ["running", *["cancelled"] * 3]
    page.use(line, "Retry cancelled")
    page.shows("Retrying 3 jobs.", ".notice")
    assert client.job(8)["due_at"] > client.job(8)["submitted_at"]
    page.use(line, "Cancel all")
    page.shows("Cancelled 4 jobs.", ".notice")
    assert page.dialogs.pop().endswith("? This stops 1 running job.")


def test_tenants_by_zone_and_worker(site, page):
    site.client.set_tenant("consumers", "__proto__", 2)
    page.go("/pools/consumers")
    until(lambda: page.row("__proto__")[1:5] == ["2", "2", "1", "1"])
    assert page.texts(".grid th[scope=colgroup]") == ["east", "west"]

    site.client.set_tenant("consumers", HOSTILE, 5, config={"topic": HOSTILE})
    until(lambda: page.row(HOSTILE)[1:5] == ["5", "4", "2", "2"])
    assert page.row(HOSTILE)[5].startswith("1")
    assert page.texts(".grid tfoot .cell") == ["3/3", "3/3"]
    workers = sorted(worker["id"] for worker in site.workers("consumers"))
    assert sorted(page.texts(".grid thead tr + tr th")) == workers

    # The draining worker has nowhere to hand its vreplicas, so it still runs them.
    site.client.pause("consumers", 1)
    page.shows("dashed outline")
    assert page.texts(".grid tfoot .cell") == ["3/3", "3/3"]
    assert "(leaving consumers-" in site.run("tenants", "list", "consumers")
    site.client.resume("consumers")
    until(lambda: page.row(HOSTILE)[1:5] == ["5", "4", "2", "2"] and not page.texts(".leaving"))
    page.use(".grid a", HOSTILE)
    page.shows("<img src=x", "dialog pre")
    until(
        lambda: (
            page.texts("dialog .sentences li")
            == site.client.explain("consumers", HOSTILE)["reasons"]
        )
    )
    page.press("Escape")

    # A zone with several workers has a total, which counts that zone alone.
    site.client.set_tenant("consumers", HOSTILE, 10, config={"topic": HOSTILE})
    site.client.pause("consumers", 4)
    until(lambda: page.texts(".grid tfoot .cell") == ["3/3", "3/3", "6/6"] * 2)
    assert page.texts(".grid thead tr + tr th")[2::3] == ["Total", "Total"]
    for tenant in (HOSTILE, "__proto__"):
        cells = [int(text or 0) for text in page.row(tenant)[3:9]]
        assert cells[2::3] == [sum(cells[:2]), sum(cells[3:5])]
    site.client.set_tenant("consumers", HOSTILE, 4, config={"topic": HOSTILE})
    site.client.resume("consumers")


def test_stages_have_a_lane_for_each_profile(site, page):
    page.go("/pools/etl")
    with (
        Cluster.connect("etl", state=site.directory / ".ebbtide") as cluster,
        distributed.Client(cluster) as client,
    ):
        page.shows("with 1 client")
        # Paused, the pool shows the demand without the cost of a worker.
        site.client.pause("etl")
        tasks = client.map(with_resources(abs, "gpu"), range(3))
        page.shows("gpu 1", ".lane")
        until(lambda: page.keys(".lane:last-of-type")["Demand"] == "3")
        assert page.keys(".lane:first-of-type")["Ready to run"] == "3"
        client.cancel(tasks)
