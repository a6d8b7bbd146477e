"""Reads a trace: any format becomes a table of text, then rows of numbers, then requests."""

from typing import IO

from ebbtide.model.errors import BadInput
from ebbtide.simulate.traces import access_log, arrivals, decoding, delimited, json_rows, rows
from ebbtide.simulate.traces.values import Hints, Table, Trace
from ebbtide.support.tables import Unreadable, check_lines, is_json

__all__ = ["Hints", "Trace", "read"]


def read(file: IO[bytes], name: str, hints: Hints) -> Trace:
    try:
        table = _table(decoding.text_of(file), hints)
        return arrivals.trace_of(table, rows.read(table, hints), hints)
    except Unreadable as error:
        raise BadInput(f"{name}: {error}") from None


def _table(text: str, hints: Hints) -> Table:
    if is_json(text):
        return json_rows.read(text, hints)
    lines = text.split("\n")
    check_lines(lines)
    return access_log.read(lines) if access_log.is_log(lines) else delimited.read(lines, hints)
