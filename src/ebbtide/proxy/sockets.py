"""What the proxy needs of a TCP connection, and asyncio's transports do not offer."""

import asyncio
import contextlib
import select
import socket
import struct

RESET = select.POLLHUP | select.POLLERR
HALF_CLOSED: int = getattr(select, "POLLRDHUP", 0)
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_NO_LINGER = struct.pack("ii", 1, 0)
_FIRST_BYTE = b"H"
"""Every reply begins with this, so it can be sent before the reply is known."""
_SILENCE = 0.5
"""How long a reply that has begun may be silent before its half-closed client counts as gone."""


def keep_alive(line: socket.socket) -> None:
    """Has the system find a peer that vanishes during a long silence."""
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def has(transport: asyncio.Transport, events: int) -> bool:
    """Polls a connection. While nobody reads from it, nothing else would report its end."""
    poll = select.poll()
    with contextlib.suppress(OSError, ValueError, AttributeError):
        poll.register(transport.get_extra_info("socket").fileno(), events)
    return bool(poll.poll(0))


def reset(transport: asyncio.Transport) -> None:
    """Ends a connection so that the peer sees an error, and not a plain end of the data."""
    with contextlib.suppress(OSError, AttributeError):
        line = transport.get_extra_info("socket")
        line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
    transport.abort()


class HalfClosed:
    """Owns the writes to a client that sends no more, and aborts its connection if it has left.

    Both sorts of client send the same FIN. They differ only once they are sent something, because
    a client that has left answers with a reset.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._sent_ahead = 0
        self._has_written = False

    def write(self, data: bytes) -> None:
        self._transport.write(data[self._sent_ahead :])
        self._sent_ahead, self._has_written = 0, True

    def probe(self) -> None:
        """Tests the client before any reply has begun, by sending the reply's first byte early."""
        if not self._sent_ahead:
            self._transport.write(_FIRST_BYTE)
            self._sent_ahead = len(_FIRST_BYTE)
        self.check()

    def expect_more(self) -> None:
        """Tests the client in the middle of a reply, where only the worker has bytes to send."""

        def give_up() -> None:
            if not (self._has_written or self._transport.get_write_buffer_size()):
                self._transport.abort()

        asyncio.get_running_loop().call_later(_SILENCE, give_up)

    def check(self) -> None:
        if has(self._transport, RESET):
            self._transport.abort()
