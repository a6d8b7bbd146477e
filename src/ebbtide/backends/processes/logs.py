"""Workers' log files."""

import asyncio
import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Collection
from pathlib import Path

from ebbtide.model.errors import NotFound
from ebbtide.model.output import LogChunk

MAX_BYTES = 10 * 2**20
MAX_READ = 2**20
ROTATE_INTERVAL = 2.0
LAST_LINES = 5
_FALLOC_FL_COLLAPSE_RANGE = 8
ENDED_KEPT = 50
"""How many logs of workers that have ended are kept for each pool."""

# Of two rotations at once, the second would overwrite the copy with nothing.
_rotating = threading.Lock()


def path_of(directory: Path, worker: str) -> Path:
    return directory / f"{worker}.log"


def previous_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _is_full(path: Path) -> bool:
    return _size(path) > MAX_BYTES


def rotate(path: Path) -> None:
    """Shortens the file in place, because the worker holds it open and cannot be told to reopen."""
    with _rotating, contextlib.suppress(OSError):
        if not _is_full(path):
            return
        with path.open("r+b") as log:
            facts = path.stat()
            log.seek(start := max(0, facts.st_size - 2 * MAX_BYTES))
            data = log.read(facts.st_size - start)
            blocks = (facts.st_size - 1) // facts.st_blksize * facts.st_blksize
            if blocks > start and _cut_start(log.fileno(), blocks):
                data = data[: blocks - start]
            else:
                # What is written between this read and the truncation is lost. Keep that short.
                late = log.read(MAX_BYTES)
                os.ftruncate(log.fileno(), 0)
                data += late
        previous_of(path).write_bytes(data)


def _cut_start(descriptor: int, length: int) -> bool:
    """Removes whole blocks and loses no concurrent write. False if the file system cannot."""
    if sys.platform != "linux":
        return False
    span = ctypes.c_int64(0), ctypes.c_int64(length)
    return bool(ctypes.CDLL(None).fallocate(descriptor, _FALLOC_FL_COLLAPSE_RANGE, *span) == 0)


def offset_of(cursor: str | None) -> int | None:
    """How many bytes a follower has read. None for a cursor that is missing or not valid."""
    return int(cursor) if cursor and cursor.isascii() and cursor.isdigit() else None


def last_lines(data: bytes, count: int) -> bytes:
    return b"".join(data.splitlines(keepends=True)[-count:]) if count else b""


def tail(path: Path, lines: int, cursor: str | None = None) -> LogChunk:
    """The last lines, or with a cursor everything since. At most `MAX_READ` bytes."""
    size = path.stat().st_size
    if (start := offset_of(cursor)) is not None:
        if start <= size:
            data = _read(path, start, size)
        else:  # The log has been rotated since.
            # A follower may have read part of the block that stayed in the file. Skip that part.
            seen = start - _size(previous_of(path))
            seen = seen if 0 < seen <= min(size, path.stat().st_blksize) else 0
            data = (_read_previous(path, start) + _read(path, seen, size))[-MAX_READ:]
    else:
        data = _read(path, 0, size)
        if len(data) == size and data.count(b"\n") < lines:
            data = (_read_previous(path, 0) + data)[-MAX_READ:]
        data = last_lines(data, lines)
    return LogChunk(data.decode(errors="replace"), str(size))


async def read(directory: Path, worker: str, lines: int, cursor: str | None) -> LogChunk:
    """The `tail` of a worker's log, whose name may come from a user."""
    path = path_of(directory, worker)
    with contextlib.suppress(OSError, ValueError):
        if path.parent == directory:
            return await asyncio.to_thread(tail, path, lines, cursor)
    raise NotFound(f"there is no log of a worker named {worker!r}")


def _read(path: Path, start: int, end: int) -> bytes:
    with path.open("rb") as log:
        log.seek(start := max(start, end - MAX_READ))
        return log.read(end - start)


def _read_previous(path: Path, start: int) -> bytes:
    previous = previous_of(path)
    try:
        size = previous.stat().st_size
        return _read(previous, min(start, size), size)
    except OSError:
        return b""


def prune(directory: Path, live: Collection[str]) -> None:
    with contextlib.suppress(OSError):
        ended = [path for path in directory.glob("*.log") if path.stem not in live]
        for path in sorted(ended, key=lambda path: path.stat().st_mtime)[:-ENDED_KEPT]:
            path.unlink()
            previous_of(path).unlink(missing_ok=True)


async def rotate_forever(log: Path) -> None:
    while True:
        await asyncio.sleep(ROTATE_INTERVAL)
        if _is_full(log):
            await asyncio.to_thread(rotate, log)


def finish(log: Path, live: set[str]) -> str:
    """Blocks. Tidies up after a worker that has ended, and returns its last lines."""
    rotate(log)
    prune(log.parent, live)
    try:
        return tail(log, LAST_LINES).text[-2000:].rstrip()
    except OSError:
        return ""
