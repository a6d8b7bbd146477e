"""Finds the rows of a sweep that sum up other rows."""

import math
import re
import statistics
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ebbtide.support.summaries import Summary, is_only_summary, summary_in

NUMBER = re.compile(r"[-+]?(?:[0-9]++(?:[.,][0-9]*+)*+|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")

_COLUMNS_TO_ADD = 4
_COLUMNS_WITH_LABELS = 3
_ROWS_TO_CHECK = 100
_FORMULAS: dict[Summary, tuple[Callable[[Sequence[float]], float], ...]] = {
    Summary.TOTAL: (sum,),
    Summary.AVERAGE: (lambda values: sum(values) / len(values),),
    Summary.STATISTIC: (min, max, len, statistics.median),
}


class _Candidate(NamedTuple):
    line: int
    cells: list[str]
    label: str
    kind: Summary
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
        self._last: tuple[int, list[str], int] = (0, [], 0)
        self._has_nameless_rows = False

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
        self._has_nameless_rows |= bool(self._count) and not self._last[1][0].strip()
        self._last = line, cells, self._section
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
            yield self._last[:2]

    def _stands_as_footer(self, row: _Candidate) -> bool:
        """A footer's numbers may be stale, or formatted, so its place and label must suffice."""
        is_last = row.position > 0 and row.position in self._section_ends
        is_title_case = not row.label.islower() or row.label.endswith(("total", ":"))
        if row.kind is Summary.STATISTIC:
            # `Min` and `Max` also name cases, so they count only beside a total or an average.
            beside = (each.kind for each in self._candidates if each.position == row.position)
            is_last = is_last and any(kind is not Summary.STATISTIC for kind in beside)
        return is_last and is_title_case and is_only_summary(row.label)

    def _adds_up(self, row: _Candidate) -> bool:
        if row.kind is Summary.STATISTIC and not is_only_summary(row.label):
            return False
        # A summary is of its section or of all rows above. In the first row it is of those below.
        for rows in (slice(row.section, row.position), slice(row.position or None)):
            for formula in _FORMULAS[row.kind]:
                matches = self._matches(row.cells, formula, rows)
                if any(matches) and (row.kind is not Summary.STATISTIC or all(matches)):
                    return True
        return False

    def _last_row_adds_up(self) -> bool:
        """Finds a total that has no label, or one in a language that is not listed."""
        _, cells, section = self._last
        above = self._count - 1
        if above < 2 or 0 in self._columns:
            return False
        is_nameless = not cells[0].strip() and not self._has_nameless_rows
        formulas = _FORMULAS[Summary.TOTAL] + _FORMULAS[Summary.AVERAGE] * is_nameless
        for formula in formulas:
            matches = self._matches(cells, formula, slice(above))
            # A few round numbers add up by chance, as 10, 20, 30 and 60 do.
            is_telling = is_nameless or section == above or (above > 2 and above * len(matches) > 4)
            if matches and all(matches) and is_telling:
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
                rounding = 0 if "e" in cell.lower() or shown in values else 0.5 / 10.0**decimals
                matches.append(math.isclose(shown, formula(values), rel_tol=1e-9, abs_tol=rounding))
        return matches


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", ".")) if len(cell) < 40 else math.nan
    except ValueError:
        return math.nan
