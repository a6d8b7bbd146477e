"""JSON Lines, a JSON list of rows, and servers' logs in JSON."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from ebbtide.simulate.traces import prometheus
from ebbtide.simulate.traces.values import MAX_COLUMNS, MAX_DOCUMENT, Hints, Table, check_rows
from ebbtide.support.tables import MAX_LINE, Unreadable, json_values, line_at

# Numbers stay text, as in every other format.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_MAX_DEPTH = 4
_LOG_KEYS = {"status", "remote_addr", "request_uri", "method", "response_code", "DownstreamStatus"}
# Keys that only one server writes: its name, its duration's unit, and whether it stamps the end.
_SERVERS = {
    ("request_time",): ("nginx", "s", True),
    ("request.proto", "ts", "duration"): ("Caddy", "s", True),
    ("StartUTC", "Duration"): ("Traefik", "ns", False),
    ("response_flags", "start_time", "duration"): ("Envoy", "ms", False),
}
_NGINX_TIMES = ("msec", "time_iso8601", "time_local")
"""The keys in which nginx writes the time, with the most precise first."""

_Path = tuple[str | int, ...]


def read(text: str, hints: Hints) -> Table:
    if len(text) > MAX_DOCUMENT and "}\n{" not in text[:MAX_LINE]:
        raise Unreadable(f"it is over {MAX_DOCUMENT >> 20} MiB of JSON; write it as JSON Lines")
    starts = array("I")
    head = list(islice(_values(text, array("I")), 200))
    if len(head) == 1 and prometheus.is_reply(head[0]):
        return prometheus.read(head[0], hints)
    if len(head) == 1 and (items := _items(head[0])) is not None:
        check_rows(len(items))
        some = items[:: len(items) // 500 + 1]
        return _table("JSON", some, items, lambda row: f"item {row + 1}")
    return _table(
        "JSON Lines",
        list(chain(head, _scattered(text))),
        _values(text, starts),
        lambda row: f"line {line_at(text, starts[row])}",
    )


def _table(form: str, some: list[Any], rows: Iterable[Any], place: Callable[[int], str]) -> Table:
    paths: dict[str, _Path] = {}
    for row in some:
        for path in islice(_paths(row, ()), MAX_COLUMNS - len(paths)):
            name = ".".join(key if isinstance(key, str) else str(key + 1) for key in path)
            paths.setdefault(name or "1", path)

    def columns(wanted: Sequence[str]) -> list[list[str]]:
        kept: list[tuple[_Path, list[str]]] = [(paths[name], []) for name in wanted]
        for row in rows:
            for path, cells in kept:
                cells.append(_cell(row, path))
        return [cells for _, cells in kept]

    is_log = not _LOG_KEYS.isdisjoint(paths)
    servers = (found for keys, found in _SERVERS.items() if is_log and paths.keys() >= set(keys))
    server, unit, at_end = next(servers, (None, None, False))
    roles = {"count": "none"} if server else {}
    if server == "nginx" and (times := [name for name in _NGINX_TIMES if name in paths]):
        roles["time"] = times[0]
    return Table(
        f"{server}'s JSON log" if server else form,
        {name: [_cell(row, path) for row in some] for name, path in paths.items()},
        columns,
        place,
        named=any(isinstance(row, dict) for row in some),
        roles=roles,
        duration_unit=unit,
        is_log=is_log,
        stamped_at_end=at_end,
    )


def _values(text: str, starts: "array[int]") -> Iterator[Any]:
    for start, value in json_values(text, _DECODER.raw_decode):
        starts.append(start)
        check_rows(len(starts))
        yield value


def _scattered(text: str) -> Iterator[Any]:
    """Samples rows from all over the file, since a key may be absent from the first ones."""
    starts = {text.find("\n{", at, at + 2**16) for at in range(0, len(text), len(text) // 300 + 1)}
    for start in sorted(starts - {-1}):
        try:
            yield _DECODER.raw_decode(text[start + 1 : start + 2**16])[0]
        except (ValueError, RecursionError):
            continue


def _items(document: Any) -> list[Any] | None:
    """The rows of a list, or of an object's one list of rows."""
    if isinstance(document, list):
        return document
    values = document.values() if isinstance(document, dict) else ()
    lists = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict | list)]
    return lists[0] if len(lists) == 1 else None


def _paths(value: Any, path: _Path) -> Iterator[_Path]:
    if isinstance(value, dict) and len(path) < _MAX_DEPTH:
        for key, item in value.items():
            yield from _paths(item, (*path, key))
    elif isinstance(value, list) and not path:
        yield from ((index,) for index in range(len(value)))
    elif isinstance(value, str):
        yield path


def _cell(value: Any, path: _Path) -> str:
    try:
        for key in path:
            if type(value) is str:
                return ""
            value = value[key]
    except (LookupError, TypeError):
        return ""
    if type(value) is str:
        return value
    return "" if value is None else "{...}" if isinstance(value, dict | list) else str(value)
