"""CSV and its relatives."""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice

from ebbtide.simulate.traces import layout
from ebbtide.simulate.traces.layout import Row
from ebbtide.simulate.traces.times import is_date
from ebbtide.simulate.traces.values import Hints, Table
from ebbtide.support import tables
from ebbtide.support.summaries import SummaryKind, summary_in
from ebbtide.support.text import plural

_FORMATS = {
    "\t": "tab-separated text",
    ";": "CSV with semicolons",
    "|": "text separated by bars",
    ",": "CSV",
    layout.ONE_COLUMN: "a list of times",
    " ": "text separated by spaces",
}
_BLANK = re.compile(rf"""[\s,;|"{tables.SPACE}]*|{tables.RULE.pattern}""")
_ROW_COUNT = re.compile(r"\W*[0-9]+ rows?\b", re.IGNORECASE)
_HEAD = 60


def read(lines: list[str], hints: Hints) -> Table:
    filled = (index for index, line in enumerate(lines) if not _BLANK.fullmatch(line))
    found = layout.find({index: lines[index] for index in islice(filled, _HEAD)}, hints)
    delimiter, header, first = found.delimiter, found.header, found.first
    notes = [f"skipped {plural(found.titles, 'title row')}"] if found.titles else []
    end = len(lines)
    while end > first and _BLANK.fullmatch(lines[end - 1]):
        end -= 1
    if end > first + 1 and _is_footer(lines[end - 1], delimiter):
        end -= 1
        notes.append(f"skipped the footer on line {end + 1}")
    numbers = array("I")

    def rows() -> Iterator[tuple[int, Row]]:
        return _rows(lines, first, end, delimiter, header)

    def columns(wanted: Sequence[str]) -> list[list[str]]:
        kept: list[tuple[int, list[str]]] = [(names.index(name), []) for name in wanted]
        for number, row in rows():
            numbers.append(number)
            for index, cells in kept:
                cells.append(row[index])
        return [cells for _, cells in kept]

    named = any(header)
    names = [
        name if name and name not in header[:index] else f"{name} {index + 1}".strip()
        for index, name in enumerate(header)
    ]
    some = [row for _, row in islice(rows(), 200)]
    sample = {name: [row[index] for row in some] for index, name in enumerate(names)}
    form = _FORMATS[delimiter] + ("" if named else " without a header")
    return Table(
        form, sample, columns, lambda row: f"line {numbers[row]}", delimiter, named, notes=notes
    )


def _rows(
    lines: list[str], first: int, end: int, delimiter: str, header: Row
) -> Iterator[tuple[int, Row]]:
    """Rows of at least the header's width, with the numbers of their lines."""
    width = len(header)
    for number, row in tables.rows_of(islice(lines, first, end), delimiter, first + 1):
        line = lines[number - 1]
        if not line[:1].isdigit() and _is_no_data(line, row, header):
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise tables.wrong_width(number, row, width)
            row += [""] * (width - len(row))
        yield number, row


def _is_no_data(line: str, row: Row, header: Row) -> bool:
    # Files that were joined end to end repeat their header.
    if row and header[0] and tables.as_name(row[0]) == header[0]:
        return [cell.strip() for cell in row[1 : len(header)]] == header[1:]
    return bool(_BLANK.fullmatch(line) or tables.COMMENT.match(line))


def _is_footer(line: str, delimiter: str) -> bool:
    cells = tables.cells_of(line, delimiter)
    label = re.sub(r"(?i)^\W*(?:grand )?(\w*).*", r"\1", line)
    is_total = summary_in(label) is SummaryKind.TOTAL
    return bool(is_total or _ROW_COUNT.match(line)) and not any(map(is_date, cells))
