"""Waiting for jobs to finish."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ebbtide.model.errors import BadInput, EbbtideError, NotFound
from ebbtide.model.submitted import UNFINISHED_STATES

CHUNK = 5000
OUTAGE_TIMEOUT = 600.0
"""How long to wait for a controller that has answered before, and may be restarting."""


class Progress(NamedTuple):
    counts: Mapping[str, int]
    """The number of jobs in each state."""
    seconds_left: float | None
    """An estimate, or None until one can be made."""
    obstacles: list[str]
    """What keeps some of the jobs from starting."""


class Pace:
    """Owns the recent times at which jobs were seen to end, and estimates the end from them."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, int]] = deque(maxlen=200)
        """Pairs of a time and the number of jobs that had run to their end by then."""

    def seconds_left(self, counts: Counter[str], now: float) -> float | None:
        # Cancelled and blocked jobs took no time, so they say nothing of the pace.
        done = counts["succeeded"] + counts["failed"]
        # Time in the queue before the first job began says nothing of the pace.
        if (done != self._marks[-1][1]) if self._marks else (done or counts["running"]):
            self._marks.append((now, done))
        if not self._marks or done <= self._marks[0][1]:
            return None
        (began, before), (latest, _) = self._marks[0], self._marks[-1]
        # The last few jobs run in parallel, so they take as long as a full round of jobs.
        left, at_once = sum(counts[state] for state in UNFINISHED_STATES), counts["running"] or 1
        seconds = math.ceil(left / at_once) * at_once * (latest - began) / (done - before)
        return seconds - (now - latest) if seconds >= now - latest else None


def wait(
    ask: Callable[[list[int]], Mapping[str, Any]],
    ids: Iterable[int],
    timeout: float | None,
    progress: Callable[[Progress], None],
) -> dict[int, str]:
    states, pace = dict.fromkeys(ids, "pending"), Pace()
    started, heard_at = time.monotonic(), -math.inf
    deadline = math.inf if timeout is None else started + timeout
    while True:
        began = time.monotonic()
        try:
            obstacles = _update(ask, states)
            heard_at = time.monotonic()
        except EbbtideError as error:
            if isinstance(error, BadInput) or began > heard_at + OUTAGE_TIMEOUT:
                raise
            obstacles = [str(error)]
        counts = Counter(states.values())
        progress(Progress(counts, pace.seconds_left(counts, time.monotonic()), obstacles))
        if not (left := len(_unfinished(states))):
            return states
        if (now := time.monotonic()) >= deadline:
            raise TimeoutError("; ".join([f"{left} of the jobs have not finished", *obstacles]))
        # Ask soon at first, but never so often that asking slows the jobs.
        pause = max(min((now - started) / 10, 1.0), min((now - began) * 5, 10.0), 0.02)
        time.sleep(min(pause, deadline - now))


def _unfinished(states: Mapping[int, str]) -> list[int]:
    return [id for id, state in states.items() if state in UNFINISHED_STATES]


def _update(ask: Callable[[list[int]], Mapping[str, Any]], states: dict[int, str]) -> list[str]:
    ids, obstacles = _unfinished(states), []
    for start in range(0, len(ids), CHUNK):
        reply = ask(chunk := ids[start : start + CHUNK])
        obstacles += reply["obstacles"]
        for id, state in zip(chunk, reply["states"], strict=True):
            if state is None:
                raise NotFound(f"there is no job {id}; it may have been pruned")
            states[id] = state
    return list(dict.fromkeys(obstacles))
