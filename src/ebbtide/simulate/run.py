"""Virtual time: the queue runs on until the scaler, or a starting worker, is due."""

import math
from collections.abc import Callable
from typing import Protocol

from ebbtide.simulate.fleet import Fleet
from ebbtide.simulate.queue import Queue

_PATIENCE = 8 * 86400.0
"""For work that nobody serves, after the last arrival. A weekly cron rule has fired by then."""
_REPORTS = 200


class Scaler(Protocol):
    setup: str
    """A clause on how it is set."""
    initial: int
    """The workers that are ready when the replay begins."""
    is_woken: bool
    """Whether it is woken at once when work begins to wait, and when a worker is ready."""

    def step(self, now: float) -> float:
        """Scales the fleet, and returns when to come again, which may be never."""


def run(
    queue: Queue, fleet: Fleet, scaler: Scaler, least: float, progress: Callable[[float], None]
) -> float:
    """Returns when the replay ended: with the last request, but not before `least`.

    `least` is no earlier than the last arrival.
    """
    fleet.begin_with(scaler.initial)
    total, report_at = len(queue.waits), 0
    due = 0.0
    while True:
        until = min(due, fleet.next_ready)
        if (arrived := queue.arrived) < total:
            if until == math.inf:
                until = queue.next_arrival
            if arrived >= report_at:
                progress(arrived / total)
                report_at = arrived + 1 + total // _REPORTS
        elif queue.running:
            until = min(until, queue.next_change)
        elif not queue.waiting:
            if until >= least:
                return max(least, queue.ended_at)
        elif min(until, queue.next_change) > max(least, queue.ended_at) + _PATIENCE:
            queue.give_up()
            return queue.now
        else:
            until = min(until, queue.next_change)

        began_to_wait = queue.advance(until, stop_for_queue=scaler.is_woken)
        now = queue.now
        if joined := fleet.next_ready <= now:
            fleet.admit(now)
        if now >= due or began_to_wait or (joined and scaler.is_woken):
            due = scaler.step(now)
