"""The times at which the controller ran, but may not have heard its workers' holds."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Iterator

from ebbtide.model.clock import Clock
from ebbtide.model.leadership import Term
from ebbtide.support.text import duration

log = logging.getLogger(__name__)

_BEAT = 1.0
_STALL = 4.0  # `hold()` waits 5 s for an answer, and then lets the work begin.


class Gaps:
    """Owns the time of the last gap: a slow start, a stalled event loop or a change of leader."""

    def __init__(self, clock: Clock) -> None:
        self.term: Term | None = None
        self.listening_since = -math.inf
        self._clock = clock
        self._last_beat: float | None = None
        self._last_gap = -math.inf
        self._starting_since: float | None = None
        self._is_closed = False

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Counts a slow start as a gap, since the API answers no hold until the start ends."""
        self._starting_since = self._clock.now()
        try:
            yield
        finally:
            self.last()
            self._starting_since, self.listening_since = None, self._clock.now()

    def stop_listening(self) -> None:
        """Opens a gap: between the API's closing and the loop's, no hold can arrive."""
        self._is_closed = True

    async def beat(self) -> None:
        """Runs for ever. On virtual time, where nothing stalls, it need not run at all."""
        while True:
            self.last()
            self._last_beat = self._clock.now()
            await asyncio.sleep(_BEAT)

    def last(self) -> float:
        # Check for a stall here too, because after one the caller's timer may fire before the beat.
        now = self._clock.now()
        if self._last_beat is not None and (stall := now - self._last_beat) > _STALL:
            log.warning(
                "the event loop stalled for %s, so no worker stops for now", duration(stall)
            )
            self._last_beat = self._last_gap = now
        is_slow = self._starting_since is not None and now - self._starting_since > _STALL
        # Holds that were sent to a controller which has gone arrive late.
        if is_slow or self._is_closed or (self.term and self.term.missing):
            self._last_gap = now
        return self._last_gap
