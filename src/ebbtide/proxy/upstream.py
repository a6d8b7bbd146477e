"""A worker, and a connection to it."""

import asyncio
import contextlib
import os
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from ebbtide.proxy import sockets, wire
from ebbtide.proxy.roles import ProxiedRequest

_CLOSE_WITHIN = 1.0
"""How long a worker that has said that it will close the connection is given to do so."""


class Target:
    """A worker as the proxy sees it. Owns its slots, its load and its idle connections."""

    __slots__ = ("connecting", "cooling", "host", "idle", "load", "name", "port", "slots")

    def __init__(self, name: str, host: str, port: int) -> None:
        self.name = name
        self.host = host
        self.port = port
        self.slots = 0
        self.load = 0
        self.connecting = 0
        self.cooling = False
        self.idle: dict[Upstream, None] = {}
        """Open connections, the freshest last."""


class Upstream(asyncio.Protocol):
    """Owns one connection to a worker. The parser calls the `on_` methods, which only gather, and
    `data_received` then acts.
    """

    def __init__(self, target: Target) -> None:
        self.exchange: ProxiedRequest | None = None
        self.transport: asyncio.Transport
        self.is_full = False
        self.idle_since = 0.0
        self._target = target
        self._parser = HttpResponseParser(self)
        self._reason = b""
        self._fields: list[wire.Field] = []
        self._output: list[bytes] = []
        self._unparsed = 0
        self._in_body = False
        self._got_body = False
        self._ends_with_connection = False
        self._complete = False
        self._reusable = False
        self._closing: asyncio.TimerHandle | None = None

    def close(self) -> None:
        self.exchange = None
        self._target.idle.pop(self, None)
        self.transport.abort()

    def wait_for_the_end(self) -> None:
        """Nobody wants the reply any more, but it is the only sign that the worker has finished.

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
                if exchange.chunks_reply:
                    exchange.client.write(wire.last_chunk(()))
                exchange.finish()
            else:
                exchange.broken("the worker closed the connection")

    def pause_writing(self) -> None:
        self.is_full = True
        if self.exchange:
            self.exchange.client.regulate()

    def resume_writing(self) -> None:
        self.is_full = False
        if self.exchange:
            self.exchange.client.regulate()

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
            client.transport.write(data)
            return
        exchange.worker_has_replied = True
        failure = self._parse(data, exchange)
        if output := self._output:
            client.write(output[0] if len(output) == 1 else b"".join(output))
            output.clear()
        if self._complete:
            reusable = self._reusable and not failure and exchange.is_sent and not self.is_full
            self._complete = self._in_body = False
            self.exchange = None
            if exchange.is_last_on_connection and not (self._reusable or failure):
                # Whoever closes first keeps its port for a minute, and a busy proxy would run out.
                self._closing = asyncio.get_running_loop().call_later(_CLOSE_WITHIN, self.close)
            elif reusable and self._target.slots and not exchange.is_last_on_connection:
                if client.is_full:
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
            client.become_tunnel()

    def _discard(self, data: bytes, exchange: ProxiedRequest) -> None:
        failure = self._parse(data, exchange)
        self._output.clear()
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
            self._output.append(data[upgrade.args[0] :])
        except HttpParserError:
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
        exchange, parser = cast(ProxiedRequest, self.exchange), self._parser
        status, fields = parser.get_status_code(), wire.HeaderFields(self._fields, of_request=False)
        self._fields, self._unparsed = [], 0
        head = [b"HTTP/1.1 %d %b\r\n" % (status, self._reason), *fields.lines]
        if status >= 200 or status == 101:
            exchange.status = status
        if status == 101:
            if not (exchange.upgrade and parser.should_upgrade()):
                raise wire.Refused(502, "unasked")
            head.append(wire.upgrade_to(fields.read[b"upgrade"]))
            exchange.is_tunnel = exchange.was_answered = True
        elif status < 200:
            if not exchange.is_http_11:
                return
        else:
            if status == 426 and b"upgrade" in fields.read:
                head.append(wire.upgrade_to(fields.read[b"upgrade"]))
            has_body = exchange.method != b"HEAD" and status != 204 and status != 304
            chunked, has_length = fields.is_chunked(), b"content-length" in fields.read
            self._in_body = has_body
            self._ends_with_connection = not chunked and not has_length
            head.append(exchange.framing(length_is_known=has_length or not has_body))
            if not has_body:
                # The parser does not know of HEAD, and would wait for the body.
                self._complete, self._reusable = True, parser.should_keep_alive()
                self._parser = HttpResponseParser(self)
        head.append(b"\r\n")
        self._output += head

    def on_body(self, data: bytes) -> None:
        self._unparsed, self._got_body = 0, True
        if self._complete:
            self._reusable = False
        else:
            self._output.append(
                wire.chunk(data) if cast(ProxiedRequest, self.exchange).chunks_reply else data
            )

    def on_message_complete(self) -> None:
        if self._in_body and not self._complete:
            self._complete, self._reusable = True, self._parser.should_keep_alive()
            self._unparsed = 0
            if cast(ProxiedRequest, self.exchange).chunks_reply:
                self._output.append(wire.last_chunk(self._fields))
