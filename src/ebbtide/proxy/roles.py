"""What a connection to a worker needs of the request that it carries, and of its client."""

import asyncio
from collections.abc import Callable
from typing import Protocol


class ProxiedClient(Protocol):
    """`Downstream` implements this."""

    transport: asyncio.Transport
    write: Callable[[bytes], None]
    now: Callable[[], float]
    is_full: bool
    quiet_for: int

    def regulate(self) -> None: ...
    def become_tunnel(self) -> None: ...


class ProxiedRequest(Protocol):
    """`Exchange` implements this."""

    method: bytes
    status: int
    upgrade: bytes | None
    is_http_11: bool
    is_received: bool
    is_tunnel: bool
    is_orphaned: bool
    is_last_on_connection: bool
    worker_has_replied: bool
    was_answered: bool
    chunks_reply: bool

    @property
    def client(self) -> ProxiedClient: ...
    @property
    def is_sent(self) -> bool: ...
    def framing(self, *, length_is_known: bool) -> bytes: ...
    def finish(self) -> None: ...
    def end(self) -> None: ...
    def broken(self, cause: str) -> None: ...
