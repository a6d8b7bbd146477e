"""A worker as the proxy sees it."""

import asyncio
import math

from ebbtide.proxy.affinity import digest
from ebbtide.proxy.http2.worker import WorkerConnection
from ebbtide.proxy.roles import WorkerLink
from ebbtide.proxy.upstream import Upstream


class Target:
    """Owns a worker's slots, its load, and the connections that another request could use."""

    def __init__(self, name: str, host: str, port: int, speaks_http2: bool) -> None:
        self.name = name
        self.host = host
        self.port = port
        self.speaks_http2 = speaks_http2
        self.seed = digest(name.encode())
        self.slots = 0
        self.load = 0
        self.connecting = 0
        self.dialled_at = 0.0
        self.cooling = False
        self.idle: dict[Upstream, None] = {}
        """Open HTTP/1.1 connections, the freshest last."""
        self.multiplexed: list[WorkerConnection] = []
        """The HTTP/2 connections that may take new streams."""

    def reuse(self, may_reuse: bool) -> WorkerLink | None:
        """A link on an open connection. Only HTTP/2 can tell that a request was never seen."""
        if self.speaks_http2:
            return next((each.open_stream() for each in self.multiplexed if each.has_room), None)
        if may_reuse:
            while self.idle:
                upstream, _ = self.idle.popitem()
                if not upstream.transport.is_closing():
                    return upstream
        elif self.idle and self.load == 1:
            # A server with one thread would wait on its idle connection, and accept no other.
            next(iter(self.idle)).close()
        return None

    async def dial(self) -> WorkerLink:
        """A link on a new connection. Raises `OSError`."""
        transport, made = await asyncio.get_running_loop().create_connection(
            lambda: WorkerConnection(self.multiplexed) if self.speaks_http2 else Upstream(self),
            self.host,
            self.port,
        )
        if transport.is_closing():
            raise ConnectionResetError
        return made.open_stream() if isinstance(made, WorkerConnection) else made

    def close_idle(self, since: float = math.inf) -> None:
        """Closes the connections that have had no request since this time."""
        for upstream in [each for each in self.idle if each.idle_since < since]:
            upstream.close()
        for connection in [each for each in self.multiplexed if each.idle_since < since]:
            if not connection.streams:
                connection.retire()
