"""Finding which of a machine's addresses another machine can reach."""

import socket
from urllib.parse import urlsplit


def address_towards(url: str) -> str:
    """Blocks. This machine's address on the route to the URL's host."""
    found = socket.getaddrinfo(urlsplit(url).hostname, 1, type=socket.SOCK_DGRAM)
    # Prefer IPv4, which is all that many workers can listen on.
    family, kind, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # Connecting a UDP socket sends nothing.
        return str(probe.getsockname()[0])
