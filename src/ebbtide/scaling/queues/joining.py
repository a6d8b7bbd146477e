"""When a worker begins to take tasks.

Without a readiness probe a worker is ready as soon as it runs, though it may import its code for
many seconds more. The wait policy must not count on it until then, nor learn that starts are quick.
"""

from collections.abc import Collection

from ebbtide.scaling.queues.capacity import QueueLessons
from ebbtide.scaling.queues.estimator import Estimate

_JOIN_TIMEOUT = 300.0
"""A worker that a probe has not found after this long is assumed to take tasks anyway."""
_FIRST_JOIN_TIMEOUT = 60.0
"""The timeout for a probe that has never found a worker, and perhaps cannot."""


class Joining:
    """Owns the names of the workers that run, and are not known to take tasks yet."""

    def __init__(self, lessons: QueueLessons) -> None:
        self.since: dict[str, float] = {}
        """When each worker became ready, the earliest first."""
        self._lessons = lessons
        self._probe_finds = False
        self._was_stalled = False

    def joined(
        self, found: Collection[str] | None, consuming: int, estimate: Estimate, now: float
    ) -> list[str]:
        """Removes and returns the workers that now take tasks. `found` is None without a probe."""
        is_stalled = not consuming and estimate.backlog.waiting > 0 and not estimate.has_moved
        was_stalled, self._was_stalled = self._was_stalled, is_stalled
        self._probe_finds |= bool(found)
        if found is not None:
            delay = _JOIN_TIMEOUT if self._probe_finds else _FIRST_JOIN_TIMEOUT
        elif was_stalled and estimate.has_moved and self.since:
            # Nobody took the waiting tasks until now, so the first worker has only just begun.
            delay = self._lessons.boot = now - min(self.since.values())
        else:
            delay = self._lessons.boot
        names = [
            name
            for name, since in self.since.items()
            if name in (found or ()) or (now - since >= delay and not is_stalled)
        ]
        for name in names:
            del self.since[name]
        return names
