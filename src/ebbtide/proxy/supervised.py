"""A proxy process that `up` runs. It serves every service, and may outlive its controller."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections import deque
from collections.abc import Callable
from functools import partial

from ebbtide.model.address import Address
from ebbtide.model.clock import Clock
from ebbtide.proxy.channel import (
    HEARTBEAT,
    Assign,
    Channel,
    Drop,
    Heartbeat,
    Hello,
    Leave,
    LogLine,
    Message,
    Outlive,
    Report,
    Serve,
    Serving,
    Start,
    close_all,
    installed_code,
)
from ebbtide.proxy.messages import ProxyReport
from ebbtide.proxy.pool_proxy import CLOSE_TIMEOUT, PoolProxy
from ebbtide.support.waker import Waker

_SOCKETS_TIMEOUT = 2.0
_LINES_KEPT = 100


class _HandedSockets:
    """A `Binding` that owns the sockets which the controller has bound for a pool."""

    def __init__(self) -> None:
        self.listen: str | None = None
        self.sockets: list[socket.socket] = []
        self._are_here = asyncio.Event()

    def replace(self, listen: str | None, sockets: list[socket.socket]) -> None:
        close_all(self.sockets)
        self.listen, self.sockets = listen, sockets
        (self._are_here.set if sockets else self._are_here.clear)()

    def address(self, listen: Address) -> Address:
        """The last address that could be bound, which may not be the pool's present one."""
        return Address.parse(self.listen) if self.listen else listen

    async def open(self, address: Address) -> list[socket.socket]:
        # After a change of host, the controller can bind only once the old socket is closed here.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._are_here.wait(), _SOCKETS_TIMEOUT)
        if not self.sockets or address != self.address(address):
            raise OSError("it has no socket there")
        return [each.dup() for each in self.sockets]


class _ServedPool:
    """Owns one pool's proxy and sockets, and sends its reports."""

    def __init__(self, name: str, started: asyncio.Event) -> None:
        """The pool takes no connections until `started` is set."""
        self.channel: Channel | None = None
        """Where reports go. None until the present controller has asked for this pool."""
        self.sockets = _HandedSockets()
        self._name = name
        self._started = started
        self._order: Serve | None = None
        self._listening = Waker(Clock(), self._listen)
        self._reporting = Waker(Clock(), self._report)
        self.proxy = PoolProxy(name, Clock(), self._reporting.wake, self.sockets)
        self._closing: asyncio.Task[None] | None = None

    def serve(self, order: Serve, sockets: list[socket.socket], channel: Channel) -> None:
        self.channel = channel
        self._reporting.wake()
        if self._closing:
            close_all(sockets)
        else:
            self._order = order
            self.sockets.replace(order.listen, sockets)
            self._listening.wake()

    def close(self, timeout: float | None, *, expect_workers: bool) -> asyncio.Task[None]:
        async def close() -> None:
            await self._listening.close()
            self.sockets.replace(None, [])
            await self.proxy.close(timeout, expect_workers=expect_workers)
            await self._reporting.close()
            self._send_report(is_last=True)

        self.proxy.expect_close()
        self._closing = self._closing or asyncio.create_task(close())
        return self._closing

    async def _listen(self) -> None:
        await self._started.wait()
        if self._order and (self.sockets.sockets or self.proxy.is_serving):
            await self.proxy.listen(self._order.settings)

    async def _report(self) -> None:
        if self.channel:
            await self.channel.flushed.wait()  # Reports must not pile up for a stalled controller.
        self._send_report(is_last=False)

    def _send_report(self, *, is_last: bool) -> None:
        if self.channel and self.channel.is_open:
            self.channel.send(
                Report(pool=self._name, report=self.proxy.take_report(), is_last=is_last)
            )


class _ForwardedLog(logging.Handler):
    def __init__(self, send: Callable[[LogLine], None]) -> None:
        super().__init__(logging.WARNING)
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        pool = getattr(record, "pool", None)
        self._send(LogLine(level=record.levelno, text=self.format(record), pool=pool))


