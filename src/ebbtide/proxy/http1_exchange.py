"""A request from an HTTP/1.1 client, and the bytes of its reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ebbtide.proxy import wire
from ebbtide.proxy.clients import ClientOwner
from ebbtide.proxy.exchange import Exchange
from ebbtide.proxy.roles import ProxiedClient
from ebbtide.proxy.sockets import HalfClosed
from ebbtide.proxy.target import Target


class _Client(ProxiedClient, Protocol):
    """What a request needs of the `Downstream` on which it came."""

    port: ClientOwner
    write: Callable[[bytes], None]
    half_closed: HalfClosed | None

    def has_left(self) -> bool: ...
    def become_tunnel(self) -> None: ...
    def cut_off(self) -> None: ...
    def finished(self, exchange: "Http1Exchange") -> None: ...


@dataclass(eq=False, repr=False, slots=True)
class Http1Exchange(Exchange):
    """Also owns the reply's framing, and whether the connection takes another request."""

    client: _Client
    is_http_11: bool = True
    keep_alive: bool = False
    refusal: wire.Refused | None = None
    _chunks_reply: bool = False
    _output: list[bytes] = field(default_factory=list)

    def begin(self, target: Target) -> None:
        if self.client.half_closed and self.client.has_left():
            self.target = target  # The connection is closing, which will free the slot.
            self._stop_timer()
        else:
            Exchange.begin(self, target)

    def inform(self, status: int, reason: bytes, lines: list[bytes]) -> None:
        if status == 101:
            self.status, self.was_answered = status, True
        if self.is_http_11:
            self._output += b"HTTP/1.1 %d %b\r\n" % (status, reason), *lines, b"\r\n"

    def answer(
        self, status: int, reason: bytes, lines: list[bytes], has_body: bool, has_length: bool
    ) -> None:
        self.status, self.was_answered = status, True
        can_end = has_length or not has_body or self.is_http_11
        if not (can_end and self.is_received) or self.client.port.is_closing:
            self.keep_alive = False
        if not has_length:
            if has_body and self.is_http_11:
                self._chunks_reply = True
                lines.append(b"Transfer-Encoding: chunked\r\n")
            elif not has_body and self.method != b"HEAD" and status not in wire.BODILESS:
                lines.append(b"Content-Length: 0\r\n")
        if not self.keep_alive:
            lines.append(b"Connection: close\r\n")
        elif not self.is_http_11:
            lines.append(b"Connection: keep-alive\r\n")
        self._output.append(b"HTTP/1.1 %d %b\r\n%b\r\n" % (status, reason, b"".join(lines)))

    def relay(self, data: bytes) -> None:
        self._output.append(wire.chunk(data) if self._chunks_reply else data)

    def conclude(self, trailers: Sequence[wire.Field]) -> None:
        if self._chunks_reply:
            self._output.append(wire.last_chunk(trailers))

    def deliver(self) -> None:
        if output := self._output:
            if not self.is_over:
                self.client.write(b"".join(output))
            output.clear()

    def become_tunnel(self) -> None:
        if self.is_counted:
            self.pool.recorder.became_tunnel(self)
        self.client.become_tunnel()

    def cut_off(self) -> None:
        self.client.cut_off()

    def finish(self) -> None:
        self.abandon()
        self.client.finished(self)
