"""Reads the rows of CSV and of JSON Lines as text, for traces and for sweeps."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

MAX_LINE = 2**20

# Where files were joined, one's end-of-file mark and the next one's zero-width mark remain.
SPACE = " \t\r\n\xa0\x1a\x1e\ufeff"
RULE = re.compile(r"[\s|+:]*[-=]{3}[-=\s|+:]*|```\w*\s*")
"""A line drawn across a table, or a Markdown fence."""
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|#+[,;|\t])")
"""A spreadsheet's errors, such as #DIV/0!, also begin with #."""

_CELLS_TO_JUDGE = 20_000
_LINE = re.compile(rf"(?=.)[^\r\n]{{0,{MAX_LINE + 1}}}+(?:\r\n?|\n)?", re.DOTALL)
_BETWEEN_VALUES = rf"(?:[\s,{SPACE}]++|(?:#|//|```)[^\n]*+)*+"
_NEXT_VALUE = re.compile(_BETWEEN_VALUES + r"(?=.)")
# A title or a log's line may begin with a bracket too, but then with a word or a date.
_JSON = re.compile(_BETWEEN_VALUES + r'(?:\{\s*["}]|\[\s*(?:[\[\]{"]|[-0-9.eE+]++\s*[,\]]))')


class Unreadable(Exception):
    """Says what is wrong or unclear in a file, and what settles it."""


def lines_of(text: str) -> Iterator[str]:
    """Yields each line with its end, without a second copy of the text in memory."""
    for number, match in enumerate(_LINE.finditer(text), 1):
        if len(line := match[0]) > MAX_LINE:
            check_lines([line.rstrip("\r\n")], number)
        yield line


def check_lines(lines: Sequence[str], first: int = 1) -> None:
    if max(map(len, lines)) > MAX_LINE:
        number = next(n for n, line in enumerate(lines, first) if len(line) > MAX_LINE)
        raise Unreadable(f"line {number} is longer than {MAX_LINE:,} characters; shorten it")


def delimiter_of(
    lines: Sequence[str], is_known: Callable[[str], bool], choices: Iterable[str]
) -> str | None:
    """Gives the choice that leaves the largest share of known cells, in at least half the lines.

    `csv.Sniffer` only counts characters, so it splits at the semicolon of a user agent.
    """

    def score(delimiter: str) -> float:
        rows = [cells_of(line, delimiter)[:_CELLS_TO_JUDGE] for line in lines if delimiter in line]
        shares = [sum(map(is_known, cells)) / len(cells) for cells in rows if cells]
        return sum(shares) if 2 * sum(map(bool, shares)) >= len(lines) else 0.0

    scores = {delimiter: merit for delimiter in choices if (merit := score(delimiter))}
    return max(scores, key=scores.__getitem__, default=None)


def cells_of(line: str, delimiter: str) -> list[str]:
    """Splits one line, which may be a title. Empty cells at its end are left out."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def rows_of(lines: Iterable[str], delimiter: str, first: int) -> Iterator[tuple[int, list[str]]]:
    """Yields the number of each row's line, counting from `first`, and the row's cells."""
    # Without `strict`, a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise Unreadable(f"line {number} has a quote out of place ({error}); mend it") from None


def wrong_width(number: int, cells: list[str], width: int) -> Unreadable:
    return Unreadable(
        f"line {number} has {len(cells)} value{'s' * (len(cells) != 1)}, where {width} are "
        "expected; mend or remove it, and quote any value that contains the separator"
    )


def as_name(cell: str) -> str:
    """Gives the name in a cell of a header that is repeated where two files were joined."""
    return cell.strip(SPACE + '"')


def is_json(text: str) -> bool:
    return bool(_JSON.match(text))


def json_values(
    text: str, decode: Callable[[str, int], tuple[Any, int]]
) -> Iterator[tuple[int, Any]]:
    """Yields where each value starts, and the value. Comments may lie between them."""
    position = 0
    while between := _NEXT_VALUE.match(text, position):
        start = between.end()
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            # A row that was cut short shows only on the next line.
            line = line_at(text, start if position else error.pos)
            raise Unreadable(f"line {line} is not JSON ({error.msg}); mend or remove it") from None
        except RecursionError:
            raise Unreadable(f"line {line_at(text, start)} is nested too deeply") from None
        yield start, value
        position = end


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
