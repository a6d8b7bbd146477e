"""An HTTP/2 connection from a client, and one request's stream on it."""

import asyncio

from h2 import events
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from ebbtide.listening.accepting import Idleness, abort
from ebbtide.proxy import wire
from ebbtide.proxy.clients import IDLE_TIMEOUT, LINGER, STALLED, ClientConnection, ClientOwner
from ebbtide.proxy.exchange import Exchange
from ebbtide.proxy.http2 import fields
from ebbtide.proxy.http2.connection import Multiplexer, Stream
from ebbtide.proxy.http2.engine import Engine
from ebbtide.proxy.http2.exchange import Http2Exchange

MAX_STREAMS = 1000
"""The limit for one connection. A stream that was reset counts until its worker is done with it."""
MAX_STREAMS_IN_ALL = 20_000
_ANY_STREAM = 2**31 - 1


class Http2Client(Multiplexer["ClientStream"], ClientConnection):
    """Owns the count of the client's requests, and closes the connection in two steps.

    The first GOAWAY tells the client to go elsewhere, and refuses nothing, since its next request
    may be on the way. The second names the last stream that is served.
    """

    def __init__(self, port: ClientOwner) -> None:
        settings = {SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS}
        super().__init__(Engine(client_side=False, settings=settings))
        self.port = port
        self.origin: wire.RequestOrigin
        self.unsettled = 0
        self._leaving_for: int | None = None
        """The seconds since the first GOAWAY."""
        self._last_served: int | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.origin = wire.RequestOrigin.of(transport)
        self.port.client_came(self)
        if self.port.is_closing:
            self.wind_down(at_once=False)

    def connection_lost(self, error: Exception | None) -> None:
        self.lose_streams("")
        self.port.client_left(self)

    def on_violation(self) -> None:
        """Logs nothing, since the GOAWAY tells the client of its own fault."""

    def on_event(self, event: events.Event) -> "ClientStream | None":
        if not isinstance(event, events.RequestReceived):
            return None
        if not self.engine.is_open(stream_id := event.stream_id):
            return None  # The client reset the stream in the same batch of frames.
        if self.unsettled >= MAX_STREAMS or self._last_served is not None:
            self.engine.reset_stream(stream_id, ErrorCodes.REFUSED_STREAM)
            return None
        try:
            stream = ClientStream(self, stream_id, event.headers)
        except wire.Refused:
            self.engine.reset_stream(stream_id, ErrorCodes.PROTOCOL_ERROR)
            return None
        self.streams[stream_id] = stream
        return stream

    def requests(self) -> list[Exchange]:
        return [stream.exchange for stream in self.streams.values()]

    def idleness(self) -> Idleness | None:
        if not self.streams:
            return Idleness(False, self.idle_since)
        quiet_for = min(
            each.quiet_for if each.waits_for_client else 0 for each in self.streams.values()
        )
        return Idleness(True, self.port.now() - quiet_for) if quiet_for >= STALLED else None

    def wind_down(self, *, at_once: bool) -> None:
        if at_once:
            self._refuse_more()
        elif self._leaving_for is None:
            self._leaving_for = 0
            self.engine.close_connection(last_stream_id=_ANY_STREAM)
        self.flush()
        if at_once and not self.streams:
            self.transport.close()

    def sweep(self) -> None:
        for stream in list(self.streams.values()):
            stream.sweep()
        idle_for = 0 if self.streams else self.port.now() - self.idle_since
        if self._leaving_for is None:
            if idle_for > IDLE_TIMEOUT:
                self.wind_down(at_once=False)
            return
        self._leaving_for += 1
        if self._leaving_for > IDLE_TIMEOUT and idle_for > IDLE_TIMEOUT:
            abort(self.transport)  # The client does not read, so closing has not worked.
        elif self._leaving_for >= LINGER:
            self._refuse_more()
            self.flush()
            if not self.streams and idle_for >= LINGER:
                self.transport.close()

    def _refuse_more(self) -> None:
        if self._last_served is None:
            self._leaving_for = self._leaving_for or 0
            self._last_served = self.engine.highest_inbound_stream_id
            self.engine.close_connection(last_stream_id=self._last_served)


