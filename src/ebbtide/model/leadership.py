"""Leading, among the controllers that share a store."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence

from ebbtide.model.errors import NotReady
from ebbtide.support.text import listing

_LAPSED = "no worker is started or stopped until the lease in the store is renewed"


class Deposed(NotReady):
    """This controller may not act. The refused action has had no effect."""

    def __init__(self, message: str = "this controller no longer leads") -> None:
        super().__init__(message)


def uptime() -> float:
    """Time for leases, which goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Term:
    """Owns one controller's time as the leader, and its lease. An ended term never resumes."""

    def __init__(self, name: str, epoch: int, valid_until: float) -> None:
        self.name = name
        self.epoch = epoch
        self.valid_until = valid_until
        """The lease's end in `uptime`, a little before the store would let another take it."""
        self.followers: Sequence[str] = ()
        self.missing: Sequence[str] = ()
        """Controllers that have fallen silent without leaving."""
        self.ended = asyncio.Event()
        self.resumed: Callable[[], None] = lambda: None
        """Called when a lease that had lapsed is renewed."""

    @property
    def has_lapsed(self) -> bool:
        return uptime() >= self.valid_until

    @property
    def has_rivals(self) -> bool:
        return bool(self.followers or self.missing)

    @property
    def is_over(self) -> bool:
        """Reads the clock, because after a pause any other timer may fire before the lease's.

        A leader without a rival waits for the store, and meanwhile serves what it can.
        """
        if self.has_lapsed and self.has_rivals:
            self.ended.set()
        return self.ended.is_set()

    def check(self) -> None:
        """Raises `Deposed` unless the lease is valid. Call it just before each order."""
        if self.is_over:
            raise Deposed
        if self.has_lapsed:
            raise Deposed(_LAPSED)

    def problems(self) -> Iterator[str]:
        if self.has_lapsed:
            yield _LAPSED
        if self.missing:
            yield (
                f"controller {listing(self.missing)} fell silent, so no worker is stopped for up "
                "to a minute, while holds may still be sent there"
            )
