"""Waiting for jobs to finish."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ebbtide.model.errors import BadInput, EbbtideError, NotFound

CHUNK = 5000
OUTAGE_TIMEOUT = 600.0
"""How long to wait for a controller that has answered before, and may be restarting."""


def wait(
    ask: Callable[[list[int]], Mapping[str, Any]],
    ids: Iterable[int],
    timeout: float | None,
    progress: Callable[[Mapping[int, str], list[str]], None] = lambda states, obstacles: None,
) -> dict[int, str]:
    states = dict.fromkeys(ids, "pending")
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
        progress(states, obstacles)
        if not (left := len(_unfinished(states))):
            return states
        if (now := time.monotonic()) >= deadline:
            raise TimeoutError("; ".join([f"{left} of the jobs have not finished", *obstacles]))
        # Ask soon at first, but never so often that asking slows the jobs.
        pause = max(min((now - started) / 10, 1.0), min((now - began) * 5, 10.0), 0.02)
        time.sleep(min(pause, deadline - now))


def _unfinished(states: Mapping[int, str]) -> list[int]:
    return [id for id, state in states.items() if state in ("pending", "running")]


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
