"""An HTTP/1.1 connection from a client."""

import asyncio
import contextlib
import re
from collections import deque
from collections.abc import Callable
from typing import cast

from httptools import (
    HttpParserError,
    HttpParserInvalidMethodError,
    HttpParserUpgrade,
    HttpRequestParser,
)

from ebbtide.listening.accepting import Idleness
from ebbtide.proxy import sockets, wire
from ebbtide.proxy.clients import IDLE_TIMEOUT, LINGER, STALLED, ClientConnection, ClientOwner
from ebbtide.proxy.exchange import MAX_BUFFERED, Exchange
from ebbtide.proxy.http1_exchange import Http1Exchange
from ebbtide.proxy.http2.client import Http2Client
from ebbtide.proxy.sockets import HalfClosed

MAX_PIPELINED = 128
_AT_ONCE = 0.1
"""A client that half-closes this soon after its request has hardly given up on it."""
_method_in = re.compile(rb"[\w!#$%&'*+.^`|~-]{1,64}(?= )").match
_HTTP2_PREFACE = b"PRI * HTTP/2.0"


class Downstream(ClientConnection):
    """Owns a client's connection and its requests. The parser calls the `on_` methods, which only
    gather, and `data_received` then acts.
    """

    def __init__(self, port: ClientOwner) -> None:
        self.port = port
        self.now = port.now
        self.write: Callable[[bytes], None]
        self.half_closed: HalfClosed | None = None
        self.exchanges: deque[Http1Exchange] = deque()
        """The unanswered requests. Only the first is under way; any others were pipelined."""
        self.is_full = False
        self.is_paused = False
        self.quiet_for = 0
        """The seconds without progress, counted by `sweep`."""
        self._idle_since = self.now()
        self._parser = HttpRequestParser(self)
        self.origin: wire.RequestOrigin
        self._rare_method: bytes | None = None
        self._target = b""
        self._fields: list[wire.Field] = []
        self._incoming: Http1Exchange | None = None
        self._unparsed = 0
        self._early: bytes | None = None
        """What followed a request to upgrade, until the worker has agreed."""
        self._ignores_input = False
        self._advancing = False
        self._refusal: wire.Refused | None = None
        self._unwritten = 0
        self._length = b"0"
        self._opening: bytes | None = b""
        """The first bytes, for as long as they could be the preface of HTTP/2."""
        self._successor: Http2Client | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.write = self.transport.write
        self.origin = wire.RequestOrigin.of(transport)
        self.port.client_came(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._ignores_input = True
        while self.exchanges:
            self.exchanges.popleft().abandon()
        self.port.client_left(self)

    def eof_received(self) -> bool:
        """Keeps the connection open if a whole request has yet to be answered."""
        if not self.exchanges or self._incoming or self._early is not None:
            return False
        if self.transport.get_extra_info("sslcontext"):  # asyncio's TLS cannot stay half open.
            return False
        first = self.exchanges[0]
        self.exchanges[-1].keep_alive = False
        half_closed = self._note_half_close()
        if first.was_answered:
            half_closed.expect_more()
        elif self.now() > first.arrived_at + _AT_ONCE:
            self._probe(half_closed, first)
        return True

    def has_left(self) -> bool:
        if self.half_closed:
            self.half_closed.check()
        return self.transport.is_closing()

    def requests(self) -> list[Exchange]:
        return list(self.exchanges)

    def wind_down(self, *, at_once: bool) -> None:
        if at_once and not self.exchanges:
            self.transport.close()

    def idleness(self) -> Idleness | None:
        if self._successor:
            return self._successor.idleness()
        if not self.exchanges and not self._buffer_size():
            return Idleness(False, self._idle_since)
        first = self.exchanges[0] if self.exchanges else None
        waits_for_client = (
            first is None or self.is_full or not (first.is_received or self.is_paused)
        )
        is_stalled = waits_for_client and self.quiet_for >= STALLED
        return Idleness(True, self.now() - self.quiet_for) if is_stalled else None

    def pause_writing(self) -> None:
        self.is_full = True
        if self.exchanges and (upstream := self.exchanges[0].upstream):
            upstream.pause_reading()

    def resume_writing(self) -> None:
        self.is_full, self.quiet_for = False, 0
        if self.exchanges and (upstream := self.exchanges[0].upstream):
            upstream.resume_reading()
        self._advance()

    def data_received(self, data: bytes) -> None:
        if self._ignores_input:
            return
        if self._opening is not None and not (data := self._open(self._opening + data)):
            return
        if self._early is None:
            self._parse(data)
        elif (first := self.exchanges[0]).is_tunnel and first.upstream:
            self.quiet_for = 0
            first.upstream.send(b"", data, False)
            return
        else:
            self._early += data
        self._advance()

    def apply_backpressure(self) -> None:
        """Reads only as fast as the worker does."""
        pause = False
        if exchanges := self.exchanges:
            pause = (
                len(exchanges) > 1
                or exchanges[0].is_backed_up
                or (self._early is not None and len(self._early) > MAX_BUFFERED)
            )
        if pause != self.is_paused and not self.transport.is_closing():
            self.is_paused, self.quiet_for = pause, 0
            (self.transport.pause_reading if pause else self.transport.resume_reading)()

    def become_tunnel(self) -> None:
        first = self.exchanges[0]
        if self._early and first.upstream:
            first.upstream.send(b"", self._early, False)
        self._early, first.keep_alive = b"", False
        self.apply_backpressure()

    def finished(self, exchange: Http1Exchange) -> None:
        self.exchanges.popleft()
        self.quiet_for, self._idle_since = 0, self.now()
        if exchange.keep_alive:
            if self.exchanges or self.is_paused:
                self._advance()
            return
        unread = not exchange.is_received or self.exchanges or self._refusal
        self._ignores_input = True
        self.exchanges.clear()
        self.apply_backpressure()
        if not unread:
            self.transport.close()
        elif self.transport.can_write_eof():
            with contextlib.suppress(OSError):
                self.transport.write_eof()

    def cut_off(self) -> None:
        """Ends the connection so that the client cannot take half a reply for a whole one."""
        first = self.exchanges[0]
        first.abandon()
        if first.is_http_11:
            first.keep_alive = False
            self.finished(first)  # The client sees that the body falls short.
        else:
            sockets.reset(self.transport)

    def sweep(self) -> None:
        unwritten = self._buffer_size()
        self.quiet_for = 0 if unwritten < self._unwritten else self.quiet_for + 1
        self._unwritten = unwritten
        first = self.exchanges[0] if self.exchanges else None
        if first is None or not first.is_started:
            hurried = self._ignores_input or self.port.is_closing
            if self.quiet_for > (LINGER if hurried and not unwritten else IDLE_TIMEOUT):
                (self.transport.abort if unwritten else self.transport.close)()
            return
        if self.half_closed or (
            self.is_paused and sockets.has(self.transport, sockets.HALF_CLOSED)
        ):
            half_closed = self._note_half_close()
            half_closed.check()
            if self.quiet_for >= STALLED:
                self._probe(half_closed, first)
        if first.upstream is None or self.transport.is_closing():
            return
        if self.is_full and self.quiet_for > IDLE_TIMEOUT:
            self.transport.abort()
        elif not (first.is_received or self.is_paused) and self.quiet_for > IDLE_TIMEOUT:
            first.reply(408, "the rest of the body did not come\n")
        else:
            first.apply_stream_timeout(self.quiet_for)

    def _open(self, data: bytes) -> bytes:
        """Returns the first bytes if they are HTTP/1.1, and hands over a connection of HTTP/2."""
        if data.startswith(_HTTP2_PREFACE):
            self._successor = successor = Http2Client(self.port)
            self.transport.set_protocol(successor)
            successor.connection_made(self.transport)
            self.port.client_left(self)
            successor.data_received(data)
            return b""
        self._opening = data if _HTTP2_PREFACE.startswith(data) else None
        return b"" if self._opening else data

    def _buffer_size(self) -> int:
        try:
            return self.transport.get_write_buffer_size()
        except AttributeError:  # A closed TLS transport raises this.
            return 0

    def _note_half_close(self) -> HalfClosed:
        if self.half_closed is None:
            self.half_closed = HalfClosed(self.transport)
            self.write = self.half_closed.write
        return self.half_closed

    def _probe(self, half_closed: HalfClosed, first: Http1Exchange) -> None:
        """Finds out whether the client has left, if its request would then be dropped."""
        if first.was_answered or not first.is_started or self.transport.is_closing():
            return
        if first.upstream is None or not first.pool.awaits_workers:
            half_closed.probe()

    def _advance(self) -> None:
        if self._advancing:
            return  # A reply of our own has ended one request, and the loop below takes the next.
        self._advancing = True
        exchanges = self.exchanges
        while exchanges and not (first := exchanges[0]).is_started and not self.is_full:
            if first.refusal:
                first.reply(first.refusal.status, f"{first.refusal}\n")
            elif not self.port.admit(first):
                break
        self._advancing = False
        if exchanges and not exchanges[0].is_sent:
            exchanges[0].flush()
        elif len(exchanges) == 1 and self._early is None and not self.is_paused:
            return  # The only request has gone to its worker whole, so nothing can back up.
        self.apply_backpressure()

    def _parse(self, data: bytes) -> None:
        self._unparsed += len(data)
        before = len(self.exchanges)
        is_between_requests = self._incoming is None and not self._target
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._after_upgrade(data[upgrade.args[0] :])
        except HttpParserError as error:
            is_first = is_between_requests and len(self.exchanges) == before
            method = isinstance(error, HttpParserInvalidMethodError) and _method_in(data)
            if method and is_first:
                # The parser knows only common methods, so a new one is shown a stand-in.
                self._parser, self._rare_method = HttpRequestParser(self), method[0]
                self._unparsed = 0
                self._parse(b"POST" + data[method.end() :])
            else:
                self._refuse(
                    self._refusal or wire.Refused(400, "the request is not valid HTTP/1.1")
                )
        else:
            if self._unparsed > wire.MAX_HEAD:
                self._refuse(wire.Refused(431, "the headers are too large"))

    def _after_upgrade(self, rest: bytes) -> None:
        if (incoming := self._incoming) is None:
            self._early = rest
            return
        # The parser skips the body of a request whose upgrade is ignored. A new parser, given a
        # head without the upgrade, reads that body.
        self._parser = HttpRequestParser(self)
        body = (
            b"Transfer-Encoding: chunked"
            if incoming.is_chunked
            else b"Content-Length: " + self._length
        )
        self._parser.feed_data(b"POST / HTTP/1.1\r\n%b\r\n\r\n" % body)
        if rest:
            self._parse(rest)

    def _refuse(self, refusal: wire.Refused) -> None:
        self._ignores_input, self._refusal = True, refusal
        if (exchange := self._incoming) is None:
            exchange = Http1Exchange(
                self, b"GET", b"", b"/", wire.HeaderFields([], of_request=True)
            )
            self.exchanges.append(exchange)
        exchange.refusal, exchange.keep_alive = refusal, False
        if exchange.is_started and not exchange.is_over:
            exchange.reply(refusal.status, f"{refusal}\n")

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        target, fields = self._target, self._fields
        # The input so far may include a body, so it is only an upper bound of the head's size.
        if self._unparsed > wire.MAX_HEAD and wire.size_of(target, fields) > wire.MAX_HEAD:
            self._refusal = wire.Refused(431, "the headers are too large")
            raise self._refusal
        self._target, self._fields, self._unparsed, self.quiet_for = b"", [], 0, 0
        if self._incoming is None:
            try:
                self._incoming = self._exchange(target, wire.HeaderFields(fields, True))
            except wire.Refused as refusal:
                self._refusal = refusal  # The parser wraps this exception in its own.
                raise
            self.exchanges.append(self._incoming)

    def on_body(self, data: bytes) -> None:
        self._unparsed = self.quiet_for = 0
        assert self._incoming
        self._incoming.add(data)

    def on_message_complete(self) -> None:
        incoming = self._incoming
        assert incoming
        if self._parser.should_upgrade() and not incoming.upgrade:
            return
        if incoming.is_chunked:
            incoming.trailers, self._fields = self._fields, []
        incoming.is_received, incoming.expects_continue = True, False
        self._incoming, self._unparsed = None, 0

    def _exchange(self, target: bytes, fields: wire.HeaderFields) -> Http1Exchange:
        parser, read = self._parser, fields.read
        method, version = parser.get_method(), parser.get_http_version()
        if self._rare_method:
            method, self._rare_method = self._rare_method, None
        if version != "1.1" and version != "1.0":
            raise wire.Refused(505, "this proxy speaks HTTP/1.1 and HTTP/2")
        if version == "1.1" and b"host" not in read:
            raise wire.Refused(400, "there is no Host")
        if len(self.exchanges) >= MAX_PIPELINED:
            raise wire.Refused(429, "too many requests were sent without waiting for a reply")
        if method == b"CONNECT":
            raise wire.Refused(405, "this is not a forward proxy")
        host, path = wire.locate(target, fields)
        exchange = Http1Exchange(self, method, host, path, fields)
        exchange.keep_alive = parser.should_keep_alive()
        if version == "1.0":
            exchange.is_http_11, exchange.via = False, wire.VIA_HTTP_10
        if b"transfer-encoding" in read and fields.is_chunked():
            exchange.is_chunked = True
            # An HTTP/1.0 sender of chunks may disagree with us about where the next request begins.
            exchange.keep_alive &= exchange.is_http_11
        if b"expect" in read and exchange.is_http_11 and read[b"expect"].lower() == b"100-continue":
            exchange.expects_continue = True
        if parser.should_upgrade():
            self._length = read.get(b"content-length", b"0")
            has_body = exchange.is_chunked or int(self._length) > 0
            # Through a tunnel of h2c, requests would pass uncounted and with any headers.
            if not has_body and exchange.is_http_11 and b"h2c" not in read[b"upgrade"].lower():
                exchange.upgrade, exchange.keep_alive = read[b"upgrade"], False
        return exchange
