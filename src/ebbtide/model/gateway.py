"""How a controller runs the proxies of its services."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class GatewayOptions:
    directory: Path
    """Where each proxy has the socket by which a later controller finds it."""
    processes: int
    may_outlive: Callable[[], bool]
    """Whether the proxies may go on without this controller, until its next start."""
