"""Telling a client that has left from one that has only finished sending."""

import asyncio

from ebbtide.proxy import sockets

_FIRST_BYTE = b"H"
"""Every reply begins with this, so it can be sent before the reply is known."""
_SILENCE = 0.5
"""How long a reply that has begun may be silent before its half-closed client counts as gone."""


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
        if sockets.has(self._transport, sockets.RESET):
            self._transport.abort()
