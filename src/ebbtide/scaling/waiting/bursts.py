"""Bursts: work that came faster than chance explains, and than workers can be started."""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import NormalDist
from typing import Annotated, NamedTuple

from pydantic import Field

from ebbtide.scaling.waiting.headroom import AIM
from ebbtide.scaling.waiting.keeping import LONGEST_PATIENCE, patience
from ebbtide.scaling.waiting.observed import REPORT_INTERVAL, SavedNumber
from ebbtide.scaling.waiting.sizing import LEAD, Estimates, blind_for

_REMEMBERED = 64
_FADE_SECONDS = 3600.0
_FADE_BURSTS = 30
"""A burst fades only when both so much time has passed, and so many others have come."""
_CLEARLY = 1.5
_CHANCE = 4.0
"""A burst is so many times the rate, and so many deviations on top. Less is for the headroom."""
_FEWEST = 3
_NEW_LEVEL = 1800.0
"""A rise that has lasted this long was no burst."""
_FIRST_PATIENCE = 10
"""In start delays. Lulls that are shorter than a few of those could hardly be used anyway."""
LEAST_PATIENCE = 600.0
_LARGEST_MARGIN = 2.0
_ASSUMED_VARIANCE = 0.5
"""Of the logarithm of bursts' sizes, until it is known: the next may well be twice as large."""


class _Stretch(NamedTuple):
    arrived: Annotated[SavedNumber, Field(ge=1)]
    seconds: SavedNumber

    def slots(self, service: float, wait: float) -> float:
        """Those that would have had to be there. At today's pace, which may not be that day's."""
        return self.arrived * service / (self.seconds + wait + service)


@dataclass(slots=True)
class Burst:
    began: SavedNumber
    ended: SavedNumber
    before: SavedNumber
    """The rate until then."""
    densest: _Stretch
    requests: SavedNumber = 0.0
    has_passed: bool = False
    """Until the load falls again, it may as well be a new level."""

    def counts(self, clock: float, delay: float) -> bool:
        if self.has_passed:
            return self.requests >= _FEWEST
        return clock < self.ended + max(_FIRST_PATIENCE * delay, _NEW_LEVEL)


