"""Finds the rows of a sweep that sum up other rows."""

import math
import statistics
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ebbtide.support.summaries import SummaryKind, is_only_summary, summary_in

_COLUMNS_TO_ADD = 4
_COLUMNS_WITH_LABELS = 3
_ROWS_TO_CHECK = 100


def _deviation(values: Sequence[float]) -> float:
    return math.dist(values, [statistics.fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


_FORMULAS: dict[SummaryKind, tuple[Callable[[Sequence[float]], float], ...]] = {
    SummaryKind.TOTAL: (sum,),
    SummaryKind.AVERAGE: (statistics.fmean,),
    SummaryKind.STATISTIC: (min, max, len, sum, statistics.fmean, statistics.median, _deviation),
}


class _Candidate(NamedTuple):
    line: int
    cells: list[str]
    label: str
    kind: SummaryKind
    section: int
    """How many ordinary rows came before its section of the table."""
    position: int
    """How many ordinary rows came before it."""


class SummaryFinder:
    """Owns the numbers of a table's ordinary rows, and the rows that are labelled as summaries.

    A label alone proves little, since `mean`, `max` and `sum` are common values of a parameter.
    """

    def __init__(self, numeric: Sequence[int]) -> None:
        """`numeric` has the indexes of the columns of numbers."""
        self._columns = {index: array("d") for index in numeric[:_COLUMNS_TO_ADD]}
        self._candidates = deque[_Candidate](maxlen=_ROWS_TO_CHECK)
        self._count = self._section = 0
        self._section_ends: set[int] = set()
        self._last: deque[tuple[int, list[str]]] = deque(maxlen=_ROWS_TO_CHECK)

    def add(self, line: int, cells: list[str]) -> None:
        for cell in cells[:_COLUMNS_WITH_LABELS]:
            if not cell[:1].isdigit() and (kind := summary_in(cell)):
                self._candidates.append(
                    _Candidate(line, cells, cell.strip(), kind, self._section, self._count)
                )
                return
        for index, values in self._columns.items():
            values.append(_value(cells[index]))
        if self._candidates and self._candidates[-1].position == self._count:
            self._section = self._count
        self._last.append((line, cells))
        self._count += 1

    def end_section(self) -> None:
        self._section = self._count
        self._section_ends.add(self._count)

    def found(self) -> Iterator[tuple[int, list[str]]]:
        self.end_section()
        labels: dict[str, list[_Candidate]] = {}
        for row in self._candidates:
            labels.setdefault(row.label, []).append(row)
        for rows in labels.values():
            # A label is a parameter's value if one footer would repeat it, or if any row is a job.
            if len({row.position for row in rows}) < len(rows):
                continue
            if all(self._stands_as_footer(row) or self._adds_up(row) for row in rows):
                yield from ((row.line, row.cells) for row in rows)
        if self._last_row_adds_up():
            yield self._last[-1]

    def _stands_as_footer(self, row: _Candidate) -> bool:
        """A footer's numbers may be stale, or formatted, so its place and label must suffice."""
        is_last = row.position > 0 and row.position in self._section_ends
        is_title_case = not row.label.islower() or row.label.endswith(("total", ":"))
        has_numbers = not all(math.isnan(_value(row.cells[index])) for index in self._columns)
        if self._is_lone_statistic(row) and (has_numbers or not self._columns):
            return False
        is_clear = is_only_summary(row.label) or (bool(self._columns) and not has_numbers)
        return is_last and is_title_case and is_clear

    def _is_lone_statistic(self, row: _Candidate) -> bool:
        """`Min` and `Max` also name cases, so they tell little unless a total is beside them."""
        beside = (each.kind for each in self._candidates if each.position == row.position)
        return all(kind is SummaryKind.STATISTIC for kind in beside)

    def _adds_up(self, row: _Candidate) -> bool:
        if row.kind is SummaryKind.STATISTIC and not is_only_summary(row.label):
            return False
        is_weak = row.label.islower() and self._is_lone_statistic(row)
        formulas = _FORMULAS[SummaryKind.TOTAL if is_weak else row.kind]
        # A summary is of its section or of all rows above. In the first row it is of those below.
        scopes = slice(row.section, row.position), slice(row.position or None)
        results = (self._matches(row.cells, each, rows) for rows in scopes for each in formulas)
        return any(matches and all(matches) for matches in results)

    def _last_row_adds_up(self) -> bool:
        """Finds a total that has no label, or one in a language that is not listed."""
        if len(self._last) < 3:
            return False
        # A total's first cell may be the only empty one, or the only capitalised one.
        firsts = (cells[0].strip() for _, cells in self._last)
        *others, style = ((not cell, cell[:1].isupper()) for cell in firsts)
        above = self._count - 1
        gaps = (sum(map(math.isnan, column)) for column in self._columns.values())
        filled = above - min(gaps, default=0)
        for formula in (sum, statistics.fmean):
            matches = self._matches(self._last[-1][1], formula, slice(above))
            # A few round numbers add up by chance, as 10, 20, 30 and 60 do.
            is_unlikely = formula is sum and filled > 2 and filled * len(matches) > 4
            stands_out = style not in others and filled * len(matches) > 2
            if all(matches) and (is_unlikely or stands_out):
                return True
        return False

    def _matches(
        self, cells: list[str], formula: Callable[[Sequence[float]], float], rows: slice
    ) -> list[bool]:
        """For each number in the cells, whether the formula gives it from its column's rows."""
        matches = []
        for index, column in self._columns.items():
            values = [value for value in column[rows] if not math.isnan(value)]
            shown = _value(cell := cells[index].strip())
            # The average of a constant is that constant, which tells nothing.
            if shown and not math.isnan(shown) and len(values) > 1 and set(values) != {shown}:
                decimals = len(cell.replace(",", ".").partition(".")[2])
                rounding = 0 if "e" in cell.lower() or shown in values else 0.501 * 0.1**decimals
                matches.append(math.isclose(shown, formula(values), rel_tol=1e-9, abs_tol=rounding))
        return matches


def _value(cell: str) -> float:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    return value if abs(value) < 1e100 else math.nan  # Sums of larger numbers could overflow.
