"""The API's connections. Anyone can open one, so until it shows a token it is given little."""

import asyncio
import select
import socket
import ssl
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from ebbtide.listening import limits
from ebbtide.listening.accepting import Acceptor, Guest, Idleness, Room, abort
from ebbtide.server import replies

MAX_STRANGERS = 1024
MAX_OF_STRANGERS = 64 * 2**20
"""The bytes of their unanswered requests and latest replies, all together."""
MAX_HEADERS = 128
MAX_LINE = 8190
PATIENCE = 75.0
"""For a stranger's request, and for anyone to read a reply. Above a load balancer's usual 60 s."""


class _ApiRoom(Room):
    def __init__(self) -> None:
        super().__init__("the API", limits.SHARE_OF_THE_API)
        self.known: set[_Caller] = set()
        self._charges: dict[_Caller, int] = {}
        self._charged = 0

    def vacancies(self) -> int:
        return min(super().vacancies(), self._vacancies_for_strangers())

    def make_way(self, now: float, *, spare_those_with_standing: bool = False) -> None:
        super().make_way(now, spare_those_with_standing=super().vacancies() > 0)

    def charge(self, caller: "_Caller", size: int) -> None:
        if caller in self.known:
            return
        self._charges[caller] = self._charges.get(caller, 0) + size
        self._charged += size
        while self._charged > MAX_OF_STRANGERS:
            largest = max(self._charges, key=self._charges.__getitem__)
            self.release(largest)
            abort(largest.transport)

    def release(self, caller: "_Caller") -> None:
        self._charged -= self._charges.pop(caller, 0)

    def _vacancies_for_strangers(self) -> int:
        most = min(MAX_STRANGERS, int(limits.descriptors() * limits.SHARE_OF_STRANGERS))
        return most - (len(self.lines) - len(self.known))


class _Caller(Guest):
    """Stands between a transport and aiohttp, which would wait an hour for a request."""

    def __init__(self, room: _ApiRoom, handler: asyncio.Protocol) -> None:
        self.transport: asyncio.Transport
        self._room = room
        self._handler = handler
        self._loop = asyncio.get_running_loop()
        self._since = self._loop.time()
        self._request: web.Request | None = None
        self._timer: asyncio.TimerHandle | None = None

    def idleness(self) -> Idleness | None:
        if self._request is not None and self._request.content.is_eof():
            return None
        return Idleness(self in self._room.known, self._since)

    def begin(self, request: web.Request) -> None:
        self._request, self._since = request, self._loop.time()
        self._room.known.discard(self)  # Behind a reverse proxy, it may now be someone else.

    def trust(self, trusted: bool) -> None:
        if trusted and not self.transport.is_closing():
            self._room.known.add(self)
            self._room.release(self)
        else:
            self._room.known.discard(self)

    def end(self, reply: web.StreamResponse | None) -> None:
        """Through TLS we cannot see how much is unsent, so the reply counts until the next one."""
        self._request, self._since = None, self._loop.time()
        self._room.release(self)
        if reply is not None and not self.transport.is_closing():
            self._room.charge(self, reply.content_length or 0)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._timer = self._loop.call_later(PATIENCE, self._check)
        self._handler.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._room.known.discard(self)
        self._room.release(self)
        self._handler.connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._room.charge(self, len(data))
        self._handler.data_received(data)

    def eof_received(self) -> bool | None:
        return self._handler.eof_received()

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._handler.resume_writing()

    def _check(self) -> None:
        now = self._loop.time()
        if self._request is None and (due := self._since + PATIENCE) > now:
            self._timer = self._loop.call_at(due, self._check)
        elif self._request is None and (self not in self._room.known or self._is_clogged()):
            abort(self.transport)
        else:
            self._timer = self._loop.call_later(PATIENCE, self._check)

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


class Site(web.BaseSite):
    """Stopping it leaves the listener open."""

    def __init__(
        self, runner: web.AppRunner, listener: socket.socket, tls: ssl.SSLContext | None
    ) -> None:
        super().__init__(runner, ssl_context=tls)
        self._listener = listener
        self._acceptor: Acceptor | None = None

    @property
    def name(self) -> str:
        return "the API"

    async def start(self) -> None:
        await super().start()
        limits.allow_more_descriptors()
        room, server = _ApiRoom(), self._runner.server
        assert server
        self._acceptor = Acceptor(
            [self._listener.dup()], room, lambda: _Caller(room, _Http(server)), self._ssl_context
        )

    async def stop(self) -> None:
        if self._acceptor:
            self._acceptor.close()
        await super().stop()


def application() -> web.Application:
    return web.Application(middlewares=[_track])


def bearer_token(request: web.BaseRequest) -> str:
    """Empty if it has none."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def trust(request: web.BaseRequest, trusted: bool = True) -> None:
    """Its sender has shown a token. That holds until the connection's next request."""
    if caller := _caller_of(request):
        caller.trust(trusted)


@web.middleware
async def _track(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not (caller := _caller_of(request)):
        return await handler(request)
    caller.begin(request)
    reply = None
    try:
        return (reply := await handler(request))
    finally:
        caller.end(reply)


def _caller_of(request: web.BaseRequest) -> _Caller | None:
    transport = request.transport
    protocol = transport.get_protocol() if transport and not transport.is_closing() else None
    return protocol if isinstance(protocol, _Caller) else None
