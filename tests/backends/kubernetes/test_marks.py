import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.marks import LOWEST_COST, Marks, _changes
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import BUDGETS, PODS
from ebbtide.kube.selector import Selector
from ebbtide.model.backend import Orders
from tests.backends.kubernetes.fakes import Cluster, merged, pod

KEYS = [labels.DELETION_COST, labels.SAFE_TO_EVICT, labels.DO_NOT_DISRUPT, labels.DRAINING]
annotations = st.dictionaries(st.sampled_from(KEYS), st.sampled_from(["", "1", "true"]))


@given(annotations, st.lists(annotations, max_size=4))
def test_marks_are_written_once_and_what_they_replaced_comes_back(own, steps):
    present = own = {**own, "other": "x"}
    for wanted in [*steps, {}]:
        present = merged(present, _changes(pod(annotations=present), wanted))
        assert merged(present, {labels.REPLACED: None}) == {**own, **wanted}
        assert _changes(pod(annotations=present), wanted) == {}
    assert present == own


@pytest.mark.parametrize(
    "note", ["{", "7", "[" * 5000, '{"other": "x"}', f'{{"{labels.DRAINING}": 5}}'], ids=len
)
def test_a_broken_note_is_dropped_and_writes_nothing_else(note):
    assert _changes(pod(annotations={labels.REPLACED: note}), {}) == {labels.REPLACED: None}


def holding(cluster):
    """Marks for the pods with the label `app`, which get their orders again with each change."""
    site, orders = cluster.site(), Orders(None, size=1, held=frozenset("a"))
    pods = site.watch(PODS, Selector.parse("app"), lambda: marks.follow(orders))
    marks = Marks(site, lambda: [Pod(each) for each in pods.items.values()], lambda: {"uid": "w"})
    cluster.put(PODS, pod(labels={"app": "x"}).json)
    return marks


def head(cluster):
    return cluster.objects[PODS]["a"]["metadata"]


@pytest.mark.looptime
async def test_marks_that_someone_keeps_removing_are_put_back_slowly():
    cluster = Cluster()
    marks = holding(cluster)
    for _ in range(120):
        await asyncio.sleep(0.1)
        cluster.put(PODS, pod(labels={"app": "x"}).json)
    await asyncio.sleep(5)
    assert labels.HELD in head(cluster)["labels"]
    assert len(cluster.attempts("patch", PODS)) == 4
    await marks.close()


@pytest.mark.looptime
async def test_a_frozen_pod_stays_protected_and_unchanged_whether_busy_or_idle():
    cluster, names = Cluster(), frozenset("a")
    site = cluster.site()
    pods = site.watch(PODS, Selector.parse("app"))
    marks = Marks(site, lambda: [Pod(each) for each in pods.items.values()], lambda: {"uid": "w"})
    cluster.put(PODS, pod(labels={"app": "x"}).json)
    for key in ["held", "stop"] * 10:
        marks.follow(Orders(None, size=0, draining=names, **{key: names}), frozen=names)
        await asyncio.sleep(1)
    assert labels.HELD in head(cluster)["labels"]
    assert head(cluster)["annotations"][labels.DELETION_COST] == LOWEST_COST
    assert len(cluster.attempts("patch", PODS)) == 1
    await marks.close()


@pytest.mark.looptime
async def test_a_pod_that_leaves_the_workload_loses_its_marks():
    cluster = Cluster()
    marks = holding(cluster)
    await asyncio.sleep(1)
    assert labels.HELD in head(cluster)["labels"]
    await cluster.patch(PODS, "ns", "a", {"metadata": {"labels": {"app": None}}})
    await asyncio.sleep(1)
    assert (head(cluster)["labels"], head(cluster)["annotations"]) == ({}, {})
    await marks.close()


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("message", "shown"), [("denied by a policy", True), ("metadata.uid: is immutable", False)]
)
async def test_a_refused_mark_is_a_problem_unless_the_pod_was_replaced(message, shown):
    cluster = Cluster()
    cluster.refusals["patch"] = KubeError(message, 422)
    marks = holding(cluster)
    await asyncio.sleep(1)
    assert (message in str(marks.problem)) == shown
    await marks.close()


@pytest.mark.looptime
async def test_removal_needs_no_cache():
    cluster = Cluster()
    earlier = holding(cluster)
    await asyncio.sleep(1)
    await earlier.close()
    assert cluster.objects[BUDGETS]
    await Marks(cluster.site(), list, lambda: None).remove(lambda pod: False)
    assert (head(cluster)["labels"], head(cluster)["annotations"]) == ({"app": "x"}, {})
    assert not cluster.objects[BUDGETS]
