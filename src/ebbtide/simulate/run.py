"""Virtual time: the queue runs on until the scaler, or a starting worker, is due."""

import math
from collections.abc import Callable
from typing import Protocol

from ebbtide.simulate.fleet import Fleet
from ebbtide.simulate.line import Line

PATIENCE = 8 * 86400.0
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
    line: Line, fleet: Fleet, scaler: Scaler, least: float, progress: Callable[[float], None]
) -> float:
    """Returns when the replay ended: with the last request, but not before `least`.

    `least` is no earlier than the last arrival.
    """
    fleet.begin_with(scaler.initial)
    total, report_at = len(line.waits), 0
    due = 0.0
    while True:
        until = min(due, fleet.next_ready)
        if (arrived := line.arrived) < total:
            if until == math.inf:
                until = line.next_arrival
            if arrived >= report_at:
                progress(arrived / total)
                report_at = arrived + 1 + total // _REPORTS
        elif line.running:
            until = min(until, line.next_change)
        elif not line.waiting:
            if until >= least:
                return max(least, line.ended_at)
        elif min(until, line.next_change) > max(least, line.ended_at) + PATIENCE:
            line.give_up()
            return line.now
        else:
            until = min(until, line.next_change)

        queued = line.advance(until, stop_for_queue=scaler.is_woken)
        now = line.now
        if joined := fleet.next_ready <= now:
            fleet.admit(now)
        if now >= due or queued or (joined and scaler.is_woken):
            due = scaler.step(now)
