"""One plan: drop what cannot stay, shrink, grow greedily, and repair only if something is amiss.

A plan looks only at the tenants that a change touched, and those already short or uneven.

When not every tenant can be balanced across zones, the rest get the least sum of squares of their
zone counts, with the fewest moves. A plan may miss the best layout in three cases. A tenant with
fewer partitions than vreplicas is a bin-packing problem. Bounds on node or worker skew are restored
only by moves into free slots, never by swaps. With more than `MAX_OVERFULL` overfull workers, the
vreplicas that leave them are chosen greedily.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Self

import numpy as np

from ebbtide.placement import shortage
from ebbtide.placement.criteria import Criteria
from ebbtide.placement.greedy import Filler, shrink
from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import PoolLayout, Snapshot, TenantState
from ebbtide.placement.levelling import Leveller
from ebbtide.placement.pool import View, WorkerCatalog
from ebbtide.placement.repair import repair
from ebbtide.placement.scoring import Selector
from ebbtide.placement.shapes import TenantShapes
from ebbtide.placement.values import Tenant, Worker

MAX_OVERFULL = 64
"""Each overfull worker adds a cell to repair's graph. Above this many, what they shed is final."""


class Engine:
    """Owns the workers and the layout between plans, and tracks which tenants need attention."""

    def __init__(self, adding: Criteria, removing: Criteria) -> None:
        self.pool = WorkerCatalog(adding, removing)
        self.layout = PoolLayout(self.pool)
        self.short: dict[str, None] = {}
        """The tenants with pending vreplicas."""
        self.uneven: dict[str, None] = {}
        """The tenants beyond a bound on skew."""
        self.demand = 0
        self._shapes = TenantShapes()
        self._leveller = Leveller()
        self._classes: Counter[Selector] = Counter()
        self._arrivals = 0
        self._zones: dict[Selector, set[str]] = {}
        self._views: dict[Selector, View] = {}
        self._opened = False
        self._doubtful: dict[int, None] = {}
        """Workers that may no longer be able to hold what they have."""
        self._start: Snapshot = {}
        self._unknown: dict[str, int] = {}
        """The vreplicas that the caller placed on workers that do not exist."""

    def copy(self) -> Self:
        """An independent copy for trial plans. Call this only between plans."""
        twin = type(self)(self.pool.adding, self.pool.removing)
        for name, value in vars(self).items():
            is_mutable = isinstance(value, dict | WorkerCatalog | TenantShapes | Leveller)
            setattr(twin, name, value.copy() if is_mutable else value)
        twin.layout = self.layout.copy(twin.pool)
        return twin

    def set_criteria(self, adding: Criteria, removing: Criteria) -> None:
        self.pool.set_criteria(adding, removing)
        for share in self.layout.shares.values():
            self.layout.touch(share)

    def set_worker(self, worker: Worker) -> None:
        index = self.pool.put(worker)
        self.layout.measure(index)
        self._doubtful[index] = None
        self._opened |= self.pool.is_schedulable(index)

    def remove_worker(self, name: str) -> None:
        self._doubtful[self.pool.remove(name)] = None

    def set_tenant(self, tenant: Tenant, placed: Mapping[str, int] | None) -> None:
        layout, name = self.layout, tenant.name
        if share := layout.shares.get(name):
            self._count(share, -1)
        else:
            self._arrivals += 1
            share = layout.shares[name] = TenantState(name, self._arrivals)
        share.wanted, share.partitions = tenant.vreplicas, tenant.partitions
        share.selector = tuple(sorted(tenant.node_selector.items()))
        self._count(share, 1)
        layout.touch(share)
        if placed is not None:
            index = self.pool.index
            known = {index[w]: count for w, count in sorted(placed.items()) if count and w in index}
            layout.remove(share, share.placed)
            layout.add(share, known)
            layout.before[name] = known
            self._unknown[name] = sum(placed.values()) - share.total

    def remove_tenant(self, name: str) -> None:
        share = self.layout.shares[name]
        self.layout.remove(share, share.placed)
        self._count(share, -1)
        self._shapes.forget(name)
        for names in (self.layout.shares, self.layout.before, self.short, self.uneven):
            names.pop(name, None)

    def _count(self, share: TenantState, sign: int) -> None:
        self.demand += sign * share.wanted
        self._classes[share.selector] += sign
        if not self._classes[share.selector]:
            del self._classes[share.selector]

    def run(self) -> tuple[list[TenantState], int]:
        """Returns the tenants that changed, and the number of moves."""
        layout = self.layout
        # Ask the plugins first, so that one that fails leaves nothing half done.
        self.pool.refresh(self._classes)
        self._find_affected()
        for share in self._shares(layout.before):
            if share.placed:
                self._drop_forbidden(share)
        overfull = np.flatnonzero(np.array(layout.room) < 0).tolist()
        shrinking = [share for share in self._shares(layout.before) if share.lacking < 0]
        for share in shrinking:
            shrink(layout, share, -share.lacking, share.placed)
        shed = {worker: shortage.shed(layout, worker) for worker in overfull}
        if len(shed) > MAX_OVERFULL:
            shed = {}
            layout.before = {name: layout.shares[name].placed.copy() for name in self._close()}
        self._round(shed, bool(shrinking))
        # One stage may make room for an earlier one. Left for later, that would move vreplicas at
        # some unrelated change. Each round starts afresh, or repair would undo levelling.
        latest = self._close()
        while (self.short or self.uneven) and self._differs(latest):
            self._round({}, False)
            latest = self._close()
        self.pool.recycle()
        return self._changes()

    def _round(self, shed: Mapping[int, list[str]], shrank: bool) -> None:
        layout = self.layout
        self._grow()
        self._review()
        # A tenant that shrank on a closed worker could free a useful slot instead.
        stranded = self.short and (shrank or layout.open_room().any())
        if shed or stranded or any(map(self._is_lopsided, self._shares(self.uneven))):
            repair(layout, self._shapes, self._shares(self.short), shed, self._flow_skew())
            self._review()
        while self._leveller.level(layout, self._to_level()):
            self._review()

    def _close(self) -> Snapshot:
        """Ends a round, so that what is placed counts as running. Returns the earlier layouts."""
        before, self.layout.before = self.layout.before, {}
        self._start = before | self._start
        self._shapes.stale |= dict.fromkeys(before)
        return before

    def _differs(self, snapshot: Snapshot) -> bool:
        return any(self.layout.shares[name].placed != had for name, had in snapshot.items())

    def _changes(self) -> tuple[list[TenantState], int]:
        changed, moves = [], 0
        for name, before in self._start.items():
            share, unknown = self.layout.shares[name], self._unknown.get(name, 0)
            if unknown or share.placed != before:
                changed.append(share)
                kept = sum(min(n, share.placed.get(worker, 0)) for worker, n in before.items())
                moves += min(sum(before.values()) + unknown, share.total) - kept
        self._start, self._unknown = {}, {}
        return changed, moves

    def _shares(self, names: Iterable[str]) -> list[TenantState]:
        return list(map(self.layout.shares.__getitem__, names))

    def _find_affected(self) -> None:
        pool, layout = self.pool, self.layout
        for selector, view in pool.views.items():
            if (old := self._views.get(selector, view)) is not view:
                barred = old.allows & ~view.allows[: len(old.allows)]
                self._doubtful |= dict.fromkeys(np.flatnonzero(barred).tolist())
        for worker in self._doubtful:
            for share in self._shares(layout.residents[worker]):
                layout.touch(share)
        # A new zone, node or worker can put a tenant beyond its bound without touching it.
        names = pool.topology.zone_names
        zones = {key: {names[zone] for zone in pool.reach(key).zones} for key in pool.views}
        widened = {key for key, old in self._zones.items() if zones.get(key, old) - old}
        if self._opened and pool.adding.bounds.keys() - {Domain.ZONE}:
            widened = set(zones)
        if widened and pool.adding.bounds:
            self.uneven |= {n: None for n, s in layout.shares.items() if s.selector in widened}
        self._views, self._zones, self._doubtful, self._opened = dict(pool.views), zones, {}, False

    def _drop_forbidden(self, share: TenantState) -> None:
        pool, layout, placed = self.pool, self.layout, share.placed
        allows = pool.views[share.selector].allows
        barred = {w: n for w, n in placed.items() if not (pool.may_hold(w) and allows[w])}
        layout.remove(share, barred)
        if len(placed) > (limit := layout.limit(share)) and layout.is_confined(share):
            ranked = sorted(placed, key=lambda w: (-placed[w], pool.workers[w].ordinal))
            layout.remove(share, {worker: placed[worker] for worker in ranked[limit:]})

    def _grow(self) -> None:
        layout = self.layout
        wanting = [s for s in self._shares({**self.short, **layout.before}) if s.lacking]
        if not wanting or not (room := int(layout.open_room().sum())):
            return
        wanting.sort(key=attrgetter("arrival"))
        filler = Filler(layout)
        if sum(share.lacking for share in wanting) > room:
            had = {share: self._had(share.name) for share in wanting}
            for share, count in shortage.share_room(had, room).items():
                filler.grow(share, count)
        else:
            # There may be room for all, if the tenants with the least choice go first.
            wanting.sort(key=lambda share: not (share.selector or layout.is_confined(share)))
        for share in wanting:
            if share.lacking:
                filler.grow(share, share.lacking)
        shortage.make_room(layout, wanting)

    def _had(self, name: str) -> int:
        """How many vreplicas the tenant had when the plan began."""
        placed = self._start.get(name, self.layout.before.get(name, {}))
        return sum(placed.values()) + self._unknown.get(name, 0)

    def _review(self) -> None:
        layout, bounds = self.layout, self.pool.adding.bounds.items()
        suspects, self.uneven = self._shares({**self.uneven, **layout.before}), {}
        for share in suspects:
            if share.lacking:
                self.short[share.name] = None
            else:
                self.short.pop(share.name, None)
            for domain, bound in bounds:
                if layout.skew(share, domain) > bound:
                    self.uneven[share.name] = None

    def _flow_skew(self) -> int | None:
        """The zone skew that repair enforces. None under a strict bound on workers, which the flow
        cannot see.
        """
        criteria = self.pool.adding
        return None if criteria.limits.worker_skew else criteria.max_skew.get(Domain.ZONE)

    def _is_lopsided(self, share: TenantState) -> bool:
        """Whether the tenant's zones are out of balance in a way that repair could mend."""
        bound = self._flow_skew()
        if bound is None or self.layout.is_confined(share):
            return False
        return self.layout.skew(share, Domain.ZONE) > bound

    def _to_level(self) -> dict[TenantState, bool]:
        """The tenants to level, each with whether levelling (not repair) balances its zones."""
        layout, by_flow = self.layout, self._flow_skew() is not None
        zones_only = self.pool.adding.bounds.keys() == {Domain.ZONE}
        tasks = {s: not by_flow or layout.is_confined(s) for s in self._shares(self.uneven)}
        return {share: zones for share, zones in tasks.items() if zones or not zones_only}
