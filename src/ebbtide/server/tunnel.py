"""A follower's port for KEDA. Its bytes go to the leader as they are, TLS and all."""

import asyncio
import contextlib
import socket

from ebbtide.model.address import Address


class Tunnel:
    def __init__(self) -> None:
        self._target: Address | None = None
        self._server: asyncio.Server | None = None
        self._ends: set[asyncio.StreamWriter] = set()

    async def open(self, listener: socket.socket) -> None:
        self._server = await asyncio.start_server(self._join, sock=listener)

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
            if (target := self._target) is None:
                return
            async with asyncio.timeout(1):
                replies, far = await asyncio.open_connection(*target)
            with contextlib.closing(far):
                if target == self._target:
                    self._ends |= {near, far}
                    await asyncio.gather(_pour(reader, far), _pour(replies, near))
                    self._ends -= {near, far}


async def _pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
