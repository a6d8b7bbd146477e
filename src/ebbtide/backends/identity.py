"""What every backend gives a worker: a name, an ordinal, a token and the standard variables."""

import hashlib
import itertools
import json
import secrets
from collections.abc import Container, Iterator, Mapping, Sequence

from ebbtide.model.worker import WorkerId
from ebbtide.support.secrets import WORKER_TOKEN_PREFIX

TOKEN_VARIABLE = "EBBTIDE_WORKER_TOKEN"


class WorkerTokens:
    """Owns the digest of each live worker's token. The token itself is never kept."""

    def __init__(self) -> None:
        self.workers: dict[str, WorkerId] = {}

    def issue(self, worker: WorkerId) -> tuple[str, str]:
        """Returns a token for the worker, and a digest to save in its record before it runs."""
        token = WORKER_TOKEN_PREFIX + secrets.token_urlsafe(32)
        self.restore(digest := _digest(token), worker)
        return token, digest

    def restore(self, digest: str, worker: WorkerId) -> None:
        """Accepts a token that an earlier controller issued."""
        self.workers[digest] = worker

    def identify(self, token: str) -> WorkerId | None:
        return self.workers.get(_digest(token))

    def revoke(self, digest: str) -> None:
        self.workers.pop(digest, None)


def new_worker_name(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(4)}"


def free_ordinals(taken: Container[int | None]) -> Iterator[int]:
    return (ordinal for ordinal in itertools.count() if ordinal not in taken)


def standard_variables(
    pool: str,
    controller: Mapping[str, str],
    host: str,
    port: int,
    name: str | None = None,
    ordinal: int | None = None,
    devices: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, str]:
    """`controller` has the variables that locate it. Omit what the platform fills in."""
    devices = devices or {}
    variables = {
        "EBBTIDE_POOL": pool,
        **controller,
        "HOST": host,
        "PORT": port,
        "EBBTIDE_WORKER": name,
        "EBBTIDE_ORDINAL": ordinal,
        "EBBTIDE_RESOURCES": json.dumps(devices) if devices else None,
        "CUDA_VISIBLE_DEVICES": ",".join(devices["gpu"]) if "gpu" in devices else None,
    }
    return {key: str(value) for key, value in variables.items() if value is not None}


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
