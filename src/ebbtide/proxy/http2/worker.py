"""An HTTP/2 connection to a worker, and one request's stream on it."""

import asyncio
import contextlib
import re
from collections.abc import Sequence

from h2 import events
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from ebbtide.listening.accepting import abort
from ebbtide.proxy import sockets, wire
from ebbtide.proxy.http2 import fields, grpc
from ebbtide.proxy.http2.connection import Multiplexer, Stream
from ebbtide.proxy.http2.engine import Engine
from ebbtide.proxy.roles import ProxiedRequest

_LAST_STREAM_ID = 2**31 - 2**16
_FIELD_OVERHEAD = 32
"""What RFC 9113 adds for each field, in the size of a head."""
_is_status = re.compile(rb"[1-9]\d\d").fullmatch
_NOT_HTTP2 = "the worker does not answer in HTTP/2; check its pool's 'protocol'"


class WorkerConnection(Multiplexer["WorkerStream"]):
    """Also owns its entry in the worker's list of the connections that take new streams."""

    def __init__(self, usable: list["WorkerConnection"]) -> None:
        super().__init__(Engine(client_side=True, settings={SettingCodes.ENABLE_PUSH: 0}))
        self._usable = usable
        self._next_id = 1
        self._capacity = 1
        """How many streams the worker allows. Until it has said, one is safe."""
        self._has_settings = False
        self._is_retired = False
        self._cause = "the worker closed the connection"

    @property
    def has_room(self) -> bool:
        return len(self.streams) < self._capacity and not self.transport.is_closing()

    def open_stream(self) -> "WorkerStream":
        """The stream's head must be sent before another is opened."""
        self.streams[self._next_id] = stream = WorkerStream(self, self._next_id)
        self._next_id += 2
        if stream.id == 1:
            self._usable.append(self)
            self._loop.call_soon(self._take_turn)
        elif stream.id > _LAST_STREAM_ID:
            self.retire()
        return stream

    def retire(self) -> None:
        """Takes no more streams, and closes after the last."""
        self._is_retired = True
        if self in self._usable:
            self._usable.remove(self)
        if not self.streams and not self.transport.is_closing():
            self.engine.close_connection()
            self.flush()
            abort(self.transport)

    def forget(self, stream: Stream) -> None:
        super().forget(stream)
        if self._is_retired:
            self.retire()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        with contextlib.suppress(OSError):
            sockets.keep_alive(transport.get_extra_info("socket"))

    def connection_lost(self, error: Exception | None) -> None:
        self.retire()
        self.lose_streams(self._cause)

    def data_received(self, data: bytes) -> None:
        if not self._has_settings and data.startswith((b"HTTP/", b"<")):
            self._cause = _NOT_HTTP2
            abort(self.transport)
        elif self._next_id == 1:
            # Answer nothing yet: if the dial is cancelled, uvloop closes without telling us.
            self._unread += data
        else:
            super().data_received(data)

    def on_violation(self) -> None:
        self._cause = "the worker's reply is not valid HTTP/2" if self._has_settings else _NOT_HTTP2

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.RemoteSettingsChanged):
            self._has_settings = True
            self._capacity = self.engine.remote_settings.max_concurrent_streams
        elif isinstance(event, events.ConnectionTerminated):
            self.retire()
            for stream in list(self.streams.values()):
                if stream.id > (event.last_stream_id or 0):
                    stream.lost("the worker is closing the connection", is_unseen=True)


