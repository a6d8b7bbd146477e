"""A web server's access log: the common and combined formats, and fields added to them."""

import re
from array import array
from collections.abc import Sequence
from itertools import islice
from statistics import median

from ebbtide.simulate.traces.numbers import is_missing
from ebbtide.simulate.traces.values import Table
from ebbtide.support.tables import Unreadable
from ebbtide.support.text import plural, quoted

_QUOTED = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_ENTRY = rf'(?:[^"\[]*+\[)+?([0-9][^\]\["]{{15,40}}+)\] (?:\S++ )??{_QUOTED}'
_FIELD = rf'(?:[^\s"]*+{_QUOTED}|\S++)'
_LINE, _FIELDS = re.compile(_ENTRY), re.compile(_FIELD)
_KEY = re.compile(r"^[A-Za-z_]\w*[=:]")
_REQUEST_TIME = re.compile(r"(?:rt|request_time|req_time)[=:]")
_MOST_FIELDS = 40


def is_log(lines: Sequence[str]) -> bool:
    head = list(islice(filter(str.strip, lines), 20))
    return 2 * sum(bool(_LINE.match(line)) for line in head) >= len(head)


def read(lines: Sequence[str]) -> Table:
    """The time is column 1, and the fields after the request follow it."""
    spread = (*lines[:20], *lines[20 :: len(lines) // 200 + 1])
    some = [
        [match[1], *_FIELDS.findall(line, match.end(), 2**13)[:_MOST_FIELDS]]
        for line in spread
        if (match := _LINE.match(line))
    ] or [[""]]
    fields = {
        str(index + 1): [row[index] if index < len(row) else "" for row in some]
        for index in range(max(map(len, some)))
    }
    numbers, notes = array("I"), list[str]()

    def columns(wanted: Sequence[str]) -> list[list[str]]:
        later = sorted({int(name) for name in wanted} - {1})
        steps = (
            f" ++({_FIELD})" if n in later else f" ++{_FIELD}"
            for n in range(2, max([1, *later]) + 1)
        )
        pattern = re.compile(f"{_ENTRY}(?:{''.join(steps)})?")
        found, strays = [], []
        for number, line in enumerate(lines, 1):
            if match := pattern.match(line):
                found.append(match.groups(""))
                numbers.append(number)
            elif line.strip():
                strays.append(number)
        notes.extend(_note_strays(strays, lines, len(found)))
        cells = {1: [row[0] for row in found]}
        for group, field in enumerate(later, 1):
            values = {cell: _value(cell) for cell in {row[group] for row in found}}
            cells[field] = [values[row[group]] for row in found]
        return [cells[int(name)] for name in wanted]

    duration, unit, server = _duration(fields)
    return Table(
        f"an access log with {server}" if server else "an access log",
        {name: [_value(cell) for cell in cells] for name, cells in fields.items()},
        columns,
        lambda row: f"line {numbers[row]}",
        named=False,
        roles={"time": "1", "duration": duration, "count": "none"},
        duration_unit=unit,
        is_log=True,
        # nginx writes the time at which a request ended, and Apache that at which it came.
        stamped_at_end=unit == "s",
        notes=notes,
    )


def _value(field: str) -> str:
    return _KEY.sub("", field).strip('"')


def _duration(fields: dict[str, list[str]]) -> tuple[str, str | None, str | None]:
    """Returns the duration's column, its unit if that is clear, and which server wrote it."""
    # The first three fields are the time, the status and the size.
    added = {
        name: given
        for name, cells in list(fields.items())[3:]
        if (given := [cell for cell in cells if not is_missing(_value(cell))])
    }

    def like(pattern: str) -> list[str]:
        return [
            name
            for name, cells in added.items()
            if all(re.fullmatch(pattern, cell.strip('"')) for cell in cells)
        ]

    keyed = [name for name, cells in added.items() if _REQUEST_TIME.match(cells[0])]
    for name in keyed or like(r"[0-9]+\.[0-9]+"):
        return name, "s", "nginx's request time"
    for name in like("[0-9.]+[mu]?s"):
        return name, None, "durations"
    if len(whole := like("[0-9]{1,15}")) == 1 and whole[0] == list(added)[-1]:
        # Smaller numbers may as well be milliseconds or seconds.
        clear = median(int(_value(cell)) for cell in added[whole[0]]) >= 1000
        return whole[0], "us" if clear else None, "Apache's %D" if clear else None
    return "none", None, None


def _note_strays(strays: Sequence[int], lines: Sequence[str], entries: int) -> list[str]:
    """Allows a few lines that are not requests, such as a start-up message, and notes them."""
    if len(strays) > max(3, entries // 20):
        raise Unreadable(
            f"{len(strays):,} lines are not access log entries, such as line {strays[0]}, "
            f"{quoted(lines[strays[0] - 1])}; filter them out"
        )
    count = plural(len(strays), "line")
    return [f"skipped {count} without a request, first line {number}" for number in strays[:1]]
