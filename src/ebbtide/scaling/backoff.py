"""When a group whose workers keep failing may start another."""

import math
from dataclasses import dataclass, replace
from typing import Self

from ebbtide.support.backoff import retry_delay

_FIRST_DELAY = 1.0
_LONGEST_DELAY = 60.0
_FAILING_FOR = 120.0
STABLE_AFTER = 10.0
"""A worker that has been ready for this long shows that the crash loop is over."""


@dataclass(frozen=True, slots=True)
class Backoff:
    failures: int = 0
    """Rounds of failure in a row."""
    failed_at: float = -math.inf
    until: float = -math.inf

    @property
    def failing_until(self) -> float:
        """When the failures are forgotten, since a group that starts no worker cannot recover."""
        return self.until + _FAILING_FOR if self.failures else -math.inf

    def after_failure(self, started_at: float, now: float) -> Self:
        # Twenty workers that start and crash together are one attempt, not twenty.
        if self.failures and started_at < self.failed_at:
            return self
        delay = retry_delay(self.failures + 1, _FIRST_DELAY, _LONGEST_DELAY)
        return type(self)(self.failures + 1, now, now + delay)

    def after_clean_exit(self, started_at: float) -> Self:
        """A worker may exit when it is done, but one that does so at once must not spin."""
        return replace(self, until=max(self.until, started_at + _FIRST_DELAY))

    def after_running(self, started_at: float, ready_for: float) -> Self:
        """Old workers prove nothing: they may run while every new one fails."""
        if self.failures and started_at >= self.failed_at and ready_for >= STABLE_AFTER:
            return type(self)()
        return self
