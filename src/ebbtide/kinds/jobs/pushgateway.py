"""Pushing the counts of jobs to a Prometheus Pushgateway."""

import asyncio
import logging

import aiohttp

from ebbtide.api import metrics
from ebbtide.kinds.jobs import gauges
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.model.errors import describe
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_INTERVAL = 10.0
_TIMEOUT = aiohttp.ClientTimeout(total=5)


class Pusher:
    """Owns the timer that pushes, and the address at which the counts are stored."""

    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._wanted: str | None = None
        self._in_use: str | None = None
        self._failure: str | None = None
        self._waker = Waker(queue.clock, self._push)

    def follow(self, url: str | None) -> None:
        if url and "/metrics/job" not in url:
            url = url.rstrip("/") + "/metrics/job/ebbtide"
        self._wanted = url
        self._waker.wake()

    async def close(self) -> None:
        await self._waker.close(timeout=1)
        self._wanted = None
        await self._push()

    async def _push(self) -> float | None:
        began = self._queue.clock.now()
        # A Pushgateway keeps a value for ever, unless it is deleted or its group is replaced.
        if self._in_use and self._in_use != self._wanted:
            await self._send("DELETE", self._in_use, b"")
        self._in_use = url = self._wanted
        if url is None:
            return None
        body = await asyncio.to_thread(metrics.render, gauges.gather(self._queue))
        await self._send("PUT", url, body)
        return began + _INTERVAL

    async def _send(self, method: str, url: str, body: bytes) -> None:
        headers = {"Content-Type": metrics.CONTENT_TYPE}
        try:
            async with aiohttp.request(
                method, url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as reply:
                failure = None if reply.status < 300 else f"it answers {reply.status}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            failure = describe(error)
        if failure and failure != self._failure:
            log.warning("cannot reach the Pushgateway: %s", failure)
        elif self._failure and not failure:
            log.info("the Pushgateway works again")
        self._failure = failure
