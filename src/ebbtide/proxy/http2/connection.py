"""What both ends of HTTP/2 have in common: many streams on one socket, and flow control."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar, cast

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError

from ebbtide.listening.accepting import abort
from ebbtide.proxy.http2.engine import Engine
from ebbtide.proxy.wire import Field

_STREAM_WINDOW = 65_535
"""What a peer may send on a new stream ahead of our reading. This is the protocol's default."""
_LARGEST_STREAM_WINDOW = 2**20
"""A window grows as its stream is read. At 64 KiB, an upload over a 50 ms link makes 1.3 MB/s."""
_CONNECTION_WINDOW = 2**24
"""This window is renewed even if no stream is read, so that a waiting stream blocks no other."""
_TURN = 32 * 1024
"""The most input that is handled before other connections get their turn."""
_MAX_UNREAD = 2**20
"""A peer that sends pings and reads none of the answers is not read beyond this."""
_FIELDS = (events.ResponseReceived, events.InformationalResponseReceived, events.TrailersReceived)


class Stream(ABC):
    """Owns what one stream has yet to send, and the window that it owes its peer.

    The connection calls the `on_` methods for all the frames that it has read, and then `act`.
    """

    is_full = False
    is_paused = False
    quiet_for = 0
    _owed = 0
    _window = _STREAM_WINDOW
    _trailers: list[Field] | None = None
    """Not None once the end of the stream is queued."""
    _has_ended = False

    def __init__(self, connection: "Multiplexer[Any]", stream_id: int) -> None:
        self.id = stream_id
        self._connection = connection
        self._engine = connection.engine
        self._queue = bytearray()

    @abstractmethod
    def on_fields(self, fields: list[Field], is_last: bool) -> None: ...
    @abstractmethod
    def on_data(self, data: bytes) -> None: ...
    @abstractmethod
    def on_end(self) -> None: ...
    @abstractmethod
    def act(self) -> None: ...

    @abstractmethod
    def lost(self, cause: str, *, is_unseen: bool = False) -> None:
        """The peer has reset the stream, or the connection has gone."""

    @abstractmethod
    def pressure_changed(self) -> None:
        """`is_full` has changed."""

    def all_sent(self) -> None:  # noqa: B027
        """The end of the stream has been sent."""

    def queue_head(self, fields: list[Field], *, is_last: bool) -> None:
        if self._engine.is_open(self.id):
            self._engine.send_headers(self.id, fields, end_stream=is_last)
        if is_last:
            self._trailers, self._has_ended = [], True

    def queue_data(self, data: bytes | bytearray) -> None:
        self._queue += data

    def queue_end(self, trailers: list[Field]) -> None:
        self._trailers = trailers

    def pump(self) -> None:
        """Sends as much as the peer's windows and the socket allow."""
        engine, connection, queue = self._engine, self._connection, self._queue
        if not engine.is_open(self.id):
            queue.clear()
            self._has_ended = self._trailers is not None
        while queue and not connection.is_full:
            window = engine.local_flow_control_window(self.id)
            if (size := min(window, engine.max_outbound_frame_size, _TURN, len(queue))) <= 0:
                break
            self._has_ended = size == len(queue) and self._trailers == []
            engine.send_data(self.id, bytes(queue[:size]), end_stream=self._has_ended)
            del queue[:size]
            self.quiet_for = 0
            connection.count_output(size)
        if not queue and self._trailers is not None and not self._has_ended:
            self._has_ended = True
            if self._trailers:
                engine.send_headers(self.id, self._trailers, end_stream=True)
            else:
                engine.end_stream(self.id)
        connection.flush_soon()
        if queue:
            connection.blocked[self] = None
        else:
            connection.blocked.pop(self, None)
        if self.is_full != bool(queue):
            self.is_full = bool(queue)
            self.pressure_changed()
        if self._has_ended:
            self.all_sent()

    def pause_reading(self) -> None:
        self.is_paused = True

    def resume_reading(self) -> None:
        self.is_paused = False
        self.renew_window()

    def renew_window(self, received: int = 0) -> None:
        self._owed += received
        is_due = self._owed >= self._window // 4 and not self.is_paused
        if is_due and self._engine.is_open(self.id):
            growth = min(self._owed, _LARGEST_STREAM_WINDOW - self._window)
            self._engine.increment_flow_control_window(self._owed + growth, self.id)
            self._owed, self._window = 0, self._window + growth
            self._connection.flush_soon()

    def release(self, code: ErrorCodes) -> None:
        """Leaves the connection. If the stream is still open, it is reset with this code."""
        self._queue.clear()
        if self._engine.is_open(self.id):
            self._engine.reset_stream(self.id, code)
            self._connection.flush_soon()
        self._connection.forget(self)


