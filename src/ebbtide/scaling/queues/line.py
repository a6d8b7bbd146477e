"""When the tasks of a queue arrived, if they leave in the order in which they came."""

from collections import deque
from typing import NamedTuple

_MOST_BATCHES = 4096


class ArrivalBatch(NamedTuple):
    at: float
    tasks: int
    is_timed: bool = True
    """False if the tasks were not all seen to arrive at that time."""


class ArrivalTimes:
    """Owns the arrival times of some tasks, the oldest first."""

    def __init__(self) -> None:
        self._batches: deque[ArrivalBatch] = deque()

    @property
    def oldest(self) -> float | None:
        return self._batches[0].at if self._batches else None

    def add(self, batch: ArrivalBatch) -> None:
        batches = self._batches
        if batch.tasks > 0:
            batches.append(batch)
        if len(batches) > _MOST_BATCHES:  # The queue of a paused pool may grow for days.
            first, second = batches.popleft(), batches.popleft()
            batches.appendleft(ArrivalBatch(first.at, first.tasks + second.tasks, is_timed=False))

    def take(self, tasks: int) -> list[ArrivalBatch]:
        taken = []
        while tasks > 0 and self._batches:
            batch = self._batches.popleft()
            if batch.tasks > tasks:
                self._batches.appendleft(batch._replace(tasks=batch.tasks - tasks))
                batch = batch._replace(tasks=tasks)
            taken.append(batch)
            tasks -= batch.tasks
        return taken
