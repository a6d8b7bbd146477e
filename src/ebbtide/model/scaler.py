"""Where the external scaler is served, for the backend that must tell KEDA."""

from typing import NamedTuple

from ebbtide.model.address import Address

USUAL_PORT = 7313


class Scaler(NamedTuple):
    """The external scaler, as KEDA reaches it."""

    address: Address
    tls: bool = False


class ServedScaler:
    """Owns the address at which this controller serves the external scaler."""

    def __init__(self) -> None:
        self.scaler: Scaler | None = None
        """None if none is served."""

    async def close(self) -> None:
        """Does nothing, since nothing is open."""
