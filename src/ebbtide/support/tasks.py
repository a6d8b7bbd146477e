"""Tasks that run beside their owner, and end with it."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancels the tasks, waits until they have ended, and ignores their errors."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class BackgroundTasks:
    """Owns running tasks. Unlike in a `TaskGroup`, one that fails does not end the others."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)
        return task

    async def close(self) -> None:
        await cancel_all(self._running)
