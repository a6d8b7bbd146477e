"""Costly replies that anyone may ask for, however often."""

import asyncio
from collections.abc import Awaitable, Callable

_REST = 3
"""After building a reply, pause for this many times as long as the building took."""
_LONGEST_REST = 2.0


class Coalesced:
    """Owns the task that builds a reply. Callers share one, which begins after the last asked."""

    def __init__(self, make: Callable[[], Awaitable[bytes]]) -> None:
        self._make = make
        self._next: asyncio.Task[bytes] | None = None
        self._turn = asyncio.Lock()
        self._rested_at = 0.0

    async def result(self) -> bytes:
        self._next = self._next or asyncio.create_task(self._in_turn())
        return await asyncio.shield(self._next)

    async def _in_turn(self) -> bytes:
        now = asyncio.get_running_loop().time
        async with self._turn:
            await asyncio.sleep(self._rested_at - now())
            self._next, began = None, now()
            try:
                return await self._make()
            finally:
                self._rested_at = now() + min(_REST * (now() - began), _LONGEST_REST)
