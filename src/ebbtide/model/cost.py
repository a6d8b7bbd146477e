"""Workers' time, and what it costs."""

from collections.abc import Iterable
from typing import NamedTuple, Self

SECONDS_IN_AN_HOUR = 3600


class WorkerTime(NamedTuple):
    """Worker-seconds, by what the workers did in them."""

    busy: float = 0.0
    idle: float = 0.0
    unknown: float = 0.0
    priced: float = 0.0
    """How many of all these seconds had a price."""
    cost: float = 0.0

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def seconds(self) -> float:
        return self.busy + self.idle + self.unknown

    def times(self, factor: float) -> Self:
        return type(self)(*(each * factor for each in self))

    def on_fixed_pool(self, peak: int, span: float) -> Self:
        """The time of a pool that keeps `peak` workers for `span`, at the same mean price."""
        return self.times(max(peak * span / self.seconds, 1)) if self.seconds else self


class Account(NamedTuple):
    """Whom a worker's time is charged to. An empty text stands for no team, or no project."""

    pool: str
    team: str
    group: str
    project: str
    is_estimated: bool = False
    """The time lies between a worker's last sighting and an end that had to be estimated."""


class Spending(NamedTuple):
    """What one account has used in some period."""

    time: WorkerTime
    peak: int
    """The most workers that the whole pool had at once."""
    first_at: float
    last_at: float
    """The first and the last moment that were counted, on the wall clock."""

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        times, peaks, firsts, lasts = zip(*parts, strict=True)
        return cls(WorkerTime.total(times), max(peaks), min(firsts), max(lasts))
