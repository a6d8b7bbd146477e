"""Distinguishing a job that an RQ worker has dropped from one that a user removed.

Both look the same in Redis afterwards. But a worker only ever pops the front of a queue, and only
while it lives. So the fronts of the queues are watched, and their recent past is kept.
"""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ebbtide.signals.rq.jobs import Job, Keys, unix_time

if TYPE_CHECKING:
    from redis.asyncio import Redis

CLOCK_SKEW = 5.0
"""The clocks of producers, workers and the controller are taken to agree within this."""
_DEPTH = 1000
_KEPT_FOR = 30.0


class Front(NamedTuple):
    """The first jobs of a queue, at one instant."""

    at: float
    ids: Sequence[str]
    head_enqueued_at: float = math.inf


class Fronts:
    """Owns the recent fronts of the queues that are watched."""

    def __init__(self, redis: "Redis", prefix: str) -> None:
        self._redis = redis
        self._prefix = prefix
        self._history: defaultdict[str, list[Front]] = defaultdict(list)

    async def look(self, queues: Collection[str]) -> dict[str, list[Front]]:
        """Reads each queue's front. Returns the known fronts of each, with that one last."""
        for queue in queues:
            listed = await self._redis.lrange(Keys(self._prefix, queue).queued, 0, _DEPTH - 1)
            front = Front(time.time(), [sys.intern(str(id)) for id in listed])
            if front.ids:
                head = await self._redis.hget(f"{self._prefix}:job:{front.ids[0]}", "enqueued_at")
                front = front._replace(head_enqueued_at=unix_time(head) or math.inf)
            history = self._history[queue]
            history.append(front)
            # One older front stays, since a long poll interval may leave no other.
            while len(history) > 1 and history[1].at < front.at - _KEPT_FOR:
                del history[0]
        return {queue: list(self._history[queue]) for queue in queues}


def left_too_late(job: Job, fronts: Sequence[Front], ended_at: float) -> bool:
    """Whether the job cannot have been popped by `ended_at`. The last front is from after that."""
    last, enqueued_at = fronts[-1], unix_time(job.enqueued_at) or 0
    if job.id in last.ids or enqueued_at > ended_at + CLOCK_SKEW:
        return True
    # Compare the times too, because the job at the head may have run and been retried meanwhile.
    return last.head_enqueued_at <= enqueued_at and any(
        job.id in front.ids and last.ids[0] in front.ids[: front.ids.index(job.id)]
        for front in fronts
    )


def left_too_early(job: Job, fronts: Sequence[Front], since: float) -> bool:
    """Whether the job was out of its queue, or far from the front, from `since` on."""
    enqueued_at = unix_time(job.enqueued_at) or 0
    start = max((index for index, front in enumerate(fronts) if front.at <= since), default=0)
    first, last = fronts[start], fronts[-1]
    if any(job.id in front.ids for front in fronts[start:]):
        return False
    if any(job.id in front.ids and enqueued_at <= front.at for front in fronts[:start]):
        return True
    if enqueued_at >= min(first.at, since) - CLOCK_SKEW:
        return False  # The job may have come and gone between two looks.
    if len(first.ids) == _DEPTH and first.ids[-1] not in last.ids:
        # The queue moves so fast that jobs pass its front unseen.
        oldest, newest = first.head_enqueued_at - CLOCK_SKEW, last.head_enqueued_at + CLOCK_SKEW
        return not oldest <= enqueued_at <= newest
    return True
