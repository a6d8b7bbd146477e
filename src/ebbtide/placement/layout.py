"""Which tenant is on which worker, and what has changed since the last plan."""

import copy
import sys
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ebbtide.placement.interface import Domain
from ebbtide.placement.pool import WorkerCatalog
from ebbtide.placement.scoring import Selector
from ebbtide.placement.table import Ints
from ebbtide.placement.values import Tenant

_UNLIMITED = sys.maxsize

Snapshot = dict[str, Mapping[int, int]]


@dataclass(slots=True, eq=False)
class TenantState:
    """A tenant's demand, and its vreplicas on each worker."""

    name: str
    arrival: int
    wanted: int = 0
    selector: Selector = ()
    partitions: int | None = None
    total: int = 0
    placed: dict[int, int] = field(default_factory=dict)

    @property
    def lacking(self) -> int:
        return self.wanted - self.total

    def matches(self, tenant: Tenant) -> bool:
        mine = self.wanted, self.partitions, dict(self.selector)
        return mine == (tenant.vreplicas, tenant.partitions, tenant.node_selector)


class PoolLayout:
    """Owns every tenant's placement and every worker's free slots. Dicts stand in for sets
    throughout, because their order does not depend on the hash seed.
    """

    def __init__(self, pool: WorkerCatalog) -> None:
        self.pool = pool
        self.shares: dict[str, TenantState] = {}
        self.residents: list[dict[str, None]] = []
        self.room = array("q")
        """Each worker's free slots, whatever its state. Negative while it is overfull."""
        self.before: Snapshot = {}
        """What the tenants that this plan has touched had when it began."""

    def copy(self, pool: WorkerCatalog) -> Self:
        twin = type(self)(pool)
        for name, share in self.shares.items():
            twin.shares[name] = copy.copy(share)
            twin.shares[name].placed = share.placed.copy()
        twin.residents = [names.copy() for names in self.residents]
        twin.room = self.room[:]
        return twin

    def touch(self, share: TenantState) -> None:
        if share.name not in self.before:
            self.before[share.name] = share.placed.copy()

    def add(self, share: TenantState, counts: Mapping[int, int]) -> None:
        self.touch(share)
        name, placed, room, residents = share.name, share.placed, self.room, self.residents
        for worker, count in counts.items():
            placed[worker] = placed.get(worker, 0) + count
            room[worker] -= count
            residents[worker][name] = None
        share.total += sum(counts.values())

    def remove(self, share: TenantState, counts: Mapping[int, int]) -> None:
        self.touch(share)
        for worker, count in list(counts.items()):
            share.placed[worker] -= count
            share.total -= count
            self.room[worker] += count
            if not share.placed[worker]:
                del share.placed[worker], self.residents[worker][share.name]

    def move(self, share: TenantState, source: int, target: int, count: int) -> None:
        self.remove(share, {source: count})
        self.add(share, {target: count})

    def measure(self, worker: int) -> None:
        """Recounts a worker's free slots, after it was added or its capacity changed."""
        if worker == len(self.room):
            self.room.append(0)
            self.residents.append({})
        used = sum(self.shares[name].placed[worker] for name in self.residents[worker])
        self.room[worker] = self.pool.workers[worker].capacity - used

    def open_room(self) -> Ints:
        """The slots that may be filled."""
        return np.array(self.room, np.int64) * self.pool.schedulable

    def fresh(self, share: TenantState) -> dict[int, int]:
        """The vreplicas that this plan placed. They run nowhere yet, so moving them is free."""
        before = self.before.get(share.name, share.placed)
        return {w: n - before.get(w, 0) for w, n in share.placed.items() if n > before.get(w, 0)}

    def origin(self, share: TenantState) -> Mapping[int, int]:
        """What the tenant had when this plan began, and could have kept."""
        if share.name not in self.before:
            return share.placed
        pool, allows = self.pool, self.pool.views[share.selector].allows
        return {w: n for w, n in self.before[share.name].items() if pool.may_hold(w) and allows[w]}

    def limit(self, share: TenantState) -> int:
        """The most workers that the tenant may be on."""
        return share.partitions or self.pool.adding.limits.workers or _UNLIMITED

    def is_confined(self, share: TenantState) -> bool:
        """Whether the tenant's limit on workers can bind, so that it cannot use every free slot."""
        return self.limit(share) < share.wanted

    def counts(self, share: TenantState, domain: Domain) -> Mapping[int, int]:
        if domain is Domain.WORKER:
            return share.placed
        topology = self.pool.topology
        domains = topology.zone if domain is Domain.ZONE else topology.node
        counts: dict[int, int] = {}
        for worker, count in share.placed.items():
            counts[domains[worker]] = counts.get(domains[worker], 0) + count
        return counts

    def skew(self, share: TenantState, domain: Domain) -> int:
        """The tenant's count in its fullest domain, less that in the emptiest that it can use."""
        counts, reach = self.counts(share, domain), self.pool.reach(share.selector)
        if not counts or not reach.zones:
            return 0
        if len(counts) >= self.limit(share):
            fewest = min(counts.values())  # The tenant is at its limit, and cannot enter another.
        elif domain is Domain.ZONE:
            fewest = min([counts.get(zone, 0) for zone in reach.zones])
        elif len(counts) < reach.counts[domain]:
            fewest = 0
        else:
            within = [count for key, count in counts.items() if reach.masks[domain][key]]
            fewest = min(within) if len(within) == reach.counts[domain] else 0
        return max(counts.values()) - fewest

    def by_name(self, share: TenantState) -> dict[str, int]:
        workers = self.pool.workers
        return {workers[worker].name: count for worker, count in share.placed.items()}