class SupervisedProxy:
    """Owns the pools that this process serves, and its channel to the present controller."""

    def __init__(self, control: socket.socket, directory: int) -> None:
        """Controllers connect to `control`, whose file in `directory` is named by this pid."""
        self._control = control
        self._directory = directory
        self._code = installed_code()
        self._channel: Channel | None = None
        self._pools: dict[str, _ServedPool] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._unsent: deque[LogLine] = deque(maxlen=_LINES_KEPT)
        self._may_outlive = False
        self._started = asyncio.Event()
        self._leaving = asyncio.Event()

    async def run(self) -> None:
        """Returns once the process has been told to leave, and its last request has ended."""
        loop = asyncio.get_running_loop()
        logging.getLogger().addHandler(_ForwardedLog(self._log))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._leave)
        loop.add_reader(self._control.fileno(), self._accept)
        heart = asyncio.create_task(self._beat())
        await self._leaving.wait()
        while self._closing:
            await asyncio.wait(self._closing)
        if self._channel:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._channel.flushed.wait(), HEARTBEAT)
        heart.cancel()
        with contextlib.suppress(OSError):
            os.unlink(str(os.getpid()), dir_fd=self._directory)

    def _accept(self) -> None:
        line, _ = self._control.accept()
        if self._channel:
            self._channel.close()
        self._channel = channel = Channel(line, self._receive, self._lose_controller)
        for name, pool in self._pools.items():
            serving = Serving(
                pool=name, listen=pool.sockets.listen, report=pool.proxy.take_report()
            )
            channel.send(serving, pool.sockets.sockets)
        if self._leaving.is_set():
            channel.send(Leave())
        channel.send(Hello(code=self._code))
        while self._unsent:
            channel.send(self._unsent.popleft())

    def _receive(self, message: Message, sockets: list[socket.socket]) -> None:
        assert self._channel
        match message:
            case Serve(pool=name) if name in self._pools or not self._leaving.is_set():
                if name not in self._pools:
                    self._pools[name] = _ServedPool(name, self._started)
                self._pools[name].serve(message, sockets, self._channel)
            case Serve(pool=name):
                close_all(sockets)
                self._channel.send(Report(pool=name, report=ProxyReport(), is_last=True))
            case Assign(pool=name) if name in self._pools:
                self._pools[name].proxy.assign(message.assignment)
            case Drop(pool=name) if name in self._pools:
                self._close(self._pools.pop(name), CLOSE_TIMEOUT, message.expect_workers)
            case Start():
                self._started.set()
            case Outlive():
                self._may_outlive = message.allowed
            case Leave():
                self._leave()

    def _lose_controller(self) -> None:
        self._channel = None
        if not (self._may_outlive and self._pools and self._started.is_set()):
            self._leave(CLOSE_TIMEOUT)

    def _leave(self, timeout: float | None = None) -> None:
        if self._channel and not self._leaving.is_set():
            self._channel.send(Leave())
        self._leaving.set()
        for name, pool in self._pools.items():
            self._close(pool, timeout, True).add_done_callback(partial(self._pools.pop, name))

    def _close(
        self, pool: _ServedPool, timeout: float | None, expect_workers: bool
    ) -> asyncio.Task[None]:
        self._closing.add(task := pool.close(timeout, expect_workers=expect_workers))
        task.add_done_callback(self._closing.discard)
        return task

    def _log(self, line: LogLine) -> None:
        if self._channel and self._channel.flushed.is_set():
            self._channel.send(line)
        else:
            self._unsent.append(line)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT)
            if self._channel is None:
                # With the state directory deleted, no controller could ever find this process.
                if not os.access(str(os.getpid()), os.F_OK, dir_fd=self._directory):
                    self._leave(CLOSE_TIMEOUT)
            elif self._channel.flushed.is_set():
                self._channel.send(self._unsent.popleft() if self._unsent else Heartbeat())
