"""Nodes that come and go, and restarts of the API server and the controller."""

import asyncio
import json
import signal
import time
from types import SimpleNamespace

from ebbtide.backends.kubernetes.events import stop_times
from ebbtide.kube.cluster import Clusters
from tests.support.clocks import Clocks
from tests.support.cluster import ALONE
from tests.support.pods import WORKER, tell
from tests.support.waiting import until


@ALONE
def test_adding_and_cordoning_a_node_moves_a_node_based_pool(lone_pool):
    cluster, project = lone_pool.cluster, lone_pool.project
    rules = {
        "both": {"replicas_per_node": 2},
        "up": {"scale_up_on": "node_added"},
        "down": {"scale_down_on": "node_removed"},
        "zone": {"selector": "topology.kubernetes.io/zone=zone-a"},
    }
    pools = {
        name: {
            "run": "sleep 600",
            "max_replicas": 20,
            "downscale_delay": 0,
            "rules": [{"type": "node_based", **rule}],
        }
        for name, rule in rules.items()
    }
    project.write(json.dumps({"pools": pools}))

    def counts_become(*counts):
        until(lambda: tuple(pool["replicas"] for pool in project.client.pools()) == counts)

    project.up()
    counts_become(6, 3, 3, 1)
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    cluster.apply(
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "added"}, "status": status}
    )
    counts_become(8, 4, 3, 1)
    cluster.kubectl("cordon", "added", "node-1")
    counts_become(4, 4, 2, 0)
    assert "it only rises, so it proposes 4" in project.run("explain", "up")
    project.stop()
    project.up()
    counts_become(4, 4, 2, 0)


def test_without_a_cluster_there_is_one_node_and_no_backend(project):
    rule = "{type: node_based, replicas_per_node: 3}"
    project.write(f"pools: {{p: {{run: sleep 600, max_replicas: 9, rules: [{rule}]}}}}")
    project.up()
    project.wait_for(3)
    assert "at 3 workers for each, it proposes 3" in project.run("explain", "p")
    project.stop()
    project.write("pools: {q: {backend: kubernetes, image: app, max_replicas: 1}}")
    assert "kubeconfig" in project.run("up", "--listen", ":0", code=1).lower()


def test_a_pool_follows_the_pods_that_match_a_selector(pool):
    pool.create(rules=[{"type": "kubernetes_pods", "selector": "app in (web)", "target": 2}])
    pool.up()
    for name in "abc":
        pool.cluster.kubectl("run", name, "--image=localhost/absent:1", "--labels=app=web")
    pool.project.wait_for(2)
    pool.cluster.kubectl("label", "pod", "a", "app-")
    pool.project.wait_for(1)


@ALONE
def test_a_node_drain_waits_for_the_hold_and_then_goes_through(lone_pool):
    pool = lone_pool
    pool.create()
    pool.up()
    [worker] = pool.grow(1)
    tell(worker, "hold")
    until(lambda: not pool.evict(worker["id"]))
    node = pool.cluster.get("pod", worker["id"])["spec"]["nodeName"]
    drain = ("drain", node, "--pod-selector=ebbtide/pool=p")
    assert "drained" not in pool.cluster.kubectl(*drain, "--timeout=2s", check=False)
    pool.project.wait_for(1, state="draining", drain_cause="displaced", holds=["work"])
    pool.project.wait_for(1, state="ready")
    tell(worker, "drop")
    assert "drained" in pool.cluster.kubectl(*drain, "--timeout=60s")


async def stop_times_in(namespace, *uids):
    clusters = Clusters()
    try:
        site = SimpleNamespace(cluster=await clusters.get(), namespace=namespace)
        return await stop_times(site, uids)
    finally:
        await clusters.close()


@ALONE
def test_restarts_of_the_api_server_and_the_controller_change_nothing(lone_pool, tmp_path):
    pool, clocks = lone_pool, Clocks(tmp_path / "clocks")
    pool.create(**clocks.run_in_pods(WORKER))
    pool.up()
    held, idle = pool.grow(2)
    tell(held, "hold")
    everyone = {held["id"]: "ready", idle["id"]: "ready"}

    pool.cluster.stop_apiserver()
    pool.says("view is out of date")
    pool.load(0)
    pool.says("reads 0")
    assert tell(held, "hold") == "done"
    assert pool.states() == everyone
    pool.load(2)
    pool.project.stop(signal.SIGKILL)
    pool.up()
    pool.says("view is out of date")
    pool.cluster.start_apiserver()
    pool.settles_at(everyone)
    assert pool.project.workers(id=held["id"])[0]["holds"] == ["work", "work"]

    pool.cluster.stop_apiserver()
    pool.says("view is out of date")
    pool.cluster.start_apiserver()
    until(lambda: not pool.project.client.pool("p")["problems"])
    assert pool.project.stop() == 0
    pool.up()
    pool.settles_at(everyone)
    pool.load(0)
    pool.settles_at({held["id"]: "draining"})

    # A pod is deleted while no controller runs, so only an Event is left to say when it ended.
    pool.project.stop(signal.SIGKILL)
    uid, asked_at = pool.cluster.get("pod", held["id"])["metadata"]["uid"], time.time()
    pool.cluster.kubectl("delete", "pod", held["id"])
    gone_at = time.time()
    pool.up()
    pool.says("reads 0")
    until(lambda: pool.project.client.cost()["total"]["estimated_seconds"])
    clocks.check(pool.project.client, "p")
    stopped_at = until(lambda: asyncio.run(stop_times_in(pool.cluster.namespace, uid)))[uid]
    assert asked_at < stopped_at <= gone_at + 1


@ALONE
def test_a_first_hold_that_is_taken_without_the_api_server_is_honoured(lone_pool):
    pool = lone_pool
    pool.create()
    pool.up()
    _, newest = pool.grow(2)
    pool.cluster.stop_apiserver()
    pool.says("view is out of date")
    assert tell(newest, "hold") == "done"
    pool.load(0)
    pool.cluster.start_apiserver()
    pool.settles_at({newest["id"]: "draining"})
