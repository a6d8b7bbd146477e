"""Starting workers from a fork server, which has done their imports already."""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from ebbtide.backends.local import fork_server
from ebbtide.backends.processes import spawn
from ebbtide.model.template import Template
from ebbtide.model.worker import GroupId
from ebbtide.probes.command import inherited_environment

_WARM_UP_TIMEOUT = 120.0
_EXIT_CODE_TIMEOUT = 1.0


class _Fork:
    """A child of the fork server, which sends the child's exit code through a pipe."""

    def __init__(self, pid: int, gate: IO[bytes], ending: IO[bytes]) -> None:
        self.pid = pid
        self.stdin: IO[bytes] | None = gate
        self._ending = ending
        self._code: int | None = None

    def wait(self) -> int | None:
        """Blocks until the exit code arrives. None if the server ended first."""
        if not self._ending.closed:
            with self._ending:
                poll = select.poll()
                poll.register(self._ending, select.POLLIN)
                if poll.poll(_EXIT_CODE_TIMEOUT * 1000) and (text := self._ending.read(16)):
                    self._code = int(text)
        return self._code


class _ForkServer:
    """Owns one fork server, which is started on first use and again if it has died."""

    def __init__(self, module: str, directory: Path, env: Mapping[str, str]) -> None:
        self._module = module
        self._directory = directory
        self._env = env
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def spawn(
        self, arguments: Sequence[str], variables: Mapping[str, str], log: Path
    ) -> spawn.Child:
        """Blocks. If the fork fails, this spawns normally, so that the log shows the cause."""
        with self._lock:
            try:
                return self._fork(arguments, variables, log)
            except OSError:
                self._stop()
        command = (sys.executable, "-m", self._module, *arguments)
        return spawn.spawn(command, self._directory, variables, log)

    def close(self) -> None:
        """Blocks."""
        with self._lock:
            self._stop()

    def _fork(self, arguments: Sequence[str], variables: Mapping[str, str], log: Path) -> _Fork:
        channel = self._channel()
        line = json.dumps({"arguments": arguments, "variables": variables}).encode() + b"\n"
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            gate_out, gate = _pipe(theirs, ours)
            ending, ending_in = _pipe(ours, theirs)
            output = theirs.enter_context(log.open("ab"))
            descriptors = [file.fileno() for file in (gate_out, output, ending_in)]
            channel.sendall(line[socket.send_fds(channel, [line], descriptors) :])
            pid = int(_answer(channel))
            ours.pop_all()
        return _Fork(pid, gate, ending)

    def _channel(self) -> socket.socket:
        if self._running and self._running[0].poll() is None:
            return self._running[1]
        self._stop()
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-m", fork_server.__name__, self._module],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=self._directory,
                # Libraries read their variables when they are imported.
                env={"PYTHONUNBUFFERED": "1", **inherited_environment(), **self._env},
                start_new_session=True,
            )
        self._running = process, ours
        ours.settimeout(_WARM_UP_TIMEOUT)
        _answer(ours)
        return ours

    def _stop(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            channel.close()
            process.kill()
            process.wait()


class ForkServers:
    """Owns the fork servers. Groups that differ only in arguments and devices share one."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._servers: dict[object, _ForkServer] = {}
        self._users: dict[GroupId, object] = {}

    def spawn(
        self, group: GroupId, template: Template, variables: Mapping[str, str], log: Path
    ) -> spawn.Child:
        """Blocks."""
        assert isinstance(template.run, tuple)
        _, _, module, *arguments = template.run
        key = module, self._directory / (template.workdir or ""), template.env
        with self._lock:
            server = self._servers.setdefault(key, _ForkServer(*key))
            self._users[group] = key
        self.release()
        return server.spawn(arguments, variables, log)

    def release(self, *groups: GroupId) -> None:
        """Blocks. Ends the servers that no other group uses."""
        with self._lock:
            self._users = {user: key for user, key in self._users.items() if user not in groups}
            unused = [self._servers.pop(k) for k in self._servers.keys() - self._users.values()]
        for server in unused:
            server.close()


def _pipe(
    reader: contextlib.ExitStack, writer: contextlib.ExitStack
) -> tuple[IO[bytes], IO[bytes]]:
    read, write = os.pipe()
    return (
        reader.enter_context(os.fdopen(read, "rb", buffering=0)),
        writer.enter_context(os.fdopen(write, "wb", buffering=0)),
    )


def _answer(channel: socket.socket) -> bytes:
    if answer := channel.recv(64):
        return answer
    raise ConnectionError("the fork server has ended")
