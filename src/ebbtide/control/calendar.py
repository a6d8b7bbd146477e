"""Timers for times of the wall clock, which can be set while they run."""

from collections.abc import Callable

from ebbtide.model.clock import Clock
from ebbtide.support.waker import Waker

_CLOCK_CHECK = 60.0
_SLACK = 0.02


class Calendar:
    """Owns the one check for clock changes, so that thousands of schedules wait at no cost."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offsets: dict[Callable[[], None], float] = {}
        self._waker = Waker(clock, self._check)

    def time_of(self, wall: float | None, wake: Callable[[], None]) -> float | None:
        """Converts a wall time to `Clock.now` time. Calls `wake` if the wall clock is set."""
        if wall is None:
            self.forget(wake)
            return None
        if not self._offsets:
            self._waker.wake()
        self._offsets[wake] = offset = self._offset()
        return wall + offset

    def forget(self, wake: Callable[[], None]) -> None:
        self._offsets.pop(wake, None)

    async def close(self) -> None:
        await self._waker.close()

    def _offset(self) -> float:
        return self._clock.now() - self._clock.wall()

    async def _check(self) -> float | None:
        present = self._offset()
        for wake, offset in self._offsets.items():
            if abs(offset - present) > _SLACK:
                wake()
        return self._clock.now() + _CLOCK_CHECK if self._offsets else None
