"""The guard, under a controller that runs beside the cluster."""

import contextlib
import json
import shlex
import signal
import ssl
from http.client import HTTPSConnection
from subprocess import PIPE

import pytest

from tests.support.cluster import ALONE, TOOLS
from tests.support.ledger import Backlog, Ledger
from tests.support.pods import tell, workload
from tests.support.servers import free_port
from tests.support.shards import CONSUMER, History
from tests.support.waiting import until

HELD = "--selector=ebbtide/held"


def webhooks(cluster):
    found = cluster.get("validatingwebhookconfigurations")
    return [each for each in found if cluster.namespace in json.dumps(each)]


def causes(pool, name="p"):
    return {each["id"]: each["drain_cause"] for each in pool.project.workers(name)}


def test_a_removal_waits_for_the_hold_and_is_then_seen_through(guarded):
    pool, cluster = guarded, guarded.cluster
    pool.deploy("Deployment")
    # Its name begins like those of the pool's pods, so the guard is asked about it.
    cluster.apply(workload("Deployment", "app-other", cluster.image(bare=True), None, 1))
    pool.up()
    deleted, evicted, released, idle = pool.grow(4)
    pool.says("no source of holds")
    for worker in (deleted, evicted, released):
        assert tell(worker, "hold") == "done"
    pool.project.wait_for(3, holds=["work"])
    assert pool.project.client.pool("p")["warnings"] == []

    for evicts in (False, True):
        assert cluster.remove(deleted["id"], evicts=evicts, dryRun=["All"])["code"] == 429
        assert cluster.remove(idle["id"], evicts=evicts, dryRun=["All"]) is None
    assert set(causes(pool).values()) == {None}

    refusal = cluster.remove(deleted["id"], gracePeriodSeconds=0)
    assert refusal["code"] == 429
    assert "of pool p cannot go yet: it holds 'work'" in refusal["message"]
    assert "it holds 'work'" in cluster.remove(evicted["id"], evicts=True)["message"]
    assert cluster.remove(released["id"])["code"] == 429
    assert tell(deleted, "hold") == "draining"
    assert cluster.remove(idle["id"]) is None
    [other] = cluster.get("pods", None, "--selector=app=app-other")
    assert "EBBTIDE_URL" not in json.dumps(other)
    assert cluster.remove(other["metadata"]["name"]) is None

    cluster.kubectl("annotate", "pod", released["id"], "ebbtide/release=true")
    pool.says(f"{released['id']} was stopped by force")
    # The requests outlast the controller, and nobody has to repeat them.
    pool.project.stop(signal.SIGKILL)
    pool.up()
    assert {deleted["id"], evicted["id"]} <= pool.pods()
    for worker in (deleted, evicted):
        tell(worker, "drop")
    until(lambda: not {deleted["id"], evicted["id"]} & pool.pods())
    until(lambda: list(pool.states().values()) == ["ready"] * 4)
    assert pool.replicas("deployment") == 4


def test_with_no_controller_only_held_pods_are_kept_and_nothing_is_left_in_the_end(guarded):
    pool, cluster = guarded, guarded.cluster
    pool.deploy("Deployment")
    pool.up()
    held, released, idle, evicted = pool.grow(4)
    for worker in (held, released):
        tell(worker, "hold")
    until(lambda: len(cluster.get("pods", None, HELD)) == 2)

    [before] = webhooks(cluster)
    stranger = HTTPSConnection(pool.guard, context=ssl._create_unverified_context(), timeout=30)
    stranger.request("POST", "/delete", "{}")
    assert stranger.getresponse().status == 404
    cluster.kubectl("delete", "validatingwebhookconfiguration", before["metadata"]["name"])
    [after] = until(lambda: webhooks(cluster))
    assert after["webhooks"] == before["webhooks"]

    pool.project.stop(signal.SIGKILL)
    assert "delete-held.guard.ebbtide" in cluster.remove(held["id"])["message"]
    assert cluster.remove(held["id"], evicts=True)["code"] == 429
    assert cluster.remove(idle["id"]) is None
    assert cluster.remove(evicted["id"], evicts=True) is None
    cluster.kubectl("annotate", "pod", released["id"], "ebbtide/release=true")
    assert cluster.remove(released["id"]) is None

    pool.up()
    pool.says("started without the guard, so hold() does nothing there")
    assert webhooks(cluster)[0]["metadata"]["generation"] == after["metadata"]["generation"]
    pool.project.stop()
    pool.guard = None
    pool.up()
    until(lambda: not webhooks(cluster))
    pool.says("It is not guarded")
    pool.project.stop()
    assert "unmarked 0" not in pool.project.run("clean-up")
    assert cluster.get("poddisruptionbudgets") == []
    assert "safe-to-evict" not in json.dumps(cluster.get("pod", held["id"]))


