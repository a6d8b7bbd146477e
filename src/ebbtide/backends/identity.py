"""What any backend gives a worker so that it can call the controller: a token and variables."""

import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence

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
