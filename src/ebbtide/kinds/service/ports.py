"""The services' listening sockets, which the controller binds and hands to its proxies."""

import socket
from dataclasses import dataclass, field

from ebbtide.model.address import Address
from ebbtide.proxy.binding import OwnBinding, cannot_listen
from ebbtide.proxy.channel import close_all


@dataclass(slots=True)
class PoolSockets:
    address: Address | None = None
    """Where the sockets are. Its port is the real one, if the pool has asked for any."""
    sockets: list[socket.socket] = field(default_factory=list)
    problem: str | None = None


class ServicePorts:
    """Owns each pool's listening sockets. Pools with one `listen` have copies of the same ones.

    While a socket is open here, clients wait in its queue for a proxy that is being replaced.
    """

    def __init__(self) -> None:
        self.of: dict[str, PoolSockets] = {}

    def adopt(self, pool: str, listen: str | None, sockets: list[socket.socket]) -> None:
        if listen and sockets and pool not in self.of:
            self.of[pool] = PoolSockets(Address.parse(listen), sockets)
        else:
            close_all(sockets)

    async def bind(self, pool: str, wanted: Address) -> None:
        """If that fails, the pool has a `problem`, and keeps any sockets on another port."""
        own = self.of.setdefault(pool, PoolSockets())
        if own.address and own.sockets:
            if own.address.host == wanted.host and wanted.port in (0, own.address.port):
                own.problem = None
                return
            if own.address.port == wanted.port:  # The old socket would block the new one.
                close_all(own.sockets)
                own.address, own.sockets = wanted, []
        same = (each.sockets for each in self.of.values() if each.address == wanted)
        try:
            sockets = [each.dup() for each in next(filter(None, same), ())]
            sockets = sockets or await OwnBinding().open(wanted)
        except OSError as error:
            own.problem = cannot_listen(wanted, error)
        else:
            close_all(own.sockets)
            own.address = Address(wanted.host, sockets[0].getsockname()[1])
            own.sockets, own.problem = sockets, None

    def close(self, pool: str) -> None:
        close_all(self.of.pop(pool, PoolSockets()).sockets)