class WorkerStream(Stream):
    """Carries one request to a worker, and its reply back."""

    exchange: ProxiedRequest | None = None
    _has_head = False
    _has_body = False
    _is_complete = False
    _failure: str | None = None
    _missing: int | None = None
    """How much of the length that the reply declared has yet to come."""
    _reply_trailers: Sequence[wire.Field] = ()

    def send(self, head: bytes, body: bytes | bytearray, is_last: bool) -> None:
        assert self.exchange
        trailers = fields.from_trailers(self.exchange.trailers) if is_last else []
        is_bare = is_last and not body and not trailers
        if head:
            request = _request(head, self.exchange)
            if self._is_too_large(request):
                asyncio.get_running_loop().call_soon(self._refuse_head)
                return
            self._engine.send_headers(self.id, request, end_stream=is_bare)
        if not (head and is_bare):
            self.queue_data(body)
            if is_last:
                self.queue_end(trailers)
        self.pump()

    def wait_for_the_end(self) -> None:
        """A worker does not say when it has stopped a cancelled call. So cancel only a call that
        might never finish. For any other, wait for the reply.
        """
        assert self.exchange
        if self._has_head or not self.exchange.is_sent:
            self.exchange.end()
        else:
            self.resume_reading()

    def close(self) -> None:
        self.exchange = None
        self.release(ErrorCodes.CANCEL)

    def pressure_changed(self) -> None:
        if self.exchange:
            self.exchange.client.apply_backpressure()

    def on_fields(self, received: list[wire.Field], is_last: bool) -> None:
        if (exchange := self.exchange) is None or self._failure:
            return
        exchange.worker_has_replied = True
        try:
            pseudo, given = fields.split(received)
            if self._has_head:
                self._reply_trailers = given
            else:
                self._on_head(exchange, pseudo.get(b":status", b""), given, is_last)
        except wire.Refused:
            self._failure = "the worker's reply is not valid HTTP/2"

    def on_data(self, data: bytes) -> None:
        if self.exchange and self._has_body and data and not self._failure:
            if self._missing is not None:
                self._missing -= len(data)
            self.exchange.relay(data)

    def on_end(self) -> None:
        if self._missing:
            self._failure = "the worker's reply is shorter than it said"
        if self.exchange and not self._failure:
            self._is_complete = True
            if self._has_body:
                self.exchange.conclude(self._reply_trailers)

    def act(self) -> None:
        if (exchange := self.exchange) is None:
            return
        if not exchange.is_orphaned:
            exchange.client.quiet_for = 0
        exchange.deliver()
        if exchange.is_orphaned:
            if self._has_head or self._failure:
                exchange.end()
        elif self._is_complete:
            self.close()
            exchange.finish()
        elif self._failure:
            self.close()
            exchange.broken(self._failure)

    def lost(self, cause: str, *, is_unseen: bool = False) -> None:
        self.act()  # A worker resets the stream after a whole reply, if it wants no more input.
        exchange = self.exchange
        self.close()
        if exchange and exchange.is_orphaned:
            exchange.end()
        elif exchange:
            exchange.broken(cause, is_unseen=is_unseen)

    def _is_too_large(self, head: list[wire.Field]) -> bool:
        """Some servers would close the connection, and so fail other clients' requests too."""
        limit = self._engine.remote_settings.max_header_list_size or wire.MAX_HEAD
        return sum(len(name) + len(value) + _FIELD_OVERHEAD for name, value in head) > limit

    def _refuse_head(self) -> None:
        exchange = self.exchange
        self.close()
        if exchange and exchange.is_orphaned:
            exchange.end()
        elif exchange:
            exchange.reply(431, "the headers are too large for the worker\n")

    def _on_head(
        self, exchange: ProxiedRequest, code: bytes, given: list[wire.Field], is_last: bool
    ) -> None:
        head = wire.HeaderFields(given, of_request=False)
        length = head.read.get(b"content-length")
        if not _is_status(code) or code == b"101" or not (length is None or length.isdigit()):
            raise wire.Refused(502, "malformed")
        if (status := int(code)) < 200:
            exchange.inform(status, wire.phrase(status), head.lines)
            return
        self._has_head = True
        if exchange.method != b"HEAD" and status not in wire.BODILESS:
            self._has_body = not is_last
            self._missing = None if length is None else int(length)
        if self._missing and is_last:
            raise wire.Refused(502, "short")
        exchange.answer(status, wire.phrase(status), head.lines, self._has_body, bool(length))


def _request(head: bytes, exchange: ProxiedRequest) -> list[wire.Field]:
    first, host, rest = head.split(b"\r\n", 2)
    others = fields.from_lines([rest])
    if exchange.deadline is not None:  # The time in the queue is spent.
        left = grpc.format_timeout(exchange.deadline - exchange.client.now())
        others = [(name, left if name == grpc.TIMEOUT else value) for name, value in others]
    return [
        (b":method", exchange.method),
        (b":scheme", b"http"),
        (b":authority", host.removeprefix(b"Host: ") or b"localhost"),
        (b":path", first.split(b" ")[1]),
        (b"te", b"trailers"),
        *others,
    ]
