"""From a file's rows to single requests."""

from datetime import UTC, datetime

import numpy as np

from ebbtide.model.units import MAX_SECONDS
from ebbtide.simulate.result import Floats
from ebbtide.simulate.traces.numbers import all_whole
from ebbtide.simulate.traces.roles import flag, label
from ebbtide.simulate.traces.rows import Rows
from ebbtide.simulate.traces.values import MAX_REQUESTS, Hints, Table, Trace, Whole
from ebbtide.support.tables import Unreadable
from ebbtide.support.text import duration, listing, quoted

_SEED = 0


def trace_of(table: Table, rows: Rows, hints: Hints) -> Trace:
    seconds, random = rows.times.seconds, np.random.default_rng(_SEED)
    notes = list(table.notes)
    # Sort by time first, so that the order of the file's rows changes nothing.
    kept = _window(seconds, hints)
    kept = kept[np.argsort(seconds[kept], kind="stable")]
    if len(kept) < len(seconds):
        notes.append(f"kept {len(kept):,} of {len(seconds):,} rows")
    _check_span(table, seconds, int(kept[0]), int(kept[-1]))
    if rows.counts is not None and rows.periods is not None:
        counts, periods = _whole(rows.counts[kept] * hints.scale), rows.periods[kept]
        begins = seconds[kept] - periods * rows.stamped_at_end
        start, end = float(begins.min()), float((begins + periods).max())
        source = np.repeat(kept, counts)
        offsets = np.repeat(begins - start, counts)
        offsets += random.random(len(source)) * np.repeat(periods, counts)
        durations = _durations(table, rows, source, hints, notes)
        notes.append("placed each period's requests at random")
    else:
        if hints.scale != 1 or hints.period is not None:
            raise Unreadable(
                "--scale and --period are for counts, and each of its rows is one request; "
                "name the counts with --column count=NAME"
            )
        durations = _durations(table, rows, kept, hints, notes)
        offsets = seconds[kept] - seconds[kept[0]]
        if table.is_log and all_whole(seconds):
            offsets += random.random(len(kept))
            notes.append("spread requests within their second")
        if rows.stamped_at_end and not np.isnan(rows.durations).all():
            offsets -= np.nan_to_num(rows.durations[kept])
            notes.append("took each time as the request's end")
        start = float(seconds[kept[0]] + offsets.min())
        # Seconds since 1970 are exact only to a quarter of a microsecond.
        offsets = np.round(offsets - offsets.min(), 6)
        end = start + float(offsets.max())
    order = np.argsort(offsets, kind="stable")
    span = max(round(end - start, 6), float(offsets.max()))
    amount = f"{len(order):,} request{'s' * (len(order) != 1)} over {duration(span)}"
    description = "; ".join([f"{amount}, read as {table.format}", *rows.said, *notes])
    return Trace(start, offsets[order], durations[order], span, rows.times.dated, description)


def _window(seconds: Floats, hints: Hints) -> Whole:
    def bound(moment: datetime | None, otherwise: float) -> float:
        if moment is None:
            return otherwise
        return moment.replace(tzinfo=moment.tzinfo or hints.timezone or UTC).timestamp()

    inside = (seconds >= bound(hints.since, -np.inf)) & (seconds < bound(hints.until, np.inf))
    if not inside.any():
        raise Unreadable(
            f"it runs from {_iso(seconds.min())} to {_iso(seconds.max())}, "
            "so --since and --until leave nothing"
        )
    return np.flatnonzero(inside)


def _check_span(table: Table, seconds: Floats, first: int, last: int) -> None:
    if seconds[last] - seconds[first] > MAX_SECONDS:
        raise Unreadable(
            f"it spans more than {duration(MAX_SECONDS)}, from {_iso(seconds[first])} "
            f"({table.place(first)}) to {_iso(seconds[last])} ({table.place(last)}); take a part "
            "with --since and --until, or give the times' unit with --time-format"
        )


def _whole(counts: Floats) -> Whole:
    """Fractions are carried to the next period, so that a low rate is not rounded away."""
    totals = np.floor(np.cumsum(counts) + 0.5)
    if totals[-1] > MAX_REQUESTS:
        raise Unreadable(
            f"it counts {totals[-1]:,.0f} requests, and the limit is {MAX_REQUESTS:,}; take a part "
            "with --since and --until, or a share with --scale"
        )
    if not totals[-1]:
        raise Unreadable("it counts no requests")
    return np.diff(totals, prepend=0).astype(np.int64)


def _durations(table: Table, rows: Rows, source: Whole, hints: Hints, notes: list[str]) -> Floats:
    durations = rows.durations[source]
    missing = np.isnan(durations)
    if hints.service_time is not None:
        durations[missing] = hints.service_time
        if missing.any():
            which = "each request" if missing.all() else f"{missing.sum():,} without a duration"
            notes.append(f"gave {which} {duration(hints.service_time)}")
            if missing.all() and rows.unused and not table.is_log:
                notes.append(f"ignored {listing((label(table, n) for n in rows.unused), 4)}")
        else:
            notes.append("--service-time is unused without --column duration=none")
    elif missing.all():
        advice = "say how long a request takes with --service-time, such as 250ms"
        if rows.unused:
            columns = (
                f"{label(table, name)} has {quoted(table.sample[name][0])}" for name in rows.unused
            )
            advice += (
                f", or name their column with {flag('duration', 'NAME' if table.named else 'N')}"
            )
            advice += f" ({listing(columns, 6)})"
        raise Unreadable(f"it has no durations; {advice}")
    elif missing.any():
        raise Unreadable(
            f"{table.place(int(source[missing].min()))} has no duration; "
            "say how long such a request takes with --service-time"
        )
    return durations


def _iso(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
