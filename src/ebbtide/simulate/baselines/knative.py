"""A model of Knative's pod autoscaler, on concurrency, with its default settings."""

import math
from collections import deque

from ebbtide.simulate.fleet import SimulatedFleet
from ebbtide.simulate.pool import SimulatedPool
from ebbtide.simulate.queue import Queue
from ebbtide.support.text import number

_PERIOD = 2.0
_STABLE_WINDOW = 60.0
_PANIC_WINDOW = 6.0
_PANIC_THRESHOLD = 2
_UTILIZATION = 0.7
_MAX_SCALE_UP_RATE = 1000
_MAX_SCALE_DOWN_RATE = 2
_CONCURRENCY = 100
"""The target for a worker without a limit."""


class Knative:
    """Owns the window of mean concurrency, and the state of panic mode."""

    # The activator reports a request at once when there is no pod.
    is_woken = True

    def __init__(self, pool: SimulatedPool, queue: Queue, fleet: SimulatedFleet) -> None:
        self._pool = pool
        self._queue = queue
        self._fleet = fleet
        total = pool.capacity.slots or pool.target_concurrency or _CONCURRENCY
        self._target = total * _UTILIZATION
        self._active = 0
        self._area = self._changed_at = self._due = 0.0
        self._means: deque[float] = deque(maxlen=round(_STABLE_WINDOW / _PERIOD))
        self._panic_at = -math.inf
        self._panic_size = 0
        self.initial = pool.minimum
        self.setup = f"{_UTILIZATION:.0%} of a concurrency of {number(total)} for each worker"
        queue.watch = self._change

    def step(self, now: float) -> float:
        fleet, pool = self._fleet, self._pool
        if self._active and not fleet.size:
            fleet.scale_to(min(1, pool.maximum), now)
        if now < self._due:
            return self._due
        self._change(0, now)
        if self._means or self._area or self._active:
            self._means.append(self._area / _PERIOD)
            self._area = 0.0
            wanted = max(self._decide(now), pool.minimum, min(self._active, 1))
            fleet.scale_to(min(wanted, pool.maximum), now)
        self._due = now + _PERIOD
        if fleet.size == pool.minimum and not self._active and not any(self._means):
            self._due = max(self._due, self._queue.next_arrival // _PERIOD * _PERIOD)
            if self._queue.next_arrival == math.inf:
                self._due = math.inf
        return self._due

    def _change(self, by: int, now: float) -> None:
        self._area += self._active * (now - self._changed_at)
        self._active += by
        self._changed_at = now

    def _decide(self, now: float) -> int:
        means, ready = list(self._means), max(1, self._fleet.ready)
        stable, panic = (
            math.ceil(sum(window) / len(window) / self._target)
            for window in (means, means[-round(_PANIC_WINDOW / _PERIOD) :])
        )
        if panic >= _PANIC_THRESHOLD * ready:
            self._panic_at = now
        least, most = ready // _MAX_SCALE_DOWN_RATE, ready * _MAX_SCALE_UP_RATE
        if now > self._panic_at + _STABLE_WINDOW:
            self._panic_size = 0
            return min(max(stable, least), most)
        self._panic_size = max(self._panic_size, min(max(stable, panic, least), most))
        return self._panic_size
