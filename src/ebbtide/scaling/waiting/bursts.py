"""The reserve for bursts: the least with which the pool's own arrivals would have been on time.

A burst is work that would have been late in a pool that only followed the arrival rate.
"""

import math
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field

from ebbtide.scaling.waiting.hourly import Hourly
from ebbtide.scaling.waiting.keeping import LULL_FACTOR, MAX_IDLE_TIMEOUT, idle_timeout
from ebbtide.scaling.waiting.observed import Goal, SavedNumber
from ebbtide.scaling.waiting.rehearsal import RESERVES, Rehearsal
from ebbtide.scaling.waiting.sizing import LEAD, Estimates, standing

_AIM = 0.5
"""The part of the allowed late share that bursts may use. Any reserve does better in a replay."""
_FADE_SECONDS = 3600.0
_FADE_BURSTS = 100
"""A burst fades only when both this much time has passed, and this many others have come."""
_DAY = 86400.0
_SAME_BURST = 60.0
"""Lateness belongs to one burst until it has paused for this long, and for a start delay."""
_WOBBLE = 0.25
"""A rise by this share of the usual load is no burst. It is left to the headroom."""
_ALIKE = 0.7
"""A burst that needed this share of the reserve is evidence that the reserve has the right size."""
_MIN_RESERVE_DELAYS = 10
"""The shortest time to keep a reserve, in start delays. Shorter lulls are too brief to use."""
_MIN_RESERVE_TIMEOUT = 600.0
_MOST_UNREHEARSED = 256
_FEWEST_HOURLY = 3
"""Fewer late requests than this are chance, and are not expected again in an hour."""
_HOURLY_MARGIN = 0.5
"""An hourly burst gets a generous margin, since that is kept for only a few minutes."""
_HOURLY_SURPRISE = 2.0
"""A burst that is this many times as large as the hourly one is another burst."""


class Step(NamedTuple):
    """The time since the last plan."""

    clock: float
    wall: float
    elapsed: float
    arrived: int
    usual_rate: float
    """The arrivals in a second, over the last ten minutes or so."""
    planned: float
    """The slots that the arrival rate alone calls for, at the end of the step."""


@dataclass(slots=True)
class Shortfall:
    """What would have happened with one size of reserve, which has been too small."""

    at: SavedNumber
    """When the reserve was last too small."""
    late: SavedNumber = 0.0
    bursts: SavedNumber = 0.0
    lull: SavedNumber = 0.0
    """The longest time from one burst for which it was too small until the next."""


@dataclass(slots=True)
class BurstHistory:
    shortfalls: Annotated[list[Shortfall], Field(max_length=len(RESERVES) - 1)] = field(
        default_factory=list
    )
    """The list follows the order of `RESERVES`. Its first entry stands for no reserve at all."""
    requests: SavedNumber = 0.0
    """All the requests that arrived, faded at the same rate as the late ones."""
    lull: SavedNumber = 0.0
    """The longest recent time between two bursts, except for nights and weekends."""

    def begin_burst(self, since_last: float) -> None:
        kept = math.exp(-min(since_last / _FADE_SECONDS, 1 / _FADE_BURSTS))
        self.requests *= kept
        self.lull = max(self.lull * kept, since_last if since_last < MAX_IDLE_TIMEOUT else 0.0)
        for each in self.shortfalls:
            each.late *= kept
            each.bursts *= kept

    def least_reserve(self, allowed_share: float) -> float:
        """The slots with which that share of the requests would have been late."""
        allowed = allowed_share * self.requests
        late = [*(each.late for each in self.shortfalls), 0.0]
        enough = next(index for index, count in enumerate(late) if count <= allowed)
        if not enough:
            return 0.0
        spare = (allowed - late[enough]) / (late[enough - 1] - late[enough])
        return RESERVES[enough] - spare * (RESERVES[enough] - RESERVES[enough - 1])

    def still_expected(self, clock: float, least: float) -> int:
        """The slots for the largest burst that may come again. A size that stays away is let go."""
        shortfalls = self.shortfalls
        if not shortfalls or clock >= shortfalls[0].at + idle_timeout(self.lull, least):
            return 0
        for index in reversed(range(len(shortfalls))):
            each = shortfalls[index]
            if clock < each.at + min(max(LULL_FACTOR * each.lull, least), _DAY):
                return RESERVES[index + 1]
        return 0

    def margin(self, slots: float) -> float:
        """The share to add for a burst larger than any so far. Many alike make it small."""
        index = bisect_right(RESERVES, _ALIKE * slots, hi=len(self.shortfalls))
        return 1 / math.sqrt(max(self.shortfalls[max(index - 1, 0)].bursts, 1))


