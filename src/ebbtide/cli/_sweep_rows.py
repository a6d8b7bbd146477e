"""Tells a sweep's jobs from the other rows that people and spreadsheets put into a table.

A row that cannot be a job is skipped, and the user is told. A row that might be one is refused.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice

from ebbtide.cli._sweep_totals import SummaryFinder
from ebbtide.support.tables import COMMENT, RULE, SPACE, Unreadable, as_name, wrong_width
from ebbtide.support.text import quoted

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 200, 50
_MAX_DOUBTS = 20

_NUMBER = re.compile(r"\s*[-+]?(?:\d++(?:[.,]\d*+)*+|[.,]\d+)(?:[eE][-+]?\d+)?\s*")
# What may stand among numbers as a setting, as an amount such as 2k, or for a missing number.
_SETTING = re.compile(
    r"(?i)[-+]?inf\w*|nan|n/?a|null|none|auto|default|max|min|all|any|on|off|yes|no|true|false"
    r"|latest|main|master|base(?:line)?|full|unlimited|random|adaptive|dynamic|constant|never|always"
    r"|#.*|[-+.]?\d(?!/[a-z]).*|"
)
_PROSE = re.compile(r"\w[:,]? +\w|:$")
_HEADING = re.compile(r"\[[^\W\d][^\[\],]*\]|[-=*]{2,}>? .* <?[-=*]{2,}")
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_REMARK = re.compile(r"#+$|(?:#+|//|--|[%;])\s")
_COLOUR = re.compile(r"(?i)#(?:[0-9a-f]{6}|[0-9a-f]{8})")

Rows = Callable[[], Iterator[tuple[int, list[str]]]]


class RowSorter:
    """Owns what a table's first rows show about its jobs, and judges each row by that."""

    def __init__(self, header: list[str], titles: Iterable[list[str]], rows: Rows) -> None:
        """`titles` are the lines above the header, and `rows` reads those below it."""
        self._header, self._rows = header, rows
        self._names = _names(header)
        self._titles = set(map(_without_digits, titles))
        full = (
            [cell.strip() for cell in cells[: min(len(header), _SAMPLE_COLUMNS)]]
            for _, cells in rows()
            if len(cells) >= len(header) and "".join(cells).strip() and not self._is_header(cells)
        )
        sample = [cells for cells in islice(full, _SAMPLE_ROWS) if not _REMARK.match(cells[0])]
        self._numeric = [
            index
            for index, column in enumerate(zip(*sample, strict=True))
            if 2 * sum(map(bool, map(_NUMBER.fullmatch, column))) >= sum(map(bool, column)) > 0
        ]
        # The first cells of the rows, which usually name the cases.
        labels = [cells[0] for cells in sample if not cells[0].startswith(("#", "//"))]
        self._marks_are_values = not labels
        self._colours_are_values = not any(_COLOUR.fullmatch(f"#{label}") for label in labels)
        self._prose_is_usual = sum(bool(_PROSE.search(label)) for label in labels) > 1
        self._brackets_are_usual = 2 * sum(label[:1] == "[" for label in labels) > len(labels) > 1
        self._lone_cells_are_usual = 2 * sum(map(_is_lone, sample)) > len(sample)

    def skipped_lines(self, data_lines: Container[int]) -> dict[int, str]:
        """Returns what each skipped line is. Raises `Unreadable` if any row is in doubt."""
        skipped: dict[int, str] = {}
        doubts: dict[int, tuple[list[str], str]] = {}
        summaries = SummaryFinder(self._numeric)
        # What came before the row: the header, a gap, or another row.
        before, last_job = "header", (0, list[str]())
        for number, cells in self._rows():
            is_data = number in data_lines
            if not "".join(cells).strip(SPACE):
                before = "gap" if before == "row" else before
                summaries.end_section()
            elif not is_data and (what := self._surely(cells)):
                skipped[number] = what
                summaries.end_section()
                if self._is_header(cells):
                    if self._is_oddly_empty(last_job[1]) and last_job[0] not in data_lines:
                        doubts[last_job[0]] = last_job[1], "a title"
                    before = "header"
            elif not is_data and (what := self._perhaps(cells, before)):
                doubts[number], before = (cells, what), "row"
                if len(doubts) >= _MAX_DOUBTS:
                    break
            elif self._is_misshapen(cells):
                raise wrong_width(number, cells, len(self._header))
            else:
                summaries.add(number, cells)
                before, last_job = "row", (number, cells)
        for number, cells in summaries.found():
            if number not in data_lines:
                doubts.setdefault(number, (cells, "totals or averages"))
        if doubts:
            raise _refusal(doubts)
        return skipped

    def _surely(self, cells: list[str]) -> str | None:
        """Says what the row is, if it cannot be a job."""
        first, is_short = cells[0].strip(SPACE), len(cells) < len(self._header)
        if self._is_header(cells):
            # In a table of words, one name alone or the names in other letter case may be values.
            is_exact = list(map(as_name, cells[: len(self._header)])) == self._header
            return "the header again" if self._numeric or (is_exact and cells[1:]) else None
        if self._is_marked(first) and self._is_misshapen(cells):
            return "a comment"
        if self._has_numbers(cells) and not is_short:
            return None
        if RULE.fullmatch(" ".join(cells)):
            return "a dividing line"
        if not (is_short or self._numeric):
            return None
        if _REMARK.match(first):
            return "a comment"
        return "a title" if _without_digits(cells) in self._titles or self._heads(cells) else None

    def _perhaps(self, cells: list[str], before: str) -> str | None:
        """Says what the row looks like, if it may be something other than a job."""
        first = cells[0].strip(SPACE)
        if self._is_marked(first):
            return "a comment"
        if self._is_misshapen(cells):
            return None
        # A file that lacks its last line end runs into the next one's header.
        if self._numeric and not cells[1:] and first.endswith(self._header[0]):
            return "a header"
        if self._has_numbers(cells):
            return None
        names = set(_names(cells[:_SAMPLE_COLUMNS])) - {""}
        known = len(names.intersection(self._names))
        # Words that stand where the other rows have numbers.
        words = [cells[n] for n in self._numeric if not _SETTING.fullmatch(cells[n].strip())]
        if self._is_header(cells) or (known > 1 and 2 * known > len(names)) or (known and words):
            return "a header"
        is_bracketed = all(map(_BRACKETED.fullmatch, names)) and not self._brackets_are_usual
        if before == "header" and (words or is_bracketed):
            return "units or more of the header"
        is_prose = any(_PROSE.search(cell) and not cell.islower() for cell in [first, *words])
        if words and (is_prose or before == "gap"):
            return "a title or a note"
        is_prose = is_prose or bool(self._numeric and _PROSE.search(first))
        is_odd = before == "gap" or (is_prose and not self._prose_is_usual)
        is_title = self._heads(cells) or (is_odd and self._is_oddly_empty(cells))
        return "a title or a note" if is_title else None

    def _is_header(self, cells: list[str]) -> bool:
        if _names(cells[:1]) != self._names[:1]:
            return False
        return _names(cells[: len(self._header)]) == self._names and not self._is_misshapen(cells)

    def _is_misshapen(self, cells: list[str]) -> bool:
        width = len(self._header)
        return len(cells) < width or bool("".join(cells[width:]).strip())

    def _is_marked(self, first: str) -> bool:
        """True if a row's first cell begins like a comment, and the other rows' cells do not."""
        if self._colours_are_values and _COLOUR.fullmatch(first):
            return False
        is_marked = COMMENT.match(first) or first.startswith("//")
        return bool(_REMARK.match(first) or (is_marked and not self._marks_are_values))

    def _has_numbers(self, cells: list[str]) -> bool:
        return any(n < len(cells) and _NUMBER.fullmatch(cells[n]) for n in self._numeric)

    def _heads(self, cells: list[str]) -> bool:
        is_heading = _HEADING.fullmatch(cells[0].strip(SPACE))
        return bool(is_heading) and _is_lone(cells) and not self._brackets_are_usual

    def _is_oddly_empty(self, cells: list[str]) -> bool:
        return _is_lone(cells) and not self._lone_cells_are_usual


def _refusal(doubts: dict[int, tuple[list[str], str]]) -> Unreadable:
    lines = [
        f"line {number}, {quoted(','.join(cells))}, looks like {what}"
        for number, (cells, what) in sorted(doubts.items())[:_MAX_DOUBTS]
    ]
    if len(doubts) == 1:
        advice = f"remove it, or if it is a job, give --data-line {min(doubts)}"
        return Unreadable(f"{lines[0]}; {advice}")
    advice = "remove each, or if it is a job, give its number with --data-line"
    return Unreadable("\n  ".join([f"{len(lines)} rows may not be jobs; {advice}", *lines]))


def _names(cells: list[str]) -> list[str]:
    return [as_name(cell).lstrip("# ").casefold() for cell in cells]


def _is_lone(cells: list[str]) -> bool:
    return bool(cells) and not "".join(cells[1:]).strip()


def _without_digits(cells: list[str]) -> str:
    """Files that one program wrote have titles that differ only in a number or a date."""
    return re.sub(r"\d+", "0", "".join(map(as_name, cells)))
