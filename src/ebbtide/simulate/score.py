"""From what happened in a replay to its figures."""

import numpy as np
from numpy.typing import NDArray

from ebbtide.simulate.result import PERIODS, Floats, Series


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
