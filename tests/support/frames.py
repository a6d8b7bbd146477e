"""An HTTP/2 peer whose every frame a test controls. It may be the client or the worker."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from tests.support.waiting import eventually


@dataclass
class Seen:
    """What has come on one stream."""

    head: dict | None = None
    body: bytes = b""
    trailers: dict | None = None
    has_ended: bool = False
    reset: str | None = None
    hints: list = field(default_factory=list)


class FramePeer:
    def __init__(self, peer, *, client_side=True, settings=None):
        unchecked = {"validate_outbound_headers": False, "normalize_outbound_headers": False}
        self.h2 = H2Connection(H2Configuration(client_side, "latin-1", **unchecked))
        self.peer = peer
        self.seen = defaultdict(Seen)
        self.goaways = []
        self.reads_bodies = True
        self.is_closed = False
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(2**30)
        if settings:
            self.h2.update_settings(settings)
        self.flush()
        self._reading = asyncio.create_task(self._read())

    def flush(self):
        if (data := self.h2.data_to_send()) and not self.peer.writer.is_closing():
            self.peer.send(data)

    def request(self, path="/", *fields, method="GET", body=None, end=True):
        stream = self.h2.get_next_available_stream_id()
        head = [(":method", method), (":scheme", "http"), (":authority", "h"), (":path", path)]
        self.send(stream, [*head, *fields], body, end=end)
        return stream

    def reply(self, stream, *fields, status=200, body=b"ok", end=True):
        self.send(stream, [(":status", str(status)), *fields], body, end=end)

    def send(self, stream, fields=None, body=None, *, end=True):
        if fields:
            self.h2.send_headers(stream, fields, end_stream=end and body is None)
        if body is not None:
            self.h2.send_data(stream, body, end_stream=end)
        self.flush()

    def reset(self, stream, code=8):
        self.h2.reset_stream(stream, code)
        self.flush()

    async def fill(self, stream, size):
        """Sends this much, as fast as the windows allow."""
        while size:
            window = await eventually(lambda: self.h2.local_flow_control_window(stream))
            self.send(stream, body=bytes(part := min(size, window, 16384)), end=False)
            size -= part

    async def head(self, stream):
        return await eventually(lambda: self.seen[stream].head)

    async def whole(self, stream):
        await eventually(lambda: self.seen[stream].has_ended or self.seen[stream].reset)
        return self.seen[stream]

    async def _read(self):
        try:
            while data := await self.peer.reader.read(65536):
                for event in self.h2.receive_data(data):
                    self._note(event)
                self.flush()
        except ConnectionError:
            pass
        self.is_closed = True

    def _note(self, event):
        match event:
            case events.RequestReceived() | events.ResponseReceived():
                self.seen[event.stream_id].head = dict(event.headers)
            case events.InformationalResponseReceived():
                self.seen[event.stream_id].hints.append(dict(event.headers))
            case events.TrailersReceived():
                self.seen[event.stream_id].trailers = dict(event.headers)
            case events.DataReceived():
                self.seen[event.stream_id].body += event.data
                if self.reads_bodies:
                    self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case events.StreamEnded():
                self.seen[event.stream_id].has_ended = True
            case events.StreamReset():
                self.seen[event.stream_id].reset = event.error_code.name
            case events.ConnectionTerminated():
                self.goaways.append(event.last_stream_id)
                # h2 takes any GOAWAY for the end of all streams.
                self.h2.state_machine.state = type(self.h2.state_machine.state).CLIENT_OPEN
