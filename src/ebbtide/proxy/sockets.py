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
