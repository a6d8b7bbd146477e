"""A sweep's rows, from CSV or JSON Lines. Every value stays the text that was written."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import BinaryIO

from ebbtide.model.encoding import encoding_of
from ebbtide.model.errors import BadInput
from ebbtide.model.text import quoted

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
Row = dict[str, str]

_NOT_BLANK = re.compile(r"\S")
_NUMBER = re.compile(r"[-+]?(?:[0-9]++[.,]?[0-9]*+|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
# Such as [ft], km/h or kg, but not a short word that stands for a number.
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|-|(?!(?:inf|nan|n/?a|max|all|any|off)$)\D{1,3}(?:/\D\w{0,3})?"
)
_TOTAL = re.compile(r"(?i)(?:(?:grand )?totals?|sum|summe|gesamt):?")


def read(file: BinaryIO, used: Collection[str]) -> list[Row]:
    """The names that the command uses help to find the header and the delimiter."""
    data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB; split it")
        text = data.decode(encoding_of(data)).removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError
        is_json = text.lstrip().startswith(("{", "["))
        rows = list(islice(_from_json(text) if is_json else _from_csv(text, used), MAX_ROWS + 1))
        if len(rows) > MAX_ROWS:
            raise ValueError(f"it has more than {MAX_ROWS} rows; split it")
        if not any(rows):
            raise ValueError("it has no rows")
        if not is_json:
            _refuse_units_and_totals(rows)
    except RecursionError:
        raise BadInput(f"{file.name}: it is nested too deeply") from None
    except UnicodeError:
        raise BadInput(f"{file.name}: it is not UTF-8 text; save it as that") from None
    except (ValueError, csv.Error) as error:
        raise BadInput(f"{file.name}: {error}") from None
    return rows


def _from_json(text: str) -> Iterator[Row]:
    # Numbers stay as they were written: 1.10 and 1e-3 may be names.
    decoder, position = json.JSONDecoder(parse_float=_Number, parse_int=_Number), 0
    while start := _NOT_BLANK.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is not JSON: {error.msg}") from None
        for row in value if isinstance(value, list) else [value]:
            if not isinstance(row, dict):
                line = text.count("\n", 0, start.start()) + 1
                raise ValueError(f'line {line} must be an object, such as {{"mach": 0.8}}')
            yield {name: _text(item) for name, item in row.items() if item is not None}


class _Number(str):
    pass


def _text(value: object, *, nested: bool = False) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_text(item, nested=True) for item in value)}]"
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)}: {_text(item, nested=True)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    bare = isinstance(value, _Number) or (isinstance(value, str) and not nested)
    return str(value) if bare else json.dumps(value, ensure_ascii=False)


def _from_csv(text: str, used: Collection[str]) -> Iterator[Row]:
    skipped, delimiter = _find_header(text, used)
    lines = islice(io.StringIO(text, newline=""), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    header = [name.strip() for name in next(reader, [])]
    while header and not header[-1]:
        header.pop()
    for name in {name for name in header if name in used and header.count(name) > 1}:
        raise ValueError(f"two columns are named {quoted(name)}; rename one")
    try:
        for cells in reader:
            if not "".join(cells).strip():
                continue
            if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                raise csv.Error(f"it has {len(cells)} values, and the header has {len(header)}")
            yield {name: cell.strip() for name, cell in zip(header, cells, strict=False)}
    except csv.Error as error:
        raise ValueError(f"line {skipped + reader.line_num}: {error}") from None


def _find_header(text: str, used: Collection[str]) -> tuple[int, str]:
    """Of the first lines, the one that has most of the names. A title may come before it."""
    lines = io.StringIO(text[: 2**20], newline="").readlines(2**16)[:20]

    def merit(choice: tuple[int, str]) -> tuple[int, bool, int, int]:
        line = lines[choice[0]]
        cells = next(csv.reader([line], delimiter=choice[1], skipinitialspace=True), [])
        names = {cell.strip() for cell in cells} - {""}
        return len(names.intersection(used)), bool(names), -choice[0], len(names)

    choices = [(index, delimiter) for index in range(len(lines)) for delimiter in ",;\t|"]
    return max(choices, key=merit, default=(0, ","))


def _refuse_units_and_totals(rows: Sequence[Row]) -> None:
    """Either could also be a job's parameters, so neither is skipped."""
    if len(rows) < 2:
        return
    for which, row, what, fits in (
        ("first", rows[0], "units", _are_units(rows[0], rows[1:100])),
        ("last", rows[-1], "totals", _are_totals(rows[-1], rows[:-1])),
    ):
        if fits:
            raise ValueError(
                f"its {which} row, {quoted(','.join(row.values()))}, looks like {what}; "
                "remove it, or if it is a job, swap it with another row"
            )


def _are_units(row: Row, below: Sequence[Row]) -> bool:
    over_numbers = [
        cell
        for name, cell in row.items()
        if cell and all(_NUMBER.fullmatch(each[name]) for each in below)
    ]
    return bool(over_numbers) and all(map(_UNIT.fullmatch, over_numbers))


def _are_totals(row: Row, above: Sequence[Row]) -> bool:
    def value(cell: str) -> float:
        return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan

    return bool(_TOTAL.fullmatch(next(filter(None, row.values()), ""))) and any(
        math.isclose(value(cell), sum(value(each[name] or "0") for each in above), rel_tol=1e-3)
        for name, cell in row.items()
    )
