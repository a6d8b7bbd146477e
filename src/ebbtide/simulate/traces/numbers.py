"""Columns of numbers and of durations, however they are punctuated."""

import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np

from ebbtide.simulate.result import Floats
from ebbtide.simulate.traces.names import UNIT_OF
from ebbtide.simulate.traces.values import SECONDS, BadCell
from ebbtide.support.text import quoted

_MISSING = frozenset(("", "-", "nan", "null", "none", "na", "n/a", "#n/a", "\\n"))

_NUMBER = re.compile(r"[-+]?[.,]?[0-9][0-9.,'\u2019\s]{0,40}(?:[eE][-+]?[0-9]{1,3})?")
_SPACING = re.compile(r"(?<=[0-9])['\u2019\s](?=[0-9]{3}(?![0-9]))")
_GROUPED = {mark: re.compile(rf"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}
_PART = re.compile(r"([0-9]{1,15}(?:[.,][0-9]{1,15})?)\s?([a-z]{1,12})\s?")
_CLOCK = re.compile(
    r"(?:([0-9]{1,3})(?: days?,? |-))?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9](?:[.,]\d+)?)"
)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_amount(cell: str) -> bool:
    """A number, or a duration with its unit."""
    return is_number(cell) or _spelt(cell) is not None


def numbers(
    cells: Sequence[str], decimal: str | None, delimiter: str, *, whole: bool = False
) -> Floats:
    """A missing number is NaN. `whole` says that fractions are unlikely."""
    mark = decimal or _decimal_mark(cells, delimiter, whole)
    if mark == ".":
        with contextlib.suppress(ValueError):
            return np.fromiter(map(float, cells), np.float64, len(cells))
    elif "." not in "".join(cells):
        with contextlib.suppress(ValueError):
            return np.array([float(cell.replace(",", ".")) for cell in cells])
    known = dict.fromkeys(cells, math.nan)
    for cell in known:
        try:
            known[cell] = _number(cell, mark)
        except ValueError:
            raise BadCell(cells.index(cell), f"{quoted(cell)} is not a number") from None
    return np.array([known[cell] for cell in cells], np.float64)


def spelt_durations(cells: Sequence[str]) -> Floats | None:
    """The seconds of `250ms`, `1m 3.5s` or `0:01:30`; None if the column has bare numbers."""
    first = next((cell for cell in cells if not is_missing(cell) and cell.strip() != "0"), "")
    if _spelt(first) is None:
        return None
    known = dict.fromkeys(cells, math.nan)
    for cell in known:
        if not is_missing(cell):
            if (seconds := _spelt(cell)) is None and cell.strip() != "0":
                message = f"{quoted(cell)} is not a duration like {quoted(first)}"
                raise BadCell(cells.index(cell), message)
            known[cell] = seconds or 0.0
    return np.array([known[cell] for cell in cells], np.float64)


def all_whole(values: Floats) -> bool:
    return bool(np.all((values == np.floor(values)) | np.isnan(values)))


def _spelt(cell: str) -> float | None:
    text = re.sub("[\u00b5\u03bc]", "u", cell.strip().lower().removeprefix("pt"))
    if len(text) > 64:
        return None
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(n.replace(",", ".")) for n in clock.groups("0"))
        return days * 86400 + hours * 3600 + minutes * 60 + seconds
    parts = [(amount, UNIT_OF.get(unit, unit)) for amount, unit in _PART.findall(text)]
    if not parts or _PART.sub("", text) or any(unit not in SECONDS for _, unit in parts):
        return None
    # In "1,250 ms" the comma could be either kind.
    if any(unit != "s" and _GROUPED[","].fullmatch(amount) for amount, unit in parts):
        return None
    return sum(float(amount.replace(",", ".")) * SECONDS[unit] for amount, unit in parts)


def _number(cell: str, mark: str) -> float:
    if is_missing(cell):
        return math.nan
    text = _SPACING.sub("", cell.strip())
    integer, point, fraction = text.partition(mark)
    if _OTHER[mark] in text and not _GROUPED[_OTHER[mark]].fullmatch(integer):
        raise ValueError
    return float(integer.replace(_OTHER[mark], "") + "." * len(point) + fraction)


def _decimal_mark(cells: Sequence[str], delimiter: str, whole: bool) -> str:
    everything = "".join(cells)
    marks = [mark for mark in ".," if mark in everything]
    if not marks or (marks == ["."] and not whole and delimiter != ";"):
        return "."
    for cell in filter(is_number, cells):
        if found := [mark for mark in cell if mark in ".,"]:
            if found.count(found[-1]) > 1:
                return _OTHER[found[-1]]
            if not _GROUPED[found[-1]].fullmatch(cell.strip()):
                return found[-1]
    # Every mark has three digits after it, as in 1,234.
    mark = marks[0]
    marked = [mark in cell for cell in cells if is_number(cell)]
    if not any(marked) or (whole and marks == [delimiter]):
        return "."
    if not whole and all(marked) and delimiter == ";" and len(marks) == 1:
        return mark
    row = next(row for row, cell in enumerate(cells) if mark in cell and is_number(cell))
    raise BadCell(
        row,
        f"it is unclear whether {quoted(cells[row].strip())} has decimals or thousands; "
        "say which mark is the decimal one with --decimal point or --decimal comma",
    )