def test_scale_in_is_exact_and_a_deleted_deployments_pods_finish(guarded):
    pool, cluster = guarded, guarded.cluster
    pool.deploy("Deployment")
    pool.up()
    unready, slow, idle = pool.grow(3)
    for worker in (unready, slow):
        tell(worker, "hold")
    # A ReplicaSet removes an unready pod first, whatever it costs.
    tell(unready, "ready=no")
    pool.project.wait_for(1, state="starting")
    pool.load(2)
    pool.settles_at({unready["id"]: "starting", slow["id"]: "ready"})
    assert pool.replicas("deployment") == 2
    assert idle["id"] not in causes(pool)

    cluster.kubectl("delete", "deployment", "app")
    until(lambda: set(causes(pool).values()) == {"requested"})
    tell(unready, "drop")
    pool.settles_at({slow["id"]: "draining"})
    pool.write(workload={"kind": "Deployment", "name": "app"}, drain_timeout="1s")
    pool.settles_at({})


def test_the_deletion_of_a_namespace_goes_through(guarded):
    pool, cluster = guarded, guarded.cluster
    namespace = f"{cluster.namespace}-doomed"
    cluster.kubectl("create", "namespace", namespace)
    pool.create(namespace=namespace, stop_timeout="1s")
    pool.up()
    [worker] = pool.grow(1)
    tell(worker, "hold")
    until(lambda: cluster.kubectl("get", "pods", "-n", namespace, HELD, "-oname"))
    cluster.kubectl("delete", "namespace", namespace, "--wait=false")
    pool.says("was removed by something other than Ebbtide")


@pytest.fixture
def backlog(cluster, tmp_path):
    with contextlib.closing(Backlog(cluster.host, tmp_path)) as backlog:
        yield backlog


@pytest.mark.parametrize("has_guard", [False, True], ids=["unguarded", "guarded"])
def test_a_polled_worker_finishes_its_task_and_takes_no_other(pool, backlog, tmp_path, has_guard):
    """The first pods are older than their pools. Under the guard, their successors go too."""
    cluster, ledger = pool.cluster, Ledger(tmp_path, pool.cluster.image(bare=True))
    pool.guard = f"{cluster.host}:{free_port(cluster.host)}" if has_guard else None
    in_a_shell = ["sh", "-c", f"{shlex.join(backlog.worker('shell'))}; exit 0"]
    workloads = [
        ledger.workload("shell", in_a_shell, replicas=1),
        ledger.workload("sidecar", backlog.worker("sidecar"), replicas=1, sidecar=True),
        ledger.workload("stateful", backlog.worker("stateful"), replicas=1, kind="StatefulSet"),
    ]
    cluster.apply(*workloads)
    pools = {}
    for each in workloads:
        backlog.fill(name := each["metadata"]["name"], 50)
        target = {"kind": each["kind"], "name": name}
        pools[name] = {"workload": target, "max_replicas": 1, "rules": [backlog.rule(name)]}
    pool.project.write(json.dumps({"backend": "kubernetes", "pools": pools}))
    until(lambda: len(cluster.get("pods")) == 3)
    pool.up()
    client = pool.project.client

    def remove_each(remove):
        """Each pod is removed just after it has begun a task, which must be its last."""
        pods = {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in cluster.get("pods")}
        waiting, seen, last = set(pods), len(ledger.tasks()), {}

        def step():
            for name, task in ledger.tasks()[seen:]:
                if name in waiting:
                    waiting.remove(name)
                    last[name] = task
                    remove(name.partition("-")[0], name)
            present = {pod["metadata"]["uid"] for pod in cluster.get("pods")}
            for name in [name for name, uid in pods.items() if uid not in present]:
                del pods[name]
                assert (name, last[name]) in ledger.tasks("end")
                assert [task for pod, task in ledger.tasks() if pod == name][-1] == last[name]
            return not pods

        until(step, 120)

    def problems():
        return [text for name in pools for text in client.pool(name)["problems"]]

    # A controller that finds pods running stops none of them for its first 10 s.
    until(lambda: all(client.pool(name)["workers"] for name in pools))
    client.drain("stateful", "stateful-0")
    first = cluster.get("pod", "stateful-0")["metadata"]["uid"]
    until(lambda: first not in json.dumps(cluster.get("pods")))
    pool.project.wait_for(1, "stateful", state="ready")
    if has_guard:
        for _ in range(2):
            remove_each(lambda _, pod: cluster.remove(pod, evicts=pod.startswith("shell")))
            until(lambda: all(pool.project.workers(name, state="ready") for name in pools))
        assert {pod for pod, _ in ledger.unfinished()} <= pool.pods()
        assert problems() == []
    else:
        drained = pool.pods()
        remove_each(lambda name, _: client.pause(name, 0))
        # A ReplicaSet replaces a deleted pod in the instant before its count is lowered. Only the
        # guard can protect that replacement, if it starts in time to take a task.
        until(lambda: not cluster.get("pods"))
        assert len(drained) == 3 and not drained & {pod for pod, _ in ledger.unfinished()}
        for text in problems():
            assert "work may have been lost" in text and not drained & set(text.split())


