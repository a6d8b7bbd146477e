"""What `drain_timeout` allows and demands, judged by the orders that a backend really gets."""

import math

from ebbtide.scaling.holds import GRACE_PERIOD

_EARLY = 1.0
"""The store may still be about to learn of a drain that has been called off."""
_LATE = 3.0
"""Orders wait for the store, and for the calls of the orders before them."""
_DELAYING = {
    *("crash_controller", "freeze_controller", "cut_off_leader", "backend_outage"),
    *("failing_calls", "unanswered_calls", "slow_store", "hang_worker"),
}
_LONGEST_FAULT = 25


class DrainTimer:
    """Owns the two times between which one worker's drain must have begun."""

    def __init__(self, worker, timeout):
        self._worker, self._world, self._timeout = worker, worker.world, timeout
        self._not_before, self._not_after = worker.born, math.inf

    @property
    def may_have_run_out(self):
        return self._world.loop.now >= self._not_before + self._timeout - _EARLY

    def follow(self, orders):
        world, worker = self._world, self._worker
        if worker.name not in orders.draining:
            # The next controller goes by the store, which may not know that a drain has ended.
            query = f"SELECT 1 FROM workers WHERE uid = '{worker.uid}' AND state = 'draining'"
            if not world.disk.rows(query):
                self._not_before = world.loop.now
        if worker.name not in orders.draining or worker.name in orders.stop:
            self._not_after = math.inf
        elif self._not_after == math.inf:
            self._not_after = world.loop.now

    @property
    def is_overdue(self):
        """The worker still waits for its order to stop, and no fault explains that."""
        schedule, due = self._world.schedule, self._not_after + self._timeout
        if _DELAYING & schedule.features():
            # The back-off after failed calls is at most as long as they went on failing.
            due = max(due, 2 * schedule.seconds + _LONGEST_FAULT + 2 * GRACE_PERIOD)
        return not self._worker.stopping and self._world.loop.now > due + _LATE
