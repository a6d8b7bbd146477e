"""The record of the work that came to a pool, from which it can be replayed."""

from asyncio import Future
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

RETENTION = 15 * 86400
"""Seconds of history to keep: two weekly cycles, and a day on which to test them."""


class Second(NamedTuple):
    """The work that arrived in one second. Two records of the same second add up."""

    at: int
    arrived: int = 0
    finished: int = 0
    """How many of this second's arrivals have finished, however much later."""
    work: float = 0.0
    """The sum of the finished work's durations."""


class Page(NamedTuple):
    seconds: list[Second]
    next: int | None
    """Where the next page begins, if there may be one."""


class Journal(Protocol):
    """A kind's `Records`, with its pool's history. Each call is queued at once, and in order."""

    def load(self) -> Future[dict[str, Any]]: ...

    def save(self, records: Mapping[str, Any]) -> Future[None]: ...

    def delete(self, keys: Iterable[str]) -> Future[None]: ...

    def add_history(self, seconds: Sequence[Second], keep_since: int) -> Future[None]: ...

    def history(self, since: int) -> Future[Page]: ...
