"""The `redis` rule's holds: which of a pool's workers have taken a task from its keys."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ebbtide.model.backend import Fleet
from ebbtide.model.signal import Activity, Unrecognised
from ebbtide.model.worker import Instance
from ebbtide.signals._common.broker_probe import BrokerProbe
from ebbtide.signals.redis.celery import CeleryWorkers
from ebbtide.signals.redis.clients import Client, Clients, clients_of
from ebbtide.signals.redis.consumers import Consumers
from ebbtide.signals.redis.keys import RedisKeys
from ebbtide.signals.redis.pending import PendingEntries, StreamConsumer, by_name

if TYPE_CHECKING:
    from redis.asyncio import Redis

_NO_SUCH_GROUP = ("NOGROUP", "no such key", "WRONGTYPE")
_CLOCK_SLACK = 2.0
"""A worker's start may be recorded this much later than it was."""


def _opened_since(start: float, clients: Sequence[Client]) -> list[Client]:
    return [client for client in clients if client.opened_at >= start - _CLOCK_SLACK]


class RedisProbe(BrokerProbe[Clients]):
    """Owns a Redis client, and what its polls have shown of the workers."""

    def __init__(self, rule: RedisKeys, *, is_schedule: bool = False) -> None:
        super().__init__(rule, rule.server())
        self._rule = rule
        self._consumers = Consumers(
            rule.interval,
            adds_tasks=not rule.group,
            counts_moved=len(rule.key) > 1 or bool(rule.pattern),
            is_schedule=is_schedule,
        )
        self._pending = PendingEntries()
        self._celery = CeleryWorkers(rule)

    @cached_property
    def _redis(self) -> "Redis":
        return self._rule.keys_client()

    async def _close_clients(self) -> None:
        await self._celery.close()
        if "_redis" in vars(self):
            await self._redis.aclose()

    async def _ask(self) -> Clients:
        rule = self._rule
        return await clients_of(self._redis, rule.database(), is_cluster=rule.cluster)

    async def _activities(self, workers: Sequence[Instance], fleet: Fleet) -> dict[str, Activity]:
        consumers = self._consumers
        clients, own, others = await self._look(lambda clients: clients.every, workers, fleet)
        # A pod may have the address of an earlier one, whose connections Redis has yet to drop.
        own |= {w.name: _opened_since(w.started_at, own[w.name]) for w in workers if w.pid is None}
        others = _opened_since(min(worker.started_at for worker in workers), others)
        reported = await self._celery.running(self._redis, own, fleet)
        activities = consumers.judge(workers, clients, own, others, reported, time.time())
        if group := self._rule.group:
            at_work = sum(client.polls for client in others)
            found = by_name(await self._stream_consumers(group), workers, fleet)
            waits = consumers.is_known_to_wait
            return self._pending.judge(workers, activities, waits, found, at_work, time.time())
        if clients.refusal:
            cause = f"Redis refuses CLIENT LIST ({clients.refusal})"
            return dict.fromkeys(activities, Unrecognised(cause))
        is_empty = consumers.wants_backlog and await self._is_empty()
        consumers.note_queue(time.time(), is_empty=is_empty)
        return activities

    async def _is_empty(self) -> bool:
        redis = self._redis
        for key in (*self._rule.key, *await self._rule.matches(redis)):
            kind = await redis.type(key)
            # Redis deletes every empty key except a stream.
            if kind != "none" and (kind != "stream" or await redis.xlen(key)):
                return False
        return True

    async def _stream_consumers(self, group: str) -> list[StreamConsumer]:
        from redis import ResponseError

        found = []
        for key in {*self._rule.key, *await self._rule.matches(self._redis)}:
            try:
                rows = await self._redis.xinfo_consumers(key, group)
            except ResponseError as error:
                if not any(text in str(error) for text in _NO_SUCH_GROUP):
                    raise
                continue
            now = time.time()
            found += [
                # From Redis 7.2, `idle` also restarts at a read that finds nothing.
                StreamConsumer(
                    row["name"], row["pending"], now - row.get("inactive", row["idle"]) / 1000
                )
                for row in rows
            ]
        return found
