"""Where a proxy's listening sockets come from."""

import asyncio
import contextlib
import socket
from dataclasses import dataclass
from typing import Protocol

from ebbtide.model.address import Address
from ebbtide.model.errors import describe

_BACKLOG = 4096


class Binding(Protocol):
    def address(self, listen: Address) -> Address:
        """Where this process serves a pool that has this `listen`."""

    async def open(self, address: Address) -> list[socket.socket]:
        """Listening sockets, which the caller must close. Raises `OSError`."""


@dataclass(frozen=True, slots=True)
class OwnBinding:
    """The process binds its own sockets, perhaps at another host or port than the pool's."""

    host: str | None = None
    port: int | None = None
    share_port: bool = False

    def address(self, listen: Address) -> Address:
        return Address(self.host or listen.host, listen.port if self.port is None else self.port)

    async def open(self, address: Address) -> list[socket.socket]:
        """Opens a socket for each address that the host has."""
        try:
            server = await asyncio.get_running_loop().create_server(
                asyncio.Protocol, *address, reuse_port=self.share_port, start_serving=False
            )
        except UnicodeError as error:  # The host is no valid name.
            raise OSError(describe(error)) from None
        with contextlib.closing(server), contextlib.ExitStack() as undo:
            sockets = [undo.enter_context(each.dup()) for each in server.sockets]
            for each in sockets:
                each.listen(_BACKLOG)
            undo.pop_all()
        return sockets


def cannot_listen(address: Address, error: OSError) -> str:
    return f"the proxy cannot listen on {address}: {describe(error).rpartition(': ')[2]}"
