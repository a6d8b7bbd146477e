"""Replays arrivals against a pool, or against a model of another autoscaler."""

import heapq
from collections.abc import Callable

import numpy as np

from ebbtide.model.errors import BadInput
from ebbtide.model.kind import PoolSpec
from ebbtide.simulate.result import PERIODS, Floats, Result, Series

__all__ = ["DEFAULT_WAIT_BOUND", "MODELS", "Result", "Series", "replay"]

MODELS = ("hpa", "knative", "skypilot", "fixed")
DEFAULT_WAIT_BOUND = 5.0


def replay(
    pool: PoolSpec,
    arrivals: Floats,
    durations: Floats,
    *,
    start_delay: float,
    warmup: float = 0.0,
    wait_bound: float | None = None,
    model: str | None = None,
    progress: Callable[[float], None] | None = None,
    start: float | None = None,
    end: float | None = None,
) -> Result:
    """Raises `BadInput` for a pool or a trace that cannot be replayed.

    `arrivals` are sorted epoch seconds. The replay runs from `start`, by default the first of
    them, until the last request has ended, or until `end` if that is later. `wait_bound` only
    scores it; by default it is the pool's `target_wait`, or else `DEFAULT_WAIT_BOUND`. `model` is
    one of `MODELS`. `progress` is told the share that is done, from 0 to 1, now and then.
    """
    # For now, a pool that stays at its maximum.
    if not len(arrivals):
        raise BadInput("the trace has no requests")
    start = float(arrivals[0]) if start is None else start
    bound = wait_bound or getattr(pool.settings, "target_wait", None) or DEFAULT_WAIT_BOUND
    times, size = arrivals - start, max(1, pool.settings.max_replicas)
    free, begun = [0.0] * size, []
    for at, length in zip(times.tolist(), durations.tolist(), strict=True):
        begun.append(max(at, free[0]))
        heapq.heapreplace(free, begun[-1] + length)
    seconds, scored = max(*free, (end or start) - start, 1e-3), times >= warmup
    waits = (np.array(begun) - times)[scored]
    period = seconds / PERIODS
    index = np.minimum(times // period, PERIODS - 1).astype(int)
    if progress:
        progress(1.0)
    p50, p99 = map(float, np.quantile(waits, [0.5, 0.99]))
    series = Series(
        period,
        (np.arange(PERIODS) * period).tolist(),
        (np.bincount(index, minlength=PERIODS) / period).tolist(),
        (np.bincount(index, durations, PERIODS) / period).tolist(),
        [size] * PERIODS,
        [p50] * PERIODS,
        [p99] * PERIODS,
    )
    return Result(
        model, f"{model} (model)" if model else "ebbtide", f"{size} workers", start, seconds,
        warmup, bound, len(waits), 0, float(durations[scored].sum()), size * (seconds - warmup),
        float((waits <= bound).mean()), p50, p99, size, [(0.0, size)], series,
    )  # fmt: skip
