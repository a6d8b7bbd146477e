"""The process's limit on open files."""

import contextlib
import resource

_WANTED_DESCRIPTORS = 65_536
# Clients can take these shares of the descriptors. The rest is kept for workers,
# signals and the store.
SHARE_OF_ALL_PORTS = 13 / 16
SHARE_OF_SERVICES = 2 / 3
SHARE_OF_THE_API = 1 / 2
SHARE_OF_UNAUTHENTICATED = 1 / 8
SHARE_OF_KEDA = 1 / 32


def descriptors() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _WANTED_DESCRIPTORS if soft == resource.RLIM_INFINITY else soft


def allow_more_descriptors() -> None:
    """Raises the soft limit, often 1,024, since each worker and connection takes a descriptor."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = (
        _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_WANTED_DESCRIPTORS, hard)
    )
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
