"""The Unix socket between a controller and a proxy that it runs, and what they say over it.

Each side may be of another release than the other, so a message never loses or changes a field.
"""

import asyncio
import contextlib
import hashlib
import logging
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from ebbtide.proxy.messages import ProxyAssignment, ProxyMessage, ProxyReport
from ebbtide.proxy.settings import ProxySettings

log = logging.getLogger(__name__)

HEARTBEAT = 4.0
_READ_SIZE = 65_536
_MOST_SOCKETS = 64


class Serve(ProxyMessage):
    """The proxy is to serve a pool, or go on with new settings. Its sockets come with this."""

    type: Literal["serve"] = "serve"
    pool: str
    settings: ProxySettings
    listen: str | None
    """The `listen` for which the sockets were bound. None while there are none."""


class Start(ProxyMessage):
    """The proxy has been sent every pool, and may take connections.

    Until then it does not, since on a shared port a request could reach the wrong pool.
    """

    type: Literal["start"] = "start"


class Assign(ProxyMessage):
    type: Literal["assign"] = "assign"
    pool: str
    assignment: ProxyAssignment


class Drop(ProxyMessage):
    """The proxy is to stop serving a pool, and give its requests a while to finish."""

    type: Literal["drop"] = "drop"
    pool: str
    expect_workers: bool


class Outlive(ProxyMessage):
    """Whether the proxy is to go on when this channel closes."""

    type: Literal["outlive"] = "outlive"
    allowed: bool


class Leave(ProxyMessage):
    """The proxy takes no more connections, and exits after its last request.

    The controller sends this as an order, and the proxy as a notice.
    """

    type: Literal["leave"] = "leave"


class Serving(ProxyMessage):
    """Tells a new controller of a pool that the proxy has. Its sockets come with this."""

    type: Literal["serving"] = "serving"
    pool: str
    listen: str | None
    report: ProxyReport


class Hello(ProxyMessage):
    """Follows the last `Serving`."""

    type: Literal["hello"] = "hello"
    code: str


class Report(ProxyMessage):
    type: Literal["report"] = "report"
    pool: str
    report: ProxyReport
    is_last: bool


class LogLine(ProxyMessage):
    type: Literal["log"] = "log"
    level: int
    text: str
    pool: str | None


class Heartbeat(ProxyMessage):
    type: Literal["heartbeat"] = "heartbeat"


_ToProxy = Serve | Start | Assign | Drop | Outlive
Message = _ToProxy | Leave | Serving | Hello | Report | LogLine | Heartbeat
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def installed_code() -> str:
    """A fingerprint of the proxy's code on disk. It changes with any new installation."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    facts = sys.prefix, sys.version, [(file, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def close_all(sockets: Iterable[socket.socket]) -> None:
    for each in sockets:
        each.close()


def _passed_socket(descriptor: int) -> socket.socket:
    passed = socket.socket(fileno=descriptor)
    # `dup` applies the object's mode to the socket, which would make every proxy's `accept` block.
    passed.setblocking(False)
    return passed


class Channel:
    """Owns a connected socket, and the messages that it has not yet read or written whole.

    A message is one line: the number of sockets that are passed with it, and then JSON.
    """

    def __init__(
        self,
        line: socket.socket,
        received: Callable[[Message, list[socket.socket]], None],
        lost: Callable[[], None],
    ) -> None:
        """`received` must close the sockets that it is given. `close` does not call `lost`."""
        self.flushed = asyncio.Event()
        """Set while nothing waits to be written."""
        self.flushed.set()
        self._loop = asyncio.get_running_loop()
        self._line = line
        self._received = received
        self._lost = lost
        self._input = bytearray()
        self._passed: deque[socket.socket] = deque()
        self._output: deque[tuple[memoryview, list[socket.socket]]] = deque()
        line.setblocking(False)
        self._loop.add_reader(line.fileno(), self._read)

    @property
    def is_open(self) -> bool:
        return self._line.fileno() >= 0

    def send(self, message: Message, sockets: Sequence[socket.socket] = ()) -> None:
        if not self.is_open:
            return
        # Leave out defaults, since another release would refuse a setting that it does not know.
        fields = message.model_dump_json(exclude_defaults=True)[1:-1]
        text = f'{len(sockets)} {{"type":"{message.type}"{"," * bool(fields)}{fields}}}\n'
        self._output.append((memoryview(text.encode()), [each.dup() for each in sockets]))
        if self.flushed.is_set():
            self._write()

    def close(self) -> None:
        if self.is_open:
            self._loop.remove_reader(self._line.fileno())
            self._drop_output()
            close_all([self._line, *self._passed])

    def _write(self) -> None:
        while self._output:
            data, sockets = self._output[0]
            descriptors = [each.fileno() for each in sockets]
            try:
                line = self._line
                sent = socket.send_fds(line, [data], descriptors) if sockets else line.send(data)
            except BlockingIOError:
                self.flushed.clear()
                self._loop.add_writer(self._line.fileno(), self._write)
                return
            except OSError:
                break  # The peer has gone, which `_read` reports after its last messages.
            close_all(sockets)
            self._output.popleft()
            if sent < len(data):
                self._output.appendleft((data[sent:], []))
        self._drop_output()

    def _drop_output(self) -> None:
        while self._output:
            close_all(self._output.pop()[1])
        if not self.flushed.is_set():
            self._loop.remove_writer(self._line.fileno())
            self.flushed.set()

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while self.is_open:
                try:
                    data, descriptors, _, _ = socket.recv_fds(self._line, _READ_SIZE, _MOST_SOCKETS)
                except ConnectionError:
                    data, descriptors = b"", []
                if not data:
                    self.close()
                    self._lost()
                    return
                self._passed.extend(map(_passed_socket, descriptors))
                self._input += data
                if b"\n" in data:
                    *lines, self._input = self._input.split(b"\n")
                    for line in lines:
                        self._deliver(line)

    def _deliver(self, line: bytearray) -> None:
        count, _, text = line.partition(b" ")
        # Fewer sockets arrive than were sent if this process has run out of descriptors.
        sockets = [self._passed.popleft() for _ in range(min(int(count), len(self._passed)))]
        try:
            message = _MESSAGE.validate_json(text)
        except ValidationError:
            close_all(sockets)
            log.warning("the controller and a proxy are of different releases; restart 'up'")
        else:
            self._received(message, sockets)
