"""Where the guard is served, for the backend that must tell Kubernetes."""

from typing import NamedTuple

from ebbtide.model.address import Address

CALL_TIMEOUT = 9
"""How long the API server waits for the guard, which may be waiting for a takeover. Three calls in
a row must fit into the 34 s that the API server allows a request."""


class GuardAddress(NamedTuple):
    """The guard, as the API server reaches it."""

    address: Address
    service: tuple[str, str] | None = None
    """The namespace and name of a Service, in place of the address's host."""
    is_shared: bool = False
    """Several controllers stand behind it, of which one may have just died."""

    @property
    def host(self) -> str:
        return f"{self.service[1]}.{self.service[0]}.svc" if self.service else self.address.host
