"""From a table's text to its times, durations and counts."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ebbtide.simulate.result import Floats
from ebbtide.simulate.traces.names import names_end, role_of, unit_in, words_of
from ebbtide.simulate.traces.numbers import all_whole, is_missing, numbers, spelt_durations
from ebbtide.simulate.traces.roles import (
    AMOUNTS,
    VALUES,
    assign,
    flag,
    label,
    spare,
    start_and_end,
    time_columns,
)
from ebbtide.simulate.traces.times import TimeColumn, times
from ebbtide.simulate.traces.values import SECONDS, BadCell, Hints, Table
from ebbtide.support.tables import Unreadable
from ebbtide.support.text import duration, listing, number, plural, quoted

_MAX_DURATION = 30 * 86400


@dataclass(slots=True)
class Rows:
    times: TimeColumn
    durations: Floats
    """Each row's duration, or NaN where the file has none."""
    stamped_at_end: bool
    counts: Floats | None = None
    """Each row's count of requests, or None if each row is one request."""
    periods: Floats | None = None
    said: list[str] = field(default_factory=list)
    """How each column was read."""
    unused: Sequence[str] = ()
    """Columns of numbers, one of which may be the duration."""


def read(table: Table, hints: Hints) -> Rows:
    return _Reader(table, hints).rows()


def _step_of(seconds: Floats) -> float | None:
    """The time from row to row, if they lie on a grid. It may have gaps, and a little jitter."""
    steps = np.diff(np.unique(np.round(seconds, 3)))
    if not len(steps):
        return None
    step = round(float(np.median(steps[steps < 1.5 * steps.min()])), 3)
    multiples = steps / step
    # Any times in whole seconds are on a grid of one second, but then few are neighbours.
    regular = np.all(np.abs(multiples - np.round(multiples)) < 0.15)
    return step if regular and (step > 1 or np.mean(multiples < 1.5) > 0.5) else None


