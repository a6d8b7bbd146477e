"""An evaluator's own folder, with its jobs' directories and results, and a cache of inputs."""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

from ebbtide.model.files import chunk_id, chunk_size

MAX_CACHED = 2**30
_LOCK_FILE = "lock"


class Scratch:
    """Owns the folder and its lock, which tells other evaluators that the folder is in use."""

    def __init__(self) -> None:
        # Name the folder after the host, since a shared disk may not show other hosts' locks.
        self._prefix = f"ebbtide-jobs-{socket.gethostname()}@"
        self._path: Path | None = None
        self._cached: OrderedDict[str, Path] = OrderedDict()
        """The cached chunks, the least recently used first."""
        self._cached_bytes = 0
        self._mutex = threading.Lock()

    def new_directory(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._folder()))

    def result_file(self, job: int, attempt: int) -> str | None:
        """Returns a path that does not exist yet, or None if no folder can be written to."""
        try:
            return f"{self._folder()}/{job}-{attempt}.json"
        except OSError:
            return None  # Jobs that write no result must still run on a read-only disk.

    def cached(self, id: str, download: Callable[[str], bytes]) -> bytes:
        """Returns a chunk, and downloads it only if no recent job here has used it."""
        with contextlib.suppress(KeyError, OSError):
            with self._mutex:
                self._cached.move_to_end(id)
                path = self._cached[id]
            if chunk_id(data := path.read_bytes()) == id:
                return data
        data = download(id)
        with self._mutex, contextlib.suppress(OSError):
            self._keep(id, data)
        return data

    def close(self) -> None:
        if self._path:
            remove(self._path)

    def _folder(self) -> Path:
        with self._mutex:
            # A cleaner of temporary files, or a job, may have removed the folder.
            if self._path is None or not self._path.is_dir():
                self._path = self._open()
            return self._path

    def _keep(self, id: str, data: bytes) -> None:
        assert self._path
        # The cache takes at most a tenth of the room, which the jobs need more.
        most = min(MAX_CACHED, (shutil.disk_usage(self._path).free + self._cached_bytes) // 10)
        if id not in self._cached:
            self._cached_bytes += chunk_size(id)
        self._cached[id] = self._path / id
        self._cached[id].write_bytes(data)
        while self._cached_bytes > most:
            oldest, path = self._cached.popitem(last=False)
            self._cached_bytes -= chunk_size(oldest)
            path.unlink(missing_ok=True)

    def _open(self) -> Path:
        for other in Path(tempfile.gettempdir()).glob(f"{self._prefix}*"):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(other)
        path = Path(tempfile.mkdtemp(prefix=self._prefix)).resolve()
        # The descriptor stays open until the process ends. The file gets its name only once it is
        # locked, or another evaluator could take the new folder for an abandoned one.
        lock, draft = tempfile.mkstemp(dir=path)
        with contextlib.suppress(OSError):  # On a disk without locks, the folder stays unmarked.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(draft).rename(path / _LOCK_FILE)
        return path


def _remove_if_abandoned(folder: Path) -> None:
    if not folder.is_symlink() and folder.stat().st_uid == os.geteuid():
        with (folder / _LOCK_FILE).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(folder)


def remove(folder: Path) -> None:
    """Removes a folder, even if a job has made a part of it read-only. It follows no link."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_symlink():
        return
    for parent, directories, _ in os.walk(folder):
        for each in (Path(parent), *(Path(parent, name) for name in directories)):
            with contextlib.suppress(OSError):
                if not each.is_symlink():
                    each.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