def test_shards_run_on_an_existing_deployment_and_hand_over_in_a_rollout(guarded):
    pool, cluster = guarded, guarded.cluster
    history = History(pool.project.directory / "history")
    deployment = workload("Deployment", "app", cluster.image(bare=True), None)
    spec = deployment["spec"]["template"]["spec"]
    spec["volumes"] = [{"name": "history", "hostPath": {"path": str(history.path)}}]
    spec["containers"] = [
        {
            "name": "app",
            "image": cluster.image(bare=True),
            "command": ["python", "-c", CONSUMER],
            "env": [{"name": "HISTORY", "value": "/history"}],
            "volumeMounts": [{"name": "history", "mountPath": "/history"}],
        }
    ]
    cluster.apply(deployment)
    target = {"kind": "Deployment", "name": "app"}
    keys = {"capacity": 2, "handoff": "exclusive", "scheduler": "pack", "rules": []}
    pool.write(kind="shards", workload=target, **keys)
    pool.up()

    def owners():
        return {who.partition("/")[0] for who in history.check_one_owner().values()}

    def settles_at(vreplicas, pods):
        until(lambda: len(history.check_one_owner()) == vreplicas and len(owners()) == pods)
        until(lambda: {pod["metadata"]["name"] for pod in cluster.get("pods")} == owners())

    pool.project.client.set_tenant("p", "t", 6)
    settles_at(6, 3)
    old = owners()
    cluster.kubectl("rollout", "restart", "deployment/app")
    until(lambda: not old & owners())
    settles_at(6, 3)
    pool.project.client.set_tenant("p", "t", 2)
    settles_at(2, 1)
    assert pool.replicas("deployment") == 1
    assert pool.project.client.pool("p")["problems"] == []


@ALONE
def test_a_drain_honours_the_workloads_own_budget_and_a_taint_is_a_cordon(lone_pool):
    pool, cluster = lone_pool, lone_pool.cluster
    pool.guard = f"{cluster.host}:{free_port(cluster.host)}"
    pool.deploy("Deployment")
    cluster.kubectl("create", "pdb", "own", "--selector=app=app", "--min-available=2")
    pool.up()
    first, _ = pool.grow(2)
    tell(first, "hold")
    until(lambda: cluster.get("poddisruptionbudget", "own")["status"]["currentHealthy"] == 2)
    assert "its disruption budget own allows" in cluster.remove(first["id"], evicts=True)["message"]
    assert causes(pool)[first["id"]] is None

    node = cluster.get("pod", first["id"])["spec"]["nodeName"]
    cluster.kubectl("taint", "node", node, "karpenter.sh/disrupted:NoSchedule")
    until(lambda: causes(pool)[first["id"]] == "displaced")
    pool.project.wait_for(2, state="ready")
    flags = f"--kubeconfig={cluster.kubeconfig}", "--pod-selector=app=app", "--timeout=100s"
    drain = pool.project.spawn(TOOLS / "bin/kubectl", "drain", node, *flags, stderr=PIPE)
    assert any("it holds 'work'" in line for line in drain.stderr)
    tell(first, "drop")
    assert drain.wait(120) == 0
    assert first["id"] not in pool.pods()
