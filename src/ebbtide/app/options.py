"""How a controller was asked to run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ebbtide.model.source import PoolSource
from ebbtide.support.secrets import Redactor


@dataclass(frozen=True, slots=True)
class Options:
    file: Path
    state: Path | None = None
    listen: str | None = None
    advertise: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    keda_listen: str | None = None
    keda_tls_cert: Path | None = None
    keda_tls_key: Path | None = None
    keda_client_ca: Path | None = None
    guard_listen: str | None = None
    guard_service: str | None = None
    peer_host: str | None = None
    backend: str | None = None
    dry_run: bool = False
    proxies: int = 1
    """How many proxy processes take the services' requests."""
    keeps_proxies: bool = False
    """Whether the proxies go on serving while the controller is away."""
    watch_pools: bool = False
    on_terminal: bool = False
    """Whether the log goes to a terminal and nowhere else, so that it may have a sign-in code."""
    redact: Redactor = field(default_factory=Redactor)
    sources: Sequence[PoolSource] = ()
    """Where pools come from, besides the file."""
    content: bytes | None = None
    """The text of a file that is not on disk. `file` then only says what paths are relative to."""
