"""Keeps the interpreter's own pauses short, in a process that runs only a controller."""

import asyncio
import gc
import sys
import time
from collections.abc import Coroutine, Mapping
from typing import Any

from ebbtide.app.tasks import background

_SWITCH_INTERVAL = 0.0001
"""Beside a busy thread, the loop waits this long after each system call. The default is 5 ms."""
LONG_PAUSE = 0.005
_CHECK_INTERVAL = 5.0
BETWEEN_SWEEPS = 600.0
_IDLE_SHARE = 0.05
_OLDEST = 2


class Collector:
    """Freezes the objects that survive a slow garbage collection, so later ones skip them.

    A full collection stops every thread while it visits all objects. Cycles that die while frozen
    wait for a sweep of everything.
    """

    def __init__(self) -> None:
        self._began = 0.0
        self._has_frozen = False
        self._swept_at = time.monotonic()
        self._size: int | None = None

    def follow(self, phase: str, details: Mapping[str, int]) -> None:
        if details["generation"] != _OLDEST:
            return
        if phase == "start":
            self._began = time.thread_time()
        elif time.thread_time() - self._began > LONG_PAUSE:
            gc.freeze()
            self._has_frozen = True

    def check(self, now: float, *, is_idle: bool) -> None:
        """A sweep waits for a lull, unless the heap has doubled."""
        size = sys.getallocatedblocks()
        self._size = self._size or size
        is_due = self._has_frozen and now - self._swept_at > BETWEEN_SWEEPS
        if is_due and (is_idle or size > 2 * self._size):
            gc.unfreeze()
            gc.collect()
            # Collect again, with nothing to free, to reset the full collection's threshold.
            gc.collect()
            self._has_frozen, self._swept_at, self._size = False, now, sys.getallocatedblocks()

    async def watch(self) -> None:
        while True:
            used = time.process_time()
            await asyncio.sleep(_CHECK_INTERVAL)
            is_idle = time.process_time() - used < _IDLE_SHARE * _CHECK_INTERVAL
            self.check(time.monotonic(), is_idle=is_idle)


def run(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main` as `asyncio.run` would, with the interpreter tuned for short pauses."""
    collector = Collector()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    young, middle, _ = gc.get_threshold()
    # Run full collections sooner, so that each has less to visit.
    gc.set_threshold(young, middle, 1)
    gc.callbacks.append(collector.follow)

    async def watched() -> None:
        async with background(collector.watch()):
            await main

    asyncio.run(watched())
