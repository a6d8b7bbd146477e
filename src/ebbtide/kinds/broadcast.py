"""Letting long polls wait for a change."""

import asyncio
import contextlib
from collections.abc import Callable


class Broadcast:
    """Wakes all that wait at present. Unlike an event, it never has to be cleared."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self) -> None:
        await self._event.wait()

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Returns whether the condition came true within that time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self.wait()
        return bool(condition())
