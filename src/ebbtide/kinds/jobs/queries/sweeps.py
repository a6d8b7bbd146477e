"""Which jobs came from which sweep's file, and which of their rows that file has since lost.

A job that waits for a whole task definition leaves out the rows that were edited or removed. It
would otherwise be blocked for ever by a mistyped row, or sum up the results of a deleted one.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from ebbtide.kinds.jobs.values import DefinitionId, Stage
from ebbtide.model.submitted import MAX_SWEEP_RANGES
from ebbtide.store.schema import jobs, records
from ebbtide.store.statements import AnyRow, put, remove

MAX_SWEEPS = 50
"""A task definition remembers this many submissions. The jobs of older ones are all waited for."""
_OWNER = "sweeps"

_job = jobs.c


class Sweep(NamedTuple):
    """The jobs that one submission of a sweep's file named."""

    file: str
    ranges: list[list[int]]
    """The first and the last id of each run of its jobs, also of those whose keys were known."""


def record(db: Connection, definition: DefinitionId, sweep: Sweep) -> int:
    """Stores a sweep that was submitted whole. Returns how many jobs it makes outdated."""
    before = _load(db, definition)
    # Without its ids, a submission might have brought back any row that the file had lost.
    kept = [each for each in before if each != sweep and (sweep.ranges or each.file != sweep.file)]
    after = [*kept, sweep][-MAX_SWEEPS:]
    while sum(len(each.ranges) for each in after) > MAX_SWEEP_RANGES:
        del after[0]
    put(db, records, [{**_key(definition), "value": after}])
    if not any(each.file == sweep.file for each in kept):
        return 0
    own = _job.project == definition.project, _job.task_definition == definition.name
    # The condition on the stage lets the database use the index.
    found = select(_job.id, _job.row_digest).where(_job.stage.in_(list(Stage)), *own)
    rows = db.execute(found).all()
    return len(_outdated(after, rows) - _outdated(before, rows))


def without_outdated(
    db: Connection, definition: DefinitionId, rows: Sequence[AnyRow]
) -> list[AnyRow]:
    """`rows` has the `id` and the `row_digest` of each of the task definition's jobs."""
    outdated = _outdated(_load(db, definition), rows)
    return [row for row in rows if row.id not in outdated]


def forget(db: Connection, definitions: Iterable[DefinitionId]) -> None:
    remove(db, records, [_key(each) for each in definitions])


def _outdated(sweeps: Sequence[Sweep], rows: Sequence[AnyRow]) -> set[int]:
    """Returns the jobs whose rows are missing from the latest submission of their file.

    A submission that shares no row with the later ones is not an earlier version of them. A
    script may well write each round of a study to the same file.
    """
    if len({each.file for each in sweeps}) == len(sweeps):
        return set()
    digests = {row.id: row.row_digest for row in rows if row.row_digest}
    ids = sorted(digests)
    latest: dict[str, set[str]] = {}
    later: dict[str, set[str]] = {}
    outdated, current = set[int](), set[int]()
    for file, ranges in reversed(sweeps):
        own = {id for a, b in ranges for id in ids[bisect_left(ids, a) : bisect_right(ids, b)]}
        own_rows = {digests[id] for id in own}
        if own_rows.isdisjoint(later.get(file, ())):
            latest[file], later[file] = own_rows, set(own_rows)
            current |= own
        else:
            later[file] |= own_rows
            outdated |= {id for id in own if digests[id] not in latest[file]}
    return outdated - current


def _load(db: Connection, definition: DefinitionId) -> list[Sweep]:
    stored = db.scalar(select(records.c.value).filter_by(**_key(definition)))
    return [Sweep(*each) for each in stored or ()]


def _key(definition: DefinitionId) -> dict[str, str]:
    return {"owner": _OWNER, "key": json.dumps(definition)}
