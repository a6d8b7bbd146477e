"""The log of a worker that was running when the state moved to another file system."""

import asyncio
import contextlib
import shutil
import threading
from io import FileIO
from pathlib import Path
from typing import Self

from ebbtide.backends.processes import logs

_COPY_INTERVAL = 0.5


class MovedLog:
    """Owns the deleted file to which the worker still writes, and keeps the log a copy of it."""

    def __init__(self, deleted: FileIO, log: Path) -> None:
        self._deleted = deleted
        self._log = log
        self._lock = threading.Lock()

    @classmethod
    def find(cls, pid: int, log: Path) -> Self | None:
        """None for a worker that writes to `log` itself."""
        with contextlib.suppress(OSError):
            for descriptor in (1, 2):
                link = Path(f"/proc/{pid}/fd/{descriptor}")
                if link.readlink().name == f"{log.name} (deleted)":
                    return cls(FileIO(link, "r+"), log)
        return None

    async def follow(self) -> None:
        while True:
            await asyncio.to_thread(self._catch_up)
            await asyncio.sleep(_COPY_INTERVAL)

    def close(self) -> None:
        """Blocks."""
        self._catch_up()
        with self._lock:
            self._deleted.close()

    def _catch_up(self) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError):
            with self._log.open("ab") as copy:
                self._deleted.seek(copy.tell())
                shutil.copyfileobj(self._deleted, copy)
                if is_full := copy.tell() > logs.MAX_BYTES:
                    self._deleted.truncate(0)
            if is_full:
                self._log.replace(logs.previous_of(self._log))
                self._log.touch()
