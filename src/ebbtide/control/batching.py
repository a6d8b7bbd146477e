"""Dividing something anew after a change: at once, or for several changes together."""

import asyncio
from collections.abc import Callable

_FEW = 32
"""Each division looks at all who have a part in it, so with more than these it is put off."""
_DELAY = 0.2


class Batching:
    def __init__(self, divide: Callable[[], None]) -> None:
        self._divide = divide
        self._timer: asyncio.TimerHandle | None = None

    def puts_off(self, participants: int) -> bool:
        """If so, `divide` is called soon. If not, that is the caller's task."""
        if participants <= _FEW:
            return False
        self._timer = self._timer or asyncio.get_running_loop().call_later(_DELAY, self._divide)
        return True

    def cancel(self) -> None:
        """Each division must call it."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
