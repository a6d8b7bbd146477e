"""TLS contexts from certificates held in memory. Building one blocks."""

import contextlib
import os
import ssl
import sys
import tempfile
from collections.abc import Iterator

from ebbtide.model.errors import EbbtideError


def tls_context(authority: bytes, insecure: bool, certificate: bytes, key: bytes) -> ssl.SSLContext:
    # From Python 3.13, create_default_context refuses the authorities of many clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise EbbtideError("the certificate authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate:
        try:
            with _as_file(certificate + b"\n" + key) as name:
                # Given no password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(name, password="")
        except ssl.SSLError:
            raise EbbtideError(
                "the client certificate and key are not a matching, unencrypted PEM pair"
            ) from None
        except OSError as error:
            raise EbbtideError(f"cannot load the client certificate: {error.strerror}") from None
    return context


@contextlib.contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Yields a path to the data, in memory if possible: OpenSSL reads keys only from files."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(data)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data)
            yield file.name
