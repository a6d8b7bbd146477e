"""The `ebbtide` command in a process of its own, forked from one that has done the imports.

The suite runs it hundreds of times, and each start would otherwise cost over a second of CPU.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

_IMPORTED = (
    *("alembic.command", "sqlalchemy.dialects.sqlite", "ebbtide.app", "ebbtide.cli._console"),
    *("ebbtide.backends.local.backend", "ebbtide.backends.kubernetes.backend"),
)
_CLONE_NEWNET = 0x40000000


class Forked:
    """As much of `Popen` as the tests use. `stdout` and `stderr` are files."""

    def __init__(self, arguments, cwd, env, stdout, stderr):
        self.returncode = None
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, Path("/proc/thread-self/ns/net").open() as network:
            request = json.dumps([[*map(str, arguments)], str(cwd), env]).encode()
            handed = [each.fileno() for each in (theirs, stdout, stderr, network)]
            socket.send_fds(_server(), [request], handed)
        self.pid = int(self._line.recv(20))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._line], [], [], timeout)[0]:
            with self._line:
                self.returncode = int(self._line.recv(20))
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("ebbtide", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _server():
    """It ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        _server.process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    return ours


def _warm_up():
    from ebbtide.config import plugins

    for name in _IMPORTED:
        importlib.import_module(name)
    for registry in (plugins.KINDS, plugins.BACKENDS):
        for _, model in registry.working():
            model.model_rebuild()
    gc.freeze()


def _serve():
    """Returns only in a process that is to be the command."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, handed, _, _ = socket.recv_fds(requests, 2**20, 4)
        if not request:
            sys.exit()
        if os.fork() == 0:
            break
        for descriptor in handed:
            os.close(descriptor)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    line, stdout, stderr, network = handed
    if pid := os.fork():
        with contextlib.suppress(OSError):
            os.write(line, b"%d" % pid)
            os.write(line, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)

    sys.argv, directory, environment = json.loads(request)
    if os.fstat(network).st_ino != Path("/proc/self/ns/net").stat().st_ino:
        assert importlib.import_module("ctypes").CDLL(None).setns(network, _CLONE_NEWNET) == 0
    nothing = os.open(os.devnull, os.O_RDONLY)
    for number, descriptor in enumerate((nothing, stdout, stderr)):
        os.dup2(descriptor, number)
    requests.detach()
    for descriptor in (nothing, *handed):
        os.close(descriptor)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)


if __name__ == "__main__":
    _warm_up()
    _serve()
    importlib.import_module("ebbtide.cli").main(prog_name="ebbtide")
