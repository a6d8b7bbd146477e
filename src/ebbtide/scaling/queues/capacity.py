"""How many tasks a worker runs at once, how fast it ends them, and who else takes some."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_high
from typing import Annotated, NamedTuple

from pydantic import Field

from ebbtide.model.flow import Flow
from ebbtide.scaling.waiting.observed import SavedNumber

_SAMPLES = 400
_SECONDS = 60.0
"""A rate forgets a task only once `_SAMPLES` more have ended, and this much time has passed."""
_SURE = 2.0
"""The standard deviations by which a rate must be higher before a worker gets another slot."""

_Slots = Annotated[int, Field(ge=1, le=10**9)]


class WorkerCounts(NamedTuple):
    """The pool's own workers, at the time of a reading."""

    consuming: int = 0
    joining: int = 0
    """The workers that have been started, and are not known to take tasks yet."""
    leaving: int = 0
    holds: Sequence[int] | None = None
    """For each worker that has a hold, the tasks that it stands for. None if that is unknown."""
    slots: int | None = None
    """How many tasks a worker runs at once, if the pool's settings say so."""
    owners: Mapping[str, str] = {}
    """By the name of a consumer that the broker lists, the worker that it is or was a part of."""

    @property
    def held(self) -> int | None:
        return None if self.holds is None else len(self.holds)

    @property
    def tasks(self) -> int:
        return sum(self.holds or ())

    @property
    def total(self) -> int:
        return self.consuming + self.joining + self.leaving


@dataclass(slots=True)
class Throughput:
    """Tasks that ended, and the busy time in which they did."""

    finished: SavedNumber = 0.0
    seconds: SavedNumber = 0.0

    def add(self, finished: int, seconds: float, elapsed: float) -> None:
        kept = math.exp(-min(finished / _SAMPLES, elapsed / _SECONDS))
        self.finished = self.finished * kept + finished
        self.seconds = self.seconds * kept + seconds

    def rate(self, deviations: float = 0.0) -> float:
        """Tasks a second, moved by that many standard deviations. It is 0 until it is known."""
        finished = max(self.finished + deviations * math.sqrt(self.finished + 1), 0)
        return finished / self.seconds if self.seconds else 0.0


@dataclass(slots=True)
class QueueLessons:
    """What has been learnt of the workers, apart from what the wait policy learns. It is saved."""

    saturated: Throughput = field(default_factory=Throughput)
    """The tasks that one worker ends in a second, while it always finds another."""
    shortened: SavedNumber = 1.0
    """The factor by which the seconds of `saturated` have been cut since the last backlog."""
    unqueued: Throughput = field(default_factory=Throughput)
    """The tasks that one slot is seen to end in a busy second, while none can be waiting."""
    listed: _Slots | None = None
    """How many slots the broker last listed for one of the workers."""
    shown: _Slots = 1
    """How many tasks a worker has shown that it runs at once, where the broker lists none."""
    most_taken: _Slots = 1
    """The most tasks that one worker has had at once."""
    boot: SavedNumber = 0.0
    """The seconds from when a worker runs until it takes tasks, where no probe shows that."""

    def doubt(self) -> None:
        """Lets the first signs of a new version outweigh what was learnt of the old one."""
        self.saturated, self.unqueued = Throughput(), Throughput()
        self.shown = self.most_taken = 1
        self.shortened = 1.0


class CapacityEstimator:
    """Owns the estimates of a worker's slots, and of the consumers outside the pool."""

    def __init__(self, lessons: QueueLessons) -> None:
        self.slots = lessons.listed or lessons.shown
        self.outside = 0
        """The slots of other consumers, as far as they have been seen to do this work."""
        self._lessons = lessons

    def observe(self, flow: Flow, workers: WorkerCounts, *, is_queued: bool) -> None:
        """`is_queued` says that tasks waited in the broker at both this reading and the last."""
        lessons = self._lessons
        self._sort_consumers(flow, workers, is_queued=is_queued)
        if flow.taken is None:  # A consumer of a list takes a task only when it can begin it.
            lessons.shown = max([lessons.shown, *(workers.holds or ())])
        elif flow.running is None and flow.counts_all and not flow.lag:
            taken = math.ceil(flow.taken / workers.total) if workers.consuming else 0
            lessons.most_taken = max(lessons.most_taken, taken)
            lessons.shown = self._shown_by_throughput()
        self.slots = workers.slots or lessons.listed or lessons.shown

    def _sort_consumers(self, flow: Flow, workers: WorkerCounts, *, is_queued: bool) -> None:
        own, others, theirs = Counter[str](), 0, flow.running or 0
        for name, consumer in flow.consumers.items():
            if name in workers.owners:
                own[workers.owners[name]] += consumer.slots
                theirs -= consumer.running
            else:
                others += consumer.slots
        if own:
            self._lessons.listed = median_high(own.values())
        elif workers.total and not self._lessons.listed:
            # No consumer has ever been matched to a worker, so these may be the pool's own.
            others = min(others, self.outside)
        # A listed consumer may be dead, or busy with other queues, so count only what it does.
        self.outside = min(others, max(theirs, 0 if is_queued else self.outside))

    def _shown_by_throughput(self) -> int:
        """Tells concurrency from prefetch: only the first lets a worker outpace one slot."""
        lessons = self._lessons
        worker, slot = lessons.saturated, lessons.unqueued
        if not (worker.seconds and slot.rate(-_SURE)):
            return lessons.shown
        least = math.ceil(worker.rate(-_SURE) / slot.rate(_SURE))
        most = math.ceil(worker.rate(_SURE) / slot.rate(-_SURE))
        return min(max(lessons.shown, least), most, lessons.most_taken)
