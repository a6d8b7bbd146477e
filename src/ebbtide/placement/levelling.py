"""Evening out one tenant by direct moves into free slots, for bounds that the flow cannot model."""

import copy
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import PoolLayout, TenantState
from ebbtide.placement.scoring import WEIGHT
from ebbtide.placement.table import Ints, Mask

_FAR = 8
"""Domains whose counts differ by more than this are evened out several vreplicas at a time."""


class Leveller:
    """Remembers the room that it last saw, so as not to search again for a tenant that is stuck."""

    def __init__(self) -> None:
        self._state: object = None
        self._room: Ints = np.zeros(0, np.int64)

    def copy(self) -> Self:
        return copy.copy(self)

    def level(self, layout: PoolLayout, tasks: Mapping[TenantState, bool]) -> bool:
        """Returns whether anything moved. `tasks` says whether to level each tenant's zones too."""
        pool, room = layout.pool, layout.open_room()
        state = pool.topology, pool.schedulable.tobytes()
        has_changed = state != self._state or (room > self._room).any()
        self._state, self._room = state, room
        moved = False
        for share, zones in tasks.items() if room.any() else ():
            if has_changed or share.name in layout.before:
                moved |= _level(layout, share, zones)
        if moved:
            self._state = None  # A slot that was taken and freed again does not show as room.
        return moved


def _level(layout: PoolLayout, share: TenantState, zones: bool) -> bool:
    criteria = layout.pool.adding
    moved = False
    if strict := criteria.limits.worker_skew:
        moved = _even_out(layout, share, Domain.WORKER, strict, None)
    # A move stays within the wider domain that has a bound, or the two would undo each other.
    within = None
    for domain in Domain:
        if bound := criteria.max_skew.get(domain):
            if zones or domain is not Domain.ZONE:
                moved |= _even_out(layout, share, domain, bound, within)
            within = domain
    return moved


def _even_out(
    layout: PoolLayout, share: TenantState, domain: Domain, max_skew: int, within: Domain | None
) -> bool:
    moved = False
    # Even out a tenant fully once it is past its bound, or the next change would put it past again.
    while layout.skew(share, domain) > (gap := 1 if moved else max_skew):
        move = _Search(layout, share).best_move(domain, gap, within)
        if move is None:
            break
        layout.move(share, *move)
        moved = True
    return moved


class _Search:
    """Finds one levelling move. Its columns have a row for each usable worker, cheapest first."""

    def __init__(self, layout: PoolLayout, share: TenantState) -> None:
        pool, view = layout.pool, layout.pool.views[share.selector]
        self._criteria = pool.adding
        self._workers, self._prices = view.workers, view.prices
        self._schedulable = pool.schedulable[view.workers]
        self._room = layout.open_room()[view.workers]
        self._at_limit = len(share.placed) >= layout.limit(share)
        self._domains = {d: keys[view.workers] for d, keys in pool.topology.domains.items()}
        held, fresh = np.zeros((2, pool.topology.size), np.int64)
        held[list(share.placed)] = list(share.placed.values())
        fresh[list(layout.fresh(share))] = 1
        self._held, self._fresh = held[view.workers], fresh[view.workers]

    def best_move(
        self, domain: Domain, gap: int, within: Domain | None
    ) -> tuple[int, int, int] | None:
        """A source, a target and a count, between domains that differ by more than the gap."""
        counts, held = self._counts(domain), self._held
        fewest = counts[self._room > 0].min(initial=counts.max())
        for source in self._sources(counts, counts - fewest > gap, within):
            # At its limit, a tenant gains a worker only by leaving another altogether.
            amount = np.where(self._at_limit & (held == 0), held[source], 1)
            fit = (self._room >= amount) & (counts[source] - counts > np.maximum(gap, amount))
            if within:
                fit &= self._domains[within] == self._domains[within][source]
            if strict := self._criteria.limits.worker_skew:
                fit &= self._keeps_strict_skew(source, amount, strict)
            if fit.any():
                target = self._cheapest(np.flatnonzero(fit), counts)
                count = int(amount[target])
                if counts[source] - counts[target] > _FAR and (
                    domain is Domain.WORKER or not strict
                ):
                    count = max(count, self._stride(source, target, domain, within))
                return int(self._workers[source]), int(self._workers[target]), count
        return None

    def _stride(self, source: int, target: int, domain: Domain, within: Domain | None) -> int:
        """The most vreplicas that can move without taking either domain past the mean."""
        rows = (self._room > 0) | (self._held > 0)
        if within:
            rows &= self._domains[within] == self._domains[within][source]
        mean = self._held[rows].sum() / len(np.unique(self._domains[domain][rows]))
        counts = self._counts(domain)
        surplus, deficit = counts[source] - mean, mean - counts[target]
        return int(min(surplus, deficit, self._held[source], self._room[target]))

    def _counts(self, domain: Domain) -> Ints:
        keys = self._domains[domain]
        counts: Ints = np.bincount(keys, self._held).astype(np.int64)[keys]
        return counts

    def _sources(self, counts: Ints, crowded: Mask, within: Domain | None) -> Iterator[int]:
        """The rows to move from, most crowded first, skipping any that repeat another's targets."""
        rows = np.flatnonzero(crowded & (self._held > 0))
        rows = rows[np.lexsort((rows, self._held[rows], self._fresh[rows], counts[rows]))[::-1]]
        seen = set()
        for row in rows.tolist():
            key = counts[row], self._held[row], within and self._domains[within][row]
            if key not in seen:
                seen.add(key)
                yield row

    def _keeps_strict_skew(self, source: int, amount: Ints, max_skew: int) -> Mask:
        # Full workers count here, or a slot freed later would call for the move to be undone.
        held = self._held
        floor = min(held[self._schedulable].min(), held[source] - 1)
        no_worse: Mask = held + amount <= held[source]
        in_bounds: Mask = np.maximum(held.max(), held + amount) - floor <= max_skew
        return no_worse | in_bounds

    def _cheapest(self, rows: Ints, counts: Ints) -> int:
        rows = rows[counts[rows] == counts[rows].min()]
        cost = self._prices[rows] / WEIGHT
        for domain, weight in self._criteria.spread.items():
            crowding = self._counts(domain)[rows]
            cost += float(weight) * (crowding - crowding.min())
        return int(rows[cost.argmin()])
