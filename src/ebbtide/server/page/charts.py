"""Demand and replicas over the last day, for the page.

Only a pool whose loop has run is looked at, and only what has changed is kept. So an idle pool
costs no time, and one that has always been at zero no memory.
"""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ebbtide.control.controller import Controller
from ebbtide.control.group import Group
from ebbtide.control.pool import Pool
from ebbtide.model.reading import Value
from ebbtide.model.worker import DEFAULT_GROUP, WorkerState
from ebbtide.server.page.curve import KEPT, Curve
from ebbtide.support.pacing import paced
from ebbtide.support.waker import Waker

_INTERVAL = 0.5
_SHORTEST = 60
COUNTS = ("wanted", "desired", "replicas", "ready")
EVERYTHING = ""
"""The key for the totals of all pools, used in place of a pool's name."""
_MOST_GROUPS = 24
"""The most groups of one pool that have curves of their own."""
_NOTHING = Curve()

_Key = tuple[str, ...]


class Axis(NamedTuple):
    start: int
    step: int
    steps: int


class Charts:
    """Owns the curves of every pool, and the timer that samples them."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self._clock = controller.context.clock
        self._began_at = int(self._clock.now())
        self._curves: dict[str, dict[_Key, Curve]] = {}
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)
        """Of all pools, and of each team."""
        self._counted: dict[str, tuple[str | None, Counter[str]]] = {}
        """What each pool has added to the totals, and for which team."""
        self._teams: set[str] = set()
        """The teams whose totals have changed since the last sample."""
        self._changed: set[str] = set()
        self._waker = Waker(self._clock, self._sample)
        controller.context.changes.listeners.append(self._note_change)

    def axis(self, span: int, most: int) -> Axis:
        """An axis that ends now. Steps lie on whole multiples, so that a chart does not flicker."""
        now = int(self._clock.now())
        span = min(span, KEPT, max(now - self._began_at, _SHORTEST))
        step = math.ceil(span / most)
        steps = math.ceil(span / step) + 1  # The last step has only begun.
        return Axis((now // step + 1 - steps) * step, step, steps)

    def read(self, pool: str, key: _Key, axis: Axis) -> list[float | None]:
        """A curve's peak in each step, with None for the time before this controller started."""
        peaks = self._curves.get(pool, {}).get(key, _NOTHING).peaks(*axis)
        unknown = max((self._began_at - axis.start) // axis.step, 0)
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

    def _note_change(self, pool: str) -> None:
        self._changed.add(pool)
        self._waker.wake()

    async def _sample(self) -> None:
        await asyncio.sleep(_INTERVAL)
        pools, allocator = self.controller.pools, self.controller.context.allocator
        names, self._changed = self._changed, set()
        async for name in paced(names, 100):
            if pool := pools.get(name):
                self._sample_pool(pool)
        for name in self._curves.keys() - pools.keys() - self._totals.keys():
            del self._curves[name]
            self._count(name, None, Counter())
        teams, self._teams = self._teams, set()
        for team in (None, *teams):
            totals = self._totals[totals_of(team)]
            figures: dict[_Key, float] = {(name,): totals[name] for name in COUNTS}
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

    def _sample_pool(self, pool: Pool) -> None:
        name, groups = pool.spec.name, pool.working_groups()
        self._count(name, pool.spec.team, whole := counts(groups))
        figures: dict[_Key, float] = {(count,): whole[count] for count in COUNTS}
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
        curves = self._curves.get(pool, {})
        new = [name for name in present if name not in charted]
        gone = [name for name in charted if name not in present]
        for name in gone[: max(len(charted) + len(new) - _MOST_GROUPS, 0)]:
            charted.remove(name)
            for count in COUNTS:
                curves.pop(("group", name, count), None)
        return [present[name] for name in [*charted, *new][:_MOST_GROUPS] if name in present]

    def _note(self, pool: str, figures: Mapping[_Key, float]) -> None:
        now, curves = int(self._clock.now()), self._curves.get(pool, {})
        # With many pools, make each curve coarser, so that all use about the memory of a thousand.
        fineness = 48 if pool == EVERYTHING else min(max(40_000 // (len(self._curves) + 1), 4), 48)
        for key, value in figures.items():
            if value and key not in curves:
                curves[key] = Curve()
        for key, curve in curves.items():
            curve.note(now, figures.get(key, 0.0), fineness)
        if curves:
            self._curves[pool] = curves


def totals_of(team: str | None) -> str:
    """The key for a team's totals, which no pool can have as its name."""
    return f"team {team}" if team else EVERYTHING


def counts(groups: Iterable[Group]) -> Counter[str]:
    found = Counter[str]()
    for group in groups:
        workers = group.workers
        found["wanted"] += group.decision.wanted if group.decision else 0
        found["desired"] += group.desired
        found["replicas"] += len(workers)
        found["ready"] += sum(worker.state is WorkerState.READY for worker in workers)
    return found
