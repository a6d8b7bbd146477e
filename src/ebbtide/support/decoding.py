"""From the bytes of a user's file to its text. The codecs drop any byte order mark."""

import io
import json
from typing import NamedTuple

# charset-normalizer scores how unlike text a decoding is. A short table with signs such as ° and €
# exceeds its default of 0.2, while Cyrillic or Japanese that is read as Windows-1252 scores more.
_MAX_MESS = 0.5


class Decoded(NamedTuple):
    text: str
    is_guess: bool = False
    """True for Windows-1252, which cannot be told for sure from its neighbours."""


def unicode_text(data: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, UTF-16 or UTF-32. `json.detect_encoding` tells them apart in any text."""
    return data.decode(json.detect_encoding(data), errors)


def spreadsheet_text(data: bytes, errors: str = "strict") -> Decoded:
    """Decodes Unicode, or the Windows-1252 in which Excel saves plain CSV."""
    try:
        return Decoded(unicode_text(data))
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

    # A file that is partly UTF-8 would have that part garbled by a code page.
    if unicode_text(data, "ignore").isascii() and (
        match := from_bytes(data, cp_isolation=["cp1252"], threshold=_MAX_MESS).best()
    ):
        return Decoded(str(match), is_guess=True)
    return Decoded(unicode_text(data, errors))


def with_newlines(text: str) -> str:
    """Turns the line ends of Windows and of old Macs into newlines."""
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
