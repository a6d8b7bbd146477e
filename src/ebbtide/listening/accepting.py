"""Accepting connections, without letting clients use up the process's descriptors.

asyncio's own server accepts until there are none left, and then no worker can be started. Here each
port has a limit. At the limit, the connections that have been idle longest are closed.
"""

import asyncio
import contextlib
import heapq
import logging
import socket
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple
from weakref import WeakSet

from ebbtide.listening.limits import SHARE_OF_ALL_PORTS, descriptors
from ebbtide.model.errors import describe

log = logging.getLogger(__name__)

_GRACE = 0.25
"""No connection is closed sooner than this, since its request may be about to arrive."""
HANDSHAKE_TIMEOUT = 10.0
_HANDSHAKE = b"\x16"
"""The first byte that a TLS client sends. No HTTP request begins with it."""
_BATCH = 128
_PAUSE = 0.02
_WARNING_INTERVAL = 60.0


class Idleness(NamedTuple):
    """How long a connection has been idle. The one that sorts lowest is closed first."""

    is_active: bool
    """Whether the client has shown a token, or has a request under way."""
    since: float


@dataclass(slots=True)
class OptionalTls:
    """TLS for the clients that ask for it, on a port that also serves plain connections."""

    context: ssl.SSLContext | None = None
    """The context may be set while the port is open."""


Tls = ssl.SSLContext | OptionalTls | None


class Connection(asyncio.Protocol, ABC):
    @abstractmethod
    def idleness(self) -> Idleness | None:
        """How long we have been waiting for the client, or None if we are not."""


def abort(transport: asyncio.Transport) -> None:
    with contextlib.suppress(AttributeError):  # A TLS transport raises this if closed twice.
        transport.abort()


class ConnectionLimit:
    """Owns the accepted sockets of a port, and keeps them within its share of the descriptors."""

    _all: ClassVar[WeakSet["ConnectionLimit"]] = WeakSet()

    def __init__(self, name: str, share: float, cost: int = 1) -> None:
        """`share` is a fraction of all descriptors, and each connection takes `cost` of them."""
        self.name = name
        self.sockets: set[_AcceptedSocket] = set()
        self.left_behind = 0
        """Descriptors that are still open on behalf of connections that have gone."""
        self.streams = 0
        """The requests on HTTP/2 connections, each of which may need a descriptor."""
        self._share = share
        self._cost = cost
        self._looked_at = self._warned_at = -_WARNING_INTERVAL
        self._all.add(self)

    def free_slots(self) -> int:
        allowed = descriptors()
        own = allowed * self._share - self._used()
        used = sum(limit._used() for limit in self._all)
        return int(min(own, allowed * SHARE_OF_ALL_PORTS - used) // self._cost)

    def close_idle(self, now: float, *, spare_active: bool = False) -> None:
        if now < self._looked_at + _PAUSE:
            return
        self._looked_at = now
        self.warn(f"has {len(self.sockets)} connections, so idle ones are closed and new ones wait")
        idle = [
            (idleness, sock)
            for sock in self.sockets
            if (idleness := sock.idleness()) and idleness.since < now - _GRACE
            if not (spare_active and idleness.is_active)
        ]
        enough = min(_BATCH, len(self.sockets) // 4 + 1)
        chosen = heapq.nsmallest(enough, idle, key=lambda pair: pair[0])
        for idleness, sock in chosen:
            if idleness.is_active == chosen[0][0].is_active:
                sock.drop()

    def warn(self, trouble: str) -> None:
        if (now := time.monotonic()) > self._warned_at + _WARNING_INTERVAL:
            self._warned_at = now
            log.warning("%s %s", self.name, trouble)

    def _used(self) -> int:
        return len(self.sockets) * self._cost + self.left_behind + self.streams


class _AcceptedSocket(socket.socket):
    """A socket that counts against its limit from before the TLS handshake until it is closed."""

    __slots__ = ("_accepted_at", "_limit", "_made", "opening")

    def serve(self, limit: ConnectionLimit, connection: Callable[[], Connection], tls: Tls) -> None:
        loop = asyncio.get_running_loop()
        self._limit, self._accepted_at = limit, loop.time()
        self._made: tuple[asyncio.Transport, Connection] | None = None
        limit.sockets.add(self)
        self.opening = loop.create_task(self._open(connection, tls))

    def idleness(self) -> Idleness | None:
        return self._made[1].idleness() if self._made else Idleness(False, self._accepted_at)

    def drop(self) -> None:
        if self._made:
            abort(self._made[0])
        else:
            with contextlib.suppress(OSError):
                self.shutdown(socket.SHUT_RDWR)  # The handshake then fails.

    def close(self) -> None:
        self._limit.sockets.discard(self)
        self._made = None
        super().close()

    def detach(self) -> int:
        """uvloop calls this in place of `close`, and closes the descriptor itself."""
        self._limit.sockets.discard(self)
        self._made = None
        return super().detach()

    async def _open(self, connection: Callable[[], Connection], tls: Tls) -> None:
        if isinstance(tls, OptionalTls):
            tls = tls.context if tls.context and await self._asks_for_tls() else None
        try:
            made = await asyncio.get_running_loop().connect_accepted_socket(
                connection, self, ssl=tls, ssl_handshake_timeout=HANDSHAKE_TIMEOUT if tls else None
            )
        except OSError:  # The transport closes the socket.
            return
        if self.fileno() >= 0:
            self._made = made

    async def _asks_for_tls(self) -> bool:
        """Looks at the first byte without taking it. A silent client counts as a plain one."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.fileno(), readable.set)
        try:
            await asyncio.wait_for(readable.wait(), HANDSHAKE_TIMEOUT)
            return self.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) == _HANDSHAKE
        except OSError:  # This includes the timeout.
            return False
        finally:
            loop.remove_reader(self.fileno())


class Acceptor:
    """Owns some listening sockets, and accepts from them while their limit has free slots."""

    def __init__(
        self,
        listeners: Iterable[socket.socket],
        limit: ConnectionLimit,
        connection: Callable[[], Connection],
        tls: Tls = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._listeners = list(listeners)
        self._limit = limit
        self._connection = connection
        self._tls = tls
        self.opening: set[asyncio.Task[None]] = set()
        """A task for each accepted socket that is no connection yet, as during a TLS handshake."""
        self._resume()

    def close(self) -> None:
        """Stops listening. Open connections carry on."""
        while self._listeners:
            with self._listeners.pop() as listener:
                self._loop.remove_reader(listener.fileno())

    def _resume(self) -> None:
        for listener in self._listeners:
            listener.setblocking(False)
            self._loop.add_reader(listener.fileno(), self._accept, listener)

    def _pause(self) -> None:
        """Stops accepting for a moment. Clients wait in the system's queue meanwhile."""
        for listener in self._listeners:
            self._loop.remove_reader(listener.fileno())
        self._loop.call_later(_PAUSE, self._resume)

    def _accept(self, listener: socket.socket) -> None:
        if (free_slots := self._limit.free_slots()) <= 0:
            self._limit.close_idle(self._loop.time())
            self._pause()
        for _ in range(min(free_slots, _BATCH)):
            try:
                accepted, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                self._limit.warn(f"cannot accept connections: {describe(error)}")
                self._pause()
                return
            # asyncio turns off Nagle's algorithm only if the socket names its protocol.
            sock = _AcceptedSocket(
                accepted.family, accepted.type, socket.IPPROTO_TCP, accepted.detach()
            )
            sock.serve(self._limit, self._connection, self._tls)
            self.opening.add(sock.opening)
            sock.opening.add_done_callback(self.opening.discard)
