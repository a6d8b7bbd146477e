"""Work that runs beside other work."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


@contextlib.asynccontextmanager
async def background(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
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
            if owner.cancelling() > cancellations:  # It is ours, and not only the task's.
                raise


async def unless(event: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """None if the event comes first, which cancels the work."""
    async with background(work) as task, background(event.wait()) as waiting:
        await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
        return task.result() if task.done() else None
