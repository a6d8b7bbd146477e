"""The workers, and which of them each class of tenants may use, at what price.

Inside the package a worker is an index into columns. It keeps its index for as long as it exists.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ebbtide.placement import scoring
from ebbtide.placement.criteria import Criteria
from ebbtide.placement.interface import Domain
from ebbtide.placement.scoring import INDEX, Selector
from ebbtide.placement.table import Ints, Mask, WorkerTable
from ebbtide.placement.values import Availability, Worker


class WorkerTopology:
    """The workers' table, zones and nodes. It stays valid when a worker is lost."""

    def __init__(self, workers: list[Worker], present: Collection[int]) -> None:
        self.size = len(workers)
        ordered = sorted(present, key=lambda index: (workers[index].ordinal, workers[index].name))
        self.indexes = np.array(ordered, np.int64)
        """The worker index of each row of the table."""
        self.table = WorkerTable([workers[index] for index in ordered])
        self.zone_names = sorted({workers[index].zone or "" for index in ordered})
        zones = {name: number for number, name in enumerate(self.zone_names)}
        nodes: dict[object, int] = {}
        self.zone, self.node = [0] * self.size, [0] * self.size
        for index in ordered:
            worker = workers[index]
            self.zone[index] = zone = zones[worker.zone or ""]
            self.node[index] = nodes.setdefault((zone, worker.node or index), len(nodes))
        self.domains: dict[Domain, Ints] = {
            Domain.ZONE: np.array(self.zone, np.int64),
            Domain.NODE: np.array(self.node, np.int64),
            Domain.WORKER: np.arange(self.size),
        }


class View:
    """The workers that one class of tenants may use, cheapest first, whatever their state."""

    def __init__(
        self, topology: WorkerTopology, selector: Selector, adding: Criteria, removing: Criteria
    ) -> None:
        table, indexes = topology.table, topology.indexes
        rows = np.flatnonzero(scoring.eligible(adding, table, selector))
        self.prices = np.sort(scoring.prices(adding, table, selector, rows, indexes[rows]))
        self.workers = self.prices & INDEX
        self.allows: Mask = np.zeros(topology.size, np.bool_)
        self.allows[self.workers] = True
        rows = rows[::-1]
        self._removal_prices = scoring.prices(removing, table, selector, rows, indexes[rows])
        self.spared: set[int] = set()
        """The workers that the descheduler's predicates make the last to lose a vreplica."""
        if removing.predicates:
            self.spared = set(indexes[~scoring.eligible(removing, table, selector)].tolist())

    @cached_property
    def price(self) -> dict[int, int]:
        return _by_worker(self.prices)

    @cached_property
    def removal_price(self) -> dict[int, int]:
        return _by_worker(self._removal_prices)


def _by_worker(prices: Ints) -> dict[int, int]:
    return dict(zip((prices & INDEX).tolist(), prices.tolist(), strict=True))


@dataclass(frozen=True, slots=True)
class Reach:
    """The zones, nodes and workers in which a class of tenants has a schedulable worker."""

    zones: frozenset[int]
    counts: dict[Domain, int]
    masks: dict[Domain, Mask]


class WorkerCatalog:
    """Owns the workers, their indexes, and the plugins' cached answers about them."""

    def __init__(self, adding: Criteria, removing: Criteria) -> None:
        self.adding, self.removing = adding, removing
        self.workers: list[Worker] = []
        """A lost worker stays here until its index is used again."""
        self.index: dict[str, int] = {}
        self.topology = WorkerTopology([], ())
        self.views: dict[Selector, View] = {}
        self._schedulable = bytearray()
        self._reach: dict[Selector, Reach] = {}
        self._outdated = False
        self._lost: list[int] = []
        self._vacant: list[int] = []

    def copy(self) -> Self:
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | bytearray):
                setattr(twin, name, value.copy())
        return twin

    @property
    def schedulable(self) -> Mask:
        return np.frombuffer(bytes(self._schedulable), np.bool_)

    def is_schedulable(self, index: int) -> bool:
        return bool(self._schedulable[index])

    def may_hold(self, index: int) -> bool:
        worker = self.workers[index]
        is_present = self.index.get(worker.name) == index
        return is_present and worker.availability is not Availability.UNSCHEDULABLE

    def set_criteria(self, adding: Criteria, removing: Criteria) -> None:
        self.adding, self.removing = adding, removing
        self._outdated = True

    def put(self, worker: Worker) -> int:
        index = self.index.get(worker.name)
        if index is None:
            if not self._vacant:
                self._vacant.append(len(self.workers))
                self.workers.append(worker)
                self._schedulable.append(False)
            index = self.index[worker.name] = self._vacant.pop()
            self._outdated = True
        elif replace(self.workers[index], availability=worker.availability) != worker:
            self._outdated = True
        self.workers[index] = worker
        self._schedulable[index] = worker.availability is Availability.SCHEDULABLE
        self._reach.clear()
        return index

    def remove(self, name: str) -> int:
        index = self.index.pop(name)
        self._schedulable[index] = False
        self._lost.append(index)
        self._reach.clear()
        return index

    def recycle(self) -> None:
        """Frees lost workers' indexes. Call this between plans: within one, none may be reused."""
        self._vacant += self._lost
        self._lost.clear()

    def refresh(self, selectors: Collection[Selector]) -> None:
        """Rebuilds the topology and views that are out of date. Safe to retry if a plugin fails."""
        if self._outdated:
            self.topology = WorkerTopology(self.workers, self.index.values())
            self.views, self._reach, self._outdated = {}, {}, False
        self.views = {
            selector: self.views.get(selector)
            or View(self.topology, selector, self.adding, self.removing)
            for selector in selectors
        }
        self._reach = {key: reach for key, reach in self._reach.items() if key in self.views}

    def reach(self, selector: Selector) -> Reach:
        if selector not in self._reach:
            workers = self.views[selector].workers
            workers = workers[self.schedulable[workers]]
            masks = {}
            for domain in {Domain.ZONE, *self.adding.bounds}:
                masks[domain] = np.zeros(self.topology.size, np.bool_)
                masks[domain][self.topology.domains[domain][workers]] = True
            zones = frozenset(np.flatnonzero(masks[Domain.ZONE]).tolist())
            counts = {domain: int(np.count_nonzero(mask)) for domain, mask in masks.items()}
            self._reach[selector] = Reach(zones, counts, masks)
        return self._reach[selector]
