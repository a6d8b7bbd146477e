"""The one place where time is read, so that the loop can run on virtual time."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Clock:
    """Tells monotonic time and wall time, both in seconds since the epoch."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._offset = self.wall() - self._loop.time()

    def now(self) -> float:
        """Time that never jumps, for delays and timeouts."""
        return self._loop.time() + self._offset

    def wall(self) -> float:
        """The calendar's time, for schedules. It jumps when the system's clock is set."""
        return time.time()

    async def offload(self, work: Callable[[], T]) -> T:
        """Keeps slow work off the event loop. On virtual time it would take no time."""
        return await asyncio.to_thread(work)
