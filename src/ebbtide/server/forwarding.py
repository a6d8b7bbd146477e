"""A follower's API, which passes each request to the leader."""

import asyncio
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ebbtide.api.callers import Permission
from ebbtide.api.metrics import CONTENT_TYPE, render
from ebbtide.client._transport import trusting
from ebbtide.model.address import Address
from ebbtide.model.errors import describe
from ebbtide.server import bodies, connections, metrics, relaying, replies
from ebbtide.server.api import table
from ebbtide.server.leading import in_doubt, not_attempted

LEADER_TIMEOUT = 10.0
"""A request waits this long for a leader, which is as long as a takeover may take."""
_LEADER_TIMEOUT_FOR_WORKERS = 1.0
"""Workers wait less, since they go on without a leader and try again by themselves."""
_SMALL_BODY = 64 * 1024
"""A larger body is streamed, since only the leader can say whether its sender may send it."""
_FORWARDED = "Ebbtide-Forwarded"
_RETRY_INTERVAL = 0.05
_HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "expect")
)


class Peer(NamedTuple):
    """The leader, as a follower reaches it."""

    id: str
    address: Address
    certificate: str | None
    certified_name: str | None


class _Link:
    """Owns the connections to one leader, and the requests under way on them."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.tasks: set[asyncio.Task[Any]] = set()
        self._options: dict[str, Any] = {}
        if peer.certificate:
            # Trust the leader's own certificate, from the store: ours may be older or newer.
            trust = trusting(pem=peer.certificate)
            self._options = {"ssl": trust, "server_hostname": peer.certified_name}
        # A kept connection may have gone stale, so use those only for requests that can be
        # repeated.
        self._kept, self._fresh = _session(force_close=False), _session(force_close=True)

    async def close(self) -> None:
        for task in self.tasks:
            task.cancel()
        await self._kept.close()
        await self._fresh.close()

    async def send(
        self, method: str, path: str, headers: CIMultiDict[str], body: Any = None
    ) -> web.Response:
        session = self._kept if path.startswith(_workers_paths()) else self._fresh
        options = {"headers": headers, "data": body, "allow_redirects": False, **self._options}
        async with session.request(method, self._url(path), **options) as reply:
            content = await reply.read()
        return web.Response(status=reply.status, body=content, headers=_passed_on(reply.headers))

    async def join(self, request: web.Request, headers: CIMultiDict[str]) -> web.StreamResponse:
        try:
            far = await self._fresh.ws_connect(
                self._url(request.raw_path),
                headers=headers,
                protocols=relaying.subprotocols(request),
                autoping=False,
                max_msg_size=relaying.MAX_MESSAGE,
                **self._options,
            )
        except aiohttp.WSServerHandshakeError as error:
            return replies.failure(error.status, "the leader refused the WebSocket")
        return await relaying.relay(request, far)

    def _url(self, path: str) -> URL:
        scheme = "https" if self.peer.certificate else "http"
        return URL(f"{scheme}://{self.peer.address}{path}", encoded=True)


class Forwarder:
    """Serves a follower's API, and owns the link to the present leader."""

    def __init__(self, trouble: Callable[[], str | None]) -> None:
        """`trouble` says why this controller cannot learn who leads."""
        self.leads = False
        """Whether this controller leads. Connections from before it won are forwarded to itself."""
        self._trouble = trouble
        self._link: _Link | None = None

    def application(self) -> web.Application:
        application = connections.application()
        application.router.add_get("/healthz", replies.healthy)
        application.router.add_get("/readyz", self._ready)
        application.router.add_get("/metrics", self._metrics)
        application.router.add_route("*", "/{path:.*}", self._forward)
        return application

    async def follow(self, peer: Peer | None) -> None:
        """Switches to this leader, and gives up on whatever an earlier one has not answered."""
        before = self._link
        if peer != (before and before.peer):
            self._link = _Link(peer) if peer else None
            if before:
                await before.close()

    async def check(self, token: str) -> str | None:
        """Why requests with this token would not get through."""
        if not (link := self._link):
            return None
        headers = CIMultiDict({"Authorization": f"Bearer {token}", _FORWARDED: "1"})
        try:
            reply = await link.send("GET", "/v1/proxies", headers)
        except (aiohttp.ClientError, OSError) as error:
            return f"{_unreachable(link, error)}; see its --listen and --peer-host"
        if reply.status == 401:
            return "the leader has another token; give every controller the same EBBTIDE_TOKEN"
        return None

    async def _ready(self, request: web.Request) -> web.Response:
        if trouble := self._trouble():
            return replies.failure(503, trouble)
        return await replies.healthy(request)

    async def _metrics(self, request: web.Request) -> web.Response:
        """Reports only this follower. The leader's metrics would otherwise be counted twice."""
        body = render(metrics.leadership(self.leads, store_ok=not self._trouble()))
        # Close the connection, or a scraper would stay here once this controller leads.
        return replies.closing(web.Response(body=body, headers={"Content-Type": CONTENT_TYPE}))

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        if _FORWARDED in request.headers:
            return not_attempted("the leader is changing")
        headers = _passed_on(request.headers)
        headers[_FORWARDED] = "1"
        body: Any = request.content if request.body_exists else None
        if body and (request.content_length or _SMALL_BODY) < _SMALL_BODY:
            try:
                body = await bodies.read_raw(request, _SMALL_BODY)
            except web.HTTPRequestTimeout as error:
                return replies.failure(error.status, error.text or error.reason)
            except (web.RequestPayloadError, ConnectionError):
                return replies.broken_body()
        # Only the leader can check tokens, and it gives an unauthenticated client little time.
        connections.trust(request)
        response = await self._deliver(request, headers, body)
        connections.trust(request, request.path.startswith("/v1") and response.status < 400)
        return response

    async def _deliver(
        self, request: web.Request, headers: CIMultiDict[str], body: Any
    ) -> web.StreamResponse:
        now = asyncio.get_running_loop().time
        deadline = now() + (
            _LEADER_TIMEOUT_FOR_WORKERS
            if request.path.startswith(_workers_paths())
            else LEADER_TIMEOUT
        )
        cause = "one is being elected"
        while request.transport and now() < deadline:
            if link := self._link:
                try:
                    response = await self._through(link, request, headers, body)
                except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                    cause = _unreachable(link, error)
                except (aiohttp.ClientError, OSError) as error:
                    return in_doubt(describe(error))
                else:
                    if body is request.content or not _was_not_attempted(response):
                        if self.leads:
                            response.force_close()
                        return response
            elif trouble := self._trouble():
                return not_attempted(trouble)
            await asyncio.sleep(_RETRY_INTERVAL)
        return not_attempted(cause)

    async def _through(
        self, link: _Link, request: web.Request, headers: CIMultiDict[str], body: Any
    ) -> web.StreamResponse:
        task: asyncio.Task[web.StreamResponse] = asyncio.create_task(
            link.join(request, headers)
            if relaying.wants_socket(request)
            else link.send(request.method, request.rel_url.raw_path_qs, headers, body)
        )
        link.tasks.add(task)
        try:
            await asyncio.wait([task])
        finally:
            link.tasks.discard(task)
            task.cancel()
        return in_doubt("it did not answer") if task.cancelled() else task.result()


@cache
def _workers_paths() -> tuple[str, ...]:
    return tuple({each.path.partition("{")[0] for each in table() if each.needs is Permission.WORK})


def _session(*, force_close: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=force_close),
        timeout=aiohttp.ClientTimeout(sock_connect=0.5),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )


def _passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in _HOP_BY_HOP and not name.lower().startswith("sec-websocket-")
    )


def _was_not_attempted(response: web.StreamResponse) -> bool:
    body = getattr(response, "body", None) or b""
    return response.status == 503 and body.endswith(b'"attempted": false}')


def _unreachable(link: _Link, error: Exception) -> str:
    cause = getattr(error, "strerror", None) or type(error).__name__
    return f"the leader cannot be reached at {link.peer.address} ({cause})"
