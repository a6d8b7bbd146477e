"""CSV and its relatives."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from ebbtide.simulate.traces.names import names_time, role_of, unit_in, words_of
from ebbtide.simulate.traces.numbers import is_amount, is_number
from ebbtide.simulate.traces.times import is_date
from ebbtide.simulate.traces.values import MAX_COLUMNS, Hints, Table
from ebbtide.support import tables
from ebbtide.support.summaries import SummaryKind, summary_in
from ebbtide.support.tables import Unreadable, cells_of, delimiter_of
from ebbtide.support.text import plural, quoted

ONE_COLUMN = "\0"
_DELIMITERS = ";\t|,"  # A comma comes last, since it may also be a decimal mark.
_KEPT = MAX_COLUMNS + 1
# A lone # is the name of a column of row numbers.
_COMMENT = re.compile(r"\s*#(?![,;|\t])\s*(?:Fields:\s*)?")

Row = list[str]
# The key is the index of the line.
_Rows = Mapping[int, Row]
_FORMATS = {
    "\t": "tab-separated text",
    ";": "CSV with semicolons",
    "|": "text separated by bars",
    ",": "CSV",
    ONE_COLUMN: "a list of times",
    " ": "text separated by spaces",
}
_BLANK = re.compile(rf"""[\s,;|"{tables.SPACE}]*|{tables.RULE.pattern}""")
_ROW_COUNT = re.compile(r"\W*[0-9]+ rows?\b", re.IGNORECASE)
_HEAD = 60


class _Layout(NamedTuple):
    delimiter: str
    header: Row
    """The column names, which are empty if the file has no header."""
    first: int
    """The index of the line at which the rows begin."""
    titles: int


def _layout(head: Mapping[int, str], hints: Hints) -> _Layout:
    """Finds the delimiter, header and titles. `head` has the first lines that are not blank."""
    body = {index: line for index, line in head.items() if not _COMMENT.match(line)}
    delimiter = _delimiter(list(body.values()), hints)
    rows = {
        index: cells_of(line if index in body else _COMMENT.sub("", line, 1), delimiter)[:_KEPT]
        for index, line in head.items()
    }
    data = _data({index: rows[index] for index in body}, hints)
    width, first = _width(data), min(data)
    above = [index for index in rows if index < first]

    def known(index: int) -> int:
        return sum(bool(role_of(cell)) for cell in rows[index])

    def may_be_header(index: int) -> bool:
        row = rows[index]
        if any(map(names_time, row)):
            return len(row) >= width or (index == above[-1] and len(row) > 1)
        return index in body and len(row) == width and not any(map(_is_value, row))

    if not (headers := list(filter(may_be_header, above))):
        for index in above[-1:]:
            if any(map(is_number, rows[index])) and len(rows[index]) == width > 1:
                raise Unreadable(f"line {index + 1} is neither a header nor like the rows; mend it")
        return _Layout(delimiter, [""] * max(map(len, data.values())), first, len(above))
    at = max(headers, key=lambda index: (known(index), len(rows[index]) == width, index))
    header, below = rows[at], rows[above[-1]]
    if above[-2:-1] == [at] and _are_units(below):
        header = [" ".join(pair).strip() for pair in zip_longest(header, below, fillvalue="")]
        return _Layout(delimiter, header, first, above.index(at))
    return _Layout(delimiter, header, at + 1, above.index(at))


def _is_value(cell: str) -> bool:
    return is_amount(cell) or is_date(cell)


def _are_units(row: Row) -> bool:
    marked = any(unit_in(cell) or cell.startswith(("(", "[")) or cell == "-" for cell in row)
    return marked and all(len(words_of(cell)) <= 1 for cell in row)


def _delimiter(lines: Sequence[str], hints: Hints) -> str:
    """Titles come first, so the values in later lines decide, or else the header's names."""
    late = lines[len(lines) // 2 :][-10:]
    best = delimiter_of(late, _is_value, _DELIMITERS)
    if best == "," and all(_is_value(line.strip('" ')) for line in lines if "," in line):
        # Under a lone name, 0,5 is one number.
        return ONE_COLUMN if hints.decimal == "," or any(map(names_time, lines)) else best
    by_names = (delimiter_of([line], names_time, _DELIMITERS) for line in lines)
    if found := best or next(filter(None, by_names), None):
        return found
    is_whole = any(map(_is_value, late)) or hints.time_format
    return "," if is_whole else delimiter_of(late, _is_value, " ") or ","


def _width(rows: _Rows) -> int:
    width = Counter(map(len, list(rows.values())[len(rows) // 2 :])).most_common(1)[0][0]
    if width > MAX_COLUMNS:
        raise Unreadable(f"it has more than {MAX_COLUMNS} columns; give one row for each time")
    return width


def _data(rows: _Rows, hints: Hints) -> _Rows:
    """The rows that have a value where the later ones have their first."""

    def is_value(cell: str) -> bool:
        patterned = "%" in (hints.time_format or "") and re.search("[0-9].*[0-9]", cell)
        return bool(patterned) or _is_value(cell)

    valued = {index: row for index, row in rows.items() if any(map(is_value, row))}
    if not valued:
        last = [f" (line {n + 1} has {quoted(', '.join(row))})" for n, row in rows.items()][1:]
        raise Unreadable(
            f"it has no row with a time{''.join(last[:1])}; give rows such as "
            "2030-01-31T09:00:00Z,0.25, or the times' form with --time-format"
        )
    late = list(valued.values())[len(valued) // 2 :]
    place = min(next(n for n, cell in enumerate(row) if is_value(cell)) for row in late)
    data = {n: row for n, row in valued.items() if len(row) > place and is_value(row[place])}
    for index, row in rows.items():
        if index not in valued and any(map(names_time, row)):
            # A title may be a date or a year, but it is narrower than the rows.
            after = {n: row for n, row in data.items() if n > index}
            narrow = all(len(data[n]) < _width(data) for n in data.keys() - after.keys())
            return after if after and narrow else data
    return data


def read(lines: list[str], hints: Hints) -> Table:
    filled = (index for index, line in enumerate(lines) if not _BLANK.fullmatch(line))
    head = {index: lines[index] for index in islice(filled, _HEAD)}
    delimiter, header, first, titles = _layout(head, hints)
    notes = [f"skipped {plural(titles, 'title row')}"] if titles else []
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
