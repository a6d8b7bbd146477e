"""Seeded histories of small pools. `Pool.plan` checks the promises that hold under any policy."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from ebbtide.placement import Availability, CandidateNode, Cluster
from tests.placement import optimum
from tests.placement.pools import SCHEDULABLE, UNSCHEDULABLE, Pool, policy, worker

ZONES, NODES, EVEN = "AvailabilityZonePriority", "AvailabilityNodePriority", "EvenPodSpread"
SELECTORS = [{}, {}, {"disk": "ssd"}, {"gpu": "yes"}, {"disk": "ssd", "gpu": "yes"}]


def skew(name, bound, **rest):
    return {"name": name, "args": {"max_skew": bound}, **rest}


POLICIES = {
    "spread": "spread",
    "pack": "pack",
    "shipped": policy(skew(ZONES, 2, weight=10), "LowestOrdinalPriority", skew(EVEN, 2, weight=2)),
    "strict": policy(ZONES, "LowestOrdinalPriority", predicates=[skew(EVEN, 2)]),
    "nodes": policy(skew(NODES, 1)),
    "everything": policy(ZONES, skew(NODES, 1), skew(EVEN, 1), predicates=[skew(EVEN, 3)]),
}


class History:
    """Starts from any layout at all, and then changes a few things before each plan."""

    def __init__(self, seed, scheduler="spread", *, selectors=False, closed=False, limits=False):
        self.random = random = Random(seed)
        self._selectors, self._limits = selectors, limits
        self._states = [SCHEDULABLE] * 6 + (list(Availability) if closed else [UNSCHEDULABLE])
        self._zones = "abcd"[: random.randint(1, 4)]
        self.pool = Pool(map(self._worker, range(random.randint(2, 9))), scheduler)
        for number in range(random.randint(1, 7)):
            start = Counter(f"w{random.randrange(10)}" for _ in range(random.randint(0, 8)))
            self._want(f"t{number}", start)

    def plans(self, count=4, full=False):
        for _ in range(count):
            if full:
                self._fill()
            yield self.pool.plan()
            for _ in range(self.random.randint(1, 3)):
                self._change()

    def _worker(self, ordinal):
        random = self.random
        zone = random.choice(self._zones)
        return worker(
            ordinal,
            zone,
            random.randint(1, 7),
            node=f"{zone}{random.randrange(3)}",
            labels=random.choice(SELECTORS[1:]),
            availability=random.choice(self._states),
        )

    def _want(self, name, placed=None):
        random = self.random
        self.pool.want(
            name,
            random.randint(0, 9),
            placed,
            node_selector=random.choice(SELECTORS) if self._selectors else {},
            partitions=random.choice([None, None, 1, 2, 3]) if self._limits else None,
        )

    def _change(self):
        pool, random = self.pool, self.random
        ordinal, tenant = random.randrange(10), f"t{random.randrange(8)}"
        old = pool.workers.get(f"w{ordinal}")
        match random.randrange(7):
            case 0 if old:
                pool.lose(old.name)
            case 1 if old:
                pool.set(replace(old, availability=random.choice(self._states[-4:])))
            case 2 if old:
                pool.set(replace(old, capacity=random.randint(0, 7)))
            case 3 if tenant in pool.tenants:
                pool.drop(tenant)
            case 4 | 5:
                self._want(tenant)
            case _:
                pool.set(self._worker(ordinal))

    def _fill(self):
        """Makes the demand equal the capacity."""
        pool = self.pool
        slots = sum(w.capacity for w in pool.workers.values() if w.availability is SCHEDULABLE)
        wanted = Counter({name: each.vreplicas for name, each in pool.tenants.items()})
        while difference := slots - wanted.total():
            name = self.random.choice([*wanted, "t0"])
            wanted[name] = max(0, wanted[name] + (1 if difference > 0 else -1))
        for name, vreplicas in wanted.items():
            old = pool.tenants.get(name)
            pool.want(name, vreplicas, node_selector=old.node_selector if old else {})


def overfull(pool):
    """Before the last plan."""
    load = sum((Counter(pool.before[name]) for name in pool.tenants), Counter())
    return {name for name, each in pool.workers.items() if load[name] > each.capacity}


def placed_in_all(pool):
    return sum(sum(layout.values()) for layout in pool.placed.values())


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("selectors", [False, True])
def test_spread_balances_wherever_it_can_with_the_fewest_moves(full, selectors):
    feasible = moved = 0
    for seed in range(75):
        history = History(seed, selectors=selectors)
        pool = history.pool
        for plan in history.plans(full=full):
            assert placed_in_all(pool) == optimum.most_that_fit(pool), seed
            if full and not selectors:
                assert not plan.pending, seed
            if (fewest := optimum.fewest_moves(pool, balanced=True)) is not None:
                assert all(pool.skew(name) <= 1 for name in pool.tenants), seed
                assert plan.moves == fewest, seed
                feasible, moved = feasible + 1, moved + bool(fewest)
    assert feasible > 75
    assert moved > 30


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("bound", [1, 2])
def test_where_balance_is_out_of_reach_the_layout_is_still_the_best(full, bound):
    scheduler = "spread" if bound == 1 else policy(skew(ZONES, bound))
    for seed in range(75):
        history = History(seed, scheduler, selectors=seed % 2, closed=seed % 3)
        for _ in history.plans(full=full):
            pool = history.pool
            assert placed_in_all(pool) == optimum.most_that_fit(pool), seed
            if optimum.upset(pool, bound):
                # Only to make way, which takes a selector, a closed worker or an overfull one.
                assert seed % 2 or seed % 3 or overfull(pool), seed
            elif bound == 1 or any(pool.skew(name) > bound for name in pool.tenants):
                assert optimum.excess_cost(pool, bound) == 0, seed


def test_pack_moves_only_what_it_must():
    for seed in range(75):
        history = History(seed, "pack", selectors=seed % 2, closed=True)
        for plan in history.plans(full=seed % 3 == 0):
            assert placed_in_all(history.pool) == optimum.most_that_fit(history.pool), seed
            assert plan.moves == optimum.fewest_moves(history.pool, balanced=False), seed


@pytest.mark.parametrize("scheduler", POLICIES.values(), ids=POLICIES)
def test_no_tenant_loses_a_vreplica_to_another(scheduler):
    for seed in range(40):
        history = History(seed, scheduler, selectors=True, closed=True, limits=True)
        pool = history.pool
        for _ in history.plans():
            shedding = overfull(pool)
            for name, tenant in pool.tenants.items():
                safe = [
                    count
                    for w, count in pool.before[name].items()
                    if pool.may_keep(tenant, w) and w not in shedding
                ]
                if len(pool.before[name]) <= (tenant.partitions or 99):
                    least = min(sum(safe), tenant.vreplicas)
                    assert sum(pool.placed[name].values()) >= least, seed


def test_a_strict_spread_is_kept_among_the_workers_with_room():
    for seed in range(60):
        history = History(seed, POLICIES["strict"], selectors=seed % 2)
        pool = history.pool
        for _ in history.plans():
            assert placed_in_all(pool) == optimum.most_that_fit(pool), seed
            roomy = [name for name, room in pool.room().items() if room]
            for name, tenant in pool.tenants.items():
                counts = [pool.placed[name].get(w, 0) for w in roomy if pool.may_add(tenant, w)]
                if counts:
                    assert max(pool.placed[name].values(), default=0) - min(counts) <= 2, seed


@pytest.mark.parametrize("scheduler", POLICIES.values(), ids=POLICIES)
def test_a_restart_moves_nothing(scheduler):
    for seed in range(40):
        history = History(seed, scheduler, selectors=seed % 2, closed=True, limits=seed % 3 == 0)
        pool = history.pool
        for plan in history.plans():
            restarted = Pool(pool.workers.values(), scheduler)
            for name, each in pool.tenants.items():
                terms = {"node_selector": each.node_selector, "partitions": each.partitions}
                restarted.want(name, each.vreplicas, pool.placed[name], **terms)
            again = restarted.plan()
            assert (again.changed, again.pending) == ({}, plan.pending), seed


@pytest.mark.parametrize("scheduler", POLICIES.values(), ids=POLICIES)
def test_asking_about_size_changes_no_later_plan(scheduler):
    for seed in range(12):
        asked, left = (History(seed, scheduler, selectors=True, limits=True) for _ in range(2))
        for one, other in zip(asked.plans(), left.plans(), strict=True):
            assert one == other, seed
            asked.pool.planner.workers_wanted(Cluster(capacity=4))
            asked.pool.planner.compacted(Cluster(capacity=4, scale_step=1))
            assert all(asked.pool.planner.explain(name) for name in asked.pool.tenants)


@pytest.mark.parametrize("scheduler", POLICIES.values(), ids=POLICIES)
def test_a_pool_that_follows_its_sizing_settles_and_never_flaps(scheduler):
    nodes = [
        CandidateNode(name=f"n{n}", zone="abc"[n % 3], labels=SELECTORS[n + 1]) for n in range(4)
    ]
    for seed in range(15):
        random = Random(seed)
        cluster = Cluster(capacity=5, nodes=nodes, scale_step=random.choice([None, None, 1, 2]))
        pool = Pool([], scheduler)
        for _ in range(3):
            for number in range(6):
                selector = random.choice([{}, {}, {}, {"disk": "ssd"}, {"disk": "tape"}])
                terms = {"node_selector": selector, "partitions": random.choice([None, None, 2])}
                pool.want(f"t{number}", random.choice([0, 1, 3, 7, 12]), **terms)
            sizes = settle(pool, cluster)
            peak = sizes.index(max(sizes))
            assert sizes[peak:] == sorted(sizes[peak:], reverse=True), seed
            assert sizes[:peak] == sorted(sizes[:peak]), seed
            for name, each in pool.tenants.items():
                fits = min(each.vreplicas, 5 * (each.partitions or 99))
                fits *= each.node_selector != {"disk": "tape"}
                assert sum(pool.placed[name].values()) == fits, seed


def settle(pool, cluster):
    sizes = []
    for _ in range(30):
        pool.plan()
        size = len(pool.workers)
        sizes.append(size)
        wanted = pool.planner.workers_wanted(cluster).workers
        if wanted == size and (wanted := pool.planner.compacted(cluster)) == size:
            return sizes
        for ordinal in range(size, wanted):
            node = cluster.nodes[ordinal % len(cluster.nodes)]
            pool.set(worker(ordinal, node.zone, 5, node=node.name, labels=node.labels))
        pool.lose(*(f"w{ordinal}" for ordinal in range(wanted, size)))
    raise AssertionError(f"it never settled: {sizes}")
