"""The process's limit on open files."""

import contextlib
import resource

WANTED_DESCRIPTORS = 65_536


def allow_more_descriptors() -> None:
    """Each worker and each connection takes one, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(WANTED_DESCRIPTORS, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
