"""What becomes of a proxy's counted requests, gathered between two reports."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Protocol

from ebbtide.proxy.messages import MOST_SECONDS, WAIT_BOUNDS, RefusalCause, RequestStats


class TimedRequest(Protocol):
    """The part of a request that the recorder reads and writes."""

    arrived_at: float
    second: int
    begun_at: float | None
    status: int
    was_answered: bool
    is_counted_as_tunnel: bool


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
        return bool(self._seconds or self._started or self._statuses or self._retried)

    def arrived(self, exchange: TimedRequest) -> None:
        if not self._seconds:  # Measure the offset anew for each report: the wall clock can be set.
            self._offset = self._wall() - exchange.arrived_at
        exchange.second = second = int(exchange.arrived_at + self._offset)
        self._seconds[second][0] += 1

    def began(self, exchange: TimedRequest) -> None:
        now = self._now()
        if exchange.begun_at is None:  # A retry has been counted already.
            self.running += 1
            self._stopped_waiting(now - exchange.arrived_at, False)
        exchange.begun_at = now

    def attempt_failed(self, worker: str) -> None:
        """Notes a failure that the client does not see, since the request is tried again."""
        self._retried[worker] += 1

    def refused(self, cause: RefusalCause) -> None:
        self._refusals[cause] += 1

    def replied(self, exchange: TimedRequest, worker: str | None) -> None:
        """Notes that the client's part is over. The worker may still be on the request."""
        self._statuses[worker, exchange.status] += 1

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
            # An answer that no worker began is the proxy's own refusal, which counts as late.
            self._stopped_waiting(now - exchange.arrived_at, exchange.was_answered)

    def trim(self) -> None:
        """Drops the oldest history, since the controller may be away for any length of time."""
        while len(self._seconds) > MOST_SECONDS:
            del self._seconds[next(iter(self._seconds))]

    def take(self) -> RequestStats:
        self.trim()
        replies, good, failed = Counter[int](), Counter[str](), self._retried
        for (worker, status), count in self._statuses.items():
            replies[status // 100] += count
            if worker and status:
                (failed if status >= 500 else good)[worker] += count
        stats = RequestStats.model_construct(
            seconds=[
                (at, int(new), int(done), work) for at, (new, done, work) in self._seconds.items()
            ],
            started=self._started,
            late=self._late,
            work_squared=self._work_squared,
            outcomes={worker: (good[worker], failed[worker]) for worker in good | failed},
            replies=dict(replies),
            refusals=dict(self._refusals),
            waits=dict(self._waits),
            waited=self._waited,
        )
        self._forget()
        return stats

    def _stopped_waiting(self, seconds: float, is_late: bool) -> None:
        self._started += 1
        if is_late or seconds > self.target_wait:
            self._late += 1
        self._waited += seconds
        self._waits[bisect_left(WAIT_BOUNDS, seconds)] += 1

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
        self._work_squared = self._waited = 0.0
        self._statuses: dict[tuple[str | None, int], int] = defaultdict(int)
        self._waits: dict[int, int] = defaultdict(int)
        self._retried = Counter[str]()
        self._refusals = Counter[RefusalCause]()
