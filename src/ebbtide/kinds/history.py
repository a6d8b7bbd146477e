"""Recording the work that comes to a pool, for `ebbtide export`."""

import asyncio
from collections.abc import Iterable

from ebbtide.model.clock import Clock
from ebbtide.model.history import RETENTION, Journal, Page, Second

WRITE_INTERVAL = 5.0
"""A controller that is killed loses no more than this."""


class History:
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
        """Never tried again: a commit that broke off may have counted."""
        if self._timer:
            self._timer.cancel()
            seconds, self._unwritten, self._timer = self._unwritten, [], None
            self._journal.add_history(seconds, self._oldest())

    def _oldest(self) -> int:
        return int(self._clock.wall()) - RETENTION
