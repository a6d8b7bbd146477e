"""Giving redis-py's connections a client certificate.

Its own options cannot do that everywhere. Its cluster client takes no password for the key, and
version 5 takes none at all, and ignores a certificate whose key is in the same file.
"""

from typing import Any

from ebbtide.signals._common.tls import ClientTls


def present_certificate(tls: ClientTls | None, *pools: Any) -> None:
    """Changes the connections that these pools, or nodes of a cluster, make from now on."""
    for pool in pools:
        pool.connection_class = with_certificate(tls, pool.connection_class)


def with_certificate(tls: ClientTls | None, connection_class: Any) -> Any:
    if tls is None or tls.cert_file is None:
        return connection_class
    # Without a password, OpenSSL would prompt for one.
    certificate = tls.cert_file, tls.key_file, tls.key_password or ""

    class Connection(connection_class):  # type: ignore[misc]
        async def _connect(self) -> None:
            self.ssl_context.get().load_cert_chain(*certificate)
            await super()._connect()

    return Connection
