"""How a pool's workers have been starting: how long it takes, and whether it works at all."""

import statistics
from collections.abc import Collection, Mapping

from ebbtide.model.worker import Worker
from ebbtide.support.text import duration

_SAMPLES = 9
OBSTACLE_TIMEOUT = 5.0
"""How long an obstacle must last before tasks fail for it."""


class Starts:
    """Owns the starts that are under way, and the times that earlier ones took."""

    def __init__(self, samples: Mapping[str, list[float]]) -> None:
        self.samples = dict(samples)
        """By group, the last times from a worker's creation until it could take a task."""
        self._began: dict[str, tuple[str, float]] = {}
        self._seen: set[str] = set()
        self._crashed: set[str] = set()
        self._blocked_since: dict[str, float] = {}

    def see(self, group: str, worker: str, now: float, *, is_adopted: bool = False) -> None:
        """A start is timed from the first call, unless an earlier controller began it."""
        if not (is_adopted or worker in self._seen):
            self._began[worker] = group, now
        self._seen.add(worker)

    def joined(self, workers: Collection[str], now: float) -> bool:
        """Records the start times of newly joined workers. Returns whether there were any."""
        new = [worker for worker in self._began if worker in workers]
        for worker in new:
            group, began = self._began.pop(worker)
            self.samples[group] = [*self.samples.get(group, ()), round(now - began, 3)][-_SAMPLES:]
        return bool(new)

    def end(self, group: str, worker: str, *, failed: bool) -> None:
        self._seen.discard(worker)
        if self._began.pop(worker, None) is None and failed:
            self._crashed.add(group)
        else:
            self._crashed.discard(group)

    def time(self, group: str) -> float:
        if own := self.samples.get(group):
            return statistics.median(own)
        # Use the other groups' quickest start. Too long a guess would leave costly devices idle.
        return min((min(samples) for samples in self.samples.values()), default=0.0)

    def crashed_at_work(self, group: str) -> bool:
        """Whether the last worker to end crashed after starting, perhaps because of one task."""
        return group in self._crashed

    def overdue(self, workers: Mapping[str, Worker], timeout: float, now: float) -> str | None:
        for worker, (_, began) in self._began.items():
            known = workers.get(worker)
            if known and now - max(began, known.instance.left_queue_at) > timeout:
                return f"{worker} has not started within {duration(timeout)}"
        return None

    def lasting(self, group: str, obstacle: str | None, now: float) -> str | None:
        if obstacle is None:
            self._blocked_since.pop(group, None)
            return None
        since = self._blocked_since.setdefault(group, now)
        return obstacle if now - since >= OBSTACLE_TIMEOUT else None
