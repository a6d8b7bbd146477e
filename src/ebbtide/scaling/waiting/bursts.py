"""Bursts: work that came faster than chance explains, and than workers can be started."""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from ebbtide.scaling.waiting.headroom import AIM
from ebbtide.scaling.waiting.holding import LONGEST_PATIENCE, patience
from ebbtide.scaling.waiting.observed import REPORT_INTERVAL, Amount
from ebbtide.scaling.waiting.sizing import Outlook, blind_for

REMEMBERED = 64
FADE_SECONDS = 3600.0
FADE_BURSTS = 30
"""A burst fades only when both so much time has passed, and so many others have come."""
CLEARLY = 1.25
"""Times what chance explains. Less is the headroom's business."""
FIRST_PATIENCE = 10
"""In start delays. Lulls that are shorter than a few of those could hardly be used anyway."""
LEAST_PATIENCE = 300.0
LARGEST_MARGIN = 2.0
ASSUMED_VARIANCE = 0.5
"""Of the logarithm of bursts' sizes, until it is known: the next may well be twice as large."""


@dataclass(slots=True)
class Burst:
    began: Amount
    ended: Amount
    before: Amount
    """The slots that were enough until then."""
    slots: Annotated[Amount, Field(ge=1)]
    """Those that would have had to be there."""
    requests: Amount = 0.0
    has_passed: bool = False
    """Until the load falls again, it may as well be a new level."""


@dataclass(slots=True)
class Bursts:
    recent: list[Burst] = field(default_factory=list)
    requests: Amount = 0.0
    """All that arrived, faded like those in bursts."""

    @property
    def passed(self) -> list[Burst]:
        return [burst for burst in self.recent if burst.has_passed]

    def add(self, burst: Burst) -> None:
        recent = self.recent
        since = max(burst.began - recent[-1].began, 0) if recent else math.inf
        kept = math.exp(-min(since / FADE_SECONDS, 1 / FADE_BURSTS))
        self.requests *= kept
        for each in recent:
            each.requests *= kept
        if len(recent) >= REMEMBERED:
            recent.remove(min(recent[: REMEMBERED // 2], key=lambda each: each.requests))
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
        self._enough: deque[tuple[float, float]] = deque()
        self._review_at = 0.0

    def hear(self, arrived: int, clock: float) -> None:
        if not self._times or self._times[-1] + 1.5 * REPORT_INTERVAL <= clock:
            self._times.append(clock - REPORT_INTERVAL)
            self._counts.append(self._arrived)
        self._arrived += arrived

    def learn(self, outlook: Outlook, arrived: int, clock: float, on_time: float) -> None:
        bursts, blind = self._bursts, blind_for(outlook.delay, outlook.wait)
        old = bisect_left(self._times, clock - blind - 2 * REPORT_INTERVAL)
        del self._times[:old], self._counts[:old]
        bursts.requests += arrived
        self.is_under_way = False
        if not blind:
            self.reserve = 0.0
            return
        before = self._enough_before(outlook, clock)
        if arrived and (needed := self._needed(outlook, clock)) > CLEARLY * before + 1:
            last = bursts.recent[-1] if bursts.recent else None
            if last is None or last.has_passed or last.ended + blind < clock:
                bursts.add(last := Burst(clock, clock, before, needed))
            last.slots, last.requests = max(last.slots, needed), last.requests + arrived
            last.ended = self.seen_at = clock
            self.is_under_way = True
        if clock >= self._review_at and bursts.recent:
            self._review_at = clock + max(outlook.delay / 4, 5)
            self.reserve = self._review(outlook, clock, on_time)

    def _enough_before(self, outlook: Outlook, clock: float) -> float:
        """For random arrivals, at the rate that was known when it was last possible to act."""
        enough, then = self._enough, clock - outlook.delay
        load = outlook.rate * outlook.service
        enough.append((clock, load + 2 * math.sqrt(load)))
        while len(enough) > 1 and enough[1][0] <= then:
            enough.popleft()
        return enough[0][1] if enough[0][0] <= then else 0.0

    def _needed(self, outlook: Outlook, clock: float) -> float:
        """The slots for the densest stretch that ends now."""
        times, most, back = self._times, 0.0, 1
        while back < 2 * len(times):
            index = max(len(times) - back, 0)
            turns = (clock - times[index] + outlook.wait) / outlook.service
            most = max(most, (self._arrived - self._counts[index]) / (1 + turns))
            back *= 2
        return most

    def _review(self, outlook: Outlook, clock: float, on_time: float) -> float:
        recent = self._bursts.recent
        if undecided := [burst for burst in recent if not burst.has_passed]:
            needed = self._needed(outlook, clock)
            for burst in undecided:
                burst.has_passed = needed < (burst.slots + burst.before) / 3
        lulls = (after.began - before.ended for before, after in pairwise(recent))
        longest = max((lull for lull in lulls if lull <= LONGEST_PATIENCE), default=0.0)
        least = max(FIRST_PATIENCE * outlook.delay, LEAST_PATIENCE)
        if clock > recent[-1].ended + patience(longest, least):
            return 0.0
        passed = self._bursts.passed
        slots = _covering(passed, allowed=AIM * (1 - on_time) * self._bursts.requests)
        return slots and slots * _margin(passed, outlook.headroom)


def _covering(bursts: list[Burst], allowed: float) -> float:
    """The fewest slots with which no more would be late. With half its slots, half a burst is."""
    slots = requests = per_slot = 0.0
    for burst in sorted(bursts, key=lambda burst: -burst.slots):
        if burst.slots <= slots:
            break
        requests += burst.requests
        per_slot += burst.requests / burst.slots
        slots = max((requests - allowed) / per_slot, 0.0) if per_slot else 0.0
    return slots


def _margin(bursts: list[Burst], headroom: float) -> float:
    """For a larger one than any so far. The more there were, and the more alike, the less."""
    if (count := len(bursts)) < 2:
        return 1.0  # Nothing says yet that there will be another at all.
    total = sum(burst.requests for burst in bursts)
    sizes = [(burst.requests / total, math.log(burst.slots)) for burst in bursts]
    mean = sum(weight * size for weight, size in sizes)
    seen = sum(weight * (size - mean) ** 2 for weight, size in sizes)
    variance = (seen * count + 2 * ASSUMED_VARIANCE) / (count + 1)
    return min(math.exp(headroom * math.sqrt(variance / count)), LARGEST_MARGIN)
