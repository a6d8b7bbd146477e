"""How a controller was asked to run."""

from dataclasses import dataclass, field
from pathlib import Path

from ebbtide import _transport
from ebbtide.model.secrets import Redactor


@dataclass(frozen=True, slots=True)
class Options:
    file: Path
    state: Path = Path(_transport.STATE_DIRECTORY)
    listen: str | None = None
    advertise: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    keda_listen: str | None = None
    keda_tls_cert: Path | None = None
    keda_tls_key: Path | None = None
    keda_client_ca: Path | None = None
    peer_host: str | None = None
    backend: str | None = None
    dry_run: bool = False
    no_proxy: bool = False
    redact: Redactor = field(default_factory=Redactor)
    content: bytes | None = None
    """For a file that is not on disk. `file` then only says what paths are relative to."""
