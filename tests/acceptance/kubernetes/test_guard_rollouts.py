"""The guard against each kind of rollout, against KEDA's HPA, and with pods that will not stop."""

import contextlib
import json

from tests.acceptance.kubernetes.test_guard import causes
from tests.acceptance.kubernetes.test_keda import LOAD, Behind
from tests.support.browser import Browser
from tests.support.pods import RUN, tell, workload
from tests.support.relay import Relay
from tests.support.waiting import until

USUAL = {"max_replicas": 4, "downscale_delay": 0, "rules": LOAD}
FINISHING = """
import signal, threading
signal.signal(signal.SIGTERM, lambda *_: exit())
threading.Event().wait()
"""


def run(pool, workloads, **more):
    """Starts a pool with one ready pod for each workload. `more` has further keys, by pool."""
    pool.cluster.apply(*workloads)
    targets = [{"kind": each["kind"], "name": each["metadata"]["name"]} for each in workloads]
    pools = {target["name"]: {"workload": target} for target in targets}
    pools = {name: USUAL | pools.get(name, {}) | more.get(name, {}) for name in pools | more}
    pool.project.write(json.dumps({"backend": "kubernetes", "pools": pools}))
    pool.up()
    pool.load(1)
    return {name: pool.project.wait_for(1, name, state="ready")[0] for name in pools}


def uids(cluster):
    return {pod["metadata"]["uid"] for pod in cluster.get("pods")}


def test_every_kind_of_rollout_waits_for_the_hold_and_then_ends(guarded, tmp_path):
    pool, cluster, image = guarded, guarded.cluster, guarded.cluster.image(bare=True)
    recreate, in_place = (workload("Deployment", n, image, None) for n in ("recreate", "in-place"))
    recreate["spec"]["strategy"] = {"type": "Recreate"}
    in_place["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    probe = {"path": "/ready", "timeout": 10}
    created = {"image": image, "run": RUN, "shape": "deployment", "readiness_probe": probe}
    workloads = [recreate, in_place, workload("StatefulSet", "stateful", image, None)]
    old = run(pool, workloads, created=created)
    for worker in old.values():
        tell(worker, "hold")
    before = uids(cluster)

    cluster.kubectl("rollout", "restart", "deployments,statefulsets")
    until(lambda: all(causes(pool, name)[old[name]["id"]] == "rollout" for name in old))
    assert {worker["id"] for worker in old.values()} <= pool.pods()
    with (
        Relay((cluster.host, int(pool.address.rpartition(":")[2]))) as forwarded,
        contextlib.closing(Browser(tmp_path / "chromium")) as page,
    ):
        code = pool.project.json("page")["link"].partition("#")[2]
        page.open(f"http://127.0.0.1:{forwarded.port}/#{code}")
        until(lambda: all("rollout waits" in page.row(name)[-1] for name in old))
        page.go("/pools/stateful")
        page.shows("A rollout waits for the work of 1 old worker: stateful-0", ".decision")
    for worker in old.values():
        tell(worker, "drop")
    until(lambda: not before & uids(cluster))
    for name in old:
        pool.project.wait_for(1, name, state="ready")
    assert len(pool.pods()) == len(old)
    assert "scale-in" not in pool.project.log


def test_a_long_grace_period_is_not_shortened_and_is_only_the_workers(guarded):
    pool, cluster, image = guarded, guarded.cluster, guarded.cluster.image(bare=True)
    slow, tied = (workload("Deployment", name, image, None) for name in ("slow", "tied"))
    spec = slow["spec"]["template"]["spec"]
    spec["terminationGracePeriodSeconds"] = 2
    spec["containers"][0]["env"] = [{"name": "STUBBORN", "value": "yes"}]
    # As a process 1, neither sidecar takes SIGTERM, and the second cannot be killed from inside.
    tied["spec"]["template"]["spec"] = {
        "terminationGracePeriodSeconds": 1,
        "containers": [
            {"name": "app", "image": image, "command": ["python", "-c", FINISHING]},
            {"name": "ordinary", "image": image, "command": ["sh", "-c", "sleep 999; exit"]},
        ],
        "initContainers": [
            {"name": "native", "image": image, "command": ["sleep", "120"]}
            | {"restartPolicy": "Always"}
        ],
    }
    old = run(pool, [slow, tied], slow={"stop_timeout": 99}, tied={"finishes_on_sigterm": True})
    for name in old:
        cluster.kubectl("scale", "deployment", name, "--replicas=0")

    def grace():
        return cluster.get("pod", old["slow"]["id"])["metadata"].get("deletionGracePeriodSeconds")

    assert until(grace) == 99
    # This is what the API server makes of a request that began just before Ebbtide's deletion.
    assert cluster.remove(old["slow"]["id"], gracePeriodSeconds=2)["code"] == 429
    assert (cluster.remove(old["slow"]["id"]), grace()) == (None, 99)
    assert cluster.remove(old["slow"]["id"], gracePeriodSeconds=0) is None
    until(lambda: not cluster.get("pods"))
    assert f"killing the sidecars of {old['tied']['id']}" in pool.project.log


def test_no_count_that_kedas_hpa_sets_removes_a_held_pod(guarded):
    pool, behind = guarded, Behind(guarded)
    pool.deploy("Deployment")
    behind.write(workload={"kind": "Deployment", "name": "app"}, rules=LOAD)
    behind.up()
    thing = behind.one("scaledobjects")
    pool.load(2)
    behind.scale(thing, 2)
    held, _ = pool.project.wait_for(2, state="ready")
    tell(held, "hold")
    # A ReplicaSet removes an unready pod first, whatever it costs.
    tell(held, "ready=no")
    pool.project.wait_for(1, state="starting")
    pool.load(1)
    behind.scale(thing, 1)
    pool.settles_at({held["id"]: "starting"})

    behind.set_count(thing, 0)  # As for a maximum of the HPA's own.
    pool.settles_at({held["id"]: "draining"})
    tell(held, "drop")
    pool.settles_at({})
