"""One address at which this process takes requests, for one pool or for several."""

import asyncio
from typing import ClassVar, Protocol, Self
from weakref import WeakValueDictionary

from ebbtide.listening.accepting import abort
from ebbtide.model.address import Address
from ebbtide.model.clock import Clock
from ebbtide.model.route import Entrance
from ebbtide.proxy.binding import Binding
from ebbtide.proxy.clients import ClientConnection
from ebbtide.proxy.dispatcher import Destination, Dispatcher
from ebbtide.proxy.downstream import Downstream
from ebbtide.proxy.listener import Listener

_SWEEP_INTERVAL = 1.0


class PortMember(Destination, Protocol):
    """What a port needs of a `PoolProxy`."""

    name: str
    binding: Binding
    is_closing: bool

    @property
    def is_leaving(self) -> bool: ...
    def report_soon(self) -> None: ...


class Port:
    """Owns a listener, the clients that it accepted, and the list of the pools that share it.

    The controller refuses routes that are ambiguous. They can still meet here, since pools change
    one at a time. The later one then gets no requests until the other has changed or gone. A pool
    that is only finishing its requests gives up its route to one that wants it, as in a rename.
    """

    _shared: ClassVar[WeakValueDictionary[tuple[object, Address], "Port"]] = WeakValueDictionary()

    def __init__(self, first: PortMember, clock: Clock) -> None:
        self._loop = asyncio.get_running_loop()
        self.now = self._loop.time
        self.clients: set[ClientConnection] = set()
        self.is_closing = False
        self._address: Address | None = None
        self._members: dict[PortMember, Entrance] = {}
        self._refused: dict[PortMember, str] = {}
        self._dispatcher = Dispatcher()
        self.admit = self._dispatcher.admit
        self._listener = Listener(
            first.name, clock, first.binding, lambda: Downstream(self), self._changed
        )
        self.limit = self._listener.limit
        self.finish_handshakes = self._listener.finish_handshakes
        self._sweeper: asyncio.TimerHandle | None = None
        self._is_empty = asyncio.Event()

    @classmethod
    def find(cls, pool: PortMember, clock: Clock, current: Self | None) -> "Port":
        """The port for the pool's settings. A pool that shares with none keeps its `Port`."""
        address = _entrance(pool).address
        if shared := cls._shared.get((asyncio.get_running_loop(), address)):
            return shared
        is_alone = current is not None and current._members.keys() == {pool}
        port = current if current and is_alone else cls(pool, clock)
        port._register(address)
        return port

    def url(self, pool: PortMember) -> str | None:
        return self._listener.url if pool in self._members and pool not in self._refused else None

    def problem(self, pool: PortMember) -> str | None:
        return self._refused.get(pool) or self._listener.problem

    @property
    def is_needed(self) -> bool:
        return not all(pool.is_closing for pool in self._members)

    async def join(self, pool: PortMember) -> None:
        """Adds the pool, or takes note of its new settings."""
        if (entrance := _entrance(pool)) != self._members.get(pool):
            self._members[pool], self._refused[pool] = entrance, ""
            await self._settle()

    async def leave(self, pool: PortMember) -> None:
        self._members.pop(pool, None)
        self._refused.pop(pool, None)
        await self._settle()
        if not self._members:
            await self.stop(at_once=False)

    def review_routes(self) -> None:
        """Serves each refused pool whose route no longer clashes with that of a pool that stays."""
        served = {pool: each for pool, each in self._members.items() if pool not in self._refused}
        for pool in list(self._refused):
            entrance = self._members[pool]
            clashes = {
                other: clash
                for other, theirs in served.items()
                if (clash := entrance.clash({other.name: theirs}))
            }
            firm = [clash for other, clash in clashes.items() if not other.is_leaving]
            if firm or (clashes and pool.is_leaving):
                self._refused[pool] = f"it {firm[0]}" if firm and not pool.is_leaving else ""
            else:
                for other in clashes:
                    del served[other]
                    self._refused[other] = ""
                del self._refused[pool]
                served[pool] = entrance
            pool.report_soon()
        self._dispatcher.follow({pool: entrance.route for pool, entrance in served.items()})

    async def stop(self, *, at_once: bool) -> None:
        """Takes no more connections. The routes stay, for the clients that are still there."""
        self.is_closing = True
        self._register(None)
        await self._listener.close()
        for client in list(self.clients):
            client.wind_down(at_once=at_once)

    async def until_empty(self) -> None:
        while self.clients:
            self._is_empty.clear()
            await self._is_empty.wait()

    def drop_clients(self) -> None:
        for client in list(self.clients):
            abort(client.transport)

    def client_came(self, client: ClientConnection) -> None:
        self.clients.add(client)
        self._sweeper = self._sweeper or self._loop.call_later(_SWEEP_INTERVAL, self._sweep)

    def client_left(self, client: ClientConnection) -> None:
        self.clients.discard(client)
        if not self.clients:
            self._is_empty.set()

    def _register(self, address: Address | None) -> None:
        if self._address:
            self._shared.pop((self._loop, self._address), None)
        self._address = address
        if address and address.port:  # Each pool that asks for port 0 gets a port of its own.
            self._shared[self._loop, address] = self

    async def _settle(self) -> None:
        self.review_routes()
        if first := next((pool for pool in self._members if pool not in self._refused), None):
            self._listener.binding = first.binding
            await self._listener.follow(first.settings)

    def _changed(self) -> None:
        for pool in self._members:
            pool.report_soon()

    def _sweep(self) -> None:
        self._sweeper = (
            self._loop.call_later(_SWEEP_INTERVAL, self._sweep) if self.clients else None
        )
        self._dispatcher.forget_sent_bodies()
        for client in list(self.clients):
            client.sweep()


def _entrance(pool: PortMember) -> Entrance:
    settings = pool.settings
    address = pool.binding.address(Address.parse(settings.listen))
    return Entrance(address, settings.tls, settings.route)
