"""The guard as the chart installs it."""

import json

import pytest

from tests.acceptance.kubernetes.removals import NAMES, Removals
from tests.support.pods import tell, workload
from tests.support.waiting import until


@pytest.mark.timeout(900)
def test_no_task_is_interrupted_however_its_pod_is_removed(cluster, tmp_path):
    """A node drain needs the whole cluster, and has a shorter test in test_guard.py."""
    with Removals(cluster, tmp_path, 2, with_ebbtide=True) as removals:
        steps = [
            step for step in removals.steps() if step not in (removals.drain, removals.restart)
        ]
        for step in steps:
            step()
        assert removals.interrupted() == {}
        assert len(set(removals.removed.values())) == len(steps)
        assert {pod.partition("-")[0] for pod in removals.removed} == set(NAMES)
        log = removals.release.log()
        assert "Traceback" not in log
        assert "may have been lost" not in log


@pytest.mark.timeout(600)
def test_nothing_is_left_in_a_namespace_that_is_dropped_or_after_an_uninstall(release):
    cluster, other = release.cluster, f"{release.cluster.namespace}-shop"
    cluster.kubectl("create", "namespace", other)
    pools = {}
    for name, namespace in (("here", cluster.namespace), ("there", other)):
        deployment = workload("Deployment", name, cluster.image(bare=True), None)
        cluster.kubectl("apply", "-n", namespace, "-f", "-", input=json.dumps(deployment))
        target = {"kind": "Deployment", "name": name, "namespace": namespace}
        pools[name] = {"workload": target, "min_replicas": 1, "max_replicas": 1}

    def marks(namespace):
        found = cluster.kubectl("get", "pods,poddisruptionbudgets", "-n", namespace, "-ojson")
        words = ("ebbtide/held", "safe-to-evict", "do-not-disrupt", "PodDisruptionBudget")
        return [word for word in words if word in found]

    # With TLS, a pod needs the controller's certificate as well as its address and a token.
    certificate = release.certify("tls", f"IP:{release.address}")
    tls = {"existingSecret": "tls"}
    release.start(pools, certificate=certificate, tls=tls, rbac={"namespaces": [other]})
    found = release.ready(here=1, there=1)
    for [worker] in found.values():
        tell(worker, "hold")
    until(lambda: len(marks(cluster.namespace)) == len(marks(other)) == 4)
    [here], [there] = found["here"], found["there"]
    assert "it holds 'work'" in cluster.remove(here["id"])["message"]

    release.helm("upgrade", "ebbtide", config={"pools": {"here": pools["here"]}}, rbac={})
    assert marks(other) == []
    tell(there, "drop")
    cluster.kubectl("delete", "pod", "-n", other, there["id"], "--wait=false")
    assert len(marks(cluster.namespace)) == 4

    cluster.helm("uninstall", "ebbtide")
    assert marks(cluster.namespace) == []
    everything = "validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles"
    assert cluster.namespace not in cluster.kubectl("get", everything)
    assert cluster.remove(here["id"], evicts=True) is None
    cluster.kubectl("delete", "namespace", other, "--wait=false")
