"""What goes into the reader and what comes out, and its limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

import numpy as np
from numpy.typing import NDArray

from ebbtide.simulate.result import Floats
from ebbtide.support.tables import Unreadable

MAX_BYTES = 2**30
MAX_DOCUMENT = 2**27
MAX_ROWS = 10_000_000
MAX_REQUESTS = 10_000_000
MAX_COLUMNS = 1000

ROLES = ("time", "duration", "count", "rate", "total", "period")
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}

Whole = NDArray[np.int64]


class BadCell(Unreadable):
    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


@dataclass(frozen=True, slots=True)
class Hints:
    """The command's flags of the same names."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """From a role to a column's name, its number, or `none`."""
    time_format: str | None = None
    timezone: tzinfo | None = None
    duration_unit: str | None = None
    decimal: str | None = None
    """The decimal mark: a point or a comma."""
    period: float | None = None
    service_time: float | None = None
    scale: float = 1.0
    since: datetime | None = None
    until: datetime | None = None


@dataclass(frozen=True, slots=True)
class Table:
    """A file of any format, as columns of text."""

    format: str
    sample: Mapping[str, Sequence[str]]
    """Some cells of every column, by name, in the file's order."""
    columns: Callable[[Sequence[str]], Sequence[Sequence[str]]]
    """Goes through the file once for all the cells of these columns."""
    place: Callable[[int], str]
    """Where a row of those columns is, such as `line 7`."""
    delimiter: str = ""
    named: bool = True
    """Without a header, the columns' names are their numbers."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The columns' roles that the format itself fixes, written as in `Hints.columns`."""
    duration_unit: str | None = None
    is_log: bool = False
    """True for a server's log, whose times may be cut to the second."""
    stamped_at_end: bool = False
    """True if each time marks the end of its request or period."""
    has_increases: bool = False
    """True if running totals have already been turned into counts, series by series."""
    notes: list[str] = field(default_factory=list)
    """Whatever was left out or assumed."""


@dataclass(frozen=True, slots=True)
class Trace:
    start: float
    """The start, in seconds since 1970."""
    arrivals: Floats
    """The arrival times in order, in seconds from the start."""
    durations: Floats
    span: float
    """The seconds until the last arrival, or the end of the last period."""
    dated: bool
    """False if the file has no dates, so that `start` is made up."""
    description: str
    """How the file was read, in one line."""


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise Unreadable(f"it has more than {MAX_ROWS:,} rows; take a part of it")
