"""Whether `target_wait` can be met at all, and what would help."""

import math
from enum import Enum, auto

from ebbtide.scaling.waiting.observed import Goal
from ebbtide.support.text import duration, plural

_FADE_SECONDS = 3600.0
_FADE_ALLOWED = 20
"""Lateness fades within an hour, or over the requests of which this many may be late."""
_FEWEST_LATE = 2
"""One late request, such as a new pool's first, shows nothing."""


class Obstacle(Enum):
    """A cause of lateness that more headroom would not mend."""

    LIMIT = auto()
    """The pool has fewer workers than the policy asked for."""
    START = auto()
    """The work came sooner than workers could be started for it."""


class Feasibility:
    """Owns the recent counts of requests that each obstacle has made late."""

    def __init__(self) -> None:
        self._started = 0.0
        self._late = dict.fromkeys(Obstacle, 0.0)
        self._needed = dict.fromkeys(Obstacle, 0)
        self._limit = 0

    def count(self, started: int, elapsed: float, on_time: float, size: int) -> None:
        """`size` is how many workers the pool has."""
        kept = math.exp(-elapsed / _FADE_SECONDS - started * (1 - on_time) / _FADE_ALLOWED)
        self._started = self._started * kept + started
        for obstacle in self._late:
            self._late[obstacle] *= kept
        if size > self._limit:  # The limit has been raised, or was only a step on the way.
            self._late[Obstacle.LIMIT] = 0.0

    def blame(self, obstacle: Obstacle, late: int, size: int, needed: int) -> None:
        """`needed` is how many ready workers would have been enough."""
        earlier = self._needed[obstacle] if self._late[obstacle] >= 1 else 0
        self._needed[obstacle] = max(needed, earlier)
        if obstacle is Obstacle.LIMIT:
            self._limit = max(size, self._limit if earlier else 0)
        self._late[obstacle] += late

    def verdict(self, goal: Goal, start_delay: float | None) -> str | None:
        """A clause for `explain`, if the obstacles alone have made too much work late."""
        late = sum(self._late.values())
        if late < _FEWEST_LATE or late <= (1 - goal.on_time) * self._started:
            return None
        out_of_reach = f"a wait of {duration(goal.wait)} has been out of reach"
        if self._late[Obstacle.LIMIT] >= self._late[Obstacle.START]:
            needed = max(self._needed[Obstacle.LIMIT], self._limit + 1)
            return (
                f"{out_of_reach} with only {plural(self._limit, 'worker')}, so let the pool have "
                f"at least {needed}: raise max_replicas, or whatever else holds it back"
            )
        if start_delay is None or start_delay <= goal.wait:
            return None
        return (
            f"{out_of_reach} because work comes before a worker can start, so set min_replicas to "
            f"{max(self._needed[Obstacle.START], 1)}, or target_wait to "
            f"{duration(math.ceil(2 * start_delay))}, or make workers start sooner"
        )
