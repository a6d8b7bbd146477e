"""When a worker with a time limit gets its replacement, and when it must begin to drain."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ebbtide.model.worker import Hold, LongestWork, Worker, WorkerState

SAFETY_FACTOR = 1.25
MARGIN = 10.0
"""The time that is allowed for a stop signal and an exit, and for a start that is a little slow."""
REMEMBERED_FOR = 7 * 86400.0
_LEAST_SHARE, _MOST_SHARE = 0.1, 0.9
"""The shares of its life that a worker keeps for its drain. Without the upper bound, work that is
longer than the limit would have every worker drained at its start."""


class WorkTimes(NamedTuple):
    """What a group has seen of how long its work takes."""

    longest: LongestWork | None = None
    held_since: float | None = None
    """When the oldest hold of the last step began."""


class Expiry(NamedTuple):
    expiring: frozenset[str] = frozenset()
    """The workers whose replacements should be starting."""
    expired: frozenset[str] = frozenset()
    """The workers that must drain now, with or without a replacement."""
    wake_at: float | None = None


def work_times(
    before: WorkTimes,
    stored: LongestWork | None,
    workers: Sequence[Worker],
    holds: Mapping[str, Sequence[Hold]],
    now: float,
) -> WorkTimes:
    """Work that is still running counts too. Only workers with a time limit are timed."""
    limited = [worker for worker in workers if worker.instance.ends_at is not None]
    if not limited and before.held_since is None:
        return before
    timed = (h.since for w in limited for h in holds[w.name] if not (h.assumed or h.movable))
    held_since = min(timed, default=None)
    # A hold of the last step may have lasted until now.
    seconds = now - min(time for time in (before.held_since, held_since, now) if time is not None)
    longest = before.longest or stored or LongestWork()
    if seconds > longest.seconds or now > longest.seen_at + REMEMBERED_FOR:
        longest = LongestWork(seconds, now)
    return WorkTimes(longest, held_since)


def expiry(workers: Sequence[Worker], times: WorkTimes, now: float) -> Expiry:
    expiring, expired, due = set(), set(), []
    longest = times.longest.seconds if times.longest else 0.0
    for worker in workers:
        if worker.instance.ends_at is None or worker.instance.is_queued:
            continue
        replace_at, drain_at = _deadlines(worker, worker.instance.ends_at, longest)
        if replace_at <= now:
            expiring.add(worker.name)
        if drain_at <= now:
            expired.add(worker.name)
        due += [time for time in (replace_at, drain_at) if time > now]
    wake_at = min(due, default=None)
    if wake_at is not None and times.held_since is not None:
        # While a hold lasts, the longest work may grow, and the deadlines then come closer.
        wake_at = min(wake_at, now + max((wake_at - now) / (1 + SAFETY_FACTOR), 1.0))
    return Expiry(frozenset(expiring), frozenset(expired), wake_at)


def _deadlines(worker: Worker, ends_at: float, longest: float) -> tuple[float, float]:
    """When to start the worker's replacement, and when to drain the worker."""
    instance = worker.instance
    life = ends_at - instance.launched_at
    reserve = max(SAFETY_FACTOR * longest + MARGIN, _LEAST_SHARE * life)
    drain_at = ends_at - min(reserve, _MOST_SHARE * life)
    # The replacement is expected to need as long as this worker did, its wait in a queue included.
    ready_at = worker.since if worker.state is WorkerState.READY else instance.launched_at
    start_time = SAFETY_FACTOR * (ready_at - instance.started_at) + MARGIN
    return drain_at - min(start_time, (drain_at - instance.launched_at) / 2), drain_at
