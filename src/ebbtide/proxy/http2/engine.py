"""The h2 library's connection, with the changes that a proxy needs."""

from collections.abc import Iterable, Mapping
from typing import Any

from h2.config import H2Configuration
from h2.connection import ConnectionInputs, H2Connection, H2ConnectionStateMachine
from h2.events import Event
from h2.settings import SettingCodes, Settings
from hpack import Encoder

from ebbtide.proxy.wire import MAX_HEAD

_GOAWAY = (ConnectionInputs.SEND_GOAWAY, ConnectionInputs.RECV_GOAWAY)


class _GracefulStates(H2ConnectionStateMachine):
    """Lets open streams finish after a GOAWAY, as RFC 9113 does. h2 would refuse their frames."""

    def process_input(self, input_: ConnectionInputs) -> list[Event]:
        return [] if input_ in _GOAWAY else super().process_input(input_)


class _PlainEncoder(Encoder):
    """Leaves out Huffman coding, which is slow in Python and saves few bytes."""

    def encode(self, headers: Iterable[Any], huffman: bool = False) -> bytes:
        return super().encode(headers, huffman)


class Engine(H2Connection):
    """Leaves it to the caller to check fields and to count streams.

    For a fault in either, h2 would end the whole connection, and not only the stream.
    """

    MAX_CLOSED_STREAMS = 4096
    """How many closed streams are remembered. The default takes 6 MB for each connection."""

    def __init__(self, *, client_side: bool, settings: Mapping[SettingCodes, int]) -> None:
        super().__init__(
            H2Configuration(
                client_side=client_side,
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
                validate_inbound_headers=False,
                normalize_inbound_headers=not client_side,  # This joins a request's cookies.
            )
        )
        self.state_machine = _GracefulStates()
        self.encoder = _PlainEncoder()
        initial = {SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD, **settings}
        self.local_settings = Settings(client=client_side, initial_values=initial)
        self._prune_at = 0

    def is_open(self, stream_id: int) -> bool:
        return (stream := self.streams.get(stream_id)) is not None and not stream.closed

    def clear_outbound_data_buffer(self) -> None:
        """h2 calls this on a GOAWAY, which would lose frames of the streams that go on."""

    @property
    def open_inbound_streams(self) -> int:
        """h2 asks for each new stream, and walks all streams to count them and drop closed ones."""
        if len(self.streams) > self._prune_at:
            self._prune_at = 2 * super().open_inbound_streams + 16
        return 0

    @property
    def open_outbound_streams(self) -> int:
        if len(self.streams) > self._prune_at:
            self._prune_at = 2 * super().open_outbound_streams + 16
        return 0
