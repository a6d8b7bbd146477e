"""What the operating system knows about processes."""

import asyncio
import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import psutil

POLL_INTERVAL = 0.25


@cache
def _boot_id() -> str:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def birth(pid: int) -> str | None:
    """A live process's start time. With its pid, that identifies it even after a reboot.

    Raises `OSError` if it cannot look, as when descriptors have run out. That is not a death.
    """
    try:
        if sys.platform == "linux":
            # Use ticks since boot. psutil's wall time would shift when the clock is set.
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            # The first thread shows as a zombie once it exits, though others may still run.
            dead = state in (b"Z", b"X") and int(fields[16]) <= 1
            return None if dead else f"{_boot_id()}/{int(fields[18])}"
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except (FileNotFoundError, ProcessLookupError, PermissionError, psutil.Error, ValueError):
        return None


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid) if pid > 0 else None
    except (OSError, OverflowError):
        return None


def members(session: int) -> list[int]:
    """The live processes of a session.

    The process group would not do: RQ, for one, gives each job a group of its own.
    """
    return [pid for pid in psutil.pids() if session_of(pid) == session and birth(pid)]


def with_descendants(pids: Iterable[int]) -> list[int]:
    """Lists parents first: a shell whose command was killed would run on, and might exit 0."""
    found = set(pids)
    for pid in list(found):
        with contextlib.suppress(psutil.Error):
            found.update(child.pid for child in psutil.Process(pid).children(recursive=True))
    return sorted(found, key=_depth)


def _depth(pid: int) -> int:
    try:
        return len(psutil.Process(pid).parents())
    except psutil.Error:
        return 0


def leaders(pids: list[int], *, at_least_one: bool = True) -> list[int]:
    """The processes that a stopped shell left behind, and that should get the stop signal.

    A child is left for its parent to stop. The `tee` in `worker | tee` is left too, and ends with
    its input: stopping it early would break the pipe under a worker that is finishing a task.
    """
    orphans = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            if psutil.Process(pid).ppid() not in pids:
                orphans.append(pid)
    return [pid for pid in orphans if not _reads_a_pipe(pid)] or (orphans if at_least_one else [])


def _reads_a_pipe(pid: int) -> bool:
    try:
        return stat.S_ISFIFO(Path(f"/proc/{pid}/fd/0").stat().st_mode)
    except OSError:
        return False


def variables_of(pid: int) -> dict[str, str]:
    try:
        return psutil.Process(pid).environ()
    except psutil.Error:
        return {}


def command_of(pid: int) -> list[str]:
    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


def send(pids: Iterable[int], signal: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal)


async def exit_of(pid: int, born: str) -> None:
    """Waits for a process to end, whether or not it is our child."""
    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):
        while birth(pid) == born:  # noqa: ASYNC110 (without a pidfd, nothing would wake us)
            await asyncio.sleep(POLL_INTERVAL)
        return
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ended.set)
    try:
        # Check after opening the descriptor, in case the pid had been reused by then.
        if birth(pid) == born:
            await ended.wait()
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)
