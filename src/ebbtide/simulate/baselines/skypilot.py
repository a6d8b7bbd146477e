"""A model of SkyPilot's autoscaler on requests a second, with its default delays."""

import math
from collections import deque

from ebbtide.simulate.feeds import tick_after
from ebbtide.simulate.fleet import SimulatedFleet
from ebbtide.simulate.pool import SimulatedPool
from ebbtide.simulate.queue import Queue

_PERIOD = 20.0
_WINDOW = 60.0
_UPSCALE_DELAY = 300.0
_DOWNSCALE_DELAY = 1200.0
_UTILIZATION = 0.7
"""SkyPilot has no default target. This share of what a worker can do stands in for one."""


class SkyPilot:
    """Owns the recent arrival counts, and how long demand has been above or below the size."""

    is_woken = False

    def __init__(
        self, pool: SimulatedPool, queue: Queue, fleet: SimulatedFleet, mean_duration: float
    ) -> None:
        self._pool = pool
        self._queue = queue
        self._fleet = fleet
        given = pool.target_qps
        can_do = (pool.capacity.slots or 1) / max(mean_duration, 1e-6)
        self._target = given or _UTILIZATION * can_do
        self._arrived = deque([0], maxlen=round(_WINDOW / _PERIOD) + 1)
        self._above = self._below = 0
        self.initial = pool.minimum
        self.setup = f"{self._target:.3g} requests a second for each worker"
        if not given:
            self.setup += f", which is {_UTILIZATION:.0%} of what it can do"

    def step(self, now: float) -> float:
        pool, size = self._pool, self._fleet.size
        self._arrived.append(self._queue.arrived)
        count = self._arrived[-1] - self._arrived[0]
        want = math.ceil(count / _WINDOW / self._target)
        want = min(max(want, pool.minimum), pool.maximum)
        self._above = self._above + 1 if want > size else 0
        self._below = self._below + 1 if want < size else 0
        waited = (
            self._above >= _UPSCALE_DELAY // _PERIOD or self._below >= _DOWNSCALE_DELAY // _PERIOD
        )
        if waited or not size:
            self._above = self._below = 0
            self._fleet.scale_to(want, now)
        is_settled = not count and want == self._fleet.size
        return tick_after(self._queue.next_arrival if is_settled else now, now, _PERIOD)
