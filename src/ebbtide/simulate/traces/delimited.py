"""CSV and its relatives."""

import csv
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice

from ebbtide.model.text import plural
from ebbtide.simulate.traces import layout
from ebbtide.simulate.traces.layout import Row
from ebbtide.simulate.traces.times import is_date
from ebbtide.simulate.traces.values import Hints, Table, Unreadable

_FORMATS = {
    "\t": "tab-separated text",
    ";": "CSV with semicolons",
    "|": "text separated by bars",
    ",": "CSV",
    layout.ONE_COLUMN: "a list of times",
    " ": "text separated by spaces",
}
_BLANK = re.compile(r"""[\s,;|"\x1a]*|[\s|+:]*[-=]{3}[-=\s|+:]*|```\w*""")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|#+[,;|\t])")  # A spreadsheet's errors begin so too.
_FOOTER = re.compile(r"\W*(?:(?:grand )?totals?|sum|summe|gesamt|[0-9]+ rows?)\b", re.IGNORECASE)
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
    # Strictly, or a quote that is never closed would swallow the rows after it.
    reader = csv.reader(
        islice(lines, first, end), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    width, done = len(header), first
    try:
        for row in reader:
            line, number, done = lines[done], done + 1, first + reader.line_num
            if not line[:1].isdigit() and _is_no_data(line, row, header):
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise Unreadable(
                        f"line {number} has {len(row)} values, where {width} are expected; "
                        "mend it, and quote any value that contains the separator"
                    )
                row += [""] * (width - len(row))
            yield number, row
    except csv.Error as error:
        raise Unreadable(f"line {done + 1} has a quote out of place ({error}); mend it") from None


def _is_no_data(line: str, row: Row, header: Row) -> bool:
    # Files that were joined end to end repeat their header.
    if row and header[0] and row[0].strip().lstrip("\ufeff") == header[0]:
        return [cell.strip() for cell in row[1 : len(header)]] == header[1:]
    return bool(_BLANK.fullmatch(line) or _COMMENT.match(line))


def _is_footer(line: str, delimiter: str) -> bool:
    return bool(_FOOTER.match(line)) and not any(map(is_date, layout.cells(line, delimiter)))
