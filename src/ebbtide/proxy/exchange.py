"""One request, from its head to the end of its reply."""

import asyncio
import contextlib
from typing import Protocol

from ebbtide.proxy import wire
from ebbtide.proxy.recorder import Recorder, TimedRequest
from ebbtide.proxy.roles import ProxiedClient
from ebbtide.proxy.sockets import HalfClosed
from ebbtide.proxy.upstream import Target, Upstream

_CONNECT_TIMEOUTS = (0.05, 0.1, 0.2, 0.5, 2.0)
"""A full listen queue drops our request, and the system would wait a second to repeat it."""
MAX_BUFFERED = 64 * 1024
"""How much of a body is read ahead, and how much is kept for another try."""
_CONTINUE_AFTER = 1.0
"""A worker that speaks HTTP/1.0 never says `100 Continue`, so the proxy then says it."""
IDEMPOTENT = frozenset({b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE", b"TRACE"})
_TEXT = "text/plain; charset=utf-8"


class ExchangeOwner(Protocol):
    """What a request needs of the `PoolProxy` that admitted it."""

    is_closing: bool
    recorder: Recorder

    @property
    def awaits_workers(self) -> bool: ...
    def connected(self, target: Target) -> None: ...
    def try_again(self, exchange: "Exchange", *, refused: bool) -> None: ...
    def orphaned(self, exchange: "Exchange") -> None: ...
    def ended(self, exchange: "Exchange") -> None: ...
    def note_failure(self, exchange: "Exchange", cause: str) -> None: ...


class _Client(ProxiedClient, Protocol):
    """What a request needs of the `Downstream` on which it came."""

    half_closed: HalfClosed | None
    is_paused: bool

    @property
    def proxy(self) -> ExchangeOwner: ...
    def has_left(self) -> bool: ...
    def cut_off(self) -> None: ...
    def finished(self, exchange: "Exchange") -> None: ...


class Exchange(TimedRequest):
    """Owns a request's place in the queue, or its slot and its connection to a worker.

    The client's part ends with `abandon`. The slot is freed only by `end`, which comes later
    if the worker is still on the request.
    """

    # The defaults are the class's, so that a request sets only what is special about it.
    is_chunked = False
    upgrade: bytes | None = None
    expects_continue = False
    is_received = False
    """The whole request has come from the client."""
    is_started = False
    is_counted = False
    is_tunnel = False
    is_over = False
    is_orphaned = False
    """The client no longer waits for the reply, and the worker has yet to finish."""
    may_reuse = True
    """The request may use an idle connection, which the worker could be closing at that moment."""
    is_last_on_connection = False
    worker_has_replied = False
    """The worker has sent something, so it has certainly seen the request."""
    chunks_reply = False
    buffered = 0
    target: Target | None = None
    failed_at: Target | None = None
    upstream: Upstream | None = None
    timer: asyncio.TimerHandle | None = None
    refusal: wire.Refused | None = None
    _connecting: asyncio.Task[None] | None = None
    _size = 0

    def __init__(
        self, client: _Client, method: bytes, path: bytes, *, is_http_11: bool, keep_alive: bool
    ) -> None:
        self.client = client
        self.method = method
        self.path = path
        self.is_http_11 = is_http_11
        self.keep_alive = keep_alive
        self.unsent: list[bytes] = []
        self._sent: list[bytes] | None = [] if method in IDEMPOTENT else None
        """What a second try would have to repeat. None if the request must not be retried."""

    @property
    def is_sent(self) -> bool:
        return self.is_received and not self.unsent

    def add(self, data: bytes) -> None:
        if not self.is_over:
            self.unsent.append(data)
            self.buffered += len(data)
            self._size += len(data)

    def begin(self, target: Target) -> None:
        """Sends the request to a worker at which it has just been given a slot."""
        self.target = target
        self._stop_timer()
        if self.client.half_closed and self.client.has_left():
            return  # The loss of its connection frees the slot in a moment.
        if self.is_counted:
            self.client.proxy.recorder.began(self)
        if self.may_reuse:
            while target.idle:
                upstream, _ = target.idle.popitem()
                if not upstream.transport.is_closing():
                    self._attach(upstream)
                    return
        elif target.idle and target.load == 1:
            # A server with one thread would wait on its idle connection, and accept no other.
            next(iter(target.idle)).close()
        target.connecting += 1
        self._connecting = asyncio.create_task(self._connect(target))
        self._connecting.add_done_callback(lambda _: self.client.proxy.connected(target))

    def flush(self) -> None:
        if self.upstream and (unsent := self.unsent):
            self.unsent, self.buffered = [], 0
            if self._sent is not None:
                self._sent = self._sent + unsent if self._size <= MAX_BUFFERED else None
            self.upstream.transport.write(b"".join(unsent))

    def framing(self, *, length_is_known: bool) -> bytes:
        """The reply's own hop-by-hop fields."""
        self.was_answered = True
        self.chunks_reply = not length_is_known and self.is_http_11
        can_end = length_is_known or self.chunks_reply
        if not (can_end and self.is_received) or self.client.proxy.is_closing:
            self.keep_alive = False
        fields = b"Transfer-Encoding: chunked\r\n" if self.chunks_reply else b""
        if not self.keep_alive:
            return fields + b"Connection: close\r\n"
        return fields if self.is_http_11 else b"Connection: keep-alive\r\n"

    def reply(self, status: int, body: str, content_type: str = _TEXT) -> None:
        """Answers in the worker's stead. A reply that has begun can only be cut off."""
        self.status = status
        if self.was_answered:
            self.client.cut_off()
            return
        extra = self.framing(length_is_known=True) + (b"Retry-After: 5\r\n" * (status == 503))
        head_only = self.method == b"HEAD"
        self.client.write(wire.own_reply(status, body, content_type, extra, head_only=head_only))
        self.finish()

    def finish(self) -> None:
        self.abandon()
        self.client.finished(self)

    def abandon(self) -> None:
        """Ends the client's part: nothing more is sent to it, or read from it."""
        if self.is_over:
            return
        self.is_over, self.unsent, self.buffered = True, [], 0
        if self._connecting:
            self._connecting.cancel()
        self._stop_timer()
        upstream, proxy = self.upstream, self.client.proxy
        if upstream and upstream.exchange is self and not self.is_tunnel and proxy.awaits_workers:
            self.is_orphaned = True
            proxy.orphaned(self)
            upstream.wait_for_the_end()
        else:
            self.end()

    def end(self) -> None:
        """Gives back the request's slot, or its place in the queue."""
        if self.upstream and self.upstream.exchange is self:
            self.upstream.close()
        self.upstream = None
        if self.is_started:
            self.client.proxy.ended(self)

    def broken(self, cause: str) -> None:
        """The connection failed after the request may have been sent."""
        self.upstream = None
        self._stop_timer()
        if self.worker_has_replied or self._sent is None:
            self.client.proxy.note_failure(self, cause)
            self.reply(502, f"{cause}\n")
            return
        # There is only one more try, since the request itself may be what kills workers. It gets a
        # new connection, so that it cannot fail for meeting another that is being closed.
        self.unsent, self._sent, self.may_reuse = self._sent + self.unsent, None, False
        self.buffered = self._size
        self.client.proxy.try_again(self, refused=False)
        self.client.regulate()

    async def _connect(self, target: Target) -> None:
        try:
            upstream = await _dial(target)
            if upstream.transport.is_closing():
                raise ConnectionResetError
        except OSError:
            # Nothing was sent, so any request can go elsewhere.
            self._connecting = None
            self.client.proxy.try_again(self, refused=True)
        else:
            self._connecting = None
            self._attach(upstream)

    def _attach(self, upstream: Upstream) -> None:
        self.upstream, upstream.exchange = upstream, self
        client = self.client
        client.quiet_for = 0
        if self.expects_continue:
            self.timer = asyncio.get_running_loop().call_later(_CONTINUE_AFTER, self._ask_for_body)
        if client.is_full:
            upstream.transport.pause_reading()
        self.flush()
        if client.is_paused:
            client.regulate()

    def _ask_for_body(self) -> None:
        if self.expects_continue and not self.worker_has_replied:
            self.expects_continue = False
            self.client.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _stop_timer(self) -> None:
        if self.timer:
            self.timer.cancel()
            self.timer = None


async def _dial(target: Target) -> Upstream:
    loop = asyncio.get_running_loop()
    for timeout in _CONNECT_TIMEOUTS:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                _, upstream = await loop.create_connection(
                    lambda: Upstream(target), target.host, target.port
                )
                return upstream
    raise TimeoutError
