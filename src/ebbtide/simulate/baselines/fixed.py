"""The smallest pool of a fixed size that meets the aim, chosen with hindsight."""

import math
from bisect import bisect_left
from heapq import heapreplace

from ebbtide.simulate.pool import SimulatedPool
from ebbtide.simulate.result import Floats
from ebbtide.support.text import duration, number, plural


class Fixed:
    """Finds the size once, by bisection over the whole trace, and never changes it."""

    is_woken = False

    def __init__(
        self, pool: SimulatedPool, arrivals: Floats, durations: Floats, warmup: float, bound: float
    ) -> None:
        self._requests = list(zip(arrivals.tolist(), durations.tolist(), strict=True))
        self._warmup = warmup
        self._bound = bound
        self._slots = pool.capacity.slots or len(arrivals)
        self._allowed = int((arrivals >= warmup).sum()) * (1 - pool.on_time) + 1e-9
        # More workers than requests would change nothing.
        sizes = range(1, min(pool.maximum, len(arrivals)) + 1)
        too_few = bisect_left(sizes, True, key=self._suffices)
        self.initial = min(too_few + 1, pool.maximum)
        aim = f"{number(pool.on_time * 100)}% within {duration(bound)}"
        how = f"the fewest that begin {aim}" if too_few < len(sizes) else "which is max_replicas"
        self.setup = f"{plural(self.initial, 'worker')}, {how}"

    def step(self, now: float) -> float:
        return math.inf

    def _suffices(self, size: int) -> bool:
        if size * self._slots >= len(self._requests):
            return True
        free_at, late = [0.0] * (size * self._slots), 0
        for arrival, length in self._requests:
            begun = free_at[0] if free_at[0] > arrival else arrival
            heapreplace(free_at, begun + length)
            if begun - arrival > self._bound and arrival >= self._warmup:
                late += 1
                if late > self._allowed:
                    return False
        return True
