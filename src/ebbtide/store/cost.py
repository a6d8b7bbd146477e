"""Workers' time, summed by the minute, the hour, the day and the month.

Each second is added to a row of every width. A query reads narrow rows only up to the next boundary
of a wider one, so it reads few rows however far back it goes. Time that was estimated has rows of
its own, which are marked by a negative width.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, and_, bindparam, case, delete, func, or_, select
from sqlalchemy.dialects import postgresql, sqlite

from ebbtide.model.cost import Account, Spending, WorkerTime
from ebbtide.store.schema import records, worker_time
from ebbtide.store.statements import put, remove

_HOUR, _DAY = 3600, 86400
_MONTH = 32 * _DAY
_KEPT_FOR = {60: 2 * _HOUR, _HOUR: 16 * _DAY, _DAY: 400 * _DAY, _MONTH: math.inf}
"""By a row's width in seconds, how long it is kept. Each width divides the next."""

CHECKPOINTS = "cost/checkpoints"
"""The owner of the records that say how far each group's workers have been counted."""
_LAST_BATCH = {"owner": "cost", "key": "last batch"}

_row = worker_time.c
_ACCOUNT = (
    _row.pool,
    _row.team,
    _row.group_name,
    _row.project,
    (_row.width < 0).label("is_estimated"),
)
_PRUNE = delete(worker_time).where(_row.width == bindparam("of"), _row.start < bindparam("before"))
_READ_LAST_BATCH = select(records.c.value).filter_by(**_LAST_BATCH)


class Period(NamedTuple):
    """The stretch of time that one row covers."""

    width: int
    start: int


class Batch(NamedTuple):
    """Time that has been counted, and the checkpoints from which the count goes on."""

    number: int
    spent: Mapping[tuple[Period, Account], Spending]
    checkpoints: Mapping[str, Any]
    """None deletes a checkpoint."""


class Statement(NamedTuple):
    since: float
    """Where the rows that were read begin, which may be earlier than was asked."""
    spent: dict[Account, Spending]
    began_at: dict[tuple[str, str], float]
    """By pool and team, when the first worker ever was counted."""


def periods_of(start: float, end: float, now: float) -> Iterator[Period]:
    """The periods that overlap this stretch of time, of those that are still kept."""
    for width, kept_for in _KEPT_FOR.items():
        for at in range(_floor(max(start, now - kept_for), width), math.ceil(end), width):
            yield Period(width, at)


def add(db: Connection, writer: str, batches: Sequence[Batch], now: float) -> None:
    """Safe to repeat after a commit that failed, and may have been stored all the same."""
    last_writer, last_number = db.scalar(_READ_LAST_BATCH) or (None, 0)
    for number, spent, checkpoints in batches:
        if writer == last_writer and number <= last_number:
            continue
        if rows := [_as_row(*key, spending) for key, spending in spent.items()]:
            db.execute(_addition(db.dialect.name), rows)
        marks = [{"owner": CHECKPOINTS, "key": k, "value": v} for k, v in checkpoints.items() if v]
        put(db, records, [*marks, _LAST_BATCH | {"value": [writer, number]}])
        gone = (key for key, value in checkpoints.items() if value is None)
        remove(db, records, [{"owner": CHECKPOINTS, "key": key} for key in gone])
    # Keep one more row of each width, since another controller's clock may be behind this one.
    expired = [
        {"of": marked, "before": _floor(now - kept_for, width) - width}
        for width, kept_for in _KEPT_FOR.items()
        if kept_for < math.inf
        for marked in (width, -width)
    ]
    db.execute(_PRUNE, expired)


def read(db: Connection, since: float, now: float, pool: str | None, team: str | None) -> Statement:
    widths = [width for width, kept_for in _KEPT_FOR.items() if since >= now - kept_for]
    begin = start = _floor(since, widths[0])
    ranges = []
    for width, wider in zip(widths, [*widths[1:], None], strict=True):
        end = -_floor(-start, wider) if wider else 2**62
        within = _row.start >= start, _row.start < end
        ranges += [and_(_row.width == marked, *within) for marked in (width, -width)]
        start = end
    own = [column == value for column, value in ((_row.pool, pool), (_row.team, team)) if value]
    sums = (func.sum(_row[name]) for name in WorkerTime._fields)
    extremes = func.max(_row.peak), func.min(_row.first_at), func.max(_row.last_at)
    totals = select(*_ACCOUNT, *sums, *extremes).where(or_(*ranges), *own).group_by(*_ACCOUNT)
    firsts = select(_row.pool, _row.team, func.min(_row.first_at)).group_by(_row.pool, _row.team)
    firsts = firsts.where(_row.width.in_((_MONTH, -_MONTH)), *own)
    return Statement(
        begin,
        {Account(*r[:5]): Spending(WorkerTime(*r[5:-3]), *r[-3:]) for r in db.execute(totals)},
        {(r[0], r[1]): r[2] for r in db.execute(firsts)},
    )


def _floor(time: float, width: int) -> int:
    return int(time // width) * width


def _as_row(period: Period, account: Account, spending: Spending) -> dict[str, Any]:
    time, *extremes = spending
    *names, is_estimated = account
    width = -period.width if is_estimated else period.width
    return dict(zip(_row.keys(), (width, period.start, *names, *time, *extremes), strict=True))


@cache
def _addition(dialect: str) -> Executable:
    insert = (postgresql if dialect == "postgresql" else sqlite).insert(worker_time)
    new = insert.excluded
    values: dict[str, Any] = {name: _row[name] + new[name] for name in WorkerTime._fields}
    for name in ("peak", "last_at"):
        values[name] = case((new[name] > _row[name], new[name]), else_=_row[name])
    values["first_at"] = case((new.first_at < _row.first_at, new.first_at), else_=_row.first_at)
    statement: Executable = insert.on_conflict_do_update(
        index_elements=list(worker_time.primary_key), set_=values
    )
    return statement
