"""Starting a worker so that it runs only once it is on record."""

from __future__ import annotations

import contextlib
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ebbtide.model.settings import Command

# The process waits for a line on its input. If the controller dies before it has stored the pid,
# the pipe closes and the process exits, so there is never a worker that nobody knows of.
_GATE = "read -r _ || exit 0; exec </dev/null; "
_COMPOUND = re.compile(r"[;&|()`\n]")
_TRAP = re.compile(r"\btrap\s")


class Child(Protocol):
    pid: int
    stdin: IO[bytes] | None

    def wait(self) -> int | None: ...


def spawn(
    command: Command, directory: Path, variables: Mapping[str, str], log: Path | None
) -> Child:
    """Blocks. The process leads a session of its own, and waits for `release` or `abandon`.

    Without a `log`, it writes to this process's output.
    """
    # Use a file, not a pipe, so that the worker can still write when the controller is gone.
    with log.open("ab") if log else contextlib.nullcontext() as output:
        return subprocess.Popen(
            _gated(_in_place(command, variables)),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd=directory,
            env=variables,
            start_new_session=True,
        )


def release(child: Child) -> None:
    assert child.stdin
    with contextlib.suppress(BrokenPipeError), child.stdin:
        child.stdin.write(b"\n")


def abandon(children: Iterable[Child]) -> None:
    for child in children:
        assert child.stdin
        child.stdin.close()
        child.wait()


def is_plain_shell(command: Sequence[str]) -> bool:
    """Whether a process is the shell of a pool's `run` line, and that line handles no signal."""
    line = command[2] if len(command) > 2 else ""
    return line.startswith(_GATE) and not _TRAP.search(line)


def let_children_hear_signals() -> None:
    """Replaces the signals that `ebbtide up &` and nohup ignore with handlers that do nothing.

    A child inherits an ignored signal, and would never get its stop signal. It does not inherit
    a handler.
    """
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
                signal.signal(number, lambda *_: None)


def _gated(command: Command) -> list[str]:
    if isinstance(command, str):
        return ["/bin/sh", "-c", _GATE + command]  # Use one shell, since a second doubles the cost.
    return ["/bin/sh", "-c", _GATE + 'exec "$@"', "ebbtide", *command]


def _in_place(command: Command, variables: Mapping[str, str]) -> Command:
    """Makes a simple line's program the main process, instead of a child of an idle shell."""
    if not isinstance(command, str) or _COMPOUND.search(line := command.strip()):
        return command
    program = line.split()[0]
    is_program = "=" not in program and (
        "/" in program or shutil.which(program, path=variables["PATH"])
    )
    return f"exec {line}" if is_program else command
