"""A pool's history: one row for each minute in which work arrived."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, delete, select

from ebbtide.model.history import Page, Second
from ebbtide.store.schema import history
from ebbtide.store.statements import put

MINUTES_IN_A_PAGE = 30
_BATCH = 500

_row = history.c
_own = _row.owner == bindparam("owner")
_MINUTES = select(_row.minute, _row.seconds).where(_own)
_THESE = _MINUTES.where(_row.minute.in_(bindparam("minutes", expanding=True)))
_PAGE = _MINUTES.where(_row.minute >= bindparam("first")).order_by(_row.minute)
_PRUNE = delete(history).where(_own, _row.minute < bindparam("first"))


def add(db: Connection, owner: str, seconds: Sequence[Second], keep_since: int) -> None:
    by_minute = defaultdict(list)
    for second in seconds:
        by_minute[second.at // 60].append(second)
    minutes = list(by_minute)
    for start in range(0, len(minutes), _BATCH):
        some = minutes[start : start + _BATCH]
        known = {
            row.minute: row.seconds for row in db.execute(_THESE, {"owner": owner, "minutes": some})
        }
        rows = [
            {"owner": owner, "minute": each, "seconds": _sum(known.get(each, ()), by_minute[each])}
            for each in some
        ]
        put(db, history, rows)
    db.execute(_PRUNE, {"owner": owner, "first": keep_since // 60})


def page(db: Connection, owner: str, since: int) -> Page:
    rows = db.execute(_PAGE.limit(MINUTES_IN_A_PAGE), {"owner": owner, "first": since // 60}).all()
    seconds = (Second(row.minute * 60 + at, *rest) for row in rows for at, *rest in row.seconds)
    following = (rows[-1].minute + 1) * 60 if len(rows) == MINUTES_IN_A_PAGE else None
    return Page([second for second in seconds if second.at >= since], following)


def _sum(known: Sequence[Sequence[float]], more: Sequence[Second]) -> list[list[float]]:
    """Adds `more` to a minute's entries, which are `Second`s timed from the minute's start."""
    cells = {at: rest for at, *rest in known}
    for at, arrived, finished, work in more:
        before = cells.get(at % 60, (0, 0, 0))
        cells[at % 60] = [before[0] + arrived, before[1] + finished, round(before[2] + work, 4)]
    return [[at, *rest] for at, rest in sorted(cells.items())]