@dataclass(slots=True)
class Bursts:
    recent: list[Burst] = field(default_factory=list)
    requests: SavedNumber = 0.0
    """All that arrived, faded like those in bursts."""

    @property
    def passed(self) -> list[Burst]:
        return [burst for burst in self.recent if burst.has_passed]

    def add(self, burst: Burst) -> None:
        recent = self.recent
        since = max(burst.began - recent[-1].began, 0) if recent else math.inf
        kept = math.exp(-min(since / _FADE_SECONDS, 1 / _FADE_BURSTS))
        self.requests *= kept
        for each in recent:
            each.requests *= kept
        if len(recent) >= _REMEMBERED:
            recent.remove(min(recent[: _REMEMBERED // 2], key=lambda each: each.requests))
        recent.append(burst)


class BurstMemory:
    def __init__(self, bursts: Bursts) -> None:
        self.reserve = 0.0
        """The slots to keep for the next one."""
        self.seen_at = -math.inf
        self.is_under_way = False
        self._bursts = bursts
        self._arrived = 0
        self._times: list[float] = []
        self._counts: list[int] = []
        """How many had arrived before each of those times."""
        self._rates: deque[tuple[float, float]] = deque()
        self._review_at = 0.0

    def hear(self, arrived: int, clock: float) -> None:
        if not self._times or self._times[-1] + 1.5 * REPORT_INTERVAL <= clock:
            self._times.append(clock - REPORT_INTERVAL)
            self._counts.append(self._arrived)
        self._arrived += arrived

    def learn(self, estimates: Estimates, arrived: int, clock: float, on_time: float) -> None:
        bursts, blind = self._bursts, blind_for(estimates.delay, estimates.wait)
        old = bisect_left(self._times, clock - LEAD * estimates.delay - REPORT_INTERVAL)
        del self._times[:old], self._counts[:old]
        bursts.requests += arrived
        self.is_under_way = False
        if not blind:
            self.reserve = 0.0
            return
        before = self._rate_before(estimates, clock)
        if arrived and self._times:
            self._watch(estimates, before, arrived, clock)
        if clock >= self._review_at and bursts.recent:
            self._review_at = clock + max(estimates.delay / 4, 5)
            self.reserve = self._review(estimates, clock, on_time)

    def _rate_before(self, estimates: Estimates, clock: float) -> float:
        """As it was known when it was last possible to act."""
        rates, then = self._rates, clock - estimates.delay
        rates.append((clock, estimates.rate))
        while len(rates) > 1 and rates[1][0] <= then:
            rates.popleft()
        return rates[0][1] if rates[0][0] <= then else 0.0

    def _watch(self, estimates: Estimates, before: float, arrived: int, clock: float) -> None:
        recent, pace = self._bursts.recent, (estimates.service, estimates.wait)
        stretch, is_burst = self._densest(estimates, before, clock)
        last = recent[-1] if recent else None
        if last and (last.has_passed or last.ended + estimates.delay < clock):
            last = None
        if is_burst and stretch.slots(*pace) > max(before * estimates.service, 1):
            if last is None:
                self._bursts.add(last := Burst(clock, clock, before, stretch))
            last.ended = self.seen_at = clock
            last.requests += arrived
            self.is_under_way = True
        if last and stretch.slots(*pace) > last.densest.slots(*pace):
            last.densest = stretch

    def _densest(self, estimates: Estimates, rate: float, clock: float) -> tuple[_Stretch, bool]:
        """Of those that end now, and whether any of them is a burst beside that rate."""
        times, counts, arrived = self._times, self._counts, self._arrived
        spare, length = estimates.wait + estimates.service, len(times)
        most, densest, is_burst, back = 0.0, (0, 0.0), False, 1
        while back < 2 * length:
            index = length - back if back < length else 0
            count, seconds = arrived - counts[index], clock - times[index]
            if (density := count / (seconds + spare)) > most:
                most, densest = density, (count, seconds)
            if (excess := count - _CLEARLY * rate * seconds) > 0:
                is_burst |= excess > _CHANCE * math.sqrt(rate * seconds + 1)
            back *= 2
        return _Stretch(*densest), is_burst

    def _review(self, estimates: Estimates, clock: float, on_time: float) -> float:
        recent, pace = self._bursts.recent, (estimates.service, estimates.wait)
        if undecided := [burst for burst in recent if not burst.has_passed]:
            needed = self._densest(estimates, 0.0, clock)[0].slots(*pace)
            for burst in undecided:
                then = burst.densest.slots(*pace) + burst.before * estimates.service
                burst.has_passed = needed < then / 3
            recent[:] = [burst for burst in recent if burst.counts(clock, estimates.delay)]
        lulls = (after.began - before.ended for before, after in pairwise(recent))
        longest = max((lull for lull in lulls if lull <= LONGEST_PATIENCE), default=0.0)
        least = max(_FIRST_PATIENCE * estimates.delay, LEAST_PATIENCE)
        passed = self._bursts.passed
        if not passed or clock > recent[-1].ended + patience(longest, least):
            return 0.0
        # One that has only just ended has had no time to pass.
        fresh = [b for b in undecided if not b.has_passed and clock < b.ended + 2 * estimates.delay]
        sizes = [_Size(burst.densest.slots(*pace), burst.requests) for burst in passed + fresh]
        slots = _covering(sizes, allowed=AIM * (1 - on_time) * self._bursts.requests)
        return slots and slots * _margin(sizes[: len(passed)], estimates.headroom)


class _Size(NamedTuple):
    slots: float
    requests: float


def _covering(bursts: list[_Size], allowed: float) -> float:
    """The fewest slots with which no more would be late. With half its slots, half a burst is."""
    slots = requests = per_slot = 0.0
    for burst in sorted(bursts, reverse=True):
        if burst.slots <= slots:
            break
        requests += burst.requests
        per_slot += burst.requests / burst.slots
        slots = max((requests - allowed) / per_slot, 0.0) if per_slot else 0.0
    return slots


def _margin(bursts: list[_Size], headroom: float) -> float:
    """For a larger one than any so far. The more there were, and the more alike, the less."""
    if (count := len(bursts)) < 2:
        return 1.0  # Nothing says yet that there will be another at all.
    total = sum(burst.requests for burst in bursts) or 1
    sizes = [(burst.requests / total, math.log(burst.slots)) for burst in bursts]
    mean = sum(weight * size for weight, size in sizes)
    seen = sum(weight * (size - mean) ** 2 for weight, size in sizes)
    variance = (seen * count + 2 * _ASSUMED_VARIANCE) / (count + 1)
    # The largest of so many is already this far out.
    beyond = max(headroom - NormalDist().inv_cdf(count / (count + 1)), 0)
    return min(math.exp(beyond * math.sqrt(variance)), _LARGEST_MARGIN)
