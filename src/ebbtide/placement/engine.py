"""One plan: drop what cannot stay, shrink, grow greedily, and repair only if something is amiss.

It looks at the tenants that a change touched and those that were already wanting, never at all.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Self

import numpy as np

from ebbtide.placement.confined import make_room
from ebbtide.placement.greedy import Filler, shrink
from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import Layout, Share, Snapshot
from ebbtide.placement.levelling import level
from ebbtide.placement.pool import Pool, View
from ebbtide.placement.repair import repair
from ebbtide.placement.rules import Rules
from ebbtide.placement.scoring import Selector
from ebbtide.placement.shapes import Shapes
from ebbtide.placement.values import Tenant, Worker


class Engine:
    def __init__(self, adding: Rules, removing: Rules) -> None:
        self.pool = Pool(adding, removing)
        self.layout = Layout(self.pool)
        self.short: dict[str, None] = {}
        """The tenants with pending vreplicas."""
        self.uneven: dict[str, None] = {}
        """The tenants beyond a bound on skew."""
        self.demand = 0
        self._shapes = Shapes()
        self._classes: Counter[Selector] = Counter()
        self._arrivals = 0
        self._zones: dict[Selector, set[str]] = {}
        self._views: dict[Selector, View] = {}
        self._opened = False
        self._doubtful: dict[int, None] = {}
        """Workers that may no longer be able to hold what they have."""
        self._unknown: dict[str, int] = {}
        """Vreplicas that were said to be on workers that do not exist."""

    def copy(self) -> Self:
        """Between plans."""
        twin = type(self)(self.pool.adding, self.pool.removing)
        for name, value in vars(self).items():
            setattr(twin, name, value.copy() if isinstance(value, dict | Pool | Shapes) else value)
        twin.layout = self.layout.copy(twin.pool)
        return twin

    def set_rules(self, adding: Rules, removing: Rules) -> None:
        self.pool.set_rules(adding, removing)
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
            share = layout.shares[name] = Share(name, self._arrivals)
        share.wanted, share.partitions = tenant.vreplicas, tenant.partitions
        share.selector = tuple(sorted(tenant.node_selector.items()))
        self._count(share, 1)
        layout.touch(share)
        if placed is not None:
            index = self.pool.index
            known = {index[w]: count for w, count in placed.items() if count and w in index}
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

    def _count(self, share: Share, sign: int) -> None:
        self.demand += sign * share.wanted
        self._classes[share.selector] += sign
        if not self._classes[share.selector]:
            del self._classes[share.selector]

    def run(self) -> tuple[list[Share], int]:
        """Returns the tenants that changed, and the number of moves."""
        layout = self.layout
        self.pool.refresh(
            self._classes
        )  # First, so that a failing plugin leaves nothing half done.
        self._find_affected()
        for share in self._shares(layout.before):
            if share.placed:
                self._drop_forbidden(share)
        overfull = np.flatnonzero(np.array(layout.room) < 0).tolist()
        shrinking = [share for share in self._shares(layout.before) if share.lacking < 0]
        for share in shrinking:
            shrink(layout, share, -share.lacking, share.placed)
        shed = {worker: self._shed(worker) for worker in overfull}
        start = self._round(shed, bool(shrinking))
        # One stage may make room for an earlier one. Left for later, that would move vreplicas at
        # some unrelated change. Each round starts afresh, or repair would undo levelling.
        latest = start
        while (self.short or self.uneven) and self._differs(latest):
            latest = self._round({}, False)
            start = latest | start
        self.pool.recycle()
        return self._changes(start)

    def _round(self, shed: Mapping[int, list[str]], shrank: bool) -> Snapshot:
        layout = self.layout
        self._grow()
        self._review()
        # A tenant that shrank on a closed worker could free a useful slot instead.
        stranded = self.short and (shrank or layout.open_room().any())
        if shed or stranded or any(map(self._is_lopsided, self._shares(self.uneven))):
            repair(layout, self._shapes, self._shares(self.short), shed, self._flow_skew())
            self._review()
        while self._level():
            self._review()
        before, layout.before = layout.before, {}
        self._shapes.stale |= dict.fromkeys(before)
        return before

    def _differs(self, snapshot: Snapshot) -> bool:
        return any(self.layout.shares[name].placed != had for name, had in snapshot.items())

    def _changes(self, start: Snapshot) -> tuple[list[Share], int]:
        changed, moves = [], 0
        for name, before in start.items():
            share, unknown = self.layout.shares[name], self._unknown.get(name, 0)
            if unknown or share.placed != before:
                changed.append(share)
                kept = sum(min(n, share.placed.get(worker, 0)) for worker, n in before.items())
                moves += min(sum(before.values()) + unknown, share.total) - kept
        self._unknown = {}
        return changed, moves

    def _shares(self, names: Iterable[str]) -> list[Share]:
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
        names = pool.survey.zone_names
        zones = {key: {names[zone] for zone in pool.reach(key).zones} for key in pool.views}
        widened = {key for key, old in self._zones.items() if zones.get(key, old) - old}
        if self._opened and pool.adding.bounds.keys() - {Domain.ZONE}:
            widened = set(zones)
        if widened and pool.adding.bounds:
            self.uneven |= {n: None for n, s in layout.shares.items() if s.selector in widened}
        self._views, self._zones, self._doubtful, self._opened = dict(pool.views), zones, {}, False

    def _drop_forbidden(self, share: Share) -> None:
        pool, layout, placed = self.pool, self.layout, share.placed
        allows = pool.views[share.selector].allows
        layout.remove(
            share, {w: n for w, n in placed.items() if not (pool.may_hold(w) and allows[w])}
        )
        if len(placed) > (limit := layout.limit(share)) and layout.is_confined(share):
            ranked = sorted(placed, key=lambda w: (-placed[w], pool.workers[w].ordinal))
            layout.remove(share, {worker: placed[worker] for worker in ranked[limit:]})

    def _shed(self, worker: int) -> list[str]:
        """Whoever has most there loses first, so that nobody is silenced if there is no room."""
        layout = self.layout
        shares, excess = self._shares(layout.residents[worker]), max(0, -layout.room[worker])
        units = [(nth, s.total, s.arrival) for s in shares for nth in range(s.placed[worker])]
        losses = Counter(unit[2] for unit in sorted(units, reverse=True)[:excess])
        losers = [share for share in shares if share.arrival in losses]
        for share in losers:
            layout.remove(share, {worker: losses[share.arrival]})
        return [share.name for share in losers]

    def _grow(self) -> None:
        layout = self.layout
        wanting = [s for s in self._shares({**self.short, **layout.before}) if s.lacking]
        if not wanting or not (room := int(layout.open_room().sum())):
            return
        wanting.sort(key=attrgetter("arrival"))
        filler = Filler(layout)
        if sum(share.lacking for share in wanting) > room:
            for share, count in self._rations(wanting, room).items():
                filler.grow(share, count)
        else:
            # There may be room for all, if those with least choice choose first.
            wanting.sort(key=lambda share: not (share.selector or layout.is_confined(share)))
        for share in wanting:
            if share.lacking:
                filler.grow(share, share.lacking)
        for share in wanting:
            if share.lacking:
                make_room(layout, share)

    def _rations(self, wanting: list[Share], room: int) -> dict[Share, int]:
        """First one for each that has none, then what each has just lost, then the rest."""
        rations = dict.fromkeys(wanting, 0)
        had = {
            s: sum(self.layout.before.get(s.name, {}).values()) + self._unknown.get(s.name, 0)
            for s in wanting
        }
        for goals in (dict.fromkeys(wanting, 1), had, {s: s.wanted for s in wanting}):
            for share, goal in goals.items():
                extra = max(0, min(room, min(goal, share.wanted) - share.total - rations[share]))
                rations[share] += extra
                room -= extra
        return rations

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
        """A flow cannot see single workers, so under a strict bound on them it leaves zones be."""
        rules = self.pool.adding
        return None if rules.limits.worker_skew else rules.max_skew.get(Domain.ZONE)

    def _is_lopsided(self, share: Share) -> bool:
        """In a way that repair could mend."""
        bound = self._flow_skew()
        if bound is None or self.layout.is_confined(share):
            return False
        return self.layout.skew(share, Domain.ZONE) > bound

    def _level(self) -> bool:
        layout, moved = self.layout, False
        if self.uneven and layout.open_room().any():
            for share in self._shares(self.uneven):
                zones = self._flow_skew() is None or layout.is_confined(share)
                moved |= level(layout, share, zones)
        return moved
