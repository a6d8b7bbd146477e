"""Waiting for a person to press Ctrl-C again."""

import asyncio
import contextlib
import logging

from ebbtide.support import ctrl_c

log = logging.getLogger(__name__)


async def second_ctrl_c(hint: str) -> None:
    """Returns when a person presses Ctrl-C from now on. No signal from a program counts."""
    loop, pressed = asyncio.get_running_loop(), asyncio.Event()

    def notify() -> None:
        with contextlib.suppress(RuntimeError):  # The loop may have closed meanwhile.
            loop.call_soon_threadsafe(pressed.set)

    ctrl_c.on_next_press(notify, hint, log.info)
    await pressed.wait()
