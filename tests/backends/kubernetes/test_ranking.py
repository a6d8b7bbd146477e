import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.backends.kubernetes.labels import DELETION_COST
from ebbtide.backends.kubernetes.ranking import lowest_safe_count
from tests.backends.kubernetes.fakes import pod

LOWEST = -(2**31)
# In the order in which a ReplicaSet removes them.
STAGES = [
    {"node": None, "phase": "Pending", "ready": False},
    {"phase": "Pending", "ready": False},
    {"phase": "Unknown", "ready": False},
    {"ready": False},
    {"ready": True},
]
ROLES = ["idle", "held", "drained", "settled"]
members = st.tuples(
    st.sampled_from([0, 1, 2, 3, 3, 4, 4, 4]),
    st.sampled_from(ROLES),
    st.sampled_from([LOWEST, LOWEST + 1, 0, 2**31 - 1]),
)


def safe_count(group):
    pods = [
        pod(str(n), annotations={DELETION_COST: str(cost)}, **STAGES[stage])
        for n, (stage, _, cost) in enumerate(group)
    ]

    def uids(*roles):
        return {str(n) for n, (_, role, _) in enumerate(group) if role in roles}

    return lowest_safe_count(
        pods, drained=uids("drained", "settled"), settled=uids("settled"), held=uids("held")
    )


@settings(max_examples=1000)
@given(st.lists(members, min_size=1, max_size=6))
def test_a_replicaset_removes_no_held_or_serving_pod_however_it_breaks_ties(group):
    group = [(stage, role, LOWEST if role == "settled" else cost) for stage, role, cost in group]

    def is_a_loss(stage, role, cost):
        return role == "held" or (role == "idle" and STAGES[stage]["ready"])

    order = sorted(group, key=lambda member: (member[0], member[2], not is_a_loss(*member)))
    removed = order[: len(group) - safe_count(group)]
    assert not any(is_a_loss(*member) for member in removed)


@given(st.lists(st.sampled_from(["idle", "held", "settled"]), max_size=8))
def test_among_ready_pods_all_the_settled_ones_go(roles):
    group = [(4, role, LOWEST if role == "settled" else 0) for role in roles]
    assert safe_count(group) == len(roles) - roles.count("settled")


@pytest.mark.parametrize(
    ("group", "count"),
    [
        ([(4, "drained", LOWEST), (4, "idle", 0)], 2),
        ([(4, "settled", LOWEST), (3, "held", 0)], 2),
        ([(4, "settled", LOWEST), (0, "idle", 0), (4, "held", 0)], 1),
        ([(4, "drained", 0), (4, "drained", 0)], 0),
    ],
    ids=["cost not yet seen", "held and unready", "idle and pending", "all"],
)
def test_a_replicasets_count(group, count):
    assert safe_count(group) == count


@pytest.mark.parametrize(
    ("node", "kubelet_lags", "count"), [("n", True, 3), ("n", False, 1), (None, True, 1)]
)
def test_an_unready_pod_on_a_node_is_kept_while_the_kubelet_lags(node, kubelet_lags, count):
    pods = [pod("a"), pod("b"), pod("new", node=node, phase="Pending", ready=False)]
    sets = {"drained": {"a"}, "settled": {"a"}, "held": ()}
    assert lowest_safe_count(pods, **sets, kubelet_lags=kubelet_lags) == count


@pytest.mark.parametrize(
    ("ordinals", "drained", "first", "count"),
    [("012", "2", 0, 2), ("012", "01", 0, 3), ("03", "0", 0, 4), ("567", "7", 5, 2)],
)
def test_a_statefulset_keeps_its_highest_ordinal_that_stays(ordinals, drained, first, count):
    pods = [pod(f"s-{n}", owner=("StatefulSet", "s")) for n in ordinals]
    uids = {f"s-{n}" for n in drained}
    assert lowest_safe_count(pods, drained=uids, settled=(), held=(), first_ordinal=first) == count


@pytest.mark.parametrize(
    ("owners", "held", "count"),
    [
        ([("Herd", "h"), ("Herd", "h")], "", 1),
        ([("Herd", "h"), ("Herd", "h")], "b", 2),
        ([("StatefulSet", "x"), ("StatefulSet", "y")], "b", 2),
        ([("ReplicaSet", "old"), ("ReplicaSet", "new")], "", 2),
    ],
)
def test_it_waits_where_the_order_is_not_known(owners, held, count):
    pods = [pod(name, owner=owner) for name, owner in zip("ab", owners, strict=True)]
    assert lowest_safe_count(pods, drained={"a"}, settled={"a"}, held=set(held)) == count
