"""Running a step when something has changed, or when a time has come."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ebbtide.model.clock import Clock

log = logging.getLogger(__name__)

_AFTER_A_BUG = 5.0
# Timers round. One that fired a hair early would find its deadline still ahead, and spin.
_MARGIN = 0.001


def earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)


class Waker:
    """Owns the task and timer that run a step, and never runs the step twice at once."""

    def __init__(self, clock: Clock, step: Callable[[], Awaitable[float | None]]) -> None:
        """The step returns the time at which it wants to run again, if any."""
        self._clock = clock
        self._step = step
        self._due = False
        self._stopped = False
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def wake(self) -> None:
        if not self._stopped:
            self._due = True
            self._task = self._task or asyncio.create_task(self._run())

    def stop(self) -> None:
        """Runs no more steps. A step that is under way runs to its end."""
        self._stopped, self._due = True, False
        self._set_timer(None)

    async def close(self, timeout: float = 0.0) -> None:
        self.stop()
        if task := self._task:
            await asyncio.wait([task], timeout=timeout)
            task.cancel()
            await asyncio.wait([task])

    async def _run(self) -> None:
        try:
            while self._due:
                self._due = False
                self._set_timer(None)
                try:
                    again = await self._step()
                except Exception:
                    log.exception("a step of the loop failed, and will be tried again")
                    again = self._clock.now() + _AFTER_A_BUG
                self._set_timer(None if self._stopped else again)
                await asyncio.sleep(0)  # A step that wakes itself must not starve the others.
        finally:
            self._task = None

    def _set_timer(self, time: float | None) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if time is not None:
            delay = max(time - self._clock.now(), 0) + _MARGIN
            self._timer = asyncio.get_running_loop().call_later(delay, self.wake)
