"""How often a version's work fails, and whether that is more often than another's."""

import math
from dataclasses import dataclass
from typing import Self

from ebbtide.model.worker import Outcomes

REMEMBERED = 500
"""Earlier outcomes fade beyond this many, so that a long good run cannot hide a new fault."""
MARGIN = 0.02
"""A smaller difference between two rates is not worth a rollback."""
FEWEST_FAILURES = 3
_SIGNIFICANT = 10.8
"""Of the G-test. Equal rates exceed it, in one direction, about once in 2,000 times."""
_USUAL_TOTAL = 100


@dataclass(frozen=True, slots=True)
class ErrorRate:
    failed: float = 0.0
    total: float = 0.0

    @property
    def share(self) -> float:
        return self.failed / self.total if self.total else 0.0

    def adding(self, news: Outcomes) -> Self:
        if not (count := news.good + news.failed):
            return self
        weight = min(1.0, max(REMEMBERED - count, 0) / (self.total or 1))
        return type(self)(weight * self.failed + news.failed, weight * self.total + count)

    def as_usual(self) -> Self:
        """The same rate over at least 100 outcomes, as a baseline. With no outcomes it is 0%."""
        total = max(self.total, _USUAL_TOTAL)
        return type(self)(self.share * total, total)

    def exceeds(self, other: "ErrorRate") -> bool:
        return self.share > other.share + MARGIN

    def is_worse_than(self, other: "ErrorRate") -> bool:
        """Whether this rate exceeds the other by more than chance explains."""
        if self.failed < FEWEST_FAILURES or not self.exceeds(other):
            return False
        both = ErrorRate(self.failed + other.failed, self.total + other.total)
        return 2 * (_fit(self) + _fit(other) - _fit(both)) >= _SIGNIFICANT


def _fit(rate: ErrorRate) -> float:
    """The log-likelihood of the outcomes, at their own rate."""
    counts = rate.failed, rate.total - rate.failed
    return sum(count * math.log(count / rate.total) for count in counts if count > 0)
