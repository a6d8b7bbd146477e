"""Finding jobs, and changing many at once."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from ebbtide.kinds.jobs.queries import definitions, outputs, storage
from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.values import UNFINISHED, DefinitionId, Stage
from ebbtide.model.team import team_in
from ebbtide.store.schema import jobs
from ebbtide.store.statements import AnyRow

BATCH = 2000
"""The most jobs that one operation changes, so that claims never wait long behind it."""

_job = jobs.c
_BRIEFLY = select(_job.id, _job.project, _job.task_definition, _job.stage)

Period = tuple[float, float]
"""A start and an end, on the wall clock."""


class Which(NamedTuple):
    ids: Collection[int] | None = None
    project: str | None = None
    task_definition: str | None = None
    stages: Collection[Stage] | None = None
    among: Collection[str] | None = None
    """The projects to look in, if `project` is not given."""

    def conditions(self) -> list[ColumnElement[bool]]:
        wanted: dict[ColumnElement[Any], Collection[object] | None] = {
            _job.id: self.ids,
            _job.project: [self.project] if self.project else self.among,
            _job.task_definition: [self.task_definition] if self.task_definition else None,
            _job.stage: self.stages,
        }
        return [column.in_(list(values)) for column, values in wanted.items() if values is not None]


def page(
    db: Connection, which: Which, after: int, limit: int, newest_first: bool = False
) -> Sequence[AnyRow]:
    beyond = _job.id < after if newest_first and after else _job.id > after
    order = _job.id.desc() if newest_first else _job.id
    return db.execute(
        select(jobs).where(*which.conditions(), beyond).order_by(order).limit(limit)
    ).all()


def stages(db: Connection, ids: Collection[int]) -> Sequence[AnyRow]:
    return db.execute(_BRIEFLY.where(*Which(ids).conditions())).all()


def cancel(db: Connection, changes: Changes, which: Which, now: float) -> int:
    where = which._replace(stages=UNFINISHED).conditions()
    values = {"finished_at": now, "not_before": None, "exit_code": None, "cause": None}
    return _move(db, changes, where, Stage.CANCELLED, values)


def retry(db: Connection, changes: Changes, which: Which, finished_by: float) -> int:
    # Skip jobs that finished after the retry began, or quick failures would loop for ever.
    where = [*which.conditions(), _job.finished_at <= finished_by]
    values = {"finished_at": None, "failures": 0, "losses": 0, "due_at": finished_by}
    return _move(db, changes, where, Stage.PENDING, values)


def end_delays(db: Connection, changes: Changes, now: float, longest: float) -> float | None:
    """Makes delayed jobs pending once they are due. Returns when the next delay ends."""
    # A delay that seems longer than the maximum began before the clock was set back.
    is_over = (_job.not_before <= now) | (_job.not_before > now + longest)
    values = {"not_before": None, "due_at": now}
    _move(db, changes, [is_over], Stage.PENDING, values)
    return _earliest(db, _job.not_before)


def prune(
    db: Connection, changes: Changes, finished_before: float, kept: Sequence[Period] = ()
) -> float | None:
    """Deletes old jobs outside the `kept` periods. Returns when the oldest one left finished."""
    oldest = _first_outside(db, kept)
    if oldest is None or oldest >= finished_before:
        return oldest
    # Prune one stretch between two periods at a time, so that the index skips the kept jobs.
    until = min([finished_before, *(since for since, _ in kept if since > oldest)])
    stretch = _job.finished_at >= oldest, _job.finished_at < until
    rows = db.execute(_BRIEFLY.where(*stretch).limit(BATCH)).all()
    for row in rows:
        changes.counts[DefinitionId(row.project, row.task_definition), Stage(row.stage)] -= 1
    for team in filter(None, {team_in(row.project) for row in rows}):
        own = [row.id for row in rows if team_in(row.project) == team]
        size = storage.size_of_jobs(db, _job.id.in_(own)) + outputs.size(db, own)
        storage.charge(db, changes, team, -size)
    if rows:
        ids = [row.id for row in rows]
        db.execute(delete(jobs).where(_job.id.in_(ids)))
        outputs.forget(db, ids)
        definitions.forget_unused(db, changes)
    return _first_outside(db, kept)


def _first_outside(db: Connection, periods: Sequence[Period]) -> float | None:
    """When the oldest job finished that is in none of these periods."""
    time = _earliest(db, _job.finished_at)
    for since, until in sorted(periods):
        if time is not None and since <= time <= until:
            time = db.scalar(select(func.min(_job.finished_at)).where(_job.finished_at > until))
    return time


def _earliest(db: Connection, column: ColumnElement[float]) -> float | None:
    return db.scalar(select(func.min(column)).where(column.is_not(None)))


def _move(
    db: Connection,
    changes: Changes,
    where: Sequence[ColumnElement[bool]],
    stage: Stage,
    values: dict[str, Any],
) -> int:
    rows = db.execute(_BRIEFLY.add_columns(_job.due_at).where(*where).limit(BATCH)).all()
    for row in rows:
        definition = DefinitionId(row.project, row.task_definition)
        changes.move(definition, Stage(row.stage), stage)
        if row.stage == Stage.PENDING:
            changes.due[definition, row.due_at] -= 1
        if stage is Stage.PENDING:
            changes.due[definition, values["due_at"]] += 1
    changes.ended += [row.id for row in rows if row.stage == Stage.RUNNING]
    if rows:
        these = update(jobs).where(_job.id.in_([row.id for row in rows]))
        db.execute(these.values(stage=stage.value, **values))
    return len(rows)
