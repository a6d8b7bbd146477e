"""What commands and workers print. Programs on nodes import it, so it must stay light."""

from typing import NamedTuple


class Completed(NamedTuple):
    code: int
    stdout: str
    stderr: str


class LogChunk(NamedTuple):
    text: str
    cursor: str
    """Pass the cursor back to get what was written since."""
