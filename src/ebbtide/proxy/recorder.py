"""What becomes of a proxy's counted requests, gathered between two reports."""

import math
from collections import defaultdict
from collections.abc import Callable

from ebbtide.proxy.messages import MOST_SECONDS, RequestStats


class TimedRequest:
    """The part of a request that the recorder reads and writes."""

    arrived_at = 0.0
    second = 0
    """The second in which the request arrived, on the wall clock."""
    begun_at: float | None = None
    was_answered = False
    is_counted_as_tunnel = False


class Recorder:
    """Owns the statistics that the next report will carry, and counts what is running."""

    def __init__(self, now: Callable[[], float], wall: Callable[[], float]) -> None:
        self.target_wait = math.inf
        self.running = 0
        self.tunnels = 0
        self._now = now
        self._wall = wall
        self._offset = 0.0
        self._forget()

    @property
    def has_stats(self) -> bool:
        return bool(self._seconds or self._started)

    def arrived(self, exchange: TimedRequest) -> None:
        if not self._seconds:  # Measure the offset anew for each report: the wall clock can be set.
            self._offset = self._wall() - exchange.arrived_at
        exchange.second = second = int(exchange.arrived_at + self._offset)
        self._seconds[second][0] += 1

    def began(self, exchange: TimedRequest) -> None:
        now = self._now()
        if exchange.begun_at is None:  # Otherwise it is another try.
            self.running += 1
            self._started += 1
            self._late += now - exchange.arrived_at > self.target_wait
        exchange.begun_at = now

    def became_tunnel(self, exchange: TimedRequest) -> None:
        """How long a WebSocket stays open says nothing of how long a request takes."""
        self._finished(exchange, self._now())
        self.tunnels += 1
        exchange.is_counted_as_tunnel = True

    def ended(self, exchange: TimedRequest, now: float) -> None:
        if exchange.is_counted_as_tunnel:
            self.tunnels -= 1
        elif exchange.begun_at is not None:
            self._finished(exchange, now)
        else:
            self._started += 1
            # An answer that no worker began is the proxy's own refusal, which counts as late.
            self._late += exchange.was_answered or now - exchange.arrived_at > self.target_wait

    def trim(self) -> None:
        """Drops the oldest history, since the controller may be away for any length of time."""
        while len(self._seconds) > MOST_SECONDS:
            del self._seconds[next(iter(self._seconds))]

    def take(self) -> RequestStats:
        self.trim()
        stats = RequestStats.model_construct(
            seconds=[
                (at, int(new), int(done), work) for at, (new, done, work) in self._seconds.items()
            ],
            started=self._started,
            late=self._late,
            work_squared=self._work_squared,
        )
        self._forget()
        return stats

    def _finished(self, exchange: TimedRequest, now: float) -> None:
        assert exchange.begun_at is not None
        self.running -= 1
        work = now - exchange.begun_at
        self._work_squared += work * work
        second = self._seconds[exchange.second]
        second[1] += 1
        second[2] += work

    def _forget(self) -> None:
        self._seconds: dict[int, list[float]] = defaultdict(lambda: [0, 0, 0.0])
        self._started = self._late = 0
        self._work_squared = 0.0
