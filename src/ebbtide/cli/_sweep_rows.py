"""Tells a sweep's jobs from the other rows that people and spreadsheets put into a table.

A row that cannot be a job is skipped, and the user is told. A row that might be one is refused.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import islice

from ebbtide.cli._sweep_totals import NUMBER, SummaryFinder
from ebbtide.model.text import plural, quoted
from ebbtide.support.tables import COMMENT, RULE, SPACE, Unreadable, as_name, wrong_width

_SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 50
_MAX_DOUBTS = 20

# A word that may stand among numbers as a setting, or for a missing one.
_SETTING = re.compile(
    r"(?i)[-+]?inf\w*|nan|n/?a|null|none|auto|default|m(?:ax|in)|all|any|o(?:n|ff)|yes|no|true|false"
    r"|#.*|[-+.]?\d(?!/[a-z]).*"
)
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|\D{1,3}[23]?|\w{1,4}/\D.{0,5}|deg\w*|grad|percent|feet|knots?|kelvin|celsius"
    r"|(?:milli|micro|centi|kilo|mega|giga)?(?:met(?:er|re)|second|gram|byte|watt|volt|pascal)s?"
    r"|(?:minute|hour|day|mile|unit)s?|inch(?:es)?"
)
_PROSE = re.compile(r"\w[:,]? +\w|:$")
_HEADING = re.compile(r"\[[^\W\d][^\[\],]*\]|[-=*]{2,} .* [-=*]{2,}")
_REMARK = re.compile(r"(?:#+|//)(?:\s|$)")
_COLOUR = re.compile(r"(?i)#(?:[0-9a-f]{6}|[0-9a-f]{8})")

Rows = Callable[[], Iterator[tuple[int, list[str]]]]


class RowSorter:
    """Owns what one pass over a table finds: the lines to skip, and those that are in doubt."""

    def __init__(
        self,
        header: list[str],
        titles: Mapping[int, list[str]],
        rows: Rows,
        data_lines: Container[int],
    ) -> None:
        """`titles` has the lines above the header, and `rows` reads those below it."""
        self._header, self._rows, self._data_lines = header, rows, data_lines
        self._names = [as_name(name).lstrip("# ").casefold() for name in header]
        self._titles = {_without_digits(cells) for cells in titles.values()}
        self._skipped = {number: "above the header" for number, cells in titles.items() if cells}
        self._doubts: dict[int, tuple[list[str], str]] = {}

        full = (
            [cell.strip() for cell in cells[:_SAMPLE_COLUMNS]]
            for _, cells in rows()
            if len(cells) >= len(header) and "".join(cells).strip() and not self._is_header(cells)
        )
        sample = list(islice(full, _SAMPLE_ROWS))
        self._first_cells = [cells[0] for cells in sample if not _REMARK.match(cells[0])]
        self._lone_cells_are_rare = 2 * sum(map(_is_lone, sample)) <= len(sample)
        self._numeric = [
            index
            for index, cells in enumerate(list(zip(*sample, strict=False))[: len(header)])
            if _mostly(NUMBER.fullmatch, [cell for cell in cells if not _REMARK.match(cell)])
        ]
        plain = [cell for cell in self._first_cells if not cell.startswith("#")]
        self._hashes_are_values = not plain
        self._colours_are_values = not any(_COLOUR.fullmatch(f"#{cell}") for cell in plain)
        self._names_are_prose = sum(bool(_PROSE.search(cell)) for cell in self._first_cells) > 1
        self._brackets_are_values = 2 * sum(cell[:1] == "[" for cell in plain) > len(plain) > 1

    def skipped_lines(self) -> dict[int, str]:
        """Says what each of them is. Raises `Unreadable` if any row is in doubt."""
        summaries, width = SummaryFinder(self._numeric), len(self._header)
        # What came before the row: the header, a gap, or another row.
        before, last_job = "header", (0, list[str]())
        for number, cells in self._rows():
            if not "".join(cells).strip(SPACE):
                before = "gap" if before == "row" else before
                summaries.end_section()
                continue
            is_data = number in self._data_lines
            if not is_data and (what := self._not_a_job(cells)):
                self._skipped[number] = what
                if self._is_header(cells):
                    if before != "header" and self._is_unusual(last_job[1]):
                        self._doubt(*last_job, "a title")
                    before = "header"
                summaries.end_section()
                continue
            if not is_data and (what := self._resembles(cells, before)):
                self._doubt(number, cells, what)
            elif len(cells) < width or "".join(cells[width:]).strip():
                raise wrong_width(number, cells, width)
            else:
                summaries.add(number, cells)
                last_job = number, cells
            before = "row"
            if len(self._doubts) >= _MAX_DOUBTS:
                break
        for number, cells in summaries.found():
            self._doubt(number, cells, "totals or averages")
        if self._doubts:
            raise Unreadable(self._refusal())
        return self._skipped

    def _doubt(self, number: int, cells: list[str], what: str) -> None:
        if number not in self._data_lines:
            self._doubts.setdefault(number, (cells, what))

    def _refusal(self) -> str:
        doubts = sorted(self._doubts.items())[:_MAX_DOUBTS]
        lines = [
            f"line {number}, {quoted(','.join(cells))}, looks like {what}"
            for number, (cells, what) in doubts
        ]
        if len(doubts) == 1:
            return f"{lines[0]}; remove it, or if it is a job, give --data-line {doubts[0][0]}"
        advice = "remove each, or if it is a job, give its number with --data-line"
        return "\n  ".join([f"{plural(len(doubts), 'row')} may not be jobs; {advice}", *lines])

    def _not_a_job(self, cells: list[str]) -> str | None:
        """Says what the row is, if it is surely not a job."""
        first, width = cells[0].strip(SPACE), len(self._header)
        if self._is_header(cells):
            # In a table of words, the same names in one column or another case may be values.
            is_exact = list(map(as_name, cells[:width])) == self._header
            return "the header again" if self._numeric or (is_exact and width > 1) else None
        if RULE.match(first) and RULE.fullmatch(" ".join(cells)):
            return "a dividing line"
        if _REMARK.match(first) or (COMMENT.match(first) and not _COLOUR.fullmatch(first)):
            is_misfit = len(cells) < width or "".join(cells[width:]).strip()
            if _REMARK.match(first) and (is_misfit or self._lacks_numbers(cells)):
                return "a comment"
            if is_misfit and not self._hashes_are_values:
                return "a comment"
        if len(cells) < width or self._lacks_numbers(cells):
            is_like_titles = _without_digits(cells) in self._titles
            if is_like_titles or (_is_lone(cells) and self._is_heading(first)):
                return "a title"
        return None

    def _resembles(self, cells: list[str], before: str) -> str | None:
        """Says what the row looks like, if it may be something other than a job."""
        first = cells[0].strip(SPACE)
        if _REMARK.match(first) and not (first == "#" and self._hashes_are_values):
            return "a comment"
        is_colour = self._colours_are_values and _COLOUR.fullmatch(first)
        if COMMENT.match(first) and not (self._hashes_are_values or is_colour):
            return "a comment"
        if len(cells) != len(self._header) and len(cells) <= max(self._numeric, default=0):
            return None
        if self._numeric and not self._lacks_numbers(cells):
            return None
        if _is_lone(cells) and self._is_heading(first):
            return "a title"
        if self._is_unusual(cells) and (
            before == "gap"
            or (_PROSE.search(first) and (self._numeric or not self._names_are_prose))
        ):
            return "a title or a note"
        names = {as_name(cell).casefold() for cell in cells[:_SAMPLE_COLUMNS]} - {""}
        known = names.intersection(self._names)
        if self._is_header(cells) or (len(known) > 1 and 2 * len(known) > len(names)):
            return "a header"
        if before == "header" and all(re.fullmatch(r"[(\[].*[)\]]", name) for name in names):
            return None if self._brackets_are_values else "units"
        return self._words_for_numbers(cells, before, bool(known))

    def _words_for_numbers(self, cells: list[str], before: str, has_names: bool) -> str | None:
        words = [word for index in self._numeric if (word := cells[index].strip())]
        if not words or all(map(_SETTING.fullmatch, words)):
            # A file that lacks its last line end runs into the next one's header.
            is_joined = len(cells) == 1 and cells[0].casefold().endswith(self._names[0])
            return "a value joined to a header" if words and is_joined else None
        if before == "header" and all(map(_UNIT.fullmatch, words)):
            return "units"
        if has_names or (before != "row" and (len(words) > 1 or not words[0].islower())):
            return "a header"
        # A note's words may run over several cells, as in `Exported by,Jo`.
        is_prose = any(_PROSE.search(cell) and not cell.islower() for cell in [cells[0], *words])
        return "a title or a note" if is_prose and not self._names_are_prose else None

    def _is_header(self, cells: list[str]) -> bool:
        if as_name(cells[0]).lstrip("# ").casefold() != self._names[0]:
            return False
        names = [as_name(cell).casefold() for cell in cells[1:]]
        width = len(self._names) - 1
        return names[:width] == self._names[1:] and not any(names[width:])

    def _lacks_numbers(self, cells: list[str]) -> bool:
        """True if the table has columns of numbers, and this row has no number in them."""
        for index in self._numeric:
            if index < len(cells) and NUMBER.fullmatch(cells[index].strip()):
                return False
        return bool(self._numeric)

    def _is_heading(self, cell: str) -> bool:
        return bool(_HEADING.fullmatch(cell)) and not self._brackets_are_values

    def _is_unusual(self, cells: list[str]) -> bool:
        """True for a row with only its first cell, in a table where most rows have more."""
        return self._lone_cells_are_rare and _is_lone(cells)


def _is_lone(cells: list[str]) -> bool:
    return bool(cells) and not "".join(cells[1:]).strip()


def _without_digits(cells: list[str]) -> str:
    """Files that one program wrote have titles that differ only in a number or a date."""
    return re.sub(r"\d+", "0", "".join(map(as_name, cells)))


def _mostly(test: Callable[[str], object], cells: list[str]) -> bool:
    given = list(filter(None, cells))
    return 2 * sum(map(bool, map(test, given))) >= len(given) > 0
