"""The certificate that Ebbtide makes for the API, if workers need TLS and the user gave none.

Its authority is kept in the store, so a worker that trusts one controller trusts the next. The port
goes on serving plain HTTP too, since a browser would not trust that authority.
"""

import asyncio
import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

from ebbtide.client._transport import CERTIFICATE_FILE, Endpoint
from ebbtide.listening.accepting import OptionalTls
from ebbtide.model.backend import Records
from ebbtide.model.plugins import Extra
from ebbtide.store.directory import StateDirectory

_RECORD = "authority"
_CERTIFICATES = Extra("cryptography.x509", "slurm")


class OwnTls(OptionalTls):
    """Owns the authority, and the endpoint that the state directory gives to commands."""

    def __init__(self, state: StateDirectory, endpoint: Endpoint) -> None:
        super().__init__()
        self.endpoint = endpoint
        self.authority: Mapping[str, str] | None = None
        self._state = state
        self._lock = asyncio.Lock()

    async def load(self, records: Records, *, create: bool) -> None:
        """Serves TLS under the stored authority. If there is none, `create` makes one."""
        async with self._lock:
            stored = (await records.load()).get(_RECORD)
            if not (stored or create):
                return
            await asyncio.to_thread(_CERTIFICATES.load, "TLS for the workers on a cluster")
            from ebbtide.support.certificates import Authority

            # Save the authority before any worker trusts it, or the next controller is refused.
            if (record := Authority.from_record(stored).record) != stored:
                await records.save({_RECORD: record})
            self.serve(record)

    def serve(self, record: Mapping[str, str]) -> None:
        if record == self.authority:
            return
        _CERTIFICATES.load("TLS for the workers on a cluster")
        from ebbtide.support.certificates import Authority

        authority, url = Authority(**record), self.endpoint.url
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.certify_server(context, urlsplit(url).hostname or "")
        path = self._state.write_public(CERTIFICATE_FILE, authority.certificate.encode())
        self.context, self.authority, self.endpoint = context, record, Endpoint(url, str(path))
        self._state.publish(self.endpoint)
