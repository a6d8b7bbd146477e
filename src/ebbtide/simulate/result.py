"""What a replay found."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
PERIODS = 600


@dataclass(frozen=True, slots=True)
class Series:
    """For plots: at most `PERIODS` equal periods over the whole replay, warm-up included."""

    period: float
    rate: list[float]
    """Arrivals a second."""
    load: list[float]
    """The workers that the arriving work would keep busy."""
    replicas: list[float]
    """The mean number of workers."""
    wait_p50: list[float | None]
    """The median wait of each period's requests, or None if none of them was served."""
    wait_p99: list[float | None]


@dataclass(frozen=True, slots=True)
class ReplayResult:
    """The figures leave out the warm-up. `timeline` and `series` include it."""

    model: str | None
    """The name of the modelled autoscaler, or None for Ebbtide's own code."""
    label: str
    """The name to show, such as "ebbtide" or "knative (model)"."""
    setup: str
    """The scaler's settings in words, such as "70% of 1 request for each worker"."""
    start: float
    """The start in epoch seconds. Other times count from here."""
    seconds: float
    warmup: float
    wait_bound: float
    requests: int
    unserved: int
    """How many requests were never begun, or timed out in the queue. They count as late."""
    work_seconds: float
    """The sum of the durations."""
    worker_seconds: float
    """The sum of each worker's time, from its launch until it stops or the replay ends."""
    on_time_share: float
    wait_p50: float
    wait_p99: float
    """The waits are finite, since an unserved request counts with the time that it waited."""
    peak_replicas: int
    timeline: list[tuple[float, int]]
    """The workers that are starting, ready or draining: at 0, and at each change."""
    series: Series
