"""When to release workers. Only an idle or starting worker costs more than its work."""

import math
from dataclasses import dataclass

from ebbtide.scaling.waiting.observed import Backlog, SavedNumber
from ebbtide.support.highest import RecentHighest

_LEAST_KEEPING_TIME = 5.0
ADOPTED_KEPT_FOR = 60.0
"""How long a new controller keeps the workers that it finds, while it learns their load."""
LULL_FACTOR = 3
"""Wait this many times the longest lull so far. Few random lulls are that much longer."""
MAX_IDLE_TIMEOUT = 4 * 3600.0
"""A longer lull is a night or a weekend, and no worker is kept until it ends."""
_LULL_FADES_OVER = 5
"""The longest lull fades over this many requests for each one that may be late."""


def keeping_time(start_delay: float, *, is_blind: bool) -> float:
    """How long to keep an idle worker. Idling for one start delay costs as much as a new start.

    Where a new worker would come too late, releasing one too soon also makes work late.
    """
    return max(start_delay if is_blind else start_delay / 2, _LEAST_KEEPING_TIME)


def idle_timeout(longest_lull: float, least: float) -> float:
    return min(max(LULL_FACTOR * longest_lull, least), MAX_IDLE_TIMEOUT)


@dataclass(slots=True)
class Lulls:
    last_arrival: SavedNumber | None = None
    longest: SavedNumber = 0.0

    def learn(self, arrived: int, clock: float, on_time: float) -> None:
        self.longest *= math.exp(-arrived * (1 - on_time) / _LULL_FADES_OVER)
        if (lull := self.silence(clock)) <= MAX_IDLE_TIMEOUT:
            self.longest = max(self.longest, lull)
        self.last_arrival = clock

    def silence(self, clock: float) -> float:
        return math.inf if self.last_arrival is None else clock - self.last_arrival


class RecentNeeds:
    """Owns the recent needs and the mean busy slots, which delay scaling down."""

    def __init__(self) -> None:
        self._for_rate = RecentHighest()
        self._for_backlog = RecentHighest()
        self._busy = 0.0

    def work(self, seconds: float, elapsed: float, keep_for: float) -> None:
        if elapsed:
            self._busy += (seconds / elapsed - self._busy) * -math.expm1(-2 * elapsed / keep_for)

    def in_use(self, backlog: Backlog) -> float:
        """The slots in use. While work waits, that is all of them."""
        if backlog.waiting:
            return math.inf
        # The mean never quite gets to 0.
        return max(self._busy - 0.05, backlog.running)

    def highest(self, for_rate: int, in_all: int, clock: float, keep_for: float) -> int:
        """The most workers that were needed recently. `for_rate` leaves out the backlog."""
        # A backlog that has gone does not come back, and what remains is in `for_rate`.
        briefly = max(keep_for / 4, _LEAST_KEEPING_TIME) if for_rate else keep_for
        return max(
            self._for_rate.add(for_rate, clock, keep_for),
            self._for_backlog.add(in_all, clock, briefly),
        )
