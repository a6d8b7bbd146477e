"""Which worker is in the wrong place, and when to start it again. Pure."""

import math
from collections import Counter
from collections.abc import Collection, Sequence, Set

from ebbtide import placement

RETRY_DELAYS = (30.0, 300.0, 3600.0)
"""The delays after restarts that did not help. A zone may be full, or barred by an affinity."""


class Rebalancing:
    """Owns the back-off between restarts, which may not help: a new worker's zone is not chosen."""

    def __init__(self) -> None:
        self.due_at = 0.0
        self._zones: Set[str | None] = set()
        self._best: list[int] = []
        """The most even counts since the zones were last in balance, emptiest first."""
        self._delays = iter(RETRY_DELAYS)
        self._has_tried = False

    def choose(
        self, workers: Sequence[placement.Worker], zones: Set[str | None], now: float
    ) -> str | None:
        """Returns the worker to restart now, if any. The last one chosen must be back first."""
        by_zone = Counter(worker.zone for worker in workers)
        counts = sorted(by_zone[zone] for zone in zones)
        if (name := _in_a_crowded_zone(workers, zones)) is None:
            self._best, self.due_at = [], 0.0
            return None
        if zones != self._zones or counts > self._best:
            self._zones, self._best = zones, counts
            self._delays, self.due_at = iter(RETRY_DELAYS), now
        elif self._has_tried:
            self.due_at = now + next(self._delays, math.inf)
        self._has_tried = self.due_at <= now
        return name if self._has_tried else None


def beyond_a_gap(workers: Sequence[placement.Worker]) -> str | None:
    """Returns the top worker if a replacement has left a gap in the ordinals below it."""
    top = max(workers, key=lambda worker: worker.ordinal)
    return top.name if top.ordinal >= len(workers) else None


def _in_a_crowded_zone(
    workers: Sequence[placement.Worker], zones: Collection[str | None]
) -> str | None:
    """Returns a worker to restart so that it can move to a zone with too few, if any."""
    counts = Counter(worker.zone for worker in workers)
    most = max((counts[zone] for zone in zones), default=0)
    if most - min((counts[zone] for zone in zones), default=0) < 2:
        return None
    # Pick the lowest ordinal that overfills its zone, since the pool shrinks from the top.
    seen = Counter[str | None]()
    crowded = []
    for index, worker in enumerate(sorted(workers, key=lambda worker: worker.ordinal)):
        seen[worker.zone] += 1
        if worker.zone in zones and counts[worker.zone] == most:
            crowded.append(worker.name)
            if seen[worker.zone] > index // len(zones) + 1:
                break
    return crowded[-1]
