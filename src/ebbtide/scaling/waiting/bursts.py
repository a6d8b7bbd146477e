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
from ebbtide.scaling.waiting.keeping import MAX_IDLE_TIMEOUT, idle_timeout
from ebbtide.scaling.waiting.observed import REPORT_INTERVAL, SavedNumber
from ebbtide.scaling.waiting.sizing import LEAD, Estimates, blind_for

_REMEMBERED = 64
_FADE_SECONDS = 3600.0
_FADE_BURSTS = 30
"""A burst fades only when both this much time has passed, and this many others have come."""
_CLEARLY = 1.5
_CHANCE = 4.0
"""A burst exceeds `_CLEARLY` times the rate by more than `_CHANCE` standard deviations."""
_FEWEST = 3
_NEW_LEVEL = 1800.0
"""A rise that has lasted this long was no burst."""
_MIN_RESERVE_DELAYS = 10
"""The shortest time to keep a reserve, in start delays. Shorter lulls are too brief to use."""
_MIN_RESERVE_TIMEOUT = 600.0
_LARGEST_MARGIN = 2.0
_ASSUMED_VARIANCE = 0.5
"""The assumed variance of the log of burst sizes: the next burst may well be twice as large."""


class _Stretch(NamedTuple):
    arrived: Annotated[SavedNumber, Field(ge=1)]
    seconds: SavedNumber

    def slots(self, service: float, wait: float) -> float:
        """The slots that these arrivals would have needed, at today's service time."""
        return self.arrived * service / (self.seconds + wait + service)


@dataclass(slots=True)
class Burst:
    began: SavedNumber
    ended: SavedNumber
    before: SavedNumber
    """The arrival rate before the burst."""
    densest: _Stretch
    requests: SavedNumber = 0.0
    has_passed: bool = False
    """Whether the load has fallen again. Until then, the burst may be a new level."""

    def counts(self, clock: float, delay: float) -> bool:
        if self.has_passed:
            return self.requests >= _FEWEST
        return clock < self.ended + max(_MIN_RESERVE_DELAYS * delay, _NEW_LEVEL)


@dataclass(slots=True)
class BurstHistory:
    recent: list[Burst] = field(default_factory=list)
    requests: SavedNumber = 0.0
    """All the requests that arrived, faded at the same rate as those in bursts."""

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
    """Detects bursts in recent arrivals, and owns the reserve that is kept for the next."""

    def __init__(self, bursts: BurstHistory) -> None:
        self.reserve = 0.0
        """The slots to keep for the next burst."""
        self.seen_at = -math.inf
        self.is_under_way = False
        self._bursts = bursts
        self._arrived = 0
        self._times: list[float] = []
        self._counts: list[int] = []
        """How many requests had arrived before each of `_times`."""
        self._rates: deque[tuple[float, float]] = deque()
        self._review_at = 0.0

    def count_arrivals(self, arrived: int, clock: float) -> None:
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
        """The rate one start delay ago, which was the last chance to start a worker for now."""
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
        """The densest stretch that ends now, and whether any stretch is a burst above `rate`."""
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
        longest = max((lull for lull in lulls if lull <= MAX_IDLE_TIMEOUT), default=0.0)
        least = max(_MIN_RESERVE_DELAYS * estimates.delay, _MIN_RESERVE_TIMEOUT)
        passed = self._bursts.passed
        if not passed or clock > recent[-1].ended + idle_timeout(longest, least):
            return 0.0
        # Include a burst that has only just ended, since it has had no time to pass.
        fresh = [b for b in undecided if not b.has_passed and clock < b.ended + 2 * estimates.delay]
        sizes = [_Size(burst.densest.slots(*pace), burst.requests) for burst in passed + fresh]
        slots = _covering(sizes, allowed=AIM * (1 - on_time) * self._bursts.requests)
        return slots and slots * _margin(sizes[: len(passed)], estimates.headroom)


class _Size(NamedTuple):
    slots: float
    requests: float


def _covering(bursts: list[_Size], allowed: float) -> float:
    """The fewest slots with which at most `allowed` requests of these bursts would be late. With
    half the slots that a burst needs, half of it is taken to be late.
    """
    slots = requests = per_slot = 0.0
    for burst in sorted(bursts, reverse=True):
        if burst.slots <= slots:
            break
        requests += burst.requests
        per_slot += burst.requests / burst.slots
        slots = max((requests - allowed) / per_slot, 0.0) if per_slot else 0.0
    return slots


def _margin(bursts: list[_Size], headroom: float) -> float:
    """A factor for a burst larger than any so far. Many similar bursts make it smaller."""
    if (count := len(bursts)) < 2:
        return 1.0  # Nothing says yet that there will be another burst at all.
    total = sum(burst.requests for burst in bursts) or 1
    sizes = [(burst.requests / total, math.log(burst.slots)) for burst in bursts]
    mean = sum(weight * size for weight, size in sizes)
    seen = sum(weight * (size - mean) ** 2 for weight, size in sizes)
    variance = (seen * count + 2 * _ASSUMED_VARIANCE) / (count + 1)
    # The largest of `count` bursts already lies this many deviations above the mean.
    beyond = max(headroom - NormalDist().inv_cdf(count / (count + 1)), 0)
    return min(math.exp(beyond * math.sqrt(variance)), _LARGEST_MARGIN)
