"""The real loop and fleet on virtual time, where the test decides what KEDA does."""

from types import SimpleNamespace

import pytest

from ebbtide.backends.keda.backend import KedaBackend
from ebbtide.kube.cluster import Clusters
from ebbtide.kube.resources import AUTOSCALERS, DEPLOYMENTS, PODS
from ebbtide.model.errors import NotReady
from ebbtide.model.worker import WorkerId
from ebbtide.scaling.holds import GRACE_PERIOD
from ebbtide.scaling.recall import RECALL_DELAY, REMOVAL_TIMEOUT, TRY_AGAIN
from tests.backends.kubernetes.fakes import Cluster, pod, pool

pytestmark = pytest.mark.looptime

KEYS = (
    "workload: {kind: Deployment, name: app}, keda: {apply: false}, downscale_delay: 0s, "
    "rules: [{type: event, name: load, target: 1}]"
)


class Rig:
    def __init__(self, world):
        self.world, self.cluster = world, Cluster()
        self.cluster.api = SimpleNamespace(request=self._read_scale)
        self.generation = 0

    async def up(self, names):
        for name in names:
            self.put(name)
        self.scale(len(names))
        await self.world.up(pool(KEYS, "backend: keda"))
        await self.world.load(len(names))
        await self.world.wait(GRACE_PERIOD)

    def put(self, name, **keys):
        self.generation += 1
        thing = pod(name, labels={"app": "app", "pod-template-hash": "1"}, **keys).json
        thing["metadata"]["resourceVersion"] = str(self.generation)
        self.cluster.put(PODS, thing)

    def scale(self, replicas, *removed):
        self.replicas, self.generation = replicas, self.generation + 1
        head = {"name": "app", "uid": "app", "generation": self.generation, "resourceVersion": "1"}
        self.cluster.put(DEPLOYMENTS, {"metadata": head, "spec": {}})
        for name in removed:
            self.cluster.remove(PODS, name)

    @property
    def group(self):
        return self.world.pool.groups["default"]

    @property
    def value(self):
        return self.group.published_count()

    @property
    def draining(self):
        return {name for name, state in self.world.states().items() if state == "draining"}

    async def hold(self, names):
        for name in names:
            caller = WorkerId(self.group.id, name, name)
            await self.world.controller.take_hold(caller, "work", "", None, running=False)

    async def drop(self, name):
        await self.world.controller.drop_hold(WorkerId(self.group.id, name, name), "work", "")

    async def _read_scale(self, method, path):
        assert method == "GET"
        spec, status = {"replicas": self.replicas}, {"selector": "app=app"}
        return {"metadata": {}, "spec": spec, "status": status}


@pytest.fixture
def rig(world, monkeypatch):
    rig = Rig(world)

    async def get(self, context=None):
        return rig.cluster

    monkeypatch.setattr(Clusters, "get", get)
    monkeypatch.setattr(KedaBackend, "_check_scaler", lambda *_: None)
    return rig


async def test_a_drained_pod_that_stays_for_a_minute_goes_back_to_work(rig, world):
    await rig.up("abcd")
    await world.load(3)
    assert (len(rig.draining), rig.value) == (1, 4)  # Its cost has yet to settle.
    await world.wait(REMOVAL_TIMEOUT - 1)
    assert (len(rig.draining), rig.value) == (1, 3)
    await world.wait(2)
    assert (len(rig.draining), rig.value) == (1, 4)  # The HPA may have just read 3.
    await world.wait(RECALL_DELAY)
    assert (rig.draining, rig.value) == (set(), 4)
    assert "KEDA has left the count at 4" in await world.explain()

    await world.wait(TRY_AGAIN - 10)
    assert (rig.draining, rig.value) == (set(), 4)
    await world.wait(10)
    assert (len(rig.draining), rig.value) == (1, 3)
    rig.scale(3, *rig.draining)
    await world.wait(2 * REMOVAL_TIMEOUT)
    assert (rig.draining, rig.value, rig.cluster.attempts("delete", PODS)) == (set(), 3, [])


async def test_it_is_offered_again_when_the_step_would_be_larger(rig, world):
    await rig.up("abcd")
    await rig.hold("abc")
    await world.load(1)
    await world.wait(REMOVAL_TIMEOUT + RECALL_DELAY + 1)
    still = rig.draining
    assert (len(still), "d" in still, rig.value) == (2, False, 4)
    await rig.drop(min(still))
    await world.wait(2)
    assert (rig.draining, rig.value) == (still | {"d"}, 2)

    await world.wait(REMOVAL_TIMEOUT + RECALL_DELAY)
    assert (len(rig.draining), rig.value) == (1, 4)
    await world.load(0)
    await world.wait(2)
    assert (len(rig.draining), rig.value) == (4, 2)


async def test_a_pod_that_was_on_its_way_back_can_still_be_removed(rig, world):
    await rig.up("ab")
    for load, value in ((1, 1), (2, 2), (1, 2)):
        await world.load(load)
        await world.wait(1.2)
        assert rig.value == value
    await world.wait(RECALL_DELAY)
    assert (len(rig.draining), rig.value) == (1, 1)


async def test_the_value_rises_again_while_a_held_pod_would_be_removed_first(rig, world):
    await rig.up("ab")
    await rig.hold("a")
    await world.load(1)
    await world.wait(2)
    assert rig.value == 1
    rig.put("a", ready=False)
    await world.wait(0)
    assert rig.value == 2


async def test_a_pod_that_an_operator_drains_is_deleted_by_name(rig, world):
    await rig.up("ab")
    await world.pool.drain("a", force=False)
    await world.wait(2)
    assert (rig.value, rig.cluster.attempts("delete", PODS)) == (2, ["a"])


async def test_there_is_no_value_while_the_pods_cannot_be_seen(rig, world):
    await rig.up("a")
    rig.cluster.set_state(PODS, False, "cannot watch pods")
    await world.wait(0)
    with pytest.raises(NotReady):
        assert rig.value


@pytest.mark.parametrize(
    ("owners", "value"), [([{"kind": "ScaledObject", "name": "x"}], 5), ([], 1)]
)
async def test_only_an_autoscaler_that_is_not_kedas_is_another_scaler(rig, world, owners, value):
    await rig.up("a")
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "app"}}
    rig.cluster.put(
        AUTOSCALERS, {"metadata": {"name": "h", "ownerReferences": owners}, "spec": spec}
    )
    await world.load(5)
    assert rig.value == value
