"""The layout in the coarse terms that repair needs, which makes its graph small.

Workers that every tenant regards alike form a *cell*; without selectors, a cell is a zone. Tenants
that have the same counts in the same cells have one *shape*.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np

from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import PoolLayout, TenantState
from ebbtide.placement.pool import View
from ebbtide.placement.scoring import INDEX, Selector
from ebbtide.placement.table import Ints

Counts = tuple[tuple[int, int], ...]
"""Vreplicas by cell, sorted."""


class TenantShape(NamedTuple):
    selector: Selector
    counts: Counts
    origin: Counts
    """What the tenant had when the plan began, and could have kept."""


class TenantShapes:
    """Owns each tenant's shape and each worker's cell. Both are updated only before a repair."""

    def __init__(self) -> None:
        self.of: dict[str, TenantShape] = {}
        self.members: dict[TenantShape, dict[str, None]] = {}
        self.stale: dict[str, None] = {}
        self.cell_of: Ints = np.zeros(0, np.int64)
        self._cell_list: list[int] = []
        self._views: list[View] = []
        self._kind: Ints = np.zeros(0, np.int64)

    def copy(self) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self))
        twin.of, twin.stale = self.of.copy(), self.stale.copy()
        twin.members = {shape: names.copy() for shape, names in self.members.items()}
        return twin

    def put(self, name: str, shape: TenantShape | None) -> None:
        if old := self.of.pop(name, None):
            del self.members[old][name]
            if not self.members[old]:
                del self.members[old]
        if shape:
            self.of[name] = shape
            self.members.setdefault(shape, {})[name] = None

    def forget(self, name: str) -> None:
        self.put(name, None)
        self.stale.pop(name, None)

    def update(self, layout: PoolLayout, overfull: Iterable[int]) -> None:
        cells = self._cells(layout, overfull)
        known = len(self.cell_of)
        for worker in np.flatnonzero(cells[:known] != self.cell_of).tolist():
            self.stale |= layout.residents[worker]
        self.cell_of, self._cell_list = cells, cells.tolist()
        for name in self.stale | dict.fromkeys(layout.before):
            self.put(name, self._shape(layout, layout.shares[name]))
        self.stale.clear()

    def by_cell(self, placed: Mapping[int, int]) -> dict[int, int]:
        cell_of = self._cell_list
        counts: dict[int, int] = {}
        for worker, count in placed.items():
            counts[cell_of[worker]] = counts.get(cell_of[worker], 0) + count
        return counts

    def within(self, cell: int, workers: Iterable[int]) -> list[int]:
        return [worker for worker in workers if self._cell_list[worker] == cell]

    def _shape(self, layout: PoolLayout, share: TenantState) -> TenantShape | None:
        # The flow cannot model a limit on distinct workers, so such a tenant stays as it is.
        if layout.is_confined(share):
            return None
        counts = tuple(sorted(self.by_cell(share.placed).items()))
        origin = layout.origin(share)
        if origin is share.placed:
            return TenantShape(share.selector, counts, counts)
        return TenantShape(share.selector, counts, tuple(sorted(self.by_cell(origin).items())))

    def _cells(self, layout: PoolLayout, overfull: Iterable[int]) -> Ints:
        pool = layout.pool
        if (views := list(pool.views.values())) != self._views:
            self._views, self._kind = views, np.zeros(pool.topology.size, np.int64)
            for view in views:
                split = self._kind * 2 + view.allows
                self._kind = (np.cumsum(np.bincount(split) > 0) - 1)[split]
        kind = self._kind.copy()
        for worker in overfull:
            # An overfull worker is a cell of its own, or the room on similar workers would hide its
            # excess.
            kind[worker] = INDEX + 1 + worker
        zones = pool.topology.domains[Domain.ZONE]
        return (kind * (INDEX + 1) + zones) * 2 + pool.schedulable


def zone_of(cell: int) -> int:
    return cell >> 1 & INDEX


def is_open(cell: int) -> bool:
    return bool(cell & 1)
