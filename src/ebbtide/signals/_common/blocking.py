"""Blocking calls that may hang, such as a driver's or a network file system's."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ebbtide.model.signal import PolledRule

T = TypeVar("T")


class BlockingSource(PolledRule):
    def source(self) -> str:
        """The driver is given the timeout too, so only rules that agree on it share a signal."""
        return f"{super().source()} {self.timeout}"


class OneThread:
    """Owns a thread that runs one call at a time, outside the shared executor.

    A call that outlives its caller's timeout keeps the thread, and later ones wait on the event
    loop. So they do not pile up, and none keeps the process from exiting.
    """

    def __init__(self) -> None:
        self._last: asyncio.Future[Any] | None = None

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    async def run(self, call: Callable[[], T], abandon: Callable[[], None] | None = None) -> T:
        """Runs the call. `abandon`, which must not block, is called if the caller is cancelled."""
        while self._last and self.busy:
            await asyncio.wait([self._last])
        result: Future[T] = Future()
        self._last = future = asyncio.wrap_future(result)
        # Retrieve the exception, or asyncio would log it if the caller has been cancelled.
        future.add_done_callback(lambda done: done.exception())

        def work() -> None:
            try:
                result.set_result(call())
            except BaseException as error:
                result.set_exception(error)

        try:
            # The context says whether the call's connections are restricted.
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=[work], name="ebbtide-rule", daemon=True).start()
        except RuntimeError as error:  # The process may have reached its limit on threads.
            result.set_exception(error)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            if abandon:
                abandon()
            raise

    async def finish(self, close: Callable[[], None]) -> None:
        """Runs `close`. If a call is still running, `close` follows it in the background."""
        if self._last and self.busy:
            self._last.add_done_callback(
                lambda _: threading.Thread(target=close, daemon=True).start()
            )
        else:
            await self.run(close)
