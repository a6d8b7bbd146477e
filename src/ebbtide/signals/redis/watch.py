"""Noticing that keys have changed between two reads, which Redis keeps no count of."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from redis.asyncio import Redis

MAX_WATCHED_KEYS = 500
"""The time for which WATCH blocks the server grows with the square of the number of keys."""


class KeyWatch:
    """Owns the connections that WATCH keys. A server that refuses that shows no changes."""

    def __init__(self) -> None:
        self._pipelines: list[Any] = []  # redis-py has no types for the methods used here.

    async def begin(self, redis: "Redis", keys: Sequence[str]) -> None:
        from redis import ResponseError

        self._pipelines.append(pipeline := redis.pipeline())
        with contextlib.suppress(ResponseError):
            await pipeline.watch(*keys)

    async def end(self) -> bool:
        """Returns whether any of the keys has changed, in which case its transaction fails."""
        from redis import RedisError

        has_changed = False
        try:
            for pipeline in (each for each in self._pipelines if each.watching):
                # After a timeout, `execute` would wait without a limit for the reply to UNWATCH.
                with contextlib.suppress(RedisError):
                    await pipeline.immediate_execute_command("MULTI")
                    has_changed |= await pipeline.immediate_execute_command("EXEC") is None
        finally:
            await self.close()
        return has_changed

    async def close(self) -> None:
        """Ends a watch by hanging up, which needs no answer from the server."""
        while self._pipelines:
            pipeline = self._pipelines.pop()
            if pipeline.watching and pipeline.connection:
                pipeline.watching = False
                await pipeline.connection.disconnect(nowait=True)
            await pipeline.reset()
