"""A model of Kubernetes' HPA on a queue's length, with KEDA taking it to and from zero."""

import math
from collections import deque

from ebbtide.simulate.feeds import depth_for, tick_after
from ebbtide.simulate.fleet import SimulatedFleet
from ebbtide.simulate.pool import SimulatedPool
from ebbtide.simulate.queue import Queue
from ebbtide.support.text import number

_PERIOD = 15.0
_TOLERANCE = 0.1
_DOWNSCALE_WINDOW = 300.0
_POLLING_INTERVAL = 30.0
_COOLDOWN = 300.0
_WAITING_PER_SLOT = 5
_CONCURRENCY = 100
"""The default target of KEDA's HTTP add-on."""


class Hpa:
    """Owns the HPA's recent recommendations, and the time when KEDA last saw work."""

    is_woken = False

    def __init__(self, pool: SimulatedPool, queue: Queue, fleet: SimulatedFleet) -> None:
        self._pool = pool
        self._queue = queue
        self._fleet = fleet
        self._recommended: deque[tuple[float, int]] = deque()
        self._active_at = -math.inf
        self._activation = 0.0
        self._metric = depth_for(None, queue)
        if (rule := pool.queue_rule) and (target := rule.per_worker()):
            self._target, self._activation, what = float(target), rule.activation, "in the queue"
            self._metric = depth_for(rule, queue)
        elif slots := pool.capacity.slots:
            self._target, what = _WAITING_PER_SLOT * slots, "waiting"
            self._metric = lambda: queue.waiting
        else:
            self._target, what = pool.target_concurrency or _CONCURRENCY, "in flight"
        self.initial = pool.minimum
        self.setup = f"{number(self._target)} {what} for each worker"

    def step(self, now: float) -> float:
        size, value, pool = self._fleet.size, self._metric(), self._pool
        if size:
            size = self._recommend(value, size, now)
        if now % _POLLING_INTERVAL == 0:
            if value > self._activation:
                self._active_at, size = now, max(size, 1)
            elif not pool.minimum and now >= self._active_at + _COOLDOWN:
                size = 0
                self._recommended.clear()
        self._fleet.scale_to(min(size, pool.maximum), now)
        is_settled = self._fleet.size == pool.minimum and value <= min(self._activation, 0)
        return tick_after(self._queue.next_change if is_settled else now, now, _PERIOD)

    def _recommend(self, value: int, size: int, now: float) -> int:
        is_near = abs(value / (self._target * size) - 1) <= _TOLERANCE
        recommended = self._recommended
        recommended.append((now, size if is_near else math.ceil(value / self._target)))
        while recommended[0][0] <= now - _DOWNSCALE_WINDOW:
            recommended.popleft()
        highest = max(count for _, count in recommended)
        return max(min(highest, max(2 * size, 4)), self._pool.minimum, 1)
