"""Builders, and a planner that checks every promise after each plan."""

from collections import Counter

from ebbtide.placement import Availability, SchedulerPolicy, Tenant, Worker
from ebbtide.placement.planner import Planner

SCHEDULABLE, CLOSED, UNSCHEDULABLE, STARTING = Availability


def worker(ordinal, zone=None, capacity=8, **rest):
    return Worker(name=f"w{ordinal}", ordinal=ordinal, zone=zone, capacity=capacity, **rest)


def workers(zones, capacity=8):
    """One for each letter."""
    return [worker(ordinal, zone, capacity) for ordinal, zone in enumerate(zones)]


def policy(*priorities, predicates=()):
    return SchedulerPolicy.model_validate({"predicates": predicates, "priorities": priorities})


def moves_between(before, after):
    before, after = Counter(before), Counter(after)
    return min((before - after).total(), (after - before).total())


class Pool:
    """It knows the layout only from what the plans said had changed."""

    def __init__(self, members=(), scheduler="spread", descheduler=None):
        self.planner = Planner(scheduler, descheduler)
        self.workers, self.tenants, self.placed, self.before = {}, {}, {}, {}
        self.set(*members)

    def set(self, *members):
        for member in members:
            self.workers[member.name] = member
            self.planner.set_worker(member)

    def lose(self, *names):
        for name in names:
            del self.workers[name]
            self.planner.remove_worker(name)

    def want(self, name, vreplicas, placed=None, **rest):
        self.tenants[name] = Tenant(name=name, vreplicas=vreplicas, **rest)
        self.planner.set_tenant(self.tenants[name], placed)
        self.placed.setdefault(name, {})
        if placed is not None:
            self.placed[name] = {worker: count for worker, count in placed.items() if count}
        return self

    def drop(self, name):
        del self.tenants[name]
        self.planner.remove_tenant(name)

    def plan(self):
        self.before = dict(self.placed)
        plan = self.planner.plan()
        for name, layout in plan.changed.items():
            assert layout != self.before[name] or name not in self.tenants
            self.placed[name] = layout
        for name in self.placed.keys() - self.tenants.keys():
            assert not self.placed.pop(name)
        assert plan.moves == sum(
            moves_between(self.before[n], self.placed[n]) for n in self.tenants
        )
        assert plan.pending.keys() <= self.tenants.keys()
        room = self.room()
        assert min(room.values(), default=0) >= 0
        for tenant in self.tenants.values():
            self._check(tenant, plan.pending.get(tenant.name), room)
        return plan

    def _check(self, tenant, pending, room):
        placed = self.placed[tenant.name]
        assert placed == self.planner.placed(tenant.name)
        assert sum(placed.values()) + (pending.vreplicas if pending else 0) == tenant.vreplicas
        assert len(placed) <= (tenant.partitions or len(placed))
        for name, count in placed.items():
            assert count > 0
            assert self.may_keep(tenant, name)
            assert self.may_add(tenant, name) or count <= self.before[tenant.name].get(name, 0)
        if pending:
            assert pending.vreplicas > 0
            is_confined = pending.reason.startswith("its partitions")
            usable = placed if is_confined else self.workers
            assert not is_confined or len(placed) == tenant.partitions
            assert not any(room[name] for name in usable if self.may_add(tenant, name))

    def may_keep(self, tenant, name):
        found = self.workers.get(name)
        return (
            found is not None
            and found.availability is not UNSCHEDULABLE
            and tenant.node_selector.items() <= found.labels.items()
        )

    def may_add(self, tenant, name):
        return self.may_keep(tenant, name) and self.workers[name].availability is SCHEDULABLE

    def room(self):
        used = sum(map(Counter, self.placed.values()), Counter())
        return {name: each.capacity - used[name] for name, each in self.workers.items()}

    def spread(self, name, over="zone", placed=None):
        counts = Counter()
        for holder, count in (self.placed[name] if placed is None else placed).items():
            counts[getattr(self.workers[holder], over)] += count
        return counts

    def skew(self, name, over="zone"):
        counts, tenant = self.spread(name, over), self.tenants[name]
        keys = {getattr(w, over) for w in self.workers.values() if self.may_add(tenant, w.name)}
        return max(counts.values()) - min(counts[key] for key in keys) if counts and keys else 0
