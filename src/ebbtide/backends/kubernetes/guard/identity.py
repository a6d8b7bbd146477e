"""The guard's certificate and secret paths, which every controller of an installation shares.

The API server presents no credential to a webhook, so each webhook has a secret path instead.
Someone who learns the path and a pod's uid can have that pod drained, but cannot break a hold.
"""

import hashlib
import hmac
import ssl
from datetime import timedelta

from ebbtide.model.backend import Records
from ebbtide.support.certificates import Authority

RECORD = "identity"
RENEWAL_INTERVAL = 86400.0
_LIFETIME = timedelta(days=90)


class GuardIdentity:
    """Owns the stored authority that the API server trusts, and the certificate that it signs."""

    def __init__(self, records: Records, host: str) -> None:
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.authority: Authority
        self._records = records
        self._host = host

    async def renew(self) -> None:
        """Issues a new certificate. The authority keeps its key, so no caller sees a gap."""
        stored = (await self._records.load()).get(RECORD)
        authority = Authority.from_record(stored)
        if authority.record != stored:
            await self._records.save({RECORD: authority.record})
        self.authority = authority
        authority.certify_server(self.tls, self._host, _LIFETIME)

    def path(self, *purpose: str) -> str:
        """A path that only those who may read the webhooks can know.

        The API server shows no credential, so anybody else could have the guard drain any pod.
        """
        key, text = self.authority.key.private.encode(), "\0".join(purpose).encode()
        return f"/{hmac.new(key, text, hashlib.sha256).hexdigest()[:32]}"
