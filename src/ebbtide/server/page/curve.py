"""One figure over time, in bounded memory."""

import base64
import math
import struct
from array import array
from bisect import bisect_right
from itertools import groupby

KEPT = 15 * 86400
"""The seconds of history that a curve keeps."""
_POINTS_PER_FINENESS = 52
"""Thinning leaves at most two points for each of about 20 times `fineness` stretches."""
_POINTS_IN_A_PIECE = 64
_BYTES_IN_A_POINT = 8


class Curve:
    """Owns a series of values. Each lasts until the next; 0 before the first, NaN if unknown."""

    __slots__ = ("_stored", "_times", "_values")

    def __init__(self) -> None:
        self._times = array("I")
        self._values = array("f")
        self._stored = 0
        """How many of the first points the store has as they are."""

    def __len__(self) -> int:
        return len(self._times)

    @property
    def last(self) -> float:
        return self._values[-1] if self._values else 0.0

    def is_zero_since(self, time: int) -> bool:
        return not self._times or (self.last == 0 and self._times[-1] <= time)

    def note(self, at: int, value: float, fineness: int) -> bool:
        """Keeps nothing unless the value has changed. Returns whether it has."""
        [value] = array("f", [min(max(value, -1e38), 1e38)])
        if value == self.last or (math.isnan(value) and math.isnan(self.last)):
            return False
        # The clock of an earlier controller may have been ahead of this one.
        at = max(at, self._times[-1]) if self._times else at
        self._times.append(at)
        self._values.append(value)
        if len(self._times) > _POINTS_PER_FINENESS * fineness:
            self._thin(at, fineness)
        return True

    def load(self, piece: str) -> None:
        """Appends a piece that `take_unstored` gave."""
        data = base64.b64decode(piece)
        count = len(data) // _BYTES_IN_A_POINT
        points = struct.unpack(_layout(count), data)
        self._times.extend(points[:count])
        self._values.extend(points[count:])
        self._stored = len(self._times)

    def take_unstored(self, *, whole: bool) -> dict[int, str]:
        """Returns the pieces that have changed, by number. If piece 0 changed, all are returned."""
        first, pieces = 0 if whole else self._stored // _POINTS_IN_A_PIECE, {}
        for number in range(first, math.ceil(len(self) / _POINTS_IN_A_PIECE)):
            part = slice(number * _POINTS_IN_A_PIECE, (number + 1) * _POINTS_IN_A_PIECE)
            times, values = self._times[part], self._values[part]
            data = struct.pack(_layout(len(times)), *times, *values)
            pieces[number] = base64.b64encode(data).decode()
        self._stored = len(self)
        return pieces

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
        self._stored = 0


def _layout(points: int) -> str:
    return f"<{points}I{points}f"


def _rank(value: float) -> float:
    return -math.inf if math.isnan(value) else value
