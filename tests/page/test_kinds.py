"""What each kind adds to a pool's view."""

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
    assert page.dialogs.pop() == f"Cancel the 2 unfinished jobs of {HOSTILE}/t?"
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


def test_tenants_by_zone_and_worker(site, page):
    site.client.set_tenant("consumers", "__proto__", 2)
    page.go("/pools/consumers")
    until(lambda: page.row("__proto__")[1:5] == ["2", "2", "1", "1"])
    assert page.texts(".grid th[scope=colgroup]") == ["east", "west"]

    site.client.set_tenant("consumers", HOSTILE, 5, config={"topic": HOSTILE})
    until(lambda: page.row(HOSTILE)[1:5] == ["5", "4", "2", "2"])
    assert page.row(HOSTILE)[5].startswith("1")
    assert page.texts(".grid tfoot .cell") == ["3/3", "3/3"]
    page.use(".grid a", HOSTILE)
    page.shows("<img src=x", "dialog pre")
    assert (
        page.texts("dialog .sentences li") == site.client.explain("consumers", HOSTILE)["reasons"]
    )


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
