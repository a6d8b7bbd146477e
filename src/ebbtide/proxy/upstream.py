"""An HTTP/1.1 connection to a worker."""

import asyncio
import contextlib
import os
import re
from typing import Protocol, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from ebbtide.proxy import sockets, wire
from ebbtide.proxy.roles import ProxiedRequest

_CLOSE_WITHIN = 1.0
"""How long a worker that has said that it will close the connection is given to do so."""
_is_settings_frame = re.compile(rb"\x00..\x04\x00{5}", re.DOTALL).match


class _Worker(Protocol):
    """What a connection needs of its `Target`."""

    slots: int
    idle: dict["Upstream", None]


class Upstream(asyncio.Protocol):
    """Owns one connection to a worker. The parser calls the `on_` methods, which only gather, and
    `data_received` then acts.
    """

    def __init__(self, target: _Worker) -> None:
        self.exchange: ProxiedRequest | None = None
        self.transport: asyncio.Transport
        self.is_full = False
        self.idle_since = 0.0
        self._target = target
        self._parser = HttpResponseParser(self)
        self._reason = b""
        self._fields: list[wire.Field] = []
        self._unparsed = 0
        self._in_body = False
        self._got_body = False
        self._ends_with_connection = False
        self._complete = False
        self._reusable = False
        self._closing: asyncio.TimerHandle | None = None

    def send(self, head: bytes, body: bytes | bytearray, is_last: bool) -> None:
        if (exchange := self.exchange) and exchange.is_chunked:
            body = wire.chunk(body) if body else b""
            if is_last:
                body += wire.last_chunk(exchange.trailers)
        self.transport.write(head + body if body else head)

    def pause_reading(self) -> None:
        self.transport.pause_reading()

    def resume_reading(self) -> None:
        self.transport.resume_reading()

    def close(self) -> None:
        self.exchange = None
        self._target.idle.pop(self, None)
        self.transport.abort()

    def wait_for_the_end(self) -> None:
        """Reads the unwanted reply, which is the only sign that the worker has finished.

        Most servers go on with a request whose connection is closed, so this one stays open.
        """
        self._got_body = False
        self.transport.resume_reading()
        with contextlib.suppress(OSError):
            sockets.keep_alive(self.transport.get_extra_info("socket"))
        self._cancel_if_streaming()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        if isinstance(error, OSError) and self.exchange:
            self._read_early_reply()
        if self._closing:
            self._closing.cancel()
        self._target.idle.pop(self, None)
        if exchange := self.exchange:
            self.exchange = None
            if exchange.is_orphaned:
                exchange.end()
            elif exchange.is_tunnel or (self._in_body and self._ends_with_connection and not error):
                exchange.conclude(())
                exchange.deliver()
                exchange.finish()
            else:
                exchange.broken("the worker closed the connection")

    def pause_writing(self) -> None:
        self.is_full = True
        if self.exchange:
            self.exchange.client.apply_backpressure()

    def resume_writing(self) -> None:
        self.is_full = False
        if self.exchange:
            self.exchange.client.apply_backpressure()

    def data_received(self, data: bytes) -> None:
        if (exchange := self.exchange) is None:
            self.close()  # No request is waiting for these bytes.
            return
        if exchange.is_orphaned:
            self._discard(data, exchange)
            return
        client = exchange.client
        client.quiet_for = 0
        if exchange.is_tunnel:
            exchange.relay(data)
            exchange.deliver()
            return
        exchange.worker_has_replied = True
        failure = self._parse(data, exchange)
        was_full = client.is_full
        exchange.deliver()
        if self._complete:
            reusable = self._reusable and not failure and exchange.is_sent and not self.is_full
            self._complete = self._in_body = False
            self.exchange = None
            if exchange.is_last_on_connection and not (self._reusable or failure):
                # Whoever closes first keeps its port for a minute, and a busy proxy would run out.
                self._closing = asyncio.get_running_loop().call_later(_CLOSE_WITHIN, self.close)
            elif reusable and self._target.slots and not exchange.is_last_on_connection:
                if was_full or client.is_full:
                    self.transport.resume_reading()
                self.idle_since = client.now()
                self._target.idle[self] = None
            else:
                self.close()
            exchange.finish()
        elif failure:
            self.close()
            exchange.broken(failure)
        elif exchange.is_tunnel:
            exchange.become_tunnel()

    def _discard(self, data: bytes, exchange: ProxiedRequest) -> None:
        failure = self._parse(data, exchange)
        exchange.deliver()
        if failure or self._complete or self._got_body or exchange.is_tunnel:
            exchange.end()  # If the worker has more to send, its next write fails.
        else:
            self._cancel_if_streaming()

    def _cancel_if_streaming(self) -> None:
        """Tells the worker that the client has left, if it may otherwise never finish."""
        if self._in_body or not cast(ProxiedRequest, self.exchange).is_received:
            with contextlib.suppress(OSError):
                self.transport.write_eof()

    def _read_early_reply(self) -> None:
        """A worker that refuses an upload replies and hangs up, and our write fails first."""
        with contextlib.suppress(OSError):
            descriptor = self.transport.get_extra_info("socket").fileno()
            while self.exchange and (data := os.read(descriptor, 65536)):
                self.data_received(data)

    def _parse(self, data: bytes, exchange: ProxiedRequest) -> str | None:
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            if not exchange.is_tunnel:
                return "the worker changed protocols unasked"
            exchange.relay(data[upgrade.args[0] :])
        except HttpParserError:
            if _is_settings_frame(data):
                return "the worker speaks HTTP/2; give its pool 'protocol: http2'"
            return "the worker's reply is not valid HTTP"
        return "the worker's headers are too large" if self._unparsed > wire.MAX_HEAD else None

    def on_message_begin(self) -> None:
        self._reusable = False  # Bytes after a whole reply make the connection unsafe to reuse.
        self._reason, self._fields = b"", []

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        if self._complete:
            return
        exchange, parser = self.exchange, self._parser
        assert exchange
        status, fields = parser.get_status_code(), wire.HeaderFields(self._fields, False)
        self._fields, self._unparsed = [], 0
        lines = fields.lines
        if status == 101:
            if not (exchange.upgrade and parser.should_upgrade()):
                raise wire.Refused(502, "unasked")
            lines.append(wire.upgrade_to(fields.read[b"upgrade"]))
            exchange.is_tunnel = True
        if status < 200:
            exchange.inform(status, self._reason, lines)
            return
        if status == 426 and b"upgrade" in fields.read:
            lines.append(wire.upgrade_to(fields.read[b"upgrade"]))
        has_body = exchange.method != b"HEAD" and status not in wire.BODILESS
        chunked = b"transfer-encoding" in fields.read and fields.is_chunked()
        has_length = b"content-length" in fields.read
        self._in_body = has_body
        self._ends_with_connection = not chunked and not has_length
        exchange.answer(status, self._reason, lines, has_body, has_length)
        if not has_body:
            # The parser does not know of HEAD, and would wait for the body.
            self._complete, self._reusable = True, parser.should_keep_alive()
            self._parser = HttpResponseParser(self)

    def on_body(self, data: bytes) -> None:
        self._unparsed, self._got_body = 0, True
        if self._complete:
            self._reusable = False
        elif self.exchange:
            self.exchange.relay(data)

    def on_message_complete(self) -> None:
        if self._in_body and not self._complete and self.exchange:
            self._complete, self._reusable = True, self._parser.should_keep_alive()
            self._unparsed = 0
            self.exchange.conclude(self._fields)
