"""A process that imports a module once, and forks a worker for each request on its input.

It ends with the controller. Its workers do not.
"""

import contextlib
import importlib
import json
import os
import signal
import socket
import sys
from typing import Any


def _serve(channel: socket.socket) -> list[str] | None:
    """Returns a worker's arguments in that worker, and None in the server."""
    endings: dict[int, int] = {}  # By pid, the pipe to which a worker's exit code is written.

    def reap(*_: object) -> None:
        for pid in list(endings):
            with contextlib.suppress(ChildProcessError):  # This handler can interrupt itself.
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    with contextlib.suppress(OSError), os.fdopen(endings.pop(pid), "w") as pipe:
                        pipe.write(str(os.waitstatus_to_exitcode(status)))

    signal.signal(signal.SIGCHLD, reap)
    channel.sendall(b"ready\n")
    while received := _receive(channel):
        request, (gate, log, ending) = received
        if (pid := os.fork()) == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            channel.close()
            for descriptor in (ending, *endings.values()):
                os.close(descriptor)
            _become_worker(request["variables"], gate, log)
            return list(request["arguments"])
        endings[pid] = ending
        reap()  # The child may have ended before it was listed.
        os.close(gate)
        os.close(log)
        channel.sendall(b"%d\n" % pid)
    return None


def _receive(channel: socket.socket) -> tuple[Any, list[int]] | None:
    line, descriptors, _, _ = socket.recv_fds(channel, 2**16, 3)
    while line and not line.endswith(b"\n"):
        more = channel.recv(2**16)
        line = more and line + more
    return (json.loads(line), descriptors) if line else None


def _become_worker(variables: dict[str, str], gate: int, log: int) -> None:
    os.setsid()
    # As with a spawned worker: if its pid is never stored, the pipe closes and it never runs.
    if not os.read(gate, 1):
        os._exit(0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(gate)
    os.close(log)
    os.environ.clear()
    os.environ.update(variables)
    importlib.invalidate_caches()  # Files may have appeared since the server looked.


def main(name: str) -> None:
    channel = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    module = importlib.import_module(name)
    module.warm_up()
    if (arguments := _serve(channel)) is not None:
        sys.exit(module.main(arguments))


if __name__ == "__main__":
    main(sys.argv[1])
