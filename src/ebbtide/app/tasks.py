"""Running work in the background, and cancelling it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from ebbtide.support import ctrl_c

log = logging.getLogger(__name__)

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
            if owner.cancelling() > cancellations:  # The caller itself was cancelled too.
                raise


async def second_ctrl_c(hint: str) -> None:
    """Returns when a person presses Ctrl-C from now on. No signal from a program counts."""
    loop, pressed = asyncio.get_running_loop(), asyncio.Event()

    def notify() -> None:
        with contextlib.suppress(RuntimeError):  # The loop may have closed meanwhile.
            loop.call_soon_threadsafe(pressed.set)

    ctrl_c.on_next_press(notify, hint, log.info)
    await pressed.wait()


async def unless(event: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """The work's result, or None if the event is set first, which cancels the work."""
    async with background(work) as task, background(event.wait()) as waiting:
        await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
        return task.result() if task.done() else None
