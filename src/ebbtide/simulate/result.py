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
    """The mean."""
    wait_p50: list[float | None]
    """Of the requests that arrived in it. None if there were none, or if they were never begun."""
    wait_p99: list[float | None]


@dataclass(frozen=True, slots=True)
class Result:
    """The figures leave out the warm-up. `timeline` and `series` include it."""

    model: str | None
    """None for Ebbtide's own code."""
    label: str
    """Such as "ebbtide" or "knative (model)"."""
    setup: str
    """A clause on how it was set, such as "70% of 1 request for each worker"."""
    start: float
    """In epoch seconds. Other times count from here."""
    seconds: float
    warmup: float
    wait_bound: float
    requests: int
    unserved: int
    """Those that the pool would never begin, or that timed out in its queue. They are late."""
    work_seconds: float
    """The sum of the durations."""
    worker_seconds: float
    """From each launch until the worker has stopped, or the replay ends."""
    on_time_share: float
    wait_p50: float
    wait_p99: float
    """Always finite: an unserved request counts with the time that it had waited."""
    peak_replicas: int
    timeline: list[tuple[float, int]]
    """The workers that are starting, ready or draining: at 0, and at each change."""
    series: Series
