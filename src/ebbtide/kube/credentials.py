"""What to present to the API server, kept current as tokens and certificates are rotated."""

import asyncio
import re
import ssl
import time
from dataclasses import dataclass
from pathlib import Path

from ebbtide.kube.exec_plugin import ExecCredential, run_plugin
from ebbtide.kube.kubeconfig import KubeContext, Source
from ebbtide.kube.tls import tls_context
from ebbtide.model.errors import EbbtideError

REREAD_AFTER = 60.0
_TOKEN = re.compile(rb"[ -~]*")


@dataclass(frozen=True, repr=False)
class Identity:
    token: str
    tls: ssl.SSLContext


class Credentials:
    """Owns the current token and TLS context for one cluster, and their renewal."""

    def __init__(self, context: KubeContext) -> None:
        self._context = context
        self._identity: Identity | None = None
        self._expires = 0.0
        self._material: tuple[bytes, ...] = ()
        self._files: dict[Path, bytes] = {}
        self._renewal: asyncio.Task[Identity] | None = None

    @property
    def awaited(self) -> str | None:
        """Names the credential plugin that requests are waiting for, if one is running."""
        plugin = self._context.login.plugin
        running = self._renewal and not self._renewal.done()
        return f"the credential plugin {plugin.command}" if plugin and running else None

    async def current(self) -> Identity:
        if self._identity and time.time() < self._expires:
            return self._identity
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        # Shield the renewal, or a plugin slower than a request's timeout would never finish.
        return await asyncio.shield(self._renewal)

    async def replace(self, refused: Identity) -> Identity:
        """Renews the credentials after a 401, once for all the requests refused together."""
        if refused is self._identity:
            self._expires = 0.0
        return await self.current()

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> Identity:
        context, login = self._context, self._context.login
        sources = (context.authority, login.token, login.certificate, login.key)
        authority, token, certificate, key = await asyncio.to_thread(
            lambda: [self._read(source) for source in sources]
        )
        if login.plugin:
            issued = await run_plugin(login.plugin, context, authority)
        else:
            issued = ExecCredential(token, certificate, key, time.time() + REREAD_AFTER)
        if not _TOKEN.fullmatch(issued.token.strip()):
            raise EbbtideError("the token is not one line of ASCII")

        material = (authority, issued.certificate, issued.key)
        if self._identity and material == self._material:
            tls = self._identity.tls  # Connections are kept alive per TLS context.
        else:
            tls = await asyncio.to_thread(
                tls_context, authority, context.insecure, issued.certificate, issued.key
            )
        self._identity = Identity(issued.token.strip().decode(), tls)
        self._material, self._expires = material, issued.expires
        return self._identity

    def _read(self, source: Source) -> bytes:
        if not isinstance(source, Path):
            return source or b""
        try:
            data, problem = source.read_bytes(), "it is empty"
        except OSError as error:
            data, problem = b"", str(error.strerror)
        # A file may be missing or empty for a moment while it is rotated.
        if data.strip():
            self._files[source] = data
        elif source not in self._files:
            raise EbbtideError(f"cannot read {source}: {problem}")
        return self._files[source]
