"""Showing an engine's own dashboard to those who may run code on its pool.

A team can run any code in its engine, so the dashboard is not trusted. It gets none of the
caller's headers, and the browser runs it in a sandbox, away from the page's session.
"""

import asyncio
import contextlib
from collections import Counter
from urllib.parse import quote

import aiohttp
from aiohttp import web
from yarl import URL

from ebbtide.api.callers import Caller, Owner, Permission
from ebbtide.api.routes import Reply, Routes
from ebbtide.control.controller import Controller
from ebbtide.model.abilities import Dashboard, HasDashboard
from ebbtide.model.errors import EbbtideError, NotFound, describe
from ebbtide.server import connections, relaying, replies
from ebbtide.server.access import Access

MAX_SOCKETS = 16
"""The most WebSockets of one pool's dashboard. Each open tab has one."""
BYTES_PER_SECOND = 16 * 2**20
"""The most that one connection carries, so that a dashboard cannot keep the controller busy."""
_LEAST_MESSAGE = 16 * 2**10
"""A smaller message counts as this many bytes."""
_RECHECK = 2.0
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=120)
_PREFIX = "/v1/page/dashboards"
_ASKED = ("If-None-Match", "If-Modified-Since")
_ANSWERED = ("Content-Type", "Content-Length", "ETag", "Last-Modified", "Location")
_HEADERS = {
    "Content-Security-Policy": (
        "sandbox allow-scripts allow-downloads allow-popups allow-popups-to-escape-sandbox; "
        "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; form-action 'none'; "
        "frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}


class Entrance(Reply):
    path: str
    """The dashboard's first page, relative to the page's own address."""


class Dashboards:
    """Owns the WebSockets that are open to dashboards."""

    routes = Routes["Dashboards"]()

    def __init__(self, controller: Controller, access: Access) -> None:
        self._controller = controller
        self._access = access
        self._sockets = Counter[str]()
        self._closing = asyncio.Event()

    async def close(self, _: web.Application) -> None:
        """Ends the WebSockets, for which a server that stops would otherwise wait."""
        self._closing.set()

    @routes.add_raw(
        "GET", "/v1/page/pools/{pool}/dashboard", needs=Permission.INSPECT, touches=Owner.POOL
    )
    async def _enter(self, request: web.Request, caller: Caller) -> web.Response:
        pool = request.match_info["pool"]
        dashboard = self._find(pool)
        secret = self._access.passes.issue(
            connections.bearer_token(request), pool, dashboard.address
        )
        path = f"{_PREFIX[1:]}/{quote(pool)}/{secret}/{dashboard.home}"
        return replies.success(Entrance(path=path))

    @routes.add_raw(
        "GET", _PREFIX + "/{pool}/{pass}/{rest}", needs=Permission.INSPECT, touches=Owner.POOL
    )
    async def _show(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        dashboard = self._find(request.match_info["pool"])
        rest = request.rel_url.raw_path_qs.split("/", _PREFIX.count("/") + 3)[-1]
        url = URL(f"https://{dashboard.address}/{rest}", encoded=True)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=dashboard.tls),
            middlewares=[_without_redirects],
            timeout=_TIMEOUT,
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        ) as session:
            try:
                send = self._join if relaying.wants_socket(request) else _fetch
                return await send(request, session, url)
            except (aiohttp.ClientError, OSError) as error:
                cause = f"the controller cannot reach it at {dashboard.address}: {describe(error)}"
                return replies.failure(502, f"the dashboard does not answer, since {cause}")

    def _find(self, pool: str) -> Dashboard:
        if not isinstance(kind := self._controller.pool(pool).kind, HasDashboard):
            raise NotFound(f"pool {pool} is of a kind that has no dashboard")
        return kind.dashboard()

    async def _join(
        self, request: web.Request, session: aiohttp.ClientSession, url: URL
    ) -> web.StreamResponse:
        if self._sockets[pool := request.match_info["pool"]] >= MAX_SOCKETS:
            raise web.HTTPTooManyRequests(text=f"the dashboard is open {MAX_SOCKETS} times already")

        async def until_refused() -> None:
            with contextlib.suppress(web.HTTPException, EbbtideError):
                while not self._closing.is_set():
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._closing.wait(), _RECHECK)
                    await self._access.check_again(request)

        self._sockets[pool] += 1
        try:
            far = await session.ws_connect(
                url,
                protocols=relaying.subprotocols(request),
                autoping=False,
                max_msg_size=relaying.MAX_MESSAGE,
                timeout=aiohttp.ClientWSTimeout(ws_close=1),
            )
            return await relaying.relay(request, far, until=until_refused, pace=_pace)
        finally:
            self._sockets -= Counter([pool])


async def _without_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A WebSocket's handshake would follow a redirect, to wherever the engine chose."""
    reply = await send(request)
    if "Upgrade" in request.headers and 300 <= reply.status < 400:
        reply.close()
        raise aiohttp.ClientError("it answered a WebSocket with a redirect")
    return reply


async def _fetch(
    request: web.Request, session: aiohttp.ClientSession, url: URL
) -> web.StreamResponse:
    asked = {name: request.headers[name] for name in _ASKED if name in request.headers}
    async with session.request(request.method, url, headers=asked, allow_redirects=False) as reply:
        answered = {name: reply.headers[name] for name in _ANSWERED if name in reply.headers}
        response = web.StreamResponse(status=reply.status, headers=answered | _HEADERS)
        try:
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
                await _pace(len(chunk))
        except (aiohttp.ClientError, OSError, asyncio.CancelledError):
            if request.transport:  # The reply has begun, so hanging up is all that is left.
                request.transport.close()
        return response


async def _pace(size: int) -> None:
    await asyncio.sleep(max(size, _LEAST_MESSAGE) / BYTES_PER_SECOND)
