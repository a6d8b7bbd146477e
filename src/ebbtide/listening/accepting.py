"""Accepting connections, without letting clients use up the process's descriptors.

asyncio's own server accepts until there are none left, and then no worker can be started. Here each
port has a room of a fixed size. When it is full, those who have kept us waiting longest make way.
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
from typing import ClassVar, NamedTuple
from weakref import WeakSet

from ebbtide.listening.limits import SHARE_OF_ALL_PORTS, descriptors
from ebbtide.model.errors import describe

log = logging.getLogger(__name__)

_GRACE = 0.25
"""Nobody makes way sooner, since their request may be about to arrive."""
HANDSHAKE_TIMEOUT = 10.0
_AT_ONCE = 128
_PAUSE = 0.02
_WARNING_INTERVAL = 60.0


class Idleness(NamedTuple):
    """The lowest makes way first."""

    has_standing: bool
    """It has shown a token, or has a request under way."""
    since: float


class Guest(asyncio.Protocol, ABC):
    @abstractmethod
    def idleness(self) -> Idleness | None:
        """None unless we are waiting for the client."""


def abort(transport: asyncio.Transport) -> None:
    with contextlib.suppress(AttributeError):  # A TLS transport that has been closed twice.
        transport.abort()


class Room:
    _all: ClassVar[WeakSet["Room"]] = WeakSet()

    def __init__(self, name: str, share: float, cost: int = 1) -> None:
        """It may use that share of the descriptors, and each connection takes `cost` of them."""
        self.name = name
        self.lines: set[_Line] = set()
        self.left_behind = 0
        """Descriptors that are still open on behalf of connections that have gone."""
        self._share = share
        self._cost = cost
        self._looked_at = self._warned_at = -_WARNING_INTERVAL
        self._all.add(self)

    def vacancies(self) -> int:
        allowed = descriptors()
        own = allowed * self._share - self._used()
        used = sum(room._used() for room in self._all)
        return int(min(own, allowed * SHARE_OF_ALL_PORTS - used) // self._cost)

    def make_way(self, now: float, *, spare_those_with_standing: bool = False) -> None:
        if now < self._looked_at + _PAUSE:
            return
        self._looked_at = now
        self.warn(f"has {len(self.lines)} connections, so idle ones are closed and new ones wait")
        idle = [
            (idleness, line)
            for line in self.lines
            if (idleness := line.idleness()) and idleness.since < now - _GRACE
            if not (spare_those_with_standing and idleness.has_standing)
        ]
        enough = min(_AT_ONCE, len(self.lines) // 4 + 1)
        chosen = heapq.nsmallest(enough, idle, key=lambda pair: pair[0])
        for idleness, line in chosen:
            if idleness.has_standing == chosen[0][0].has_standing:
                line.drop()

    def warn(self, trouble: str) -> None:
        if (now := time.monotonic()) > self._warned_at + _WARNING_INTERVAL:
            self._warned_at = now
            log.warning("%s %s", self.name, trouble)

    def _used(self) -> int:
        return len(self.lines) * self._cost + self.left_behind


class _Line(socket.socket):
    """It counts from before any TLS handshake until its descriptor is closed."""

    __slots__ = ("_accepted_at", "_made", "_opening", "_room")

    def serve(self, room: Room, guest: Callable[[], Guest], tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()
        self._room, self._accepted_at = room, loop.time()
        self._made: tuple[asyncio.Transport, Guest] | None = None
        room.lines.add(self)
        self._opening = loop.create_task(self._open(guest, tls))

    def idleness(self) -> Idleness | None:
        return self._made[1].idleness() if self._made else Idleness(False, self._accepted_at)

    def drop(self) -> None:
        if self._made:
            abort(self._made[0])
        else:
            with contextlib.suppress(OSError):
                self.shutdown(socket.SHUT_RDWR)  # The handshake then fails.

    def close(self) -> None:
        self._room.lines.discard(self)
        self._made = None
        super().close()

    async def _open(self, guest: Callable[[], Guest], tls: ssl.SSLContext | None) -> None:
        patience = HANDSHAKE_TIMEOUT if tls else None
        try:
            made = await asyncio.get_running_loop().connect_accepted_socket(
                guest, self, ssl=tls, ssl_handshake_timeout=patience
            )
        except OSError:  # The transport closes the socket.
            return
        if self.fileno() >= 0:
            self._made = made


class Acceptor:
    def __init__(
        self,
        listeners: Iterable[socket.socket],
        room: Room,
        guest: Callable[[], Guest],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """The sockets are listening, and are now its own."""
        self._loop = asyncio.get_running_loop()
        self._listeners = list(listeners)
        self._room = room
        self._guest = guest
        self._tls = tls
        self._resume()

    def close(self) -> None:
        """Connections that are open carry on."""
        while self._listeners:
            with self._listeners.pop() as listener:
                self._loop.remove_reader(listener.fileno())

    def _resume(self) -> None:
        for listener in self._listeners:
            listener.setblocking(False)
            self._loop.add_reader(listener.fileno(), self._accept, listener)

    def _pause(self) -> None:
        """Clients wait in the system's queue meanwhile."""
        for listener in self._listeners:
            self._loop.remove_reader(listener.fileno())
        self._loop.call_later(_PAUSE, self._resume)

    def _accept(self, listener: socket.socket) -> None:
        if (vacancies := self._room.vacancies()) <= 0:
            self._room.make_way(self._loop.time())
            self._pause()
        for _ in range(min(vacancies, _AT_ONCE)):
            try:
                accepted, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                self._room.warn(f"cannot accept connections: {describe(error)}")
                self._pause()
                return
            # Only if it is told the protocol does asyncio turn off Nagle's algorithm.
            line = _Line(accepted.family, accepted.type, socket.IPPROTO_TCP, accepted.detach())
            line.serve(self._room, self._guest, self._tls)
