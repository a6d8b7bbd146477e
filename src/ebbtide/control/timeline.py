"""Demand and replicas over the last day, for the page.

Only a pool whose loop has run is looked at, and only what has changed is kept. So an idle pool
costs no time, and one that has always been at zero no memory.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ebbtide.control.controller import Controller
from ebbtide.control.group import Group
from ebbtide.control.pool import Pool
from ebbtide.control.trace import KEPT, Trace
from ebbtide.model.reading import Value
from ebbtide.model.waker import Waker
from ebbtide.model.worker import DEFAULT_GROUP, WorkerState

INTERVAL = 0.5
SHORTEST = 60
COUNTS = ("wanted", "desired", "replicas", "ready")
EVERYTHING = ""
"""In place of a pool's name."""
MOST_GROUPS = 24
"""Of one pool, with traces of their own."""
DETAILS = (
    *("qps", "in_flight", "waiting", "longest_wait"),
    *("pending", "ready", "running", "vreplicas"),
)
"""Those of a kind's figures that are kept."""
_NOTHING = Trace()

Key = tuple[str, ...]


class Axis(NamedTuple):
    start: int
    step: int
    steps: int


class Timeline:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._clock = controller.context.clock
        self._began_at = int(self._clock.now())
        self._traces: dict[str, dict[Key, Trace]] = {}
        self._totals = Counter[str]()
        self._counted: dict[str, Counter[str]] = {}
        self._stirred: set[str] = set()
        self._waker = Waker(self._clock, self._sample)
        controller.context.changes.listeners.append(self._stir)

    def axis(self, span: int, most: int) -> Axis:
        """It ends now. Its steps lie on whole multiples, so that a chart does not flicker."""
        now = int(self._clock.now())
        span = min(span, KEPT, max(now - self._began_at, SHORTEST))
        step = math.ceil(span / most)
        steps = math.ceil(span / step) + 1  # The last has only begun.
        return Axis((now // step + 1 - steps) * step, step, steps)

    def read(self, pool: str, key: Key, axis: Axis) -> list[float | None]:
        """None for the time before this controller."""
        peaks = self._traces.get(pool, {}).get(key, _NOTHING).peaks(*axis)
        unknown = max((self._began_at - axis.start) // axis.step, 0)
        return [*[None] * unknown, *peaks[unknown:]]

    def has_slept(self, pool: str, since: int) -> bool:
        """Whether it has had neither demand nor workers."""
        traces = self._traces.get(pool, {})
        return all(traces.get((name,), _NOTHING).is_zero_since(since) for name in COUNTS)

    def groups(self, pool: str) -> list[str]:
        """Those that have traces, though they may be gone."""
        keys = self._traces.get(pool, ())
        return list(dict.fromkeys(key[1] for key in keys if key[0] == "group"))

    async def close(self) -> None:
        await self._waker.close()

    def _stir(self, pool: str) -> None:
        self._stirred.add(pool)
        self._waker.wake()

    async def _sample(self) -> None:
        await asyncio.sleep(INTERVAL)
        pools, budget = self._controller.pools, self._controller.context.budget
        names, self._stirred = self._stirred, set()
        for index, name in enumerate(names, 1):
            if pool := pools.get(name):
                self._sample_pool(pool)
            if index % 100 == 0:
                await asyncio.sleep(0)
        for name in [name for name in self._traces if name not in pools and name != EVERYTHING]:
            del self._traces[name]
            self._totals.subtract(self._counted.pop(name, {}))
        figures: dict[Key, float] = {(name,): self._totals[name] for name in COUNTS}
        figures |= {("budget", name): float(budget.used[name]) for name in budget.capacity}
        self._note(EVERYTHING, figures)

    def _sample_pool(self, pool: Pool) -> None:
        name, groups = pool.spec.name, pool.working_groups()
        whole = counts(groups)
        self._totals.subtract(self._counted.pop(name, {}))
        if whole.total():
            self._totals.update(whole)
            self._counted[name] = whole
        figures: dict[Key, float] = {(count,): whole[count] for count in COUNTS}
        for each in pool.subscriptions:
            reading = each.reading
            figures["rule", each.rule.name] = (
                reading.value if isinstance(reading, Value) else math.nan
            )
        for key, value in pool.kind.report().details.items():
            if key in DETAILS and isinstance(value, int | float):
                figures["detail", key] = value
        if [group.id.name for group in groups] != [DEFAULT_GROUP]:
            for group in self._with_room(name, groups):
                own = counts([group])
                figures |= {("group", group.id.name, count): own[count] for count in COUNTS}
        self._note(name, figures)

    def _with_room(self, pool: str, groups: list[Group]) -> list[Group]:
        """A group that is gone gives up its traces when another needs the room, oldest first."""
        traced, present = self.groups(pool), {group.id.name: group for group in groups}
        traces = self._traces.get(pool, {})
        new = [name for name in present if name not in traced]
        gone = [name for name in traced if name not in present]
        for name in gone[: max(len(traced) + len(new) - MOST_GROUPS, 0)]:
            traced.remove(name)
            for count in COUNTS:
                traces.pop(("group", name, count), None)
        return [present[name] for name in [*traced, *new][:MOST_GROUPS] if name in present]

    def _note(self, pool: str, figures: Mapping[Key, float]) -> None:
        now, traces = int(self._clock.now()), self._traces.get(pool, {})
        # Many pools share about the memory that a thousand would have.
        fineness = 48 if pool == EVERYTHING else min(max(40_000 // (len(self._traces) + 1), 4), 48)
        for key, value in figures.items():
            if value and key not in traces:
                traces[key] = Trace()
        for key, trace in traces.items():
            trace.note(now, figures.get(key, 0.0), fineness)
        if traces:
            self._traces[pool] = traces


def counts(groups: Iterable[Group]) -> Counter[str]:
    found = Counter[str]()
    for group in groups:
        workers = group.workforce.lifecycles.workers.values()
        found["wanted"] += group.decision.wanted if group.decision else 0
        found["desired"] += group.desired
        found["replicas"] += len(workers)
        found["ready"] += sum(worker.state is WorkerState.READY for worker in workers)
    return found
