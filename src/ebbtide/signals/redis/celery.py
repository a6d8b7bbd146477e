"""The running tasks of Celery workers in a pool that has a plain `redis` rule.

KEDA has no trigger for Celery, so an imported pool has such a rule. A Celery worker goes on waiting
in its pop while its children run tasks, and its connections alone would show it idle.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ebbtide.model.backend import Fleet
from ebbtide.signals._common.redis import RedisSource
from ebbtide.signals.celery.activity import reply_timeout, running_tasks
from ebbtide.signals.celery.redis import SEPARATOR, RedisBroker
from ebbtide.signals.redis.clients import Client

if TYPE_CHECKING:
    from redis.asyncio import Redis

_CONTROL_BINDINGS = "_kombu.binding.celery.pidbox"
"""Celery's workers make this key when they start to listen for commands."""


class CeleryWorkers:
    """Owns the client that asks the workers, and knows which of them have ever answered."""

    def __init__(self, source: RedisSource) -> None:
        self._source = source
        self._have_answered: set[str] = set()

    @cached_property
    def _broker(self) -> RedisBroker:
        return RedisBroker(
            self._source, "", SEPARATOR, "celery", reply_timeout(self._source.timeout)
        )

    async def running(
        self, redis: "Redis", own: Mapping[str, Sequence[Client]], fleet: Fleet
    ) -> dict[str, int]:
        """By name, how many tasks each Celery worker is running."""
        from redis import ResponseError

        listening = {name for name, clients in own.items() if any(c.is_subscribed for c in clients)}
        self._have_answered &= listening
        try:
            if not (listening and await redis.exists(_CONTROL_BINDINGS)):
                return {}
            tasks = await running_tasks(self._broker, listening, fleet)
        except ResponseError:
            # A user that may only read cannot ask. A failed poll would hold every worker for ever.
            return {}
        self._have_answered |= tasks.keys() & listening
        # A worker that used to answer and now does not may be too busy to.
        return {name: len(tasks[name]) if name in tasks else 1 for name in self._have_answered}

    async def close(self) -> None:
        if "_broker" in vars(self):
            await self._broker.close()
