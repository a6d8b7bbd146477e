"""What every kind needs to stay in touch with its peers: a long poll, and a timer for silence.

A peer is a process that reports to the controller, such as an evaluator or a proxy. What happens
to a silent peer's work differs between kinds, so each kind decides that for itself.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass


class LongPoll:
    """Owns the requests that are waiting for a change, and a count of the changes."""

    def __init__(self) -> None:
        self.version = 0
        self._event = asyncio.Event()

    def notify(self) -> None:
        self.version += 1
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self) -> None:
        await self._event.wait()

    async def until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Checks the condition after each change. Returns whether it came true in time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self.wait()
        return bool(condition())


@dataclass(slots=True)
class SilenceTimer:
    """Owns the time since which a peer has been silent. Make a new one when the peer reports."""

    since: float
    _noticed_at: float | None = None

    def excuse(self, seconds: float, now: float) -> None:
        """Leaves out time in which the controller could not have heard the peer."""
        self.since = min(self.since + seconds, now)

    def due_at(self, timeout: float, now: float, margin: float = 0.0) -> float:
        """When to give up on the peer.

        The margin runs from the first call that finds the timeout over. A controller that has
        stalled can then read the reports that are waiting, before it blames anyone.
        """
        if (deadline := self.since + timeout) > now:
            return deadline
        if self._noticed_at is None:
            self._noticed_at = now
        return self._noticed_at + margin
