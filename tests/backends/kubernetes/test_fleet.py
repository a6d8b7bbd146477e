"""Failures that a real cluster does not produce on request."""

import asyncio
import contextlib
from pathlib import Path

import pytest

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.cordons import Cordons
from ebbtide.backends.kubernetes.fleet import (
    PAUSE_AFTER_FAILURE,
    FleetContext,
    KubernetesFleet,
)
from ebbtide.backends.kubernetes.kubelet import CATCHES_UP_IN, LONGEST_WAIT
from ebbtide.backends.kubernetes.released import ReleasedPods
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import NODES, PODS
from ebbtide.model.backend import BackendContext, Orders, StopTerms
from ebbtide.model.decision import Bounds
from ebbtide.scaling.decide import Inputs, Memory, decide
from tests.backends.kubernetes.fakes import Cluster, Records, pod, pool

pytestmark = pytest.mark.looptime
A = frozenset("a")


class Rig:
    def __init__(self, keys="image: i"):
        self.cluster, spec = Cluster(), pool(keys)
        site = self.cluster.site()
        context = BackendContext(site.clock, Records(), Path(), Path())
        released = ReleasedPods(context.records, {}, 0)
        common = FleetContext(context, Cordons(self.cluster), {}, [], released, lambda _: None)
        self.fleet = KubernetesFleet(common, site, spec.backend_settings, spec.template)
        self._decision, _ = decide(spec.settings, Inputs(Bounds(0, 9)), Memory(), 0)
        ours = pod(owner=("PodTemplate", site.name), labels={labels.OWNER: site.key})
        self.cluster.put(PODS, ours.json)

    async def order(self, size, **sets):
        assert self.fleet.observe().synced
        with contextlib.suppress(KubeError):
            await self.fleet.apply(Orders(self._decision, size, **sets))


@pytest.fixture
async def rig():
    yield (rig := Rig())
    await rig.fleet.close()


async def test_a_refused_request_is_not_repeated_with_every_pass(rig):
    await rig.order(2)
    rig.cluster.writes.clear()
    rig.cluster.refusals["create"] = KubeError("exceeded quota", 403)
    for name in list(rig.cluster.objects[PODS]):
        rig.cluster.remove(PODS, name)
    for _ in range(250):
        await rig.order(2)
        await asyncio.sleep(PAUSE_AFTER_FAILURE / 100)
    assert len(rig.cluster.attempts("create", PODS)) == 3


async def test_a_held_pod_on_a_lost_node_loses_the_label_that_would_keep_it_there(rig):
    for status, is_marked in (("True", True), ("Unknown", False)):
        conditions = [{"type": "Ready", "status": status}]
        rig.cluster.put(NODES, {"metadata": {"name": "n"}, "status": {"conditions": conditions}})
        await rig.order(1, held=A)
        await asyncio.sleep(1)
        assert bool(labels.label(rig.cluster.objects[PODS]["a"], labels.HELD)) == is_marked


async def test_a_pod_with_short_tasks_is_deleted_only_once_the_kubelet_has_caught_up(rig):
    idle = {"stop": A, "terms": {"a": StopTerms(is_only_seen_idle=True)}}
    patches = []
    for second in range(2 * int(LONGEST_WAIT)):
        await rig.order(0, draining=A, **({"held": A} if second % 2 else idle))
        if rig.cluster.attempts("delete", PODS):
            break
        await asyncio.sleep(1)
        patches.append(len(rig.cluster.attempts("patch", PODS)))
    assert rig.cluster.attempts("delete", PODS) == ["a"]
    assert patches[-1] == patches[-int(CATCHES_UP_IN) - 1] > LONGEST_WAIT / 2


HERD = "kind: Herd, api_version: x.io/v1"


@pytest.mark.parametrize(
    ("workload", "owner", "owned"),
    [
        ("kind: Deployment", ("ReplicaSet", "app-1"), True),
        ("kind: Deployment", ("ReplicaSet", "app-other-1"), False),
        ("kind: Deployment", ("Job", "app-1"), False),
        ("kind: StatefulSet", ("StatefulSet", "app"), True),
        ("kind: StatefulSet", ("Job", "app"), False),
        (HERD, ("ReplicaSet", "any"), True),
        (HERD, ("Job", "migrate"), False),
        (f"{HERD}, selector: a=b", ("Job", "part"), True),
    ],
)
async def test_which_pods_with_its_labels_are_a_workloads(workload, owner, owned):
    fleet = Rig(f"workload: {{name: app, {workload}}}").fleet
    fleet._manager._scale._waker.stop()
    assert fleet._manager.owns(pod(owner=owner, labels={"pod-template-hash": "1"})) == owned
    await fleet.close()
