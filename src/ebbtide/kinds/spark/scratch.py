"""A worker's directory, which holds its executors' data and the master's secret."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "ebbtide-spark-worker-"
_TIME_TO_LOCK = 60.0


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    """Makes a private directory, and first removes those that killed workers have left."""
    for left in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # The directory is in use, or another user's.
            if time.time() - left.stat().st_mtime > _TIME_TO_LOCK:
                with _locked(left):
                    shutil.rmtree(left)
    directory = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
    with directory as name, _locked(Path(name)):
        yield Path(name)


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
