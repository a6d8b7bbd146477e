"""The socket on which the controller listens."""

import asyncio
import ipaddress
import re
import socket
import ssl
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from ebbtide.client._transport import Endpoint, trusting
from ebbtide.model.address import LOOPBACK, Address
from ebbtide.model.errors import BadInput, EbbtideError, describe
from ebbtide.support.text import quoted

USUAL_PORT = 7311
_BACKLOG = 1024


def address_in(text: str, flag: str = "--listen") -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise BadInput(f"{flag} {quoted(text)} {error}") from None


def bind(choices: Iterable[Address]) -> tuple[socket.socket, Address]:
    """Binds the first free address, and returns it as this machine would reach it."""
    failure = ""
    for address in choices:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            listener = socket.create_server(address, family=family, backlog=_BACKLOG)
        except (OSError, TypeError, UnicodeError) as error:
            cause = describe(error).partition(" (while")[0].rpartition("] ")[2]
            failure = f"cannot listen on {address}: {cause}"
            continue
        here = _from_here(listener)
        is_name = ":" not in address.host and not address.host.replace(".", "").isdigit()
        return listener, Address(address.host, here.port) if is_name else here
    raise EbbtideError(failure)


def for_peers(host: str, given: str | None) -> str:
    """The host at which other controllers reach a server that listens on `host`."""
    return given or (socket.gethostname() if host in ("0.0.0.0", "::") else host)


def certificates_in(path: Path) -> str:
    """The file's certificates, without the private key that it may also hold."""
    pattern = r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----"
    return "\n".join(re.findall(pattern, path.read_text("latin-1"), re.DOTALL))


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise BadInput(
            f"cannot use the certificate {certificate} ({describe(error)}); "
            "give PEM files, and a matching key that has no password"
        ) from None
    return context


async def check_certificate(listener: socket.socket, endpoint: Endpoint) -> None:
    """Workers that refuse the certificate would work on without their holds."""
    name = urlsplit(endpoint.url).hostname
    try:
        _, writer = await asyncio.open_connection(
            *_from_here(listener), ssl=trusting(endpoint.ca_file), server_hostname=name
        )
    except OSError as error:
        raise BadInput(
            f"workers would refuse the certificate ({describe(error)}); "
            "give --advertise a host that it names"
        ) from None
    writer.close()


def _from_here(listener: socket.socket) -> Address:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if ":" in host else LOOPBACK
    return Address(host, port)
