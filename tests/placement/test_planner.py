from dataclasses import replace
from random import Random

import pytest

from ebbtide.model.errors import NotFound
from ebbtide.placement import DeschedulerPolicy, PlacementPlan, Tenant
from ebbtide.placement.engine import MAX_OVERFULL
from tests.placement.pools import CLOSED, UNSCHEDULABLE, Pool, policy, worker, workers

SSD = {"disk": "ssd"}


def test_spread_prefers_zones_then_nodes_then_workers_then_low_ordinals():
    places = [("a", "n0"), ("a", "n0"), ("a", "n1"), ("a", "n1"), ("b", "n2")]
    pool = Pool(worker(n, zone, node=node) for n, (zone, node) in enumerate(places))
    order = []
    for vreplicas in range(1, 10):
        pool.want("t", vreplicas).plan()
        order += [w for w, n in pool.placed["t"].items() if n > pool.before["t"].get(w, 0)]
    assert order == ["w0", "w4", "w2", "w4", "w1", "w4", "w3", "w4", "w0"]


def test_placing_in_bulk_equals_choosing_the_cheapest_worker_each_time():
    for seed in range(60):
        random = Random(seed)
        weights = {"zone": random.randint(0, 4), "node": random.randint(0, 4), "name": 1}
        scheduler = policy(
            {
                "name": "AvailabilityZonePriority",
                "weight": weights["zone"],
                "args": {"max_skew": 99},
            },
            {"name": "AvailabilityNodePriority", "weight": weights["node"]},
            {"name": "EvenPodSpread"},
            {"name": "LowestOrdinalPriority", "weight": 5},
        )
        nodes = [random.randrange(6) for _ in range(11)]
        members = [worker(n, f"z{node % 3}", 3, node=f"n{node}") for n, node in enumerate(nodes)]
        pool, room, expected = Pool(members, scheduler), dict.fromkeys(members, 3), {}
        for name in "xyz":
            mine = []
            for _ in range(random.randint(1, 11)):
                costs = {
                    w: w.ordinal / 2
                    + sum(
                        k * (getattr(w, f) == getattr(m, f))
                        for m in mine
                        for f, k in weights.items()
                    )
                    for w in members
                    if room[w]
                }
                mine.append(min(costs, key=costs.get))
                room[mine[-1]] -= 1
            expected[name] = {w.name: mine.count(w) for w in mine}
            pool.want(name, len(mine))
        pool.plan()
        assert pool.placed == expected, seed


def test_a_plan_reports_only_what_changed():
    pool = Pool(workers("abcabc"))
    pool.want("big", 24).want("small", 1).plan()
    pool.set(*pool.workers.values())
    assert pool.want("small", 1).plan() == PlacementPlan({}, {}, 0)
    pool.lose("w5")
    assert pool.plan() == PlacementPlan(
        {"big": {"w0": 4, "w1": 4, "w2": 8, "w3": 4, "w4": 4}}, {}, 4
    )
    pool.drop("small")
    assert pool.plan() == PlacementPlan({"small": {}}, {}, 0)
    with pytest.raises(NotFound):
        pool.planner.placed("small")


def test_a_record_may_come_before_its_workers_and_a_blip_between_plans_moves_nothing():
    pool = Pool().want("t", 2, {"w3": 1, "w4": 1})
    pool.set(*workers("abcab"))
    assert pool.plan().changed == {}
    pool.lose("w3")
    pool.set(worker(3, "a"))
    assert pool.plan().changed == {}


def test_a_lost_zone_moves_only_its_vreplicas_and_its_return_restores_balance():
    pool = Pool(workers("abc" * 4, capacity=20))
    for number in range(20):
        pool.want(f"t{number}", 6)
    pool.plan()
    zone = [each for each in pool.workers.values() if each.zone == "c"]
    pool.set(*(replace(each, availability=UNSCHEDULABLE) for each in zone))
    assert pool.plan().moves == 40
    assert all(pool.spread(name) == {"a": 3, "b": 3} for name in pool.tenants)
    pool.set(*zone)
    assert pool.plan().moves == 40
    assert all(pool.spread(name) == {"a": 2, "b": 2, "c": 2} for name in pool.tenants)


def test_a_closed_worker_keeps_what_it_has_and_gets_no_more():
    pool = Pool([worker(0, availability=CLOSED), worker(1, capacity=1)])
    assert pool.want("t", 5, {"w0": 2}).plan().pending["t"].vreplicas == 2
    assert pool.placed["t"] == {"w0": 2, "w1": 1}


def test_a_full_pool_swaps_to_restore_balance():
    pool = Pool(workers("ab", capacity=2)).want("x", 2, {"w0": 2}).want("y", 2, {"w1": 2})
    assert pool.plan().moves == 2
    assert pool.placed["x"] == pool.placed["y"] == {"w0": 1, "w1": 1}


def test_a_balanced_tenant_is_not_upset_to_help_another():
    pool = Pool([worker(0, "a", 9), worker(1, "b", 1)]).want("old", 2)
    pool.plan()
    assert pool.want("new", 6).plan().changed == {"new": {"w0": 6}}


def test_a_tenant_that_can_go_anywhere_makes_way_for_one_that_cannot():
    pool = Pool([worker(0, capacity=1, labels=SSD), worker(1, capacity=1)])
    pool.want("any", 1).plan()
    plan = pool.want("picky", 1, node_selector=SSD).plan()
    assert plan == PlacementPlan({"picky": {"w0": 1}, "any": {"w1": 1}}, {}, 1)