S = TypeVar("S", bound=Stream)


class Multiplexer(asyncio.Protocol, ABC, Generic[S]):
    """Owns an HTTP/2 connection and its streams. It writes at most once for each turn of the loop,
    unless there is a lot to write.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.transport: asyncio.Transport
        self.streams: dict[int, S] = {}
        self.blocked: dict[Stream, None] = {}
        """The streams that wait for a window or for the socket."""
        self.is_full = False
        self._loop = asyncio.get_running_loop()
        self.idle_since = self._loop.time()
        self._unread = b""
        self._is_reading = True
        self._unwritten = 0
        self._will_flush = False

    @abstractmethod
    def on_event(self, event: events.Event) -> S | None:
        """Handles an event that is not of a known stream. Returns a stream that it has opened."""

    @abstractmethod
    def on_violation(self) -> None:
        """The peer broke the protocol, and the connection is about to be closed."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.engine.initiate_connection()
        self._renew_window()

    def pause_writing(self) -> None:
        self.is_full = True

    def resume_writing(self) -> None:
        self.is_full = False
        self._loop.call_soon(self._unblock)
        self._loop.call_soon(self._take_turn)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        self._take_turn()

    def forget(self, stream: Stream) -> None:
        self.streams.pop(stream.id, None)
        self.blocked.pop(stream, None)
        if not self.streams:
            self.idle_since = self._loop.time()

    def lose_streams(self, cause: str) -> None:
        for stream in list(self.streams.values()):
            stream.lost(cause)

    def count_output(self, size: int) -> None:
        """Writes early if much has gathered, since only a write shows that the socket is full."""
        self._unwritten += size
        if self._unwritten >= 2 * _TURN:
            self.flush()

    def flush_soon(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        self._will_flush, self._unwritten = False, 0
        if (data := self.engine.data_to_send()) and not self.transport.is_closing():
            self.transport.write(data)

    def _take_turn(self) -> None:
        if self.transport.is_closing():
            return
        is_clogged = self.is_full and self.transport.get_write_buffer_size() > _MAX_UNREAD
        if self._unread and not is_clogged:
            data, self._unread = self._unread[:_TURN], self._unread[_TURN:]
            self._receive(data)
            if self._unread:
                self._loop.call_soon(self._take_turn)
        if self._is_reading == bool(self._unread) and not self.transport.is_closing():
            self._is_reading = not self._unread
            (self.transport.resume_reading if self._is_reading else self.transport.pause_reading)()

    def _receive(self, data: bytes) -> None:
        try:
            received = self.engine.receive_data(data)
        except ProtocolError:
            self.on_violation()
            self.flush()  # The engine has written a GOAWAY that names the fault.
            abort(self.transport)
            return
        touched: dict[S, int] = {}
        has_more_window = False
        for event in received:
            if isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
                has_more_window = True
            if (stream := self.streams.get(getattr(event, "stream_id", 0))) is None:
                if stream := self.on_event(event):
                    touched[stream] = 0
                continue
            size = 0
            if isinstance(event, events.DataReceived):
                size = event.flow_controlled_length
                stream.on_data(event.data)
            elif isinstance(event, events.StreamEnded):
                stream.on_end()
            elif isinstance(event, _FIELDS):
                is_last = getattr(event, "stream_ended", None) is not None
                stream.on_fields(event.headers, is_last)
            elif isinstance(event, events.StreamReset):
                name = getattr(event.error_code, "name", "an unknown error")
                stream.lost(f"the stream was reset with {name}", is_unseen=name == "REFUSED_STREAM")
            touched[stream] = touched.get(stream, 0) + size
        for stream, size in touched.items():
            if stream.id in self.streams:
                stream.act()
                stream.renew_window(size)
        if has_more_window:
            self._unblock()
        self._renew_window()
        self.flush_soon()

    def _unblock(self) -> None:
        for stream in list(self.blocked):
            if self.is_full or self.engine.outbound_flow_control_window <= 0:
                return
            if stream in self.blocked:
                del self.blocked[stream]  # A stream that stays blocked goes to the end.
                stream.pump()

    def _renew_window(self) -> None:
        if (window := self.engine.inbound_flow_control_window) < _CONNECTION_WINDOW // 2:
            self.engine.increment_flow_control_window(_CONNECTION_WINDOW - window)
