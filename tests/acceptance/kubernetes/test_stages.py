"""A dask pool whose scheduler and workers are pods."""

import shutil
import sys
from contextlib import ExitStack
from urllib.request import urlopen

from tests.keda import crds
from tests.keda.client import DistantKeda
from tests.support.project import ROOT
from tests.support.servers import free_port
from tests.support.waiting import until

ONE_TASK = """
import distributed
from ebbtide.dask import Cluster, task_resources, with_resources

with distributed.Client(Cluster.connect("etl")) as client:
    future = client.submit(with_resources(task_resources, "gpu"))
    assert future.result()["gpu"].addresses == ["0"]
"""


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
    entrance = project.client._request("GET", "/v1/page/pools/etl/dashboard")["path"]
    with urlopen(f"http://{listen[1]}/{entrance}", timeout=120) as dashboard:
        assert b"statics/css/status.css" in dashboard.read()
    until(lambda: [p["metadata"]["name"] for p in cluster.get("pods")] == [before["scheduler"]])


def test_behind_keda_each_group_is_scaled_by_its_own_object(cluster, project):
    """The test plays KEDA and its HPA."""
    crds.install(cluster)
    shutil.copytree(ROOT / "examples" / "stages", project.directory, dirs_exist_ok=True)
    project.environment |= {"BACKEND": "keda", "IMAGE": cluster.image(extra="dask")}
    own, scalers = (f"{cluster.host}:{free_port(cluster.host)}" for _ in range(2))
    project.up("--listen", own, "--keda-listen", scalers)
    kedas, counts, groups = {}, {}, set()

    def play_keda():
        for thing in cluster.get("scaledobjects"):
            metadata = thing["spec"]["triggers"][0]["metadata"]
            if (name := thing["spec"]["scaleTargetRef"]["name"]) not in kedas:
                kedas[name] = stack.enter_context(DistantKeda(metadata))
            count = kedas[name].poll()
            if isinstance(count, int) and count != counts.get(name, 0):
                cluster.kubectl("scale", "deployment", name, f"--replicas={count}")
                counts[name] = count
                groups.add(metadata["group"])

    program = project.spawn(sys.executable, "-c", ONE_TASK)
    with ExitStack() as stack:
        until(lambda: play_keda() or program.poll() is not None, 180)
        assert program.returncode == 0
        until(lambda: play_keda() or not project.workers("etl"), 120)
    assert {"scheduler", "gpu"} <= groups and sum(counts.values()) == 1
