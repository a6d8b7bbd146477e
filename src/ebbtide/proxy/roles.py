"""What the two ends of a request need of each other. Each end may speak HTTP/1.1 or HTTP/2."""

from collections.abc import Callable, Sequence
from typing import Protocol

from ebbtide.proxy.wire import Field, RequestOrigin


class ProxiedClient(Protocol):
    """Where a request came from: an HTTP/1.1 connection, or one stream of an HTTP/2 connection."""

    origin: RequestOrigin
    now: Callable[[], float]
    is_full: bool
    """The client has yet to read what it was sent."""
    is_paused: bool
    quiet_for: int

    def apply_backpressure(self) -> None:
        """Reads from the client only as fast as the worker does."""


class ProxiedRequest(Protocol):
    """`Exchange` implements this.

    A reply is passed on with `inform`, `answer`, `relay` and `conclude`, which only gather. Then
    `deliver` sends what they gathered.
    """

    method: bytes
    upgrade: bytes | None
    trailers: Sequence[Field]
    deadline: float | None
    is_chunked: bool
    is_received: bool
    is_sent: bool
    is_tunnel: bool
    is_orphaned: bool
    is_last_on_connection: bool
    worker_has_replied: bool

    @property
    def client(self) -> ProxiedClient: ...
    def inform(self, status: int, reason: bytes, lines: list[bytes]) -> None: ...
    def answer(
        self, status: int, reason: bytes, lines: list[bytes], has_body: bool, has_length: bool
    ) -> None: ...
    def relay(self, data: bytes) -> None: ...
    def conclude(self, trailers: Sequence[Field]) -> None: ...
    def deliver(self) -> None: ...
    def reply(self, status: int, body: str) -> None: ...
    def become_tunnel(self) -> None: ...
    def finish(self) -> None: ...
    def end(self) -> None: ...
    def broken(self, cause: str, *, is_unseen: bool = False) -> None: ...


class WorkerLink(Protocol):
    """What carries a request to a worker: an HTTP/1.1 connection, or an HTTP/2 stream."""

    exchange: ProxiedRequest | None
    is_full: bool
    """The worker has yet to read what it was sent."""

    def send(self, head: bytes, body: bytes | bytearray, is_last: bool) -> None:
        """Sends a part of the request. The first part has the head, in the form of HTTP/1.1."""

    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...

    def wait_for_the_end(self) -> None:
        """The client has left. Calls the exchange's `end` once the worker is done."""

    def close(self) -> None: ...
