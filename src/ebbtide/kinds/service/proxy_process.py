"""One proxy process, as the controller that runs it sees it."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from ebbtide.kinds.service.proxy_state import ProxyState
from ebbtide.kinds.session import SilenceTimer
from ebbtide.model.clock import Clock
from ebbtide.proxy.channel import (
    Assign,
    Channel,
    Drop,
    Hello,
    Leave,
    LogLine,
    Message,
    Report,
    Serve,
    Serving,
    Start,
)
from ebbtide.proxy.messages import ProxyAssignment, ProxyReport

log = logging.getLogger(__name__)

OUTPUT_FILE = "output.log"
EXIT_TIMEOUT = 5.0


class Served(Protocol):
    """What a proxy process needs of a `Service`."""

    def join(
        self,
        name: str,
        send: Callable[[ProxyAssignment], None],
        report: ProxyReport,
        *,
        is_own: bool,
    ) -> ProxyState: ...
    def on_report(self, proxy: ProxyState, report: ProxyReport) -> None: ...
    def leave(self, proxy: ProxyState, *, for_good: bool) -> None: ...
    def on_proxy_died(self, proxy: ProxyState) -> None: ...


class ProxyProcess:
    """Owns the channel to a proxy process, and its membership of each service."""

    def __init__(
        self,
        pid: int,
        line: socket.socket,
        child: subprocess.Popen[bytes] | None,
        clock: Clock,
        changed: Callable[[], None],
    ) -> None:
        self.pid = pid
        self.child = child
        """None if an earlier controller started the process."""
        self.started_at = clock.now()
        self.silence = SilenceTimer(clock.now())
        self.code: str | None = None
        """The fingerprint of its code. None until it has said hello."""
        self.is_leaving = False
        self._is_started = False
        self.inherited: dict[str, tuple[Serving, list[socket.socket]]] = {}
        """The pools that it had under an earlier controller, and that have yet to open here."""
        self.members: dict[str, tuple[Served, ProxyState]] = {}
        self.channel = Channel(line, self._receive, self._bury)
        self._clock = clock
        self._changed = changed

    @property
    def is_alive(self) -> bool:
        return self.channel.is_open

    def serve(self, service: Served, order: Serve, sockets: list[socket.socket]) -> None:
        pool = order.pool
        if pool not in self.members:
            serving, _ = self.inherited.pop(pool, (None, None))
            if self.is_leaving and not serving:
                return

            def send(assignment: ProxyAssignment) -> None:
                self.channel.send(Assign(pool=pool, assignment=assignment))

            report = serving.report if serving else ProxyReport()
            self.members[pool] = service, service.join(str(self.pid), send, report, is_own=True)
        self.channel.send(order, sockets)

    def start_accepting(self) -> None:
        """Call this once the process has been given every pool."""
        if not self._is_started:
            self._is_started = True
            self.channel.send(Start())

    def drop(self, pool: str, *, expect_workers: bool) -> None:
        """The process stays a member of the pool until its last report."""
        self.inherited.pop(pool, None)
        self.channel.send(Drop(pool=pool, expect_workers=expect_workers))

    def dismiss(self) -> None:
        self.is_leaving = True
        self.channel.send(Leave())

    def kill(self) -> None:
        if self.is_alive:  # The open channel shows that the pid is still this process's.
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGKILL)

    async def exit_code(self) -> int | None:
        """Call this once the channel has closed. A child that lives on without it is killed."""
        if self.child is None:
            return None
        try:
            return await asyncio.to_thread(self.child.wait, EXIT_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.child.kill()
            return await asyncio.to_thread(self.child.wait)

    def _receive(self, message: Message, sockets: list[socket.socket]) -> None:
        self.silence = SilenceTimer(self._clock.now())
        match message:
            case Report(pool=pool) if pool in self.members:
                service, member = self.members[pool]
                service.on_report(member, message.report)
                if message.is_last:
                    del self.members[pool]
                    service.leave(member, for_good=True)
                    self._changed()
            case Serving():
                self.inherited[message.pool] = message, sockets
            case Hello():
                self.code = message.code
                self._changed()
            case Leave():
                self.is_leaving = True
                self._changed()
            case LogLine():
                about = {"pool": message.pool} if message.pool else {}
                log.log(message.level, "%s", message.text, extra=about)

    def _bury(self) -> None:
        while self.members:
            _, (service, member) = self.members.popitem()
            service.on_proxy_died(member)
        self._changed()


def start(directory: Path, clock: Clock, changed: Callable[[], None]) -> ProxyProcess:
    """Starts a process in a session of its own, where a terminal's Ctrl-C does not reach it."""
    directory.mkdir(mode=0o700, exist_ok=True)
    (draft := directory / "new").unlink(missing_ok=True)
    # Anybody can reach a proxy, so keep the controller's tokens out of its environment.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("EBBTIDE_")}
    with (
        _opened(directory) as (descriptor, short),
        socket.socket(socket.AF_UNIX) as control,
        (directory / OUTPUT_FILE).open("wb") as output,
        socket.socket(socket.AF_UNIX) as line,
    ):
        control.bind(str(short / draft.name))
        control.listen()
        # Connect first, so that the process sees this controller's death however early it comes.
        line.connect(str(short / draft.name))
        inherited = control.fileno(), descriptor
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "ebbtide.proxy", *map(str, inherited)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=inherited,
            env=variables,
            start_new_session=True,
        )
        draft.replace(directory / str(child.pid))
        return ProxyProcess(child.pid, line.dup(), child, clock, changed)


def find(directory: Path, clock: Clock, changed: Callable[[], None]) -> Iterator[ProxyProcess]:
    """Connects to the processes that an earlier controller left."""
    for file in list(directory.glob("[0-9]*")):
        with _opened(directory) as (_, short), socket.socket(socket.AF_UNIX) as line:
            line.setblocking(False)
            if line.connect_ex(str(short / file.name)):
                file.unlink(missing_ok=True)
            else:
                yield ProxyProcess(int(file.name), line.dup(), None, clock, changed)


@contextlib.contextmanager
def _opened(directory: Path) -> Iterator[tuple[int, Path]]:
    """The directory's descriptor and a short path to it. A socket's path is at most 107 bytes."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield (
            descriptor,
            Path(f"/proc/self/fd/{descriptor}") if sys.platform == "linux" else directory,
        )
    finally:
        os.close(descriptor)
