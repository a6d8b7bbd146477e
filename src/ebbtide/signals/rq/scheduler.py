"""Noticing that an RQ pool has lost its scheduler, and picking a worker to start anew.

A worker with --with-scheduler runs a scheduler only if the queue's lock is free when it starts.
Otherwise it tries again every ten minutes. So when the lock's holder leaves, as it does in every
update, scheduled jobs and retries wait that long unless a new worker starts.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ebbtide.signals.rq.jobs import Keys
from ebbtide.signals.rq.workers import Registration, activity_of

if TYPE_CHECKING:
    from redis.asyncio import Redis

VACANT_FOR = 2.0
"""A worker registers a moment before it takes the lock, so a free lock gets this long."""


@dataclass
class _Lock:
    missed_by: set[str]
    """The workers that were already running when the lock was last seen taken."""
    vacant_since: float


class Schedulers:
    """Owns, for each queue, the knowledge of which workers started too early to get its lock."""

    def __init__(self, redis: "Redis", prefix: str, queues: Sequence[str]) -> None:
        self._redis = redis
        self._keys = {queue: Keys(prefix, queue) for queue in queues}
        self._locks: dict[str, _Lock] = {}

    async def to_replace(self, workers: Mapping[str, Sequence[Registration]]) -> dict[str, str]:
        """Takes the workers that are staying, by uid. Returns at most one, with its queue."""
        pipeline = self._redis.pipeline(transaction=False)
        for keys in self._keys.values():
            pipeline.exists(keys.scheduler_lock)
            pipeline.exists(keys.scheduled)
        replies, now = iter(await pipeline.execute()), asyncio.get_running_loop().time()
        starting = {uid for uid, registrations in workers.items() if not registrations}
        chosen = {}
        for queue in self._keys:
            is_taken, has_jobs = next(replies), next(replies)
            listening = {uid for uid in workers if any(queue in r.queues for r in workers[uid])}
            if is_taken or queue not in self._locks:
                self._locks[queue] = _Lock(listening, now)
            lock = self._locks[queue]
            # A newer worker either takes the lock, or shows that the pool runs no scheduler.
            if starting or not listening or listening - lock.missed_by:
                lock.vacant_since = now
            elif has_jobs and not is_taken and now - lock.vacant_since >= VACANT_FOR:
                idlest = min(sorted(listening), key=lambda uid: bool(activity_of(workers[uid])))
                chosen = {idlest: queue}
        return chosen
