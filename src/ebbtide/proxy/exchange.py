"""One request, from its head to the end of its reply."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ebbtide.proxy import wire
from ebbtide.proxy.recorder import Recorder
from ebbtide.proxy.roles import ProxiedClient, WorkerLink
from ebbtide.proxy.settings import ProxySettings
from ebbtide.proxy.target import Target
from ebbtide.support.text import duration

_CONNECT_TIMEOUTS = (0.05, 0.1, 0.2, 0.5, 2.0)
"""A full listen queue drops our request, and the system would wait a second to repeat it."""
MAX_BUFFERED = 64 * 1024
"""How much of a body is read ahead, and how much is kept for another try."""
TEXT = "text/plain; charset=utf-8"
_CONTINUE_AFTER = 1.0
"""A worker that speaks HTTP/1.0 never says `100 Continue`, so the proxy then says it."""
_IDEMPOTENT = frozenset({b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE", b"TRACE"})


class ExchangeOwner(Protocol):
    """What a request needs of the `PoolProxy` that admitted it."""

    settings: ProxySettings
    recorder: Recorder

    @property
    def awaits_workers(self) -> bool: ...
    def connected(self, target: Target) -> None: ...
    def try_again(self, exchange: "Exchange", *, refused: bool) -> None: ...
    def orphaned(self, exchange: "Exchange") -> None: ...
    def ended(self, exchange: "Exchange") -> None: ...
    def note_failure(self, exchange: "Exchange", cause: str) -> None: ...


@dataclass(eq=False, repr=False, slots=True)  # Slots take a sixth off a request's time in Python.
class Exchange(ABC):
    """Owns a request's place in the queue, or its slot and its link to a worker.

    The client's part ends with `abandon`. The slot is freed only by `end`, which comes later
    if the worker is still on the request. A subclass speaks the client's protocol.
    """

    client: ProxiedClient
    method: bytes
    host: bytes
    path: bytes
    fields: wire.HeaderFields
    pool: ExchangeOwner = field(init=False)
    """The pool that the request was routed to. Read this only once `is_started` is set."""
    via: bytes = wire.VIA_HTTP_11
    unsent: bytearray = field(default_factory=bytearray)
    arrived_at: float = 0.0
    second: int = 0
    """The second in which the request arrived, on the wall clock."""
    begun_at: float | None = None
    status: int = 0
    """The reply's status, or that of the proxy's own error if it cut the reply off."""
    was_answered: bool = False
    is_counted_as_tunnel: bool = False
    is_chunked: bool = False
    """The body's length is not known in advance."""
    upgrade: bytes | None = None
    expects_continue: bool = False
    trailers: Sequence[wire.Field] = ()
    deadline: float | None = None
    affinity_key: int | None = None
    is_inspected: bool = False
    """The body is being read in full, since it decides where the request goes."""
    is_received: bool = False
    """The whole request has come from the client."""
    is_sent: bool = False
    is_started: bool = False
    is_counted: bool = False
    is_tunnel: bool = False
    is_over: bool = False
    is_orphaned: bool = False
    """The client no longer waits for the reply, and the worker has yet to finish."""
    may_reuse: bool = True
    """The request may use an idle connection, which the worker could be closing at that moment."""
    has_reused: bool = False
    is_last_on_connection: bool = False
    worker_has_replied: bool = False
    """The worker has sent something, so it has certainly seen the request."""
    target: Target | None = None
    failed_at: Target | None = None
    upstream: WorkerLink | None = None
    timer: asyncio.TimerHandle | None = None
    _head: bytes = b""
    _sent: bytes | None = b""
    """The part of the body that a second try would have to repeat. None if there can be none."""
    _connecting: asyncio.Task[None] | None = None

    @abstractmethod
    def inform(self, status: int, reason: bytes, lines: list[bytes]) -> None:
        """Gathers a reply whose status is below 200."""

    @abstractmethod
    def answer(
        self, status: int, reason: bytes, lines: list[bytes], has_body: bool, has_length: bool
    ) -> None:
        """Gathers the reply's head. If the reply has a body, `conclude` must follow."""

    @abstractmethod
    def relay(self, data: bytes) -> None: ...
    @abstractmethod
    def conclude(self, trailers: Sequence[wire.Field]) -> None: ...

    @abstractmethod
    def deliver(self) -> None:
        """Sends the client what has been gathered, or drops it if the client's part is over."""

    @abstractmethod
    def cut_off(self) -> None:
        """Ends the client's part so that it cannot take half a reply for a whole one."""

    @abstractmethod
    def finish(self) -> None:
        """Ends the client's part after a whole reply."""

    def become_tunnel(self) -> None:
        raise NotImplementedError("only a request that asks for an upgrade gets one")

    def start(self, pool: ExchangeOwner) -> None:
        """Writes the head for this pool's workers."""
        settings, fields = pool.settings, self.fields
        lines = [
            b"%b %b HTTP/1.1\r\nHost: %b\r\n" % (self.method, self.path, self.host),
            *fields.lines,
            self.via,
        ]
        if settings.trust_forwarded:
            lines += wire.passed_on(fields.read, self.client.origin, self.host)
        else:
            lines += wire.forwarded(self.client.origin, self.host)
        if self.is_chunked:
            lines.append(b"Transfer-Encoding: chunked\r\n")
        if self.expects_continue:
            lines.append(b"Expect: 100-continue\r\n")
        if self.upgrade:
            lines.append(wire.upgrade_to(self.upgrade))
        length = fields.read.get(b"content-length")
        is_large = self.is_chunked or (length is not None and int(length) > MAX_BUFFERED)
        if (is_large or self.method not in _IDEMPOTENT) and settings.connection_reuse == "safe":
            self.may_reuse = False
            if not self.upgrade:
                self.is_last_on_connection = True
                lines.append(b"Connection: close\r\n")
        lines.append(b"\r\n")
        self._head = b"".join(lines)
        self.pool, self.is_started = pool, True

    def add(self, data: bytes) -> None:
        if not self.is_over:
            self.unsent += data

    @property
    def is_backed_up(self) -> bool:
        """Whether reading from the client must stop until the worker has caught up."""
        if self.upstream and self.upstream.is_full:
            return True
        return len(self.unsent) > MAX_BUFFERED and not self.is_inspected

    def begin(self, target: Target) -> None:
        """Sends the request to a worker at which it has just been given a slot."""
        self.target = target
        if self.timer:
            self._stop_timer()
        if self.is_counted:
            self.pool.recorder.began(self)
        link = target.reuse(self.may_reuse)
        self.has_reused = link is not None
        if link:
            self._attach(link)
            return
        target.connecting += 1
        target.dialled_at = self.client.now()
        self._connecting = asyncio.create_task(self._connect(target))
        self._connecting.add_done_callback(lambda _: self.pool.connected(target))

    def flush(self, head: bytes = b"") -> None:
        if (upstream := self.upstream) is None or self.is_sent or self.is_over:
            return
        body = self.unsent
        if body:
            self.unsent = bytearray()
            if (sent := self._sent) is not None:
                self._sent = sent + body if len(sent) + len(body) <= MAX_BUFFERED else None
        self.is_sent = self.is_received
        upstream.send(head, body, self.is_sent)

    def ask_for_body(self) -> None:
        if self.expects_continue and not self.worker_has_replied:
            self.expects_continue = False
            self.inform(100, b"Continue", [])
            self.deliver()

    def reply(self, status: int, body: str, content_type: str = TEXT) -> None:
        """Answers in place of the worker. A reply that has begun can only be cut off."""
        self.status = status
        if self.was_answered:
            self.cut_off()
            return
        lines, content = wire.own_reply(status, body, content_type)
        has_body = bool(content) and self.method != b"HEAD"
        self.answer(status, wire.phrase(status), lines, has_body, True)
        if has_body:
            self.relay(content)
            self.conclude(())
        self.deliver()
        self.finish()

    def apply_stream_timeout(self, quiet_for: int) -> None:
        if self.upstream and (limit := self.pool.settings.stream_timeout) and quiet_for > limit:
            self.reply(504, f"the worker sent nothing for {duration(limit)}\n")

    def abandon(self) -> None:
        """Ends the client's part: nothing more is sent to it, or read from it."""
        if self.is_over:
            return
        self.is_over = True
        if self.unsent:
            self.unsent.clear()
        if self._connecting:
            self._connecting.cancel()
        if self.timer:
            self._stop_timer()
        upstream = self.upstream
        is_with_worker = upstream is not None and upstream.exchange is self and not self.is_tunnel
        if upstream and is_with_worker and self.pool.awaits_workers:
            self.is_orphaned = True
            self.pool.orphaned(self)
            upstream.wait_for_the_end()
        else:
            self.end()

    def end(self) -> None:
        """Gives back the request's slot, or its place in the queue."""
        if self.upstream and self.upstream.exchange is self:
            self.upstream.close()
        self.upstream = None
        if self.is_started:
            self.pool.ended(self)

    def broken(self, cause: str, *, is_unseen: bool = False) -> None:
        """The link failed. Unless the worker said otherwise, it may have begun the request."""
        self.upstream = None
        self._stop_timer()
        may_repeat = is_unseen or self.method in _IDEMPOTENT
        if self.worker_has_replied or self._sent is None or not may_repeat:
            self.pool.note_failure(self, cause)
            self.reply(502, f"{cause}\n")
            return
        # There is only one more try, since the request itself may be what kills workers. It gets a
        # new connection, so that it cannot fail for meeting another that is being closed.
        self.unsent[:0] = self._sent
        self._sent, self.is_sent, self.may_reuse = None, False, False
        self.pool.try_again(self, refused=False)
        self.client.apply_backpressure()

    async def _connect(self, target: Target) -> None:
        try:
            link = await _dial(target)
        except OSError:
            # Nothing was sent, so any request can go elsewhere.
            self._connecting = None
            self.pool.try_again(self, refused=True)
        else:
            self._connecting = None
            self._attach(link)

    def _attach(self, link: WorkerLink) -> None:
        self.upstream, link.exchange = link, self
        client = self.client
        client.quiet_for = 0
        if self.expects_continue:
            self.timer = asyncio.get_running_loop().call_later(_CONTINUE_AFTER, self.ask_for_body)
        if client.is_full:
            link.pause_reading()
        self.flush(self._head)
        if client.is_paused:
            client.apply_backpressure()

    def _stop_timer(self) -> None:
        if self.timer:
            self.timer.cancel()
            self.timer = None


async def _dial(target: Target) -> WorkerLink:
    for timeout in _CONNECT_TIMEOUTS:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await target.dial()
    raise TimeoutError