class _Reader:
    """Owns the role that each of a table's columns was given, and those columns' cells."""

    def __init__(self, table: Table, hints: Hints) -> None:
        self.table, self.hints = table, hints
        # JSON and logs know only the point.
        self.decimal = hints.decimal or (None if table.delimiter else ".")
        self.roles = assign(table, hints)
        self.clock = time_columns(table, self.roles.pop("time") or "")
        is_timed = "duration" in self.roles or any(map(self.roles.get, AMOUNTS))
        self.edges = [] if is_timed else start_and_end(table, self.clock[0])
        self.spare = spare(table, [*self.clock, *self.edges, *self.roles.values()])
        wanted = [*self.clock, *filter(None, self.roles.values()), *self.spare[:1] * self._guesses]
        wanted += [name for name in self.edges if name not in wanted]
        self.cells: Mapping[str, Sequence[str]] = dict(
            zip(wanted, table.columns(wanted), strict=True)
        )

    @property
    def _guesses(self) -> bool:
        return not any(role in self.roles for role in AMOUNTS) and not self.table.is_log

    def rows(self) -> Rows:
        found = self._times()
        # A running total is that of an instant, whatever its time is called.
        is_end = names_end(self.clock[-1]) and not self.roles.get("total")
        rows = Rows(found, np.full(len(found.seconds), np.nan), self.table.stamped_at_end or is_end)
        names = " and ".join(label(self.table, name) for name in self.clock)
        rows.said.append(f"time from {names} ({found.form})")
        if self.spare and self._guesses:
            self._guess(found.seconds)
        for role in AMOUNTS:
            if name := self.roles.get(role):
                self._count(rows, role, name)
        if name := self.roles.get("duration"):
            rows.durations, unit = self._seconds(name, self.hints.duration_unit, found)
            rows.said.append(f"duration from {label(self.table, name)} ({unit})")
        elif self.edges and rows.counts is None:
            rows.durations = self._between(*self.edges)
            start, end = (label(self.table, name) for name in self.edges)
            rows.said.append(f"duration from {start} to {end}")
        rows.unused = [name for name in self.spare if name not in self.roles.values()]
        return rows

    def _times(self) -> TimeColumn:
        parts = [self.cells[name] for name in self.clock]
        cells = parts[0]
        if len(parts) > 1:
            cells = [f"{day.strip()} {clock.strip()}" for day, clock in zip(*parts, strict=True)]
        if not cells:
            raise Unreadable("it has no rows")
        with self._column(self.clock[-1]):
            return times(cells, unit_in(self.clock[-1]), self.hints, self.table.delimiter)

    def _between(self, start: str, end: str) -> Floats:
        durations = self._moments(end) - self._moments(start)
        with self._column(end):
            for row in np.flatnonzero((durations < 0) | (durations > _MAX_DURATION))[:1]:
                most = f"{duration(_MAX_DURATION)} after {label(self.table, start)}"
                raise BadCell(row, f"it is not within {most}; mend it")
        return np.round(durations, 6)

    def _moments(self, name: str) -> Floats:
        """Returns a column's times, with NaN for work that had not yet begun or ended."""
        cells = self.cells[name]
        missing = [is_missing(cell) or cell == "Unknown" for cell in cells]
        given = cells[missing.index(False)]
        filled = [given if lacks else cell for cell, lacks in zip(cells, missing, strict=True)]
        with self._column(name):
            found = times(filled, unit_in(name), self.hints, self.table.delimiter)
        return np.where(missing, np.nan, found.seconds)

    def _guess(self, seconds: Floats) -> None:
        """Gives a role to a column whose name tells nothing, where only one makes sense."""
        name, named, step = self.spare[0], self.table.named, _step_of(seconds) or 0.0
        on_grid = step > 0 and len(np.unique(seconds)) == len(seconds)
        if self.hints.period is not None or self.roles.get("period"):
            on_grid, step = True, np.inf
        whole = False
        with contextlib.suppress(BadCell):
            whole = all_whole(numbers(self.cells[name], self.decimal, ",", whole=True))
        alone, untimed = len(self.spare) == 1, "duration" not in self.roles
        like_counts = alone and whole and step >= 60
        is_value = name.lower() in VALUES
        is_time = unit_in(name) and "/" not in name and "per" not in words_of(name)
        if alone and untimed and (is_time if named else not (on_grid and whole)):
            self.roles["duration"] = name
        elif alone and on_grid and (is_value or (named and untimed and like_counts)):
            self.roles["count"] = name
        elif (on_grid and (untimed or like_counts or not named)) or (is_value and untimed):
            roles = ("count", "rate", "duration")[: 2 + untimed]
            raise Unreadable(
                f"it is unclear whether each row is one request, or {label(self.table, name)} "
                f"counts them; say so with {listing(flag(role, name) for role in roles)} "
                "or --column count=none"
            )

    def _count(self, rows: Rows, role: str, name: str) -> None:
        seconds, what = rows.times.seconds, label(self.table, name)
        values = self._amounts(name, whole=role != "rate")
        rows.periods, each = self._periods(seconds)
        rising = values[np.argsort(seconds, kind="stable")]
        if role == "total" and not self.table.has_increases:
            values = _increases(seconds, values)
            rows.said.append(f"a running total from {what}, {each}")
        elif role == "rate":
            unit = unit_in(name) or "s"
            if not rows.periods.all():
                raise Unreadable("a rate needs a period above 0; give it with --period")
            values = values * rows.periods / SECONDS[unit]
            rows.said.append(f"requests per {duration(SECONDS[unit])} from {what}, {each}")
            if role not in self.hints.columns and role in self.table.roles:
                self.table.notes.append(f"if the query was no rate, give {flag('count', name)}")
        elif (
            role not in self.hints.columns
            and {"total", "cumulative"} & set(words_of(name))
            and len(values) > 2
            and np.all(np.diff(rising) >= 0)
        ):
            raise Unreadable(
                f"{what} never falls, so it is unclear whether it is a running total; "
                f"say so with {flag('total', name)} or {flag('count', name)}"
            )
        else:
            rows.said.append(f"counts from {what}, {each}")
        if missing := int(np.isnan(values).sum()):
            self.table.notes.append(f"took {plural(missing, 'missing value')} as no requests")
        rows.counts = np.nan_to_num(values)

    def _periods(self, seconds: Floats) -> tuple[Floats, str]:
        period = self.hints.period
        if period is None and (name := self.roles.get("period")):
            periods, _ = self._seconds(name, unit_in(name) or "s", None)
            with self._column(name):
                for row in np.flatnonzero(np.isnan(periods))[:1]:
                    raise BadCell(row, "it is empty; fill it in, or give --period")
            return periods, f"over {label(self.table, name)}"
        if period is None and (period := _step_of(seconds)) is None:
            raise Unreadable(
                "its times are not evenly spaced, so it is unclear how long a period each row "
                "counts; say so with --period 1m, with --period 0 if a row's requests come at "
                "once, or with --column count=none if each row is one request"
            )
        distinct = np.unique(seconds)
        if period and (gaps := int(np.sum(np.diff(distinct) > 1.5 * period))):
            self.table.notes.append(f"took {plural(gaps, 'gap')} as no requests")
        if len(distinct) < len(seconds) and not self.table.roles:
            self.table.notes.append("added up rows of the same time")
        return np.full(len(seconds), period), f"every {duration(period)}" if period else "at once"

    def _seconds(self, name: str, unit: str | None, found: TimeColumn | None) -> tuple[Floats, str]:
        with self._column(name):
            values = spelt_durations(self.cells[name])
        if values is None:
            values = self._amounts(name)
            unit = unit or unit_in(name) or self._unit(name, values, found)
            values = values * SECONDS[unit]
        with self._column(name):
            for row in np.flatnonzero(values > _MAX_DURATION)[:1]:
                cell, most = quoted(self.cells[name][row]), duration(_MAX_DURATION)
                raise BadCell(row, f"{cell} is more than {most}; mend it, or give --duration-unit")
        return values, unit or "as written"

    def _unit(self, name: str, values: Floats, found: TimeColumn | None) -> str:
        """Returns the format's unit, or seconds. Raises if the numbers suggest a finer unit."""
        table, given = self.table, values[~np.isnan(values)]
        if table.duration_unit and table.roles.get("duration", name) == name:
            return table.duration_unit
        if not len(given):
            return "s"
        typical, whole = float(np.median(given)), all_whole(given)
        # IIS writes milliseconds under a name for which the standard says seconds.
        if (table.is_log and not table.named) or name == "time-taken":
            unclear = whole
        elif role_of(name) in (("duration", 0), ("duration", 1), None):
            finer = found is not None and found.form.startswith(("ms ", "us ", "ns "))
            unclear = whole and typical >= 100 and (finer or table.is_log)
        else:
            unclear = typical >= (10 if whole else 60)
        if unclear:
            raise Unreadable(
                f"the unit of {label(table, name)} is unclear, with values such as "
                f"{number(typical)}; say so with --duration-unit s, ms, us or ns"
            )
        return "s"

    def _amounts(self, name: str, *, whole: bool = False) -> Floats:
        cells = self.cells[name]
        with self._column(name):
            values = numbers(cells, self.decimal, self.table.delimiter, whole=whole)
            for row in np.flatnonzero((values < 0) | (values > 1e18))[:1]:
                problem = "negative" if values[row] < 0 else "too large"
                raise BadCell(row, f"{quoted(cells[row])} is {problem}")
        return values

    @contextlib.contextmanager
    def _column(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadCell as error:
            where = f"{self.table.place(error.row)}, {label(self.table, name)}"
            raise Unreadable(f"{where}: {error}") from None


def _increases(seconds: Floats, totals: Floats) -> Floats:
    """Returns how much each total has grown by the next row. A fall is taken as a reset."""
    order = np.argsort(seconds, kind="stable")
    order = order[~np.isnan(totals[order])]
    growth = np.diff(totals[order])
    counts = np.full(len(totals), np.nan)
    counts[order[:-1]] = np.where(growth < 0, totals[order[1:]], growth)
    counts[order[-1:]] = 0
    return counts
