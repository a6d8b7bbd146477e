"""Opening a rule's gRPC channel."""

import asyncio
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from ebbtide.model.address import Address
from ebbtide.model.errors import EbbtideError
from ebbtide.signals._common.tls import Tls
from ebbtide.support import egress

_OPTIONS = (
    # A shared connection would keep its back-off, of up to two minutes, and its old certificates.
    ("grpc.use_local_subchannel_pool", 1),
    # Pings detect a stream whose peer has vanished. Servers hang up on more frequent ones.
    ("grpc.keepalive_time_ms", 360_000),
)


async def open_channel(address: str, tls: Tls | None, *, proxy: bool = False) -> grpc.aio.Channel:
    """With `proxy`, the controller's proxy variables apply, except in a `Pool` resource."""
    target, settings = address, list[tuple[str, object]](_OPTIONS)
    settings.append(("grpc.enable_http_proxy", int(proxy and not egress.is_restricted())))
    if egress.is_restricted():
        target = await asyncio.to_thread(_checked_target, address)
        settings.append(("grpc.default_authority", address))
    if tls is None:
        return grpc.aio.insecure_channel(target, settings)
    credentials = await asyncio.to_thread(_credentials, tls)
    return grpc.aio.secure_channel(target, credentials, settings)


def _checked_target(address: str) -> str:
    """A target of checked IP addresses, since gRPC would look a name up again. This blocks."""
    parts = urlsplit(f"//{address}")
    found = [Address(host, parts.port or 443) for host in egress.resolve(parts.hostname or "")]
    of_ipv4 = [each for each in found if ":" not in each.host]
    return f"{'ipv4' if of_ipv4 else 'ipv6'}:{','.join(map(str, of_ipv4 or found))}"


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    def read(path: Path | None) -> bytes | None:
        if path is None:
            return None
        try:
            data = path.read_bytes()
        except OSError as error:
            raise EbbtideError(f"cannot read {path}: {error.strerror}") from None
        # Given an empty file, gRPC would trust its own list of authorities.
        if b"-----BEGIN " not in data:
            raise EbbtideError(f"{path} is not a PEM file")
        return data

    key = read(tls.key_file or tls.cert_file)
    return grpc.ssl_channel_credentials(read(tls.ca_file), key, read(tls.cert_file))
