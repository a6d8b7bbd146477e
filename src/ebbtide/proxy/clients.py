"""What a port and its clients' connections need of each other, whichever protocol they speak."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol

from ebbtide.listening.accepting import Connection, ConnectionLimit
from ebbtide.proxy.exchange import Exchange

IDLE_TIMEOUT = 75
"""The limit for a client that stops sending or reading. Above a load balancer's usual 60 s."""
STALLED = 3
"""Seconds without progress, after which a request may have to make way for another client."""
LINGER = 2
"""Closing on unread input resets the connection, which can destroy a reply still on its way."""


class ClientOwner(Protocol):
    """What a client's connection needs of the `Port` that accepted it."""

    is_closing: bool
    now: Callable[[], float]
    limit: ConnectionLimit

    def admit(self, exchange: Exchange) -> bool: ...
    def client_came(self, client: "ClientConnection") -> None: ...
    def client_left(self, client: "ClientConnection") -> None: ...


class ClientConnection(Connection):
    """What a `Port` needs of a client's connection."""

    transport: asyncio.Transport

    @abstractmethod
    def requests(self) -> list[Exchange]:
        """The requests that the client still waits for."""

    @abstractmethod
    def sweep(self) -> None:
        """Applies the timeouts. Called once a second."""

    @abstractmethod
    def wind_down(self, *, at_once: bool) -> None:
        """The port is closing. Unless `at_once`, a request that is on its way is still served."""
