"""The process's limit on open files."""

import contextlib
import resource

_WANTED_DESCRIPTORS = 65_536
# What clients can take of them. The rest is kept for workers, signals and the store.
SHARE_OF_ALL_PORTS = 13 / 16
SHARE_OF_SERVICES = 2 / 3
SHARE_OF_THE_API = 1 / 2
SHARE_OF_STRANGERS = 1 / 8
SHARE_OF_KEDA = 1 / 32


def descriptors() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _WANTED_DESCRIPTORS if soft == resource.RLIM_INFINITY else soft


def allow_more_descriptors() -> None:
    """Each worker and each connection takes one, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = (
        _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_WANTED_DESCRIPTORS, hard)
    )
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
