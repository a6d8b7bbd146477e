"""The ports on which a worker can listen."""

import socket

# These ports are below the range that outgoing connections use. Such a connection could take a
# worker's port in the time before the worker binds it.
PORTS = range(20_000, 32_000)


def can_bind(host: str, port: int, *, reuse: bool = False) -> bool:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
        try:
            probe.bind((host, port))
        except OSError:
            return False
    return True
