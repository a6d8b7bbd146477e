"""A proxy's rate and concurrency."""

from collections import deque
from typing import NamedTuple

TICK = 0.25
_TICKS_IN_MEAN = 4


class _Sample(NamedTuple):
    at: float
    arrivals: int
    area: float


class RequestMeter:
    """Owns the counts of arrived and active requests, and their recent samples."""

    def __init__(self, now: float) -> None:
        self.arrivals = 0
        self.active = 0
        self.qps = 0.0
        self.concurrency = 0.0
        self._area = 0.0
        """The integral of `active` over time."""
        self._changed_at = now
        self._samples: deque[_Sample] = deque()

    @property
    def is_at_rest(self) -> bool:
        return not self._samples

    def change(self, by: int, now: float) -> None:
        if not self._samples:
            self._samples.append(_Sample(now, self.arrivals, self._area))
        self._area += self.active * (now - self._changed_at)
        self._changed_at = now
        self.active += by
        if by > 0:
            self.arrivals += 1

    def tick(self, now: float, window: float) -> None:
        self.change(0, now)
        samples = self._samples
        while len(samples) > _TICKS_IN_MEAN and samples[1].at <= now - window:
            samples.popleft()
        # Divide by the whole window even when it has just begun: two requests are not a high rate.
        self.qps = round(
            (self.arrivals - samples[0].arrivals) / max(window, now - samples[0].at), 3
        )
        then = samples[-min(_TICKS_IN_MEAN, len(samples))]
        self.concurrency = round((self._area - then.area) / max(now - then.at, TICK), 2)
        samples.append(_Sample(now, self.arrivals, self._area))
        if not self.active and self.arrivals == samples[0].arrivals and not self.concurrency:
            samples.clear()
