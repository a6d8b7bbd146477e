"""Tasks that run beside their owner, and end with it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


@contextlib.asynccontextmanager
async def background(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Runs the work for as long as the block lasts, and raises any error that it ended with."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        owner = asyncio.current_task() or task
        cancellations = owner.cancelling()
        try:
            await task
        except asyncio.CancelledError:
            if owner.cancelling() > cancellations:  # The caller itself was cancelled too.
                raise


async def unless(event: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """The work's result, or None if the event is set first, which cancels the work."""
    async with background(work) as task, background(event.wait()) as waiting:
        await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
        return task.result() if task.done() else None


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
