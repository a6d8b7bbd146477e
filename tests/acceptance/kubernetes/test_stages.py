"""A dask pool whose scheduler and workers are pods."""

import shutil
import sys

from tests.support.project import ROOT
from tests.support.servers import free_port
from tests.support.waiting import until


def test_the_example_runs_on_pods_and_its_scheduler_outlives_the_controller(cluster, project):
    shutil.copytree(ROOT / "examples" / "stages", project.directory, dirs_exist_ok=True)
    project.environment |= {"BACKEND": "kubernetes", "IMAGE": cluster.image(extra="dask")}
    listen = "--listen", f"{cluster.host}:{free_port(cluster.host)}"
    project.up(*listen)
    before = until(lambda: (d := project.client.pool("etl")["details"])["address"] and d, 120)
    assert project.stop() == 0
    project.up(*listen)

    assert project.spawn(sys.executable, "pipeline.py").wait(180) == 0
    project.wait_for(0, "etl")
    pool = project.client.pool("etl")
    assert {(each["group"], each["state"]) for each in pool["ended"]} == {
        ("default", "stopped"),
        ("gpu", "stopped"),
    }
    assert pool["details"]["address"] == before["address"]
    until(lambda: [p["metadata"]["name"] for p in cluster.get("pods")] == [before["scheduler"]])
