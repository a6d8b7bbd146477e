"""One figure over time, in bounded memory."""

import math
from array import array
from bisect import bisect_right
from itertools import groupby

KEPT = 86400
"""The seconds of history that a curve keeps."""
_POINTS_PER_FINENESS = 40
"""Thinning leaves at most two points for each of about 16 times `fineness` stretches."""


class Curve:
    """Owns a series of values. Each lasts until the next; 0 before the first, NaN if unknown."""

    __slots__ = ("_times", "_values")

    def __init__(self) -> None:
        self._times = array("I")
        self._values = array("f")

    def __len__(self) -> int:
        return len(self._times)

    @property
    def last(self) -> float:
        return self._values[-1] if self._values else 0.0

    def is_zero_since(self, time: int) -> bool:
        return not self._times or (self.last == 0 and self._times[-1] <= time)

    def note(self, at: int, value: float, fineness: int) -> None:
        """Keeps nothing unless the value has changed."""
        [value] = array("f", [min(max(value, -1e38), 1e38)])
        if value == self.last or (math.isnan(value) and math.isnan(self.last)):
            return
        self._times.append(at)
        self._values.append(value)
        if len(self._times) > _POINTS_PER_FINENESS * fineness:
            self._thin(at, fineness)

    def peaks(self, start: int, step: int, count: int) -> list[float | None]:
        """The highest value in each step. None where it was unknown throughout."""
        times, values = self._times, self._values
        found: list[float | None] = []
        first = bisect_right(times, start)
        for end in range(start + step, start + step * (count + 1), step):
            last = bisect_right(times, end - 1, first)
            during = [values[first - 1] if first else 0.0, *values[first:last]]
            peak = max(during, key=_rank)
            found.append(None if math.isnan(peak) else float(f"{peak:.6g}"))
            first = bisect_right(times, end, last)
        return found

    def _thin(self, now: int, fineness: int) -> None:
        """Keeps only the peak and last value of each stretch. Older stretches are longer."""

        def stretch(point: tuple[int, float]) -> tuple[int, int]:
            bits = max(((now - point[0]) // fineness).bit_length() - 1, 0)
            return bits, point[0] >> bits

        oldest = max(bisect_right(self._times, now - KEPT) - 1, 0)
        kept = []
        points = zip(self._times[oldest:], self._values[oldest:], strict=True)
        for _, within in groupby(points, stretch):
            *earlier, last = within
            peak = max([last, *earlier], key=lambda point: _rank(point[1]))
            kept += [last] if peak is last else [peak, last]
        self._times = array("I", (time for time, _ in kept))
        self._values = array("f", (value for _, value in kept))


def _rank(value: float) -> float:
    return -math.inf if math.isnan(value) else value
