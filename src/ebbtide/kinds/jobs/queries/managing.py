"""Finding jobs, and changing many at once."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, select, tuple_, update

from ebbtide.kinds.jobs.queries import attachments, definitions, dependencies, outputs, storage
from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.values import DefinitionId, Stage
from ebbtide.model.team import team_in
from ebbtide.store.schema import job_dependencies, jobs
from ebbtide.store.statements import AnyRow

BATCH = 2000
"""The most jobs that one operation changes, so that claims never wait long behind it."""

_job, _edge = jobs.c, job_dependencies.c
_SUMMARY_COLUMNS = select(_job.id, _job.project, _job.task_definition, _job.stage)

Period = tuple[float, float]
"""A start and an end, on the wall clock."""


class Which(NamedTuple):
    ids: Collection[int] | None = None
    project: str | None = None
    task_definition: str | None = None
    stages: Collection[Stage] | None = None
    among: Collection[str] | None = None
    """The projects to look in, if `project` is not given."""
    definitions: Collection[DefinitionId] | None = None
    waits_for: int | None = None
    """Only the jobs that have this one as a prerequisite."""
    needed_by: int | None = None
    """Only the prerequisites of this job."""

    def conditions(self) -> list[ColumnElement[bool]]:
        wanted: dict[ColumnElement[Any], Collection[object] | None] = {
            _job.id: self.ids,
            _job.project: [self.project] if self.project else self.among,
            _job.task_definition: [self.task_definition] if self.task_definition else None,
            # With ids, the `||` keeps the database from reading all jobs of a stage by its index.
            _job.stage if self.ids is None else _job.stage.concat(""): self.stages,
            tuple_(_job.project, _job.task_definition): self.definitions,
        }
        found = [key.in_(list(values)) for key, values in wanted.items() if values is not None]
        if self.waits_for is not None:
            found.append(_job.id.in_(select(_edge.job).where(_edge.prerequisite == self.waits_for)))
        if self.needed_by is not None:
            found.append(_job.id.in_(select(_edge.prerequisite).where(_edge.job == self.needed_by)))
        return list(found)


def page(
    db: Connection, which: Which, after: int, limit: int, newest_first: bool = False
) -> Sequence[AnyRow]:
    beyond = _job.id < after if newest_first and after else _job.id > after
    order = _job.id.desc() if newest_first else _job.id
    return db.execute(
        select(jobs).where(*which.conditions(), beyond).order_by(order).limit(limit)
    ).all()


def stages(db: Connection, ids: Collection[int]) -> Sequence[AnyRow]:
    return db.execute(_SUMMARY_COLUMNS.where(*Which(ids).conditions())).all()


def ids_of(db: Connection, which: Which) -> list[int]:
    return sorted(db.scalars(select(_job.id).where(*which.conditions())))


def cancel(db: Connection, changes: Changes, which: Which, now: float) -> int:
    values = dict.fromkeys(["not_before", "exit_code", "cause", "blocked_by"])
    ids = _move(db, changes, which.conditions(), Stage.CANCELLED, values | {"finished_at": now})
    dependencies.after_failure(db, changes, ids, now)
    return len(ids)


def retry(db: Connection, changes: Changes, which: Which, now: float) -> int:
    values = {"finished_at": None, "failures": 0, "losses": 0}
    ids = _move(db, changes, which.conditions(), Stage.WAITING, values)
    dependencies.after_retry(db, changes, ids, now)
    return len(ids)


def end_delays(db: Connection, changes: Changes, now: float, longest: float) -> float | None:
    """Makes delayed jobs pending once they are due. Returns when the next delay ends."""
    # A delay that seems longer than the maximum began before the clock was set back.
    is_over = (_job.not_before <= now) | (_job.not_before > now + longest)
    values = {"not_before": None, "due_at": now}
    _move(db, changes, [is_over], Stage.PENDING, values)
    return _earliest(db, _job.not_before)


class Pruned(NamedTuple):
    oldest: float | None
    """When the oldest job finished that has yet to be looked at."""
    spared: Period | None = None
    """A period in which only jobs are left that others need."""


def prune(
    db: Connection, changes: Changes, finished_before: float, kept: Sequence[Period] = ()
) -> Pruned:
    """Deletes old jobs that are outside the `kept` periods, and that no other job needs."""
    oldest = _first_outside(db, kept)
    if oldest is None or oldest >= finished_before:
        return Pruned(oldest)
    # Prune one stretch between two periods at a time, so that the index skips the kept jobs.
    until = min([finished_before, *(since for since, _ in kept if since > oldest)])
    stretch = _job.finished_at >= oldest, _job.finished_at < until
    unneeded = _SUMMARY_COLUMNS.where(*stretch, ~dependencies.is_needed(finished_before))
    in_order = unneeded.add_columns(_job.finished_at).order_by(_job.finished_at)
    rows = db.execute(in_order.limit(BATCH)).all()
    for row in rows:
        changes.counts[DefinitionId(row.project, row.task_definition), Stage(row.stage)] -= 1
    for team in filter(None, {team_in(row.project) for row in rows}):
        own = [row.id for row in rows if team_in(row.project) == team]
        size = storage.size_of_jobs(db, _job.id.in_(own)) + outputs.size(db, own)
        storage.charge(db, changes, team, -size)
    if rows:
        ids = [row.id for row in rows]
        db.execute(delete(jobs).where(_job.id.in_(ids)))
        db.execute(delete(job_dependencies).where(_edge.job.in_(ids)))
        outputs.forget(db, ids)
        attachments.forget(db, ids)
        definitions.forget_unused(db, changes)
    reached = rows[-1].finished_at if len(rows) == BATCH else until
    if (left := _first_outside(db, kept)) is None or left >= reached:
        return Pruned(left)
    spared = left, math.nextafter(reached, -math.inf)
    return Pruned(_first_outside(db, [*kept, spared]), spared)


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
) -> list[int]:
    rows = db.execute(_SUMMARY_COLUMNS.add_columns(_job.due_at).where(*where).limit(BATCH)).all()
    for row in rows:
        definition = DefinitionId(row.project, row.task_definition)
        changes.move(definition, Stage(row.stage), stage)
        if row.stage == Stage.PENDING:
            changes.due[definition, row.due_at] -= 1
        if stage is Stage.PENDING:
            changes.due[definition, values["due_at"]] += 1
    changes.ended += [row.id for row in rows if row.stage == Stage.RUNNING]
    if ids := [row.id for row in rows]:
        db.execute(update(jobs).where(_job.id.in_(ids)).values(stage=stage.value, **values))
    return ids
