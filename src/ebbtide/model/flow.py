"""What a broker shows of the work in a queue, from which `target_wait` learns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Totals(NamedTuple):
    """Counters that only rise until they are reset. Those that a broker lacks stay at 0."""

    arrived: int = 0
    started: int = 0
    finished: int = 0
    work: float = 0.0
    """The seconds that the finished tasks took."""


class Consumer(NamedTuple):
    """A process that takes tasks from the queue, whether it is one of the pool's or not."""

    host: str
    pid: int
    slots: int = 1
    """How many tasks the consumer can run at once."""
    running: int = 0


@dataclass(frozen=True, slots=True)
class Flow:
    """A queue at one moment. A source fills in what it can see, and the rest is estimated."""

    waiting: int
    """The tasks that no consumer has taken."""
    taken: int | None = None
    """The tasks that consumers have taken and not finished. None if the broker forgets them."""
    running: int | None = None
    """How many of the taken tasks have begun. None if they may only have been prefetched."""
    totals: Mapping[str, Totals] = field(default_factory=dict)
    """The counters, by the name of what keeps them, such as a partition or a consumer."""
    counts_all: bool = False
    """Whether `totals` has counted every task since the last reading, or will count it soon."""
    consumers: Mapping[str, Consumer] = field(default_factory=dict)
    """The consumers by their names, if the broker lists them."""
    oldest: float | None = None
    """For how many seconds the oldest waiting task has waited."""
    lag: float = 0.0
    """For how many seconds these numbers may be out of date, as a committed offset is."""
    most_workers: int | None = None
    """The most workers that could share the work, such as the number of partitions."""
