"""From a file's bytes to its text."""

import contextlib
import gzip
import io
import re
import zlib
from typing import IO

from ebbtide.simulate.traces.values import MAX_BYTES, MAX_ROWS
from ebbtide.support.decoding import spreadsheet_text, with_newlines
from ebbtide.support.tables import Unreadable


def text_of(file: IO[bytes]) -> str:
    data = _limited(file)
    packed = gzip.GzipFile(fileobj=io.BytesIO(data))
    try:
        with contextlib.suppress(gzip.BadGzipFile):
            packed.peek(1)
        if packed.mtime is not None:  # The library has found its header.
            data = _limited(packed)
    except (OSError, EOFError, zlib.error):
        raise Unreadable("its gzip data is damaged or cut short; copy it again") from None
    # Stray bytes in a title or a user agent do no harm, and in a number they are refused later.
    text = with_newlines(spreadsheet_text(data, "replace").text)
    if "\0" in text[:4096] or re.search("[\1-\6]", text[:8]):
        raise Unreadable(
            "it is not text; give CSV, JSON Lines or an access log. Save an Excel workbook or a "
            "Parquet file as CSV, and unpack anything but gzip"
        )
    if not text or text.isspace():
        raise Unreadable("it is empty")
    check_rows(text.count("\n") - 1)
    return text


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise Unreadable(f"it has more than {MAX_ROWS:,} rows; take a part of it")


def _limited(file: IO[bytes] | gzip.GzipFile) -> bytes:
    parts, size = [], 0
    while part := file.read(2**24):
        if (size := size + len(part)) > MAX_BYTES:
            raise Unreadable(f"it holds more than {MAX_BYTES >> 20} MiB; take a part of it")
        parts.append(part)
    return b"".join(parts)
