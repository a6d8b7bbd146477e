"""Sharing one costly query among all the callers that want its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_REST = 3
"""After finding an answer, pause for this many times as long as that took."""
_LONGEST_REST = 2.0


class Coalesced(Generic[T]):
    """Owns the task that finds an answer. Callers share one, which begins after the last asked."""

    def __init__(self, linger: float = 0.0) -> None:
        """`linger` is how long the first caller waits for others to join."""
        self._linger = linger
        self._next: asyncio.Task[T] | None = None
        self._finds: list[Callable[[], Awaitable[T]]] = []
        """The `find` of each caller that is waiting for the next answer."""
        self._turn = asyncio.Lock()
        self._rested_at = 0.0

    async def result(self, find: Callable[[], Awaitable[T]]) -> T:
        """Every caller's `find` must give the same answer, since only one of them is run."""
        (finds := self._finds).append(find)
        if self._next is None:
            self._next = asyncio.create_task(self._in_turn())
            # If every caller has given up, asyncio would log the failure as unnoticed.
            self._next.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.shield(self._next)
        finally:
            # A caller that has given up may have closed the client that its `find` would use.
            finds.remove(find)

    async def _in_turn(self) -> T:
        now = asyncio.get_running_loop().time
        async with self._turn:
            await asyncio.sleep(max(self._linger, self._rested_at - now()))
            finds, self._finds, self._next, began = self._finds, [], None, now()
            if not finds:
                raise asyncio.CancelledError
            try:
                return await finds[-1]()
            finally:
                self._rested_at = now() + min(_REST * (now() - began), _LONGEST_REST)
