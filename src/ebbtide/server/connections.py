"""The API's connections. Anyone can open one, so it gets few resources until it authenticates."""

import asyncio
import select
import socket
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from ebbtide.listening import limits
from ebbtide.listening.accepting import Acceptor, Connection, ConnectionLimit, Idleness, Tls, abort
from ebbtide.server import replies

MAX_UNAUTHENTICATED = 1024
MAX_UNAUTHENTICATED_BYTES = 64 * 2**20
"""The bytes of unauthenticated clients' unanswered requests and latest replies, in total."""
MAX_HEADERS = 128
MAX_LINE = 8190
IDLE_TIMEOUT = 75.0
"""The time for an unauthenticated client to send a request, and for any client to read a reply.
This is above a load balancer's usual 60 s.
"""


class _ApiLimit(ConnectionLimit):
    """Owns the set of authenticated connections, and the bytes that the others are charged."""

    def __init__(self) -> None:
        super().__init__("the API", limits.SHARE_OF_THE_API)
        self.authenticated: set[_ApiConnection] = set()
        self._charges: dict[_ApiConnection, int] = {}
        self._charged = 0

    def free_slots(self) -> int:
        return min(super().free_slots(), self._unauthenticated_free_slots())

    def close_idle(self, now: float, *, spare_active: bool = False) -> None:
        super().close_idle(now, spare_active=super().free_slots() > 0)

    def charge(self, connection: "_ApiConnection", size: int) -> None:
        if connection in self.authenticated:
            return
        self._charges[connection] = self._charges.get(connection, 0) + size
        self._charged += size
        while self._charged > MAX_UNAUTHENTICATED_BYTES:
            largest = max(self._charges, key=self._charges.__getitem__)
            self.release(largest)
            abort(largest.transport)

    def release(self, connection: "_ApiConnection") -> None:
        self._charged -= self._charges.pop(connection, 0)

    def _unauthenticated_free_slots(self) -> int:
        most = min(MAX_UNAUTHENTICATED, int(limits.descriptors() * limits.SHARE_OF_UNAUTHENTICATED))
        return most - (len(self.sockets) - len(self.authenticated))


class _ApiConnection(Connection):
    """Stands between a transport and aiohttp, which would wait an hour for a request."""

    def __init__(self, limit: _ApiLimit, handler: asyncio.Protocol) -> None:
        self.transport: asyncio.Transport
        self._limit = limit
        self._handler = handler
        self._loop = asyncio.get_running_loop()
        self._since = self._loop.time()
        self._request: web.Request | None = None
        self._timer: asyncio.TimerHandle | None = None

    def idleness(self) -> Idleness | None:
        if self._request is not None and self._request.content.is_eof():
            return None
        return Idleness(self in self._limit.authenticated, self._since)

    def begin(self, request: web.Request) -> None:
        self._request, self._since = request, self._loop.time()
        # Behind a reverse proxy, each request may come from another client.
        self._limit.authenticated.discard(self)

    def trust(self, trusted: bool) -> None:
        if trusted and not self.transport.is_closing():
            self._limit.authenticated.add(self)
            self._limit.release(self)
        else:
            self._limit.authenticated.discard(self)

    def end(self, reply: web.StreamResponse | None) -> None:
        """TLS hides how much is unsent, so the reply stays charged until the next one."""
        self._request, self._since = None, self._loop.time()
        self._limit.release(self)
        if reply is not None and not self.transport.is_closing():
            self._limit.charge(self, reply.content_length or 0)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._timer = self._loop.call_later(IDLE_TIMEOUT, self._check)
        self._handler.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._limit.authenticated.discard(self)
        self._limit.release(self)
        self._handler.connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._limit.charge(self, len(data))
        self._handler.data_received(data)

    def eof_received(self) -> bool | None:
        return self._handler.eof_received()

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._handler.resume_writing()

    def _check(self) -> None:
        now = self._loop.time()
        if self._request is None and (due := self._since + IDLE_TIMEOUT) > now:
            self._timer = self._loop.call_at(due, self._check)
        elif self._request is None and (
            self not in self._limit.authenticated or self._is_clogged()
        ):
            abort(self.transport)
        else:
            self._timer = self._loop.call_later(IDLE_TIMEOUT, self._check)

    def _is_clogged(self) -> bool:
        if self.transport.is_closing():
            return True
        poll = select.poll()
        poll.register(self.transport.get_extra_info("socket"), select.POLLOUT)
        return not poll.poll(0)


class _Http(web.RequestHandler):
    def __init__(self, server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            # aiohttp would also inflate a body that has been refused, for ten seconds on end.
            auto_decompress=False,
            max_headers=MAX_HEADERS,
            max_line_size=MAX_LINE,
            max_field_size=MAX_LINE,
        )

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp's own refusal is plain text that quotes the request, token and all."""
        if status != 400:
            return super().handle_error(request, status, exc, message)
        too_much = f"more than {MAX_HEADERS} headers, or a line of more than {MAX_LINE} bytes"
        error = f"the request is not valid HTTP, or has {too_much}"
        return replies.closing(replies.failure(status, error))


class ApiSite(web.BaseSite):
    """Serves an application on an existing socket. Stopping the site leaves the socket open."""

    def __init__(self, runner: web.AppRunner, listener: socket.socket, tls: Tls) -> None:
        super().__init__(runner)
        self._tls = tls
        self._listener = listener
        self._acceptor: Acceptor | None = None

    @property
    def name(self) -> str:
        return "the API"

    async def start(self) -> None:
        await super().start()
        limits.allow_more_descriptors()
        limit, server = _ApiLimit(), self._runner.server
        assert server
        self._acceptor = Acceptor(
            [self._listener.dup()],
            limit,
            lambda: _ApiConnection(limit, _Http(server)),
            self._tls,
        )

    async def stop(self) -> None:
        if self._acceptor:
            self._acceptor.close()
        await super().stop()


def application() -> web.Application:
    return web.Application(middlewares=[_track])


def bearer_token(request: web.BaseRequest) -> str:
    """The request's bearer token, or an empty string."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def trust(request: web.BaseRequest, trusted: bool = True) -> None:
    """Marks the request's connection as authenticated or not, until its next request."""
    if connection := _connection_of(request):
        connection.trust(trusted)


@web.middleware
async def _track(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not (connection := _connection_of(request)):
        return await handler(request)
    connection.begin(request)
    reply = None
    try:
        return (reply := await handler(request))
    finally:
        connection.end(reply)


def _connection_of(request: web.BaseRequest) -> _ApiConnection | None:
    transport = request.transport
    protocol = transport.get_protocol() if transport and not transport.is_closing() else None
    return protocol if isinstance(protocol, _ApiConnection) else None
