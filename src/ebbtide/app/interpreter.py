"""Keeps the interpreter's own pauses short, in a process that runs only a controller."""

import asyncio
import gc
import sys
import time
from collections.abc import Coroutine
from typing import Any

from ebbtide.support.tasks import background

_SWITCH_INTERVAL = 0.0001
"""The loop waits this long after each system call while a thread reads a large file. The default
is 5 ms."""
LARGE_HEAP = 300_000
"""In blocks beyond those of the imports. A full collection then takes tens of milliseconds."""
BETWEEN_COLLECTIONS = 600.0
_CHECK_INTERVAL = 5.0
_IDLE_SHARE = 0.05
_NEVER = 2**31 - 1


class Collector:
    """Owns the timing of a large heap's full collections. A small heap is left to Python."""

    def __init__(self) -> None:
        self._usual = gc.get_threshold()
        self._collected_at = time.monotonic()
        self._large = self._size = sys.getallocatedblocks() + LARGE_HEAP

    def check(self, now: float, *, is_idle: bool) -> None:
        """A full collection waits for a lull, unless the heap has doubled."""
        young, middle, old = self._usual
        is_large = (size := sys.getallocatedblocks()) > self._large
        gc.set_threshold(young, middle, _NEVER if is_large else old)
        is_due = is_large and now - self._collected_at > BETWEEN_COLLECTIONS
        if is_due and (is_idle or size > 2 * self._size):
            gc.collect()
            self._collected_at, self._size = now, sys.getallocatedblocks()

    async def watch(self) -> None:
        while True:
            used = time.process_time()
            await asyncio.sleep(_CHECK_INTERVAL)
            is_idle = time.process_time() - used < _IDLE_SHARE * _CHECK_INTERVAL
            self.check(time.monotonic(), is_idle=is_idle)


def run(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main` as `asyncio.run` would, with the interpreter tuned for short pauses."""
    sys.setswitchinterval(_SWITCH_INTERVAL)

    async def watched() -> None:
        async with background(Collector().watch()):
            await main

    asyncio.run(watched())