class BurstMemory:
    """Learns of bursts from the rehearsal, and owns the reserve that is kept for the next."""

    def __init__(self, history: BurstHistory, hourly: Hourly) -> None:
        self.reserve = 0.0
        """The slots to keep for the next burst."""
        self.is_hourly = False
        """Whether the reserve is for a burst that is due at this time of the hour."""
        self.is_above_usual = False
        """Whether the reserve is more than the usual load calls for."""
        self.seen_at = -math.inf
        self.needed = 0
        """The slots that the latest burst needed."""
        self._history = history
        self._hourly = hourly
        self._rehearsal = Rehearsal()
        self._steps: deque[Step] = deque(maxlen=_MOST_UNREHEARSED)
        self._late = 0.0
        """The late requests of the latest burst."""

    def record(self, step: Step) -> None:
        """Keeps the step for `review`, which has to wait until the service time is known."""
        self._steps.append(step)

    def release(self) -> None:
        """Keeps no reserve, and forgets the steps that have not been rehearsed."""
        self.reserve, self.is_above_usual = 0.0, False
        self._steps.clear()

    def review(self, estimates: Estimates, goal: Goal) -> None:
        """Rehearses the steps that have been recorded, and sets the reserve."""
        history, now = self._history, self._steps[-1]
        while self._steps:
            self._rehearse(estimates, goal, self._steps.popleft())
        timeout = max(_MIN_RESERVE_DELAYS * estimates.delay, _MIN_RESERVE_TIMEOUT)
        most = history.still_expected(now.clock, timeout)
        slots = most and min(history.least_reserve(_AIM * (1 - goal.on_time)), most)
        hourly = self._hourly.slots(now.wall, LEAD * estimates.delay)
        if not slots and not hourly:
            self.release()
            return
        load = now.usual_rate * estimates.service
        usual = standing(estimates._replace(rate=now.usual_rate, scatter=1.0), int(load))
        if slots > usual:
            slots += (slots - usual) * history.margin(slots)
        hourly += _HOURLY_MARGIN * max(hourly - load, 0)
        self.reserve, self.is_hourly = max(slots, hourly), hourly > slots
        self.is_above_usual = self.reserve > usual

    def _rehearse(self, estimates: Estimates, goal: Goal, step: Step) -> None:
        clock, wall, elapsed, arrived, usual_rate, planned = step
        load = usual_rate * estimates.service
        anyway = self._rehearsal.ready_anyway(planned, clock, estimates.delay) + _WOBBLE * load
        late = self._rehearsal.advance(estimates, arrived, elapsed, max(anyway, goal.slots))
        self._history.requests += arrived
        if not late:
            return
        gap, slots = max(estimates.delay, _SAME_BURST), RESERVES[len(late)]
        if clock > self.seen_at + gap:
            self._late = self.needed = 0
        self._late += late[0]
        self.seen_at, self.needed = clock, max(self.needed, slots)
        expected = self._hourly.slots(wall, 0.0)
        if self._late >= _FEWEST_HOURLY:
            self._hourly.learn(slots, wall)
        if not expected or slots - load > _HOURLY_SURPRISE * (expected - load):
            self._count(late, clock, gap)

    def _count(self, late: list[float], clock: float, gap: float) -> None:
        history, shortfalls = self._history, self._history.shortfalls
        if shortfalls and (since_last := clock - shortfalls[0].at) > gap:
            history.begin_burst(since_last)
        for index, count in enumerate(late):
            if index == len(shortfalls):
                shortfalls.append(Shortfall(clock, bursts=1))
            each = shortfalls[index]
            if (lull := clock - each.at) > gap:
                each.bursts += 1
                each.lull = max(each.lull, lull) if lull < _DAY else 0.0
            each.at = clock
            each.late += count
