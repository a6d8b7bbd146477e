"""Noticing that the controller has been away, although its process lived."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Iterator

from ebbtide.model.clock import Clock
from ebbtide.model.text import duration

log = logging.getLogger(__name__)

QUIET_PERIOD = 10.0
"""Workers go on without a controller. This is their time to register the holds that they took."""
_BEAT = 1.0
_STALL = 4.0  # `hold()` waits 5 s for an answer.


class Watchdog:
    """Begins a quiet period, in which no worker is stopped, after holds may have been missed."""

    def __init__(self, clock: Clock) -> None:
        self.may_miss_holds: Callable[[], bool] = lambda: False
        """Whether workers may be failing to reach a controller that is not away."""
        self._clock = clock
        self._last_beat: float | None = None
        self._quiet_until = -math.inf
        self._starting_since: float | None = None
        self._listening_since = -math.inf

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """The API answers no hold until the controller has started, however long that takes."""
        self._starting_since = self._clock.now()
        try:
            yield
        finally:
            self.quiet_until()
            self._starting_since, self._listening_since = None, self._clock.now()

    async def beat(self) -> None:
        """Runs for ever. On virtual time, where nothing stalls, it need not run at all."""
        while True:
            self.quiet_until()
            self._last_beat = self._clock.now()
            await asyncio.sleep(_BEAT)

    def quiet_until(self, adopted_at: float | None = None) -> float:
        """`adopted_at` is when a group found workers that ran before it did."""
        # Checked by whoever asks, because after a stall their timer may fire before ours.
        now = self._clock.now()
        if self._last_beat is not None and (gap := now - self._last_beat) > _STALL:
            log.warning("the controller stood still for %s", duration(gap))
            self._last_beat, self._quiet_until = now, now + QUIET_PERIOD
        is_slow = self._starting_since is not None and now - self._starting_since > _STALL
        if is_slow or self.may_miss_holds():
            self._quiet_until = now + QUIET_PERIOD
        if adopted_at is None:
            return self._quiet_until
        return max(self._quiet_until, max(adopted_at, self._listening_since) + QUIET_PERIOD)
