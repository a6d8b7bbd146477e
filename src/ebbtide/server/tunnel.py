"""A follower's port for KEDA or the guard. Its bytes go to the leader as they are, with TLS."""

import asyncio
import contextlib
import socket

from ebbtide.listening import limits
from ebbtide.listening.accepting import Acceptor, Connection, ConnectionLimit, Idleness
from ebbtide.model.address import Address

_RETRY_INTERVAL = 0.05

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _End(asyncio.StreamReaderProtocol, Connection):
    """A client's connection. The leader closes unused ones, so only a silent one is idle here."""

    _silent_since: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._silent_since = asyncio.get_running_loop().time()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._silent_since = None
        super().data_received(data)

    def idleness(self) -> Idleness | None:
        return None if self._silent_since is None else Idleness(False, self._silent_since)


class Tunnel:
    """Owns one of a follower's ports, and the connections that it relays to the leader."""

    def __init__(self, name: str, leader_timeout: float = 0.0) -> None:
        """A connection waits up to `leader_timeout` for a leader that answers."""
        self._name = name
        self._leader_timeout = leader_timeout
        self._target: Address | None = None
        self._server: Acceptor | None = None
        self._ends: set[asyncio.StreamWriter] = set()

    async def open(self, listener: socket.socket) -> None:
        limit = ConnectionLimit(self._name, 2 * limits.SHARE_OF_KEDA, cost=2)
        self._server = Acceptor([listener], limit, lambda: _End(asyncio.StreamReader(), self._join))

    def follow(self, target: Address | None) -> None:
        if target != self._target:
            self._target = target
            for end in self._ends:
                end.transport.abort()

    def close(self) -> None:
        self.follow(None)
        if self._server:
            self._server.close()

    async def _join(self, reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        with contextlib.closing(near), contextlib.suppress(OSError, asyncio.CancelledError):
            if (streams := await self._connect()) is None:
                return
            replies, far = streams
            with contextlib.closing(far):
                self._ends |= {near, far}
                await asyncio.gather(_pour(reader, far), _pour(replies, near))
                self._ends -= {near, far}

    async def _connect(self) -> _Streams | None:
        now = asyncio.get_running_loop().time
        deadline = now() + self._leader_timeout
        while True:
            if target := self._target:
                with contextlib.suppress(OSError):
                    streams = await asyncio.wait_for(asyncio.open_connection(*target), 1)
                    if target == self._target:
                        return streams
                    streams[1].close()
            if now() >= deadline:
                return None
            await asyncio.sleep(_RETRY_INTERVAL)


async def _pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
