"""Finding the items that are due, without scanning the others. Pure."""

import heapq
import itertools
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Timetable(Generic[T]):
    """Owns one time for each item. Its heap also has outdated times, which are skipped."""

    def __init__(self) -> None:
        self._entries: dict[T, tuple[float, int, T]] = {}
        self._heap: list[tuple[float, int, T]] = []
        self._order = itertools.count()

    def set(self, item: T, time: float | None) -> None:
        self._entries.pop(item, None)
        if time is not None:
            self._entries[item] = entry = time, next(self._order), item
            heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._entries):
            self._heap = sorted(self._entries.values())

    def earliest(self) -> float | None:
        while self._heap and self._entries.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def take(self, now: float) -> list[T]:
        """Removes and returns the items that are due."""
        due = []
        while (time := self.earliest()) is not None and time <= now:
            due.append(item := heapq.heappop(self._heap)[2])
            del self._entries[item]
        return due
