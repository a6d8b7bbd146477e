"""Demand and replicas over the last 15 days, for the page.

Only a pool whose loop has run is looked at, and only what has changed is kept. So an idle pool
costs no time, and one that has always been at zero no memory.
"""

import asyncio
import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ebbtide.control.controller import Controller
from ebbtide.control.group import Group
from ebbtide.control.pool import Pool
from ebbtide.model.errors import NotReady
from ebbtide.model.problem import failure_of
from ebbtide.model.reading import Value
from ebbtide.model.worker import DEFAULT_GROUP, WorkerState
from ebbtide.server.page.archive import Archive, CurveKey
from ebbtide.server.page.curve import KEPT, Curve
from ebbtide.support.pacing import paced
from ebbtide.support.waker import Waker

_INTERVAL = 0.5
_SHORTEST = 60
COUNTS = ("wanted", "desired", "replicas", "ready")
EVERYTHING = ""
"""The key for the totals of all pools, used in place of a pool's name."""
_TEAM = "team "
_MOST_GROUPS = 24
"""The most groups of one pool that have curves of their own."""
_NOTHING = Curve()


class Axis(NamedTuple):
    start: int
    step: int
    steps: int


class Charts:
    """Owns the totals of the pools' counts, and the timer that samples them into the archive."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self._clock = controller.context.clock
        self._archive = Archive(self._clock, controller.context.store, self._has_workers)
        self._curves = self._archive.curves
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)
        """Of all pools, and of each team."""
        self._counted: dict[str, tuple[str | None, Counter[str]]] = {}
        """What each pool has added to the totals, and for which team."""
        self._teams: set[str] = set()
        """The teams whose totals have changed since the last sample."""
        self._changed: set[str] = set()
        self._waker = Waker(self._clock, self._sample)
        controller.context.changes.listeners.append(self._note_change)

    async def load(self) -> None:
        """Reads the curves of earlier controllers, on first use. Charts are empty if that fails."""
        if not self._archive.is_loaded:
            with contextlib.suppress(NotReady):
                await self._archive.load(self._fineness)
            self._changed |= self._curves.keys()
            self._waker.wake()

    def axis(self, span: int, most: int) -> Axis:
        """An axis that ends now. Steps lie on whole multiples, so that a chart does not flicker."""
        now = int(self._clock.now())
        span = min(span, KEPT, max(now - self._archive.began_at, _SHORTEST))
        step = math.ceil(span / most)
        steps = math.ceil(span / step) + 1  # The last step has only begun.
        return Axis((now // step + 1 - steps) * step, step, steps)

    def read(self, pool: str, key: CurveKey, axis: Axis) -> list[float | None]:
        """A curve's peak in each step, with None for the time before any controller ran."""
        peaks = self._curves.get(pool, {}).get(key, _NOTHING).peaks(*axis)
        unknown = max((self._archive.began_at - axis.start) // axis.step, 0)
        return [*[None] * unknown, *peaks[unknown:]]

    def was_idle(self, pool: str, since: int) -> bool:
        """Whether the pool has had neither demand nor workers since that time."""
        curves = self._curves.get(pool, {})
        return all(curves.get((name,), _NOTHING).is_zero_since(since) for name in COUNTS)

    def groups(self, pool: str) -> list[str]:
        """The pool's groups that have curves, including any that are gone."""
        keys = self._curves.get(pool, ())
        return list(dict.fromkeys(key[1] for key in keys if key[0] == "group"))

    async def close(self) -> None:
        await self._waker.close()
        await self._archive.close()

    def _note_change(self, pool: str) -> None:
        self._changed.add(pool)
        self._waker.wake()

    def _has_workers(self) -> bool:
        return self._totals[EVERYTHING]["replicas"] > 0

    async def _sample(self) -> None:
        await asyncio.sleep(_INTERVAL)
        await self.load()
        if not self._archive.is_loaded:
            return
        pools, allocator = self.controller.pools, self.controller.context.allocator
        names, self._changed = self._changed | (self._counted.keys() - pools.keys()), set()
        async for name in paced(names, 100):
            if pool := pools.get(name):
                self._sample_pool(pool)
            elif name.startswith(_TEAM):
                self._teams.add(name.removeprefix(_TEAM))
            elif name != EVERYTHING:
                self._sample_absent(name)
        teams, self._teams = self._teams, set()
        for team in (None, *teams):
            totals = self._totals[totals_of(team)]
            figures: dict[CurveKey, float] = {(name,): totals[name] for name in COUNTS}
            for name in allocator.budget:
                used = allocator.used_by_team[team, name] if team else allocator.used[name]
                figures["budget", name] = float(used)
            self._note(totals_of(team), figures)

    def _count(self, pool: str, team: str | None, whole: Counter[str]) -> None:
        """Replaces the pool's part of the totals."""
        old_team, old = self._counted.pop(pool, (None, Counter()))
        for key in {EVERYTHING, totals_of(old_team)}:
            self._totals[key].subtract(old)
        if whole.total():
            self._counted[pool] = team, whole
            for key in {EVERYTHING, totals_of(team)}:
                self._totals[key].update(whole)
        self._teams.update(filter(None, (old_team, team)))

    def _sample_absent(self, pool: str) -> None:
        """A pool keeps its curves as long as its other data, since it may come back."""
        if pool in self._counted:
            self._count(pool, None, Counter())
            self._note(pool, {})
        if not self.controller.pool_set.keeps(pool):
            self._archive.drop(pool, list(self._curves.get(pool, ())))

    def _sample_pool(self, pool: Pool) -> None:
        name, groups = pool.spec.name, pool.working_groups()
        self._count(name, pool.spec.team, whole := counts(groups))
        figures: dict[CurveKey, float] = {(count,): whole[count] for count in COUNTS}
        if not (whole["wanted"] or is_demand_known(pool)):
            figures["wanted",] = math.nan
        for each in pool.subscriptions:
            reading = each.reading
            figures["rule", each.rule.name] = (
                reading.value if isinstance(reading, Value) else math.nan
            )
        plugin = self.controller.kinds.plugins.get(pool.spec.kind)
        for key, value in pool.kind.report().details.items():
            if plugin and key in plugin.charted and isinstance(value, int | float):
                figures["detail", key] = value
        if [group.id.name for group in groups] != [DEFAULT_GROUP]:
            for group in self._with_room(name, groups):
                own = counts([group])
                figures |= {("group", group.id.name, count): own[count] for count in COUNTS}
        self._note(name, figures)

    def _with_room(self, pool: str, groups: list[Group]) -> list[Group]:
        """A group that is gone gives up its curves when another needs the room, oldest first."""
        charted, present = self.groups(pool), {group.id.name: group for group in groups}
        new = [name for name in present if name not in charted]
        gone = [name for name in charted if name not in present]
        for name in gone[: max(len(charted) + len(new) - _MOST_GROUPS, 0)]:
            charted.remove(name)
            self._archive.drop(pool, [("group", name, count) for count in COUNTS])
        return [present[name] for name in [*charted, *new][:_MOST_GROUPS] if name in present]

    def _note(self, pool: str, figures: Mapping[CurveKey, float]) -> None:
        self._archive.note(pool, figures, int(self._clock.now()), self._fineness(pool))

    def _fineness(self, pool: str) -> int:
        """With many pools each curve is coarser, so that all take about the space of 600."""
        return 48 if pool == EVERYTHING else min(max(30_000 // (len(self._curves) + 1), 4), 48)


def totals_of(team: str | None) -> str:
    """The key for a team's totals, which no pool can have as its name."""
    return _TEAM + team if team else EVERYTHING


def counts(groups: Iterable[Group]) -> Counter[str]:
    found = Counter[str]()
    for group in groups:
        workers = group.workers
        found["wanted"] += group.decision.wanted if group.decision else 0
        found["desired"] += group.desired
        found["replicas"] += len(workers)
        found["ready"] += sum(worker.state is WorkerState.READY for worker in workers)
    return found


def is_demand_known(pool: Pool) -> bool:
    """False while the kind cannot tell its demand, or a rule without a fallback fails."""
    for decision in filter(None, (group.decision for group in pool.working_groups())):
        if decision.demand and not decision.demand.is_known:
            return False
        failing = (each for each in decision.proposals if failure_of(each.reading))
        if any(each.target is not None and each.replicas is None for each in failing):
            return False
    return True
