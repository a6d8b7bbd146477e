"""Reads a trace: any format becomes a table of text, then rows of numbers, then requests."""

import contextlib
import gzip
import io
import re
import zlib
from typing import IO

from ebbtide.model.errors import BadInput
from ebbtide.simulate.traces import access_log, arrivals, delimited, json_rows, rows
from ebbtide.simulate.traces.values import MAX_BYTES, Hints, Table, Trace, check_rows
from ebbtide.support.decoding import spreadsheet_text, with_newlines
from ebbtide.support.tables import Unreadable, check_lines, is_json

__all__ = ["Hints", "Trace", "read"]


def read(file: IO[bytes], name: str, hints: Hints) -> Trace:
    try:
        table = _table(_text_of(file), hints)
        return arrivals.trace_of(table, rows.read(table, hints), hints)
    except Unreadable as error:
        raise BadInput(f"{name}: {error}") from None


def _table(text: str, hints: Hints) -> Table:
    if is_json(text):
        return json_rows.read(text, hints)
    lines = text.split("\n")
    check_lines(lines)
    return access_log.read(lines) if access_log.is_log(lines) else delimited.read(lines, hints)


def _text_of(file: IO[bytes]) -> str:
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


def _limited(file: IO[bytes] | gzip.GzipFile) -> bytes:
    parts, size = [], 0
    while part := file.read(2**24):
        if (size := size + len(part)) > MAX_BYTES:
            raise Unreadable(f"it holds more than {MAX_BYTES >> 20} MiB; take a part of it")
        parts.append(part)
    return b"".join(parts)
