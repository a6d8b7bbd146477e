"""What a job writes, from its pipe until the controller has stored it."""

import base64
import threading
import zlib
from collections import deque
from typing import Any

BLOCK = 256 * 1024
MAX_OUTPUT = 64 * 2**20
"""Of output longer than this, only the beginning and the last block are kept."""
BLOCKS_IN_ONE_REPORT = 8


class Output:
    """Owns the bytes that the controller has not stored: full blocks, and the tail after them.

    One thread writes while another reports.
    """

    def __init__(self) -> None:
        self.written = 0
        self._blocks: deque[dict[str, Any]] = deque()
        self._in_blocks = 0
        self._tail = bytearray()
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._lock:
            self._tail += data
            self.written += len(data)
            while len(self._tail) > BLOCK and self._in_blocks < MAX_OUTPUT - BLOCK:
                self._blocks.append(_piece(self._in_blocks, self._tail[:BLOCK]))
                self._in_blocks += BLOCK
                del self._tail[:BLOCK]
            del self._tail[:-BLOCK]

    def blocks(self, most: int) -> list[dict[str, Any]]:
        with self._lock:
            return list(self._blocks)[:most]

    def forget_blocks(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                self._blocks.popleft()

    def tail(self) -> dict[str, Any] | None:
        """None until every block is stored, or readers would see a gap before the tail."""
        with self._lock:
            return None if self._blocks else _piece(self.written - len(self._tail), self._tail)


def _piece(offset: int, data: bytes | bytearray) -> dict[str, Any]:
    return {"offset": offset, "data": pack(data)}


def pack(data: bytes | bytearray) -> str:
    """Encodes output as text, since neither JSON nor the store's columns take every byte."""
    return base64.b64encode(zlib.compress(data, 1)).decode()


def unpack(text: str) -> bytes:
    """Raises `ValueError` unless it is what `pack` makes of at most a block."""
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.b64decode(text), BLOCK + 1)
    except zlib.error as error:
        raise ValueError(f"is not compressed: {error}") from None
    if len(data) > BLOCK or not inflater.eof:
        raise ValueError("is not one whole block")
    return data
