"""Writes that nobody waits for, and that an outage of the store must not lose."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from ebbtide.model.clock import Clock
from ebbtide.support.waker import Waker

RETRY_INTERVAL = 1.0

_Write = Callable[[], Awaitable[None]]


class RetriedWrites:
    """Owns the writes that are not committed yet, and the timer that retries them."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._uncommitted: dict[Hashable, tuple[_Write, asyncio.Future[None]]] = {}
        self._retry_at: float | None = None
        self._waker = Waker(clock, self._retry)

    def start(self, key: Hashable, write: _Write) -> None:
        """Repeats the write until it is committed, or replaced by one with the same key."""
        attempt = asyncio.ensure_future(write())
        self._uncommitted[key] = write, attempt
        attempt.add_done_callback(lambda _: self._attempted(key, attempt))

    def repeat_now(self, key: Hashable) -> None:
        """Queues an uncommitted write again, so that it shares a commit with the next write."""
        if key in self._uncommitted:
            self.start(key, self._uncommitted[key][0])

    def cancel(self, key: Hashable) -> None:
        self._uncommitted.pop(key, None)

    async def close(self) -> None:
        await self._waker.close()

    def _attempted(self, key: Hashable, attempt: asyncio.Future[None]) -> None:
        if key not in self._uncommitted or self._uncommitted[key][1] is not attempt:
            return
        if not (attempt.cancelled() or attempt.exception()):
            del self._uncommitted[key]
        elif self._retry_at is None:
            self._retry_at = self._clock.now() + RETRY_INTERVAL
            self._waker.wake()

    async def _retry(self) -> float | None:
        if self._retry_at is not None and self._retry_at <= self._clock.now():
            self._retry_at = None
            for key, (write, attempt) in list(self._uncommitted.items()):
                if attempt.done():
                    self.start(key, write)
        return self._retry_at