class ClientStream(Stream):
    """Owns a request's share of the limits, from its head until both the client and the worker are
    done with it.
    """

    _is_malformed = False
    _is_released = False
    _is_settled = False
    _received = 0

    def __init__(self, client: Http2Client, stream_id: int, head: list[wire.Field]) -> None:
        super().__init__(client, stream_id)
        self.origin = client.origin
        self.now = client.port.now
        self.exchange = Http2Exchange(self, head)
        self._client = client
        limit = client.port.limit
        # A stream may need a connection of its own to a worker, so it counts as a descriptor.
        self._is_surplus = limit.streams >= MAX_STREAMS_IN_ALL or (
            client.unsettled > 0 and limit.free_slots() <= 0
        )
        client.unsettled += 1
        limit.streams += 1

    @property
    def waits_for_client(self) -> bool:
        """Whether the proxy waits for the client to read, or to send the rest of a body.

        A gRPC client may take any time over both, and any client may pause its upload once the
        reply has begun.
        """
        exchange = self.exchange
        is_uploading = not (exchange.is_received or exchange.was_answered or self.is_paused)
        return not exchange.is_grpc and (self.is_full or is_uploading)

    def on_fields(self, received: list[wire.Field], is_last: bool) -> None:
        try:
            self.exchange.trailers = fields.split(received)[1]
        except wire.Refused:
            self._is_malformed = True

    def on_data(self, data: bytes) -> None:
        self._received += len(data)
        if data:
            self.quiet_for = 0
            self.exchange.add(data)

    def on_end(self) -> None:
        exchange = self.exchange
        exchange.is_received, exchange.expects_continue = True, False
        # An HTTP/1.1 worker would take the start of the next request for the rest of a short body.
        length = exchange.fields.read.get(b"content-length")
        self._is_malformed |= length is not None and int(length) != self._received

    def act(self) -> None:
        exchange = self.exchange
        if self._is_malformed:
            self.release(ErrorCodes.PROTOCOL_ERROR)
            exchange.is_received = False
            exchange.abandon()
        elif exchange.is_over:
            return
        elif self._is_surplus:
            exchange.reply(503, "the proxy has too many requests\n")
        elif exchange.is_started:
            exchange.flush()
        else:
            self._frame_body()
            self._client.port.admit(exchange)
        self.apply_backpressure()

    def apply_backpressure(self) -> None:
        if self.exchange.is_backed_up:
            self.pause_reading()
        elif self.is_paused:
            self.quiet_for = 0
            self.resume_reading()

    def pressure_changed(self) -> None:
        if (link := self.exchange.upstream) and link.exchange is self.exchange:
            (link.pause_reading if self.is_full else link.resume_reading)()

    def lost(self, cause: str, *, is_unseen: bool = False) -> None:
        self.release(ErrorCodes.CANCEL)
        self.exchange.abandon()

    def all_sent(self) -> None:
        self.release(ErrorCodes.NO_ERROR)  # This also tells a client that is still sending to stop.

    def release(self, code: ErrorCodes) -> None:
        super().release(code)
        self._is_released = True
        self.settle()

    def settle(self) -> None:
        if self._is_released and self.exchange.has_ended and not self._is_settled:
            self._is_settled = True
            self._client.unsettled -= 1
            self._client.port.limit.streams -= 1

    def sweep(self) -> None:
        self.quiet_for += 1
        exchange = self.exchange
        if self.quiet_for > IDLE_TIMEOUT and self.waits_for_client:
            if self.is_full:
                exchange.cut_off()
            elif exchange.upstream or not exchange.is_started:
                exchange.reply(408, "the rest of the body did not come\n")
        elif not exchange.is_over:
            exchange.apply_stream_timeout(self.quiet_for)

    def _frame_body(self) -> None:
        """Gives the body a length if it is all here, since some servers take no chunks."""
        exchange, head = self.exchange, self.exchange.fields
        if b"content-length" in head.read:
            return
        # A gRPC server would show a length among the call's metadata.
        exchange.is_chunked = (
            exchange.is_grpc or bool(exchange.trailers) or not exchange.is_received
        )
        has_body = self._received or exchange.method in (b"POST", b"PUT", b"PATCH")
        if has_body and not exchange.is_chunked:
            head.read[b"content-length"] = length = b"%d" % self._received
            head.lines.append(b"Content-Length: %b\r\n" % length)
