"""What a replay found, and how those figures are worked out."""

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


def worker_seconds(timeline: list[tuple[float, int]], edges: Floats) -> Floats:
    """Returns the worker-seconds spent between each pair of neighbouring edges."""
    times, counts = np.array(timeline, dtype=np.float64).T
    times = np.append(times, max(times[-1], edges[-1]) + 1)
    totals = np.concatenate([[0], np.cumsum(counts * np.diff(times))])
    spent: Floats = np.diff(np.interp(edges, times, totals))
    return spent


def series(
    arrivals: Floats,
    work: Floats,
    waits: Floats,
    served: NDArray[np.bool_],
    timeline: list[tuple[float, int]],
    seconds: float,
) -> Series:
    """`work` is in seconds of a whole worker."""
    edges = np.linspace(0, seconds, PERIODS + 1)
    period = seconds / PERIODS
    index = np.minimum(np.searchsorted(edges, arrivals, side="right") - 1, PERIODS - 1)
    parts = np.split(waits[served], np.searchsorted(index[served], np.arange(1, PERIODS)))
    ordered = [np.sort(part) for part in parts]

    def quantile(share: float) -> list[float | None]:
        return [float(part[int(share * len(part))]) if len(part) else None for part in ordered]

    return Series(
        period=period,
        rate=(np.bincount(index, minlength=PERIODS) / period).tolist(),
        load=(np.bincount(index, work, PERIODS) / period).tolist(),
        replicas=(worker_seconds(timeline, edges) / period).tolist(),
        wait_p50=quantile(0.5),
        wait_p99=quantile(0.99),
    )
