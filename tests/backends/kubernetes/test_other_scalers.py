import asyncio

import pytest

from ebbtide.backends.kubernetes.other_scalers import (
    FORGOTTEN_AFTER,
    PAUSE_AFTER_WRITE,
    OtherScalers,
    writer_of_count,
)
from ebbtide.kube.resources import AUTOSCALERS, SCALED_OBJECTS
from tests.backends.kubernetes.fakes import Cluster, Records

pytestmark = pytest.mark.looptime
DAY = FORGOTTEN_AFTER + 1


def other_scalers_in(cluster, records, pool="p", name="app", peers=None):
    peers = [] if peers is None else peers
    return OtherScalers(cluster.site(pool), "Deployment", name, records, dict(records), peers)


@pytest.mark.parametrize(
    ("gaps", "lasting"),
    [([], False), ([200, 200], False), ([301], True), ([DAY], False), ([301, DAY], True)],
)
async def test_a_second_strike_lasts_until_resume_and_across_restarts(gaps, lasting):
    cluster, records = Cluster(), Records()
    other_scalers = other_scalers_in(cluster, records)
    for gap in [0, *gaps]:
        other_scalers._site.clock.jump += gap
        other_scalers.overwritten("argocd", 3, 1)
    assert "(argocd) changed the count of Deployment app from 3 to 1" in other_scalers.conflict()
    await asyncio.sleep(PAUSE_AFTER_WRITE + 1)
    assert bool(other_scalers.conflict()) == lasting

    restarted = other_scalers_in(cluster, records)
    restarted._site.clock.jump = other_scalers._site.clock.jump
    assert bool(restarted.conflict()) == lasting
    await restarted.reset()
    assert (restarted.conflict(), records) == (None, {})


async def test_deleting_an_autoscaler_is_enough_however_often_it_wrote():
    cluster = Cluster()
    other_scalers = other_scalers_in(cluster, Records())
    head = {"name": "h", "ownerReferences": [{"kind": "ScaledObject", "name": "so"}]}
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "app"}}
    cluster.put(AUTOSCALERS, {"metadata": head, "spec": spec})
    for _ in range(2):
        await asyncio.sleep(PAUSE_AFTER_WRITE + 1)
        other_scalers.overwritten("kube-controller-manager", 1, 2)
    assert "KEDA's ScaledObject so also scales" in other_scalers.conflict()
    cluster.remove(AUTOSCALERS, "h")
    assert other_scalers.conflict() is None


async def test_a_scaled_object_that_is_paused_counts_although_it_has_no_autoscaler():
    cluster = Cluster()
    other_scalers = other_scalers_in(cluster, Records())
    for name, target in [("elsewhere", "other"), ("so", "app")]:
        assert other_scalers.conflict() is None
        spec = {"scaleTargetRef": {"name": target}}
        cluster.put(SCALED_OBJECTS, {"metadata": {"name": name}, "spec": spec})
    assert "KEDA's ScaledObject so also scales" in other_scalers.conflict()
    cluster.remove(SCALED_OBJECTS, "so")
    assert other_scalers.conflict() is None


async def test_two_pools_with_one_workload_both_stand_back():
    cluster, peers = Cluster(), []
    a, b, other = (
        other_scalers_in(cluster, Records(), pool, name, peers)
        for pool, name in [("a", "app"), ("b", "app"), ("c", "other")]
    )
    assert a.conflict().startswith("pool b also scales Deployment app")
    assert b.conflict().startswith("pool a also scales Deployment app")
    b.close()
    assert (a.conflict(), other.conflict()) == (None, None)


async def test_the_writer_is_the_last_other_manager_of_the_count():
    count = {"f:spec": {"f:replicas": {}}}
    entries = [("helm", count), ("argocd", count), ("ebbtide", count), ("kube", {"f:status": {}})]
    fields = [{"manager": m, "fieldsV1": f, "time": str(n)} for n, (m, f) in enumerate(entries)]
    assert writer_of_count({"metadata": {"managedFields": fields}}) == "argocd"
