"""Running users' commands."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ebbtide.model.errors import EbbtideError
from ebbtide.model.output import Completed
from ebbtide.support.secrets import without_own_tokens
from ebbtide.support.text import duration, quoted

if TYPE_CHECKING:
    from ebbtide.model.settings import Command

MAX_OUTPUT = 64 * 1024


def argv(command: Command) -> list[str]:
    return ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)


def inherited_environment() -> dict[str, str]:
    """The controller's variables, without its own credentials."""
    variables = without_own_tokens(os.environ)
    # Extend PATH, so that `ebbtide hold` is found even in an inactive virtual environment.
    programs = str(Path(sys.executable).parent)
    variables["PATH"] = os.pathsep.join([variables.get("PATH", os.defpath), programs])
    return variables


def failure(completed: Completed) -> str:
    """Describes how a command failed, as in "exited with code 1: ..."."""
    lines = (completed.stderr.strip() or completed.stdout.strip()).splitlines()
    code = completed.code
    end = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
    return end + (f": {lines[-1][:300]}" if lines else "")


async def run_command(
    command: Command,
    directory: Path | None,
    variables: Mapping[str, str],
    timeout: float | None,
    *,
    input: bytes | None = None,
    max_output: int = MAX_OUTPUT,
) -> Completed:
    """Runs a command. However that ends, nothing of its process group is left behind."""
    # Shield the start: if it were cancelled, asyncio would kill the shell and leave its children.
    starting = asyncio.ensure_future(_start(command, directory, variables, input, max_output))
    try:
        transport, output = await asyncio.shield(starting)
    except asyncio.CancelledError:
        with contextlib.suppress(EbbtideError):
            await _end(*await starting)
        raise
    try:
        async with asyncio.timeout(timeout):
            await output.ended.wait()
            _kill_group(transport.get_pid())  # A child in the background would keep the pipes open.
            await output.closed.wait()
    except TimeoutError:
        raise EbbtideError(f"no answer within {duration(timeout or 0)}") from None
    finally:
        await _end(transport, output)
    if output.overflowed:
        raise EbbtideError(f"printed more than {max_output // 1024} KiB")
    return Completed(transport.get_returncode() or 0, output.text(1), output.text(2))


async def _start(
    command: Command,
    directory: Path | None,
    variables: Mapping[str, str],
    input: bytes | None,
    max_output: int,
) -> tuple[asyncio.SubprocessTransport, _Output]:
    try:
        transport, output = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Output(max_output),
            *argv(command),
            stdin=subprocess.DEVNULL if input is None else subprocess.PIPE,
            cwd=directory,
            env=variables,
            start_new_session=True,
        )
    except OSError as error:
        name = str(error.filename or argv(command)[0])
        raise EbbtideError(f"cannot run {quoted(name)}: {error.strerror}") from None
    if input is not None:
        pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        pipe.write(input)
        pipe.write_eof()
    return transport, output


async def _end(transport: asyncio.SubprocessTransport, output: _Output) -> None:
    if not output.closed.is_set():
        _kill_group(transport.get_pid())
    try:
        await output.exited.wait()
    finally:
        transport.close()


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


class _Output(asyncio.SubprocessProtocol):
    """Collects the end of a process's output, and signals when the process is over."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.exited = asyncio.Event()
        self.ended = asyncio.Event()
        """Set once the process has exited or has printed too much."""
        self.closed = asyncio.Event()
        self.overflowed = False
        self._data = {1: b"", 2: b""}

    def text(self, descriptor: int) -> str:
        return self._data[descriptor].decode("utf-8-sig", "replace")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1 and len(self._data[1]) + len(data) > self._limit:
            self.overflowed = True
            self.ended.set()
        self._data[fd] = (self._data[fd] + data)[-self._limit :]

    def process_exited(self) -> None:
        self.exited.set()
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
