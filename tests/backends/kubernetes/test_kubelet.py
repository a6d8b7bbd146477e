import asyncio

import pytest

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.kubelet import CATCHES_UP_IN, LONGEST_WAIT, KubeletLag
from ebbtide.model.backend import Orders, StopTerms
from tests.backends.kubernetes.fakes import Cluster, pod

pytestmark = pytest.mark.looptime


def waits(lag, *, is_only_seen_idle=True, keys=None, **annotations):
    terms = {"a": StopTerms(is_only_seen_idle=is_only_seen_idle)}
    orders = Orders(None, size=0, stop=frozenset("a"), draining=frozenset("a"), terms=terms)
    marked = pod(annotations={labels.DRAINING: "true", **annotations}, **(keys or {}))
    return bool(lag.lagging(orders, [marked]))


async def test_a_pod_that_was_only_seen_idle_is_deleted_once_its_marks_have_rested():
    lag = KubeletLag(Cluster().site())
    assert not waits(lag, is_only_seen_idle=False)
    assert waits(lag)
    await asyncio.sleep(CATCHES_UP_IN + 0.1)
    assert not waits(lag)
    assert waits(lag, cost="1")


async def test_marks_that_never_rest_do_not_keep_a_pod_for_ever():
    lag, answers = KubeletLag(Cluster().site()), []
    for second in range(int(LONGEST_WAIT) + 2):
        answers.append(waits(lag, cost=str(second)))
        await asyncio.sleep(1)
    assert all(answers[:-2])
    assert not answers[-1]


async def test_marks_that_never_rest_are_frozen_and_the_kubelet_then_gets_its_time():
    site = Cluster().site()
    site.is_guarded = True
    lag = KubeletLag(site)
    for second in range(int(LONGEST_WAIT + CATCHES_UP_IN)):
        assert waits(lag, heartbeat=str(second))
        assert bool(lag.frozen) == (second >= LONGEST_WAIT)
        await asyncio.sleep(1.001)
    assert not waits(lag, heartbeat="another writer's")
    assert waits(lag, **{labels.DELETION_COST: "1"})


@pytest.mark.parametrize(
    ("reason", "is_awaited"),
    [("ContainerCreating", True), ("ImagePullBackOff", False), ("CrashLoopBackOff", False)],
)
async def test_a_pod_that_may_be_starting_is_awaited_but_not_for_ever(reason, is_awaited):
    status = {"name": "worker", "state": {"waiting": {"reason": reason}}}
    lag, keys = KubeletLag(Cluster().site()), {"phase": "Pending", "containerStatuses": [status]}
    assert waits(lag, keys=keys)
    await asyncio.sleep(LONGEST_WAIT - 1)
    assert waits(lag, keys=keys) == is_awaited
    await asyncio.sleep(2)
    assert not waits(lag, keys=keys)
