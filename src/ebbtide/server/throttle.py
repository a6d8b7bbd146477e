"""Limits on how much one caller may ask, so that a flood does not slow the others."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from aiohttp import web

BYTES_PER_REQUEST = 64 * 1024
"""This many bytes of a body or a reply count as one more request."""
_REFUSAL_DELAY = 0.5
"""A refusal is slow, or a client that retries at once would keep the event loop busy."""
_MOST_DELAYED = 256
_SWEEP_AT = 1024


@dataclass(slots=True)
class _Bucket:
    full_at: float = 0.0
    """When the bucket will be full again."""
    open: int = 0
    delayed: int = 0


class Throttle:
    """Owns a token bucket for each caller who has been active lately."""

    def __init__(self, subject: str, *, rate: int, burst: int, at_once: int) -> None:
        self._refusal = (
            f"{subject} may make {rate} requests a second, and {at_once} at once; slow down"
        )
        self._rate = rate
        self._burst = burst
        self._at_once = at_once
        self._buckets: dict[str, _Bucket] = {}
        self._sweep_at = _SWEEP_AT

    @contextlib.asynccontextmanager
    async def turn(self, key: str | None) -> AsyncIterator[Callable[[int], None]]:
        """Answers 429, or yields a function that charges for bytes. A None key has no limit."""
        if key is None:
            yield lambda size: None
            return
        now = asyncio.get_running_loop().time
        bucket = self._bucket(key, now())
        wait = bucket.full_at - now() - (self._burst - 1) / self._rate
        if wait > 0 or bucket.open >= self._at_once:
            await _delay(bucket)
            headers = {"Retry-After": str(max(math.ceil(wait), 1))}
            raise web.HTTPTooManyRequests(text=self._refusal, headers=headers)

        def spend(requests: float) -> None:
            bucket.full_at = max(bucket.full_at, now()) + requests / self._rate

        spend(1)
        bucket.open += 1
        try:
            yield lambda size: spend(size / BYTES_PER_REQUEST)
        finally:
            bucket.open -= 1

    def _bucket(self, key: str, now: float) -> _Bucket:
        if len(self._buckets) >= self._sweep_at:
            self._buckets = {k: b for k, b in self._buckets.items() if b.open or b.full_at > now}
            self._sweep_at = max(2 * len(self._buckets), _SWEEP_AT)
        return self._buckets.setdefault(key, _Bucket())


async def _delay(bucket: _Bucket) -> None:
    if bucket.delayed < _MOST_DELAYED:  # Each waiting refusal keeps a connection open.
        bucket.delayed += 1
        try:
            await asyncio.sleep(_REFUSAL_DELAY)
        finally:
            bucket.delayed -= 1