def test_scarce_slots_go_to_the_silent_then_the_displaced_then_in_order():
    pool = Pool([worker(0, capacity=7)])
    pool.want("first", 9).want("second", 9).want("displaced", 9, {"gone": 3}).want("last", 9).plan()
    assert [layout["w0"] for layout in pool.placed.values()] == [2, 1, 3, 1]


def test_lowering_every_capacity_moves_only_the_excess():
    count = MAX_OVERFULL + 2
    pool = Pool(workers("abc" * (count // 3 + 11), capacity=6))
    for number in range(count):
        pool.want(f"t{number}", 6)
    pool.plan()
    pool.set(*(replace(each, capacity=4) for each in pool.workers.values()))
    plan = pool.plan()
    assert (plan.moves, plan.pending) == (2 * count, {})
    assert all(pool.skew(name) == 0 for name in pool.tenants)


def test_a_tenants_partitions_replace_the_policys_and_are_spent_on_roomy_workers():
    limit = {"name": "NoMaxResourceCount", "args": {"NumPartitions": 1}}
    members = [worker(0, capacity=1), worker(1, capacity=1), worker(2), worker(3), worker(4)]
    pool = Pool(members, policy("EvenPodSpread", predicates=[limit]))
    pool.want("default", 8).want("own", 12, partitions=2).plan()
    assert pool.placed == {"default": {"w2": 8}, "own": {"w3": 6, "w4": 6}}


def test_a_tenant_at_its_partitions_trades_up_or_sends_a_neighbour_away():
    pool = Pool([worker(0, capacity=2), worker(1, capacity=4)])
    pool.want("t", 3, {"w0": 2}, partitions=1).plan()
    assert pool.placed["t"] == {"w1": 3}
    pool.want("neighbour", 1, {"w1": 1}).want("t", 4, partitions=1).plan()
    assert pool.placed == {"t": {"w1": 4}, "neighbour": {"w0": 1}}


def test_a_tenant_at_its_partitions_takes_a_whole_part_to_a_new_zone():
    pool = Pool(workers("aab")).want("t", 8, {"w0": 4, "w1": 4}, partitions=2)
    assert pool.plan().changed == {"t": {"w0": 4, "w2": 4}}


def test_a_bound_on_node_skew_rebalances_onto_a_new_node():
    pool = Pool([worker(0, capacity=99)], policy({"name": "AvailabilityNodePriority"}))
    pool.want("t", 60).plan()
    pool.set(worker(1, capacity=99), worker(2, capacity=99))
    assert pool.plan().moves == 0
    pool.planner.set_policy(policy({"name": "AvailabilityNodePriority", "args": {"max_skew": 2}}))
    assert pool.plan() == PlacementPlan({"t": {"w0": 20, "w1": 20, "w2": 20}}, {}, 40)


@pytest.mark.parametrize(
    ("descheduler", "left"),
    [
        (None, {"w0": 1, "w1": 1}),
        ("pack", {"w0": 2}),
        (DeschedulerPolicy(priorities=["RemoveWithHighestOrdinalPriority"]), {"w0": 2}),
    ],
)
def test_the_descheduler_chooses_what_goes(descheduler, left):
    pool = Pool(workers("aaa"), "spread", descheduler)
    assert pool.want("t", 2, {"w0": 2, "w1": 2, "w2": 2}).plan() == PlacementPlan(
        {"t": left}, {}, 0
    )


@pytest.mark.parametrize(
    ("members", "terms", "reason"),
    [
        ([], {}, "no worker is schedulable"),
        (workers("a"), {}, "every schedulable worker is full"),
        (
            workers("a"),
            {"node_selector": SSD},
            "no schedulable worker passes its node selector (disk=ssd)",
        ),
        (
            [worker(0), worker(1, labels=SSD)],
            {"node_selector": SSD},
            "every worker that passes its node selector (disk=ssd) is full",
        ),
        (
            workers("ab"),
            {"partitions": 1},
            "its partitions allow 1 worker, with no room for more",
        ),
    ],
)
def test_what_is_pending_has_a_reason(members, terms, reason):
    pool = Pool(members).want("t", 9, **terms)
    pending = pool.plan().pending["t"]
    assert pending.reason == reason
    assert any(f"pending, because {reason}." in line for line in pool.planner.explain("t"))


def test_explain_says_why_a_tenant_is_lopsided():
    pool = Pool([worker(0, "a", labels=SSD), worker(1, "b", 1, labels=SSD), worker(2, "c")])
    pool.want("t", 5, node_selector=SSD).plan()
    where, scheduler, choice, skew, _ = pool.planner.explain("t")
    assert where == "It has 5 of 5 vreplicas, on 2 nodes in 2 zones: 4 on w0, 1 on w1."
    assert scheduler.startswith("The scheduler is spread, which balances zones")
    assert choice == "It may use 2 of 3 schedulable workers, by its node selector (disk=ssd)."
    assert skew.startswith("Its zone skew is 3 (4 in a, 1 in b), above the bound of 1: the emptier")


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="negative"):
        Tenant(name="t", vreplicas=-1)
    with pytest.raises(ValueError, match="negative"):
        worker(0, capacity=-1)
    with pytest.raises(ValueError, match="negative"):
        Pool().want("t", 1, {"w0": -1})
