"""`ebbtide proxy`: proxies in a process of their own, each in touch with the controller."""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic import ValidationError

from ebbtide.client._transport import Endpoint, route, trusting
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, EbbtideError, describe
from ebbtide.proxy.binding import Binding
from ebbtide.proxy.messages import ProxyAssignment
from ebbtide.proxy.pool_proxy import CLOSE_TIMEOUT, PoolProxy
from ebbtide.support.text import quoted, suggest

log = logging.getLogger(__name__)

_HEARTBEAT = 4.0
_RETRY_INTERVAL = 0.5
"""A restarted controller stops no worker for 10 s, and must know of our requests by then."""
_DISCOVERY_INTERVAL = 2.0
_START_TIMEOUT = 2.0
"""One pool that gets no settings must not keep the others from being served."""
_FAILURES = (aiohttp.ClientError, OSError, ValueError, KeyError, EbbtideError)

_Finder = Callable[[], tuple[Endpoint, str]]


@dataclass(frozen=True, slots=True)
class _Controller:
    """How this process reaches the controller, and the name that it has there."""

    session: aiohttp.ClientSession
    find: _Finder
    name: str

    def request_to(self, *segments: str) -> tuple[str, dict[str, Any]]:
        endpoint, token = self.find()
        url = endpoint.full_url
        options: dict[str, Any] = {"headers": {"Authorization": f"Bearer {token}"}}
        if url.startswith("https:"):
            options["ssl"] = trusting(endpoint.ca_file)
        return url.rstrip("/") + route(*segments), options


class _Link:
    """Owns one pool's proxy and its WebSocket. The proxy serves on if the WebSocket fails."""

    def __init__(
        self, controller: _Controller, pool: str, binding: Binding, start: asyncio.Barrier
    ) -> None:
        """The pool is first served once all links that share `start` have their settings."""
        self._controller = controller
        self._start: asyncio.Barrier | None = start
        self._pool = pool
        self._has_report = asyncio.Event()
        self.proxy = PoolProxy(pool, Clock(), self._has_report.set, binding)
        self._leaving = False
        self._task = asyncio.create_task(self._stay_connected())

    async def close(self, timeout: float | None, *, expect_workers: bool) -> None:
        try:
            await self.proxy.close(timeout, expect_workers=expect_workers)
            self._leaving = True
            self._has_report.set()
            await asyncio.wait([self._task], timeout=1)
        finally:
            self._task.cancel()

    async def _stay_connected(self) -> None:
        while not self._leaving:
            with contextlib.suppress(*_FAILURES):  # The search for pools reports an outage.
                url, options = self._controller.request_to(
                    "proxies", self._pool, self._controller.name
                )
                async with asyncio.timeout(_HEARTBEAT):
                    socket = await self._controller.session.ws_connect(
                        url, heartbeat=_HEARTBEAT, **options
                    )
                async with socket:
                    await self._talk(socket)
            await asyncio.sleep(0 if self._leaving else _RETRY_INTERVAL)

    async def _talk(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        async def report() -> None:
            with contextlib.suppress(*_FAILURES):
                while True:
                    self._has_report.clear()
                    is_last = self._leaving
                    await socket.send_str(self.proxy.take_report().model_dump_json())
                    if is_last:
                        break
                    await self._has_report.wait()
                await socket.send_str("goodbye")

        reporter = asyncio.create_task(report())
        try:
            async for message in socket:
                if message.type is aiohttp.WSMsgType.TEXT:
                    assignment = ProxyAssignment.model_validate_json(message.data)
                    await self._wait_for_the_others()
                    await self.proxy.listen(assignment.settings)
                    self.proxy.assign(assignment)
        except ValidationError:
            log.error("this proxy cannot read the controller's messages; run one release on both")
        finally:
            reporter.cancel()

    async def _wait_for_the_others(self) -> None:
        """On a shared port, a wide route would otherwise get the requests of a narrow one."""
        if start := self._start:
            self._start = None
            try:
                await asyncio.wait_for(start.wait(), _START_TIMEOUT)
            except (TimeoutError, asyncio.BrokenBarrierError):
                await start.abort()


class Proxies:
    """Owns a link for each service that this process serves, and polls for the list of them."""

    def __init__(self, find: _Finder, pools: Collection[str], binding: Binding) -> None:
        """With no `pools`, every service that the controller has is served."""
        # One address may stand for several controllers, and the next try may find one that lives.
        timeout = aiohttp.ClientTimeout(sock_connect=1.5)
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)
        self._controller = _Controller(
            session, find, f"{socket.gethostname()[:50]}-{secrets.token_hex(3)}"
        )
        self._pools = pools
        self._binding = binding
        self._links: dict[str, _Link] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._has_connected = False
        self._is_connected = True

    @property
    def ready(self) -> bool:
        """A pool that is added later must not take this proxy away from the others."""
        proxies = [link.proxy for link in self._links.values()]
        return self._has_connected and (not proxies or any(proxy.is_serving for proxy in proxies))

    async def follow(self) -> None:
        """Runs until it is cancelled, unless its first request is refused."""
        while True:
            try:
                await self._discover()
            except BadInput as error:
                if not self._has_connected:
                    raise
                self._report(error)
            except _FAILURES as error:
                self._report(error)
            await asyncio.sleep(_DISCOVERY_INTERVAL if self._has_connected else _RETRY_INTERVAL)

    async def close(self) -> None:
        """Returns once every request has ended."""
        try:
            for link in self._links.values():
                link.proxy.expect_close()
            closings = (link.close(None, expect_workers=True) for link in self._links.values())
            await asyncio.gather(*closings, *self._closing)
        finally:
            await self._controller.session.close()

    def _report(self, error: Exception) -> None:
        if self._is_connected:
            log.warning("serving from the last list of workers, if any: %s", describe(error))
        self._is_connected = False

    async def _discover(self) -> None:
        url, options = self._controller.request_to("proxies")
        async with (
            asyncio.timeout(_HEARTBEAT),
            self._controller.session.get(url, allow_redirects=False, **options) as response,
        ):
            answer = await response.json()
        if response.status in (401, 403):
            raise BadInput(f"the controller refuses this proxy: {answer['error']}")
        if response.status != 200:
            raise EbbtideError(answer["error"])
        services = set(answer["pools"])
        for name in [] if self._has_connected else sorted(set(self._pools) - services):
            raise BadInput(f"there is no service {quoted(name)}; {suggest(name, services)}")
        if not self._is_connected:
            log.info("connected to the controller")
        self._has_connected = self._is_connected = True

        wanted = services & set(self._pools or services)
        if new := wanted - self._links.keys():
            start = asyncio.Barrier(len(new))
            self._links |= {
                name: _Link(self._controller, name, self._binding, start) for name in new
            }
        for name in self._links.keys() - wanted:
            task = asyncio.create_task(
                self._links.pop(name).close(CLOSE_TIMEOUT, expect_workers=False)
            )
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
