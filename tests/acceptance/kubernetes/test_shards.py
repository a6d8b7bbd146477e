import contextlib
import json
import subprocess

from tests.support.cluster import ALONE
from tests.support.shards import CONSUMER, History
from tests.support.waiting import until

EVEN = {"zone-a": 2, "zone-b": 2, "zone-c": 2}


def start(pool, **keys):
    history = History(pool.project.directory / "history")
    volume = {"name": "history", "hostPath": {"path": str(history.path)}}
    mount = {"name": "history", "mountPath": "/history"}
    settings = {
        "kind": "shards",
        "image": pool.cluster.image(bare=True),
        "run": ["python", "-c", CONSUMER],
        "env": {"HISTORY": "/history"},
        "pod_template": {"spec": {"volumes": [volume], "containers": [{"volumeMounts": [mount]}]}},
        "capacity": 6,
        "max_replicas": 6,
        "downscale_delay": "2s",
        **keys,
    }
    pool.project.write(json.dumps({"backend": "kubernetes", "pools": {"p": settings}}))
    pool.up()
    return pool.project.client, history


@contextlib.contextmanager
def cut_off(cluster, node):
    """Its pods run on, and can reach nobody."""
    subprocess.run(["ip", "link", "set", node, "down"], check=True)
    try:
        # As the control plane would, after waiting for most of a minute.
        status = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        cluster.kubectl("patch", "node", node, "--subresource=status", "-p", json.dumps(status))
        yield
    finally:
        subprocess.run(["ip", "link", "set", node, "up"], check=True)
        cluster.kubectl("wait", "--for=condition=Ready", "--timeout=120s", f"node/{node}")


@ALONE
def test_a_lost_zone_costs_only_its_vreplicas_and_its_return_restores_balance(lone_pool):
    cluster = lone_pool.cluster
    client, history = start(lone_pool, handoff="exclusive", lease="12s")

    def settle_at(zones, workers):
        def state():
            tenants = [(each["zones"], each["running"]) for each in client.tenants("p")]
            pool = client.pool("p")
            states = [worker["state"] for worker in pool["workers"]]
            return tenants, states, pool["details"]["unacknowledged"]

        goal = [(zones, 6)] * len(client.tenants("p")), ["ready"] * workers, 0
        until(lambda: state() == goal, 150)

    for name in "ab":
        client.set_tenant("p", name, 6)
    settle_at(EVEN, 3)
    assert cluster.get("statefulsets")[0]["spec"]["podManagementPolicy"] == "Parallel"
    [doomed] = [p["metadata"] for p in cluster.get("pods") if p["spec"]["nodeName"] == "node-3"]
    owners, before = history.check_one_owner(), history.starts()
    theirs = {vreplica for vreplica, who in owners.items() if who.startswith(f"{doomed['name']}/")}
    cluster_size = client.pause("p", 3)["desired"]  # So that no compaction adds moves of its own.

    with cut_off(cluster, "node-3"):
        settle_at({"zone-a": 3, "zone-b": 3}, cluster_size)
        assert (len(theirs), history.starts() - before) == (4, dict.fromkeys(theirs, 1))
        until(lambda: doomed["uid"] not in str(cluster.get("pods")))
        client.resume("p")
        # Only the highest ordinal can go, and not if it is the last one in its zone.
        pods = sorted(cluster.get("pods"), key=lambda pod: pod["metadata"]["name"])
        first, second = (pod["spec"]["nodeName"] for pod in pods[:2])
        settle_at({"zone-a": 3, "zone-b": 3}, 2 if first != second else 3)
    settle_at(EVEN, 3)

    for name in "cd":
        client.set_tenant("p", name, 6)
    settle_at(EVEN, 6)
    for name in "ab":
        client.remove_tenant("p", name)
    settle_at(EVEN, 3)
    assert cluster.get("statefulsets")[0]["spec"]["replicas"] == 3
    for name in "cd":
        client.remove_tenant("p", name)
    lone_pool.project.wait_for(0)
    assert history.check_one_owner() == {}


@ALONE
def test_a_pod_moves_to_a_zone_that_opens_and_no_other_is_started(lone_pool):
    cluster = lone_pool.cluster

    def is_spread_over(*zones):
        tenant = client.tenant("p", "a")
        return (tenant["zones"], tenant["running"]) == (dict.fromkeys(zones, 6 // len(zones)), 6)

    cluster.kubectl("cordon", "node-3")
    client, history = start(lone_pool, handoff="exclusive", min_replicas=3)
    lone_pool.project.wait_for(3, state="ready")
    client.set_tenant("p", "a", 6)
    until(lambda: is_spread_over("zone-a", "zone-b"))
    cluster.kubectl("uncordon", "node-3")
    until(lambda: is_spread_over(*EVEN), 150)
    assert "-3 is starting" not in lone_pool.project.log
    assert len(history.check_one_owner()) == 6


def test_a_policy_is_read_live_from_a_config_map(pool):
    def write(predicates):
        data = {
            "predicates": predicates,
            "priorities": '[{"Name": "LowestOrdinalPriority", "Weight": 1}]',
        }
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "policy"}}
        pool.cluster.apply({**head, "data": data})

    client, _ = start(pool, scheduler_config_map="policy", min_replicas=2, capacity=2)
    pool.says("it does not exist")
    write('[{"Name": "Nonesuch"}]')
    pool.says("Nonesuch")
    write(json.dumps([{"Name": "NoMaxResourceCount", "Args": '{"NumPartitions": 1}'}]))
    until(lambda: not client.pool("p")["problems"])
    client.set_tenant("p", "a", 4)
    until(lambda: client.tenant("p", "a")["running"] == 2)
    assert client.tenant("p", "a")["pending"] == 2
    write("[]")
    until(lambda: client.tenant("p", "a")["running"] == 4)
