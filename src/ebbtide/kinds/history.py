"""Recording the work that comes to a pool, for `ebbtide export`."""

import asyncio
from collections.abc import Iterable

from ebbtide.model.clock import Clock
from ebbtide.model.history import RETENTION, Journal, Page, Second

WRITE_INTERVAL = 5.0
"""How often history is written, and so the most that a killed controller loses."""


class History:
    """Owns the seconds of history that are not written yet, and the timer that writes them."""

    def __init__(self, journal: Journal, clock: Clock) -> None:
        self._journal = journal
        self._clock = clock
        self._unwritten: list[Second] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, seconds: Iterable[Second]) -> None:
        self._unwritten += seconds
        if self._unwritten and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(WRITE_INTERVAL, self.write)

    async def read(self, since: float) -> Page:
        self.write()
        return await self._journal.history(max(int(since), self._oldest()))

    def write(self) -> None:
        """Writes what is buffered, with no retry: a failed commit may have been stored anyway."""
        if self._timer:
            self._timer.cancel()
            seconds, self._unwritten, self._timer = self._unwritten, [], None
            self._journal.add_history(seconds, self._oldest())

    def _oldest(self) -> int:
        return int(self._clock.wall()) - RETENTION
