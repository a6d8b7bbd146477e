"""Keeping the stage of each job that has prerequisites in step with theirs.

Such a job is waiting until its `unmet` count reaches 0. It is blocked instead while a job that it
depends on, directly or through others, has failed, has been cancelled or is gone. The column
`blocked_by` names one such job, and only a retry of that one makes the blocked job worth a new
look. A prerequisite always has a lower id than its dependent, so there are no cycles.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, or_, select, update

from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.values import DefinitionId, Stage
from ebbtide.store.schema import job_dependencies, jobs
from ebbtide.store.statements import AnyRow

MOST_LISTED = 100
"""A job's status names no more of its prerequisites than this."""
_MOST_LOOKED_AHEAD = 10_000

_job, _edge, _other = jobs.c, job_dependencies.c, jobs.alias("other").c
_CANNOT_SUCCEED = [Stage.FAILED.value, Stage.CANCELLED.value, Stage.BLOCKED.value]
_CAUSES = {Stage.FAILED: "failed", Stage.CANCELLED: "was cancelled"}


def _stage_of(id: ColumnElement[int]) -> ColumnElement[str]:
    return select(_other.stage).where(_other.id == id).scalar_subquery()


def _descendants() -> ColumnElement[bool]:
    """The waiting jobs that depend on the job `:source`, directly or through other such jobs."""
    waits = _stage_of(_edge.job) == Stage.WAITING.value
    first = select(_edge.job).where(_edge.prerequisite == bindparam("source"), waits)
    found = first.cte("found", recursive=True, nesting=True)
    found = found.union(select(_edge.job).where(_edge.prerequisite == found.c.job, waits))
    return _job.id.in_(select(found.c.job))


# The `||` keeps the database from the index of stages, in which it would read all jobs that wait.
_IS_WAITING = _job.stage.concat("") == Stage.WAITING.value
_DEFINITION = _job.project, _job.task_definition
_DEPENDENTS = _job.id.in_(select(_edge.job).where(_edge.prerequisite == bindparam("source")))
_ONE_MORE_MET = update(jobs).where(_DEPENDENTS).values(unmet=_job.unmet - 1)
_RELEASE = (
    update(jobs)
    .where(_DEPENDENTS, _IS_WAITING, _job.unmet == 0)
    .values(stage=Stage.PENDING.value, due_at=bindparam("now"))
    .returning(*_DEFINITION)
)
_BLOCK = (
    update(jobs).where(_descendants()).values(stage=Stage.BLOCKED.value).returning(*_DEFINITION)
)
_LATEST = select(func.max(_edge.prerequisite))
_STAGE = select(_job.stage).where(_job.id == bindparam("id"))
_BLOCKER = select(_job.blocked_by).where(_job.id == bindparam("id"))
_FIRST_PREREQUISITES = (
    select(_edge.prerequisite)
    .where(_edge.job == bindparam("id"))
    .order_by(_edge.prerequisite)
    .limit(MOST_LISTED)
)

HAS_DEPENDENTS = exists().where(_edge.prerequisite == _job.id)


def after_success(db: Connection, changes: Changes, job: int, now: float) -> None:
    """Makes pending each dependent for which this was the last unmet prerequisite."""
    # Count for cancelled and blocked dependents too, since a retry may bring them back.
    db.execute(_ONE_MORE_MET, {"source": job})
    _note_release(changes, db.execute(_RELEASE, {"source": job, "now": now}).all(), now)


def after_failure(db: Connection, changes: Changes, ids: Collection[int], now: float) -> None:
    """Blocks all that waits for these jobs, which have failed or have been cancelled."""
    awaited = _edge.prerequisite.in_(ids), _stage_of(_edge.job) == Stage.WAITING.value
    # One cause is enough for each dependent, so a summary of many jobs is blocked only once.
    for id in sorted(set(db.scalars(_LATEST.where(*awaited).group_by(_edge.job)))):
        _block(db, changes, id, id, now)


def count_unmet(db: Connection, first_id: int) -> None:
    """Sets the count of each new job, once its prerequisites are stored."""
    unmet = select(func.count()).where(
        _edge.job == _job.id, _stage_of(_edge.prerequisite) != Stage.SUCCEEDED.value
    )
    new = update(jobs).where(_job.id >= first_id, _IS_WAITING)
    db.execute(new.values(unmet=unmet.scalar_subquery()))


def settle(db: Connection, changes: Changes, ids: Collection[int], now: float) -> None:
    """Blocks or releases these newly waiting jobs, according to their prerequisites' stages."""
    _block_behind(db, changes, _failed_prerequisites(db, _edge.job.in_(ids)), now)
    ready = update(jobs).where(_job.id.in_(ids), _IS_WAITING, _job.unmet == 0)
    released = ready.values(stage=Stage.PENDING.value, due_at=now).returning(*_DEFINITION)
    _note_release(changes, db.execute(released).all(), now)


def after_retry(db: Connection, changes: Changes, ids: Collection[int], now: float) -> None:
    """Settles these jobs, which have just been made waiting, and all that they had blocked."""
    were_blocked = _job.blocked_by.in_(ids)
    freed = update(jobs).where(were_blocked)
    values = {"stage": Stage.WAITING.value, "cause": None, "finished_at": None}
    for row in (rows := db.execute(freed.values(values).returning(*_DEFINITION)).all()):
        changes.move(DefinitionId(*row), Stage.BLOCKED, Stage.WAITING)
    if rows:
        others = _failed_prerequisites(db, _edge.job.in_(select(_job.id).where(were_blocked)))
        db.execute(freed.values(blocked_by=None))
        _block_behind(db, changes, others, now)
    settle(db, changes, ids, now)


def is_needed(finished_since: float) -> ColumnElement[bool]:
    """Whether a job has a dependent that is unfinished, or recent enough to be retried."""
    is_recent = or_(_other.finished_at.is_(None), _other.finished_at >= finished_since)
    dependent = select(is_recent).where(_other.id == _edge.job).scalar_subquery()
    return exists().where(_edge.prerequisite == _job.id, dependent)


def prerequisites(db: Connection, ids: Collection[int]) -> dict[int, tuple[list[int], int]]:
    """Returns the first few prerequisites, and the number of all, for each job that has any."""
    counting = select(_edge.job, func.count()).where(_edge.job.in_(ids)).group_by(_edge.job)
    counts = {job: count for job, count in db.execute(counting)}  # noqa: C416
    listed = defaultdict(list)
    if few := [job for job, count in counts.items() if count <= MOST_LISTED]:
        for job, prerequisite in db.execute(select(job_dependencies).where(_edge.job.in_(few))):
            listed[job].append(prerequisite)
    for job in counts.keys() - set(few):
        listed[job] += db.scalars(_FIRST_PREREQUISITES, {"id": job})
    return {job: (sorted(listed[job]), count) for job, count in counts.items()}


def waiting_for(db: Connection, ids: Collection[int]) -> Sequence[AnyRow]:
    """Returns a row for each pair of one of these jobs and a job that waits for it."""
    pairs = select(_edge.prerequisite, _edge.job, _job.unmet, *_DEFINITION)
    where = _edge.prerequisite.in_(ids), _job.id == _edge.job, _IS_WAITING
    return db.execute(pairs.where(*where).limit(_MOST_LOOKED_AHEAD)).all()


def _failed_prerequisites(db: Connection, of_jobs: ColumnElement[bool]) -> set[int]:
    """For each of these jobs, finds one prerequisite that will not succeed, if it has any."""
    # A prerequisite that is gone counts too. Whether or not it succeeded, its files went with it.
    stage = func.coalesce(_stage_of(_edge.prerequisite), Stage.FAILED.value)
    found = _LATEST.where(of_jobs, stage.in_(_CANNOT_SUCCEED)).group_by(_edge.job)
    return set(db.scalars(found))


def _block_behind(db: Connection, changes: Changes, failed: Collection[int], now: float) -> None:
    for id in sorted(failed):
        _block(db, changes, id, db.scalar(_BLOCKER, {"id": id}) or id, now)


def _block(db: Connection, changes: Changes, source: int, cause: int, now: float) -> None:
    stage = db.scalar(_STAGE, {"id": cause})
    fate = _CAUSES[Stage(stage)] if stage in _CAUSES else "has been pruned"
    values: dict[str, Any] = {
        "blocked_by": cause,
        "cause": f"it depends on job {cause}, which {fate}",
        "finished_at": now,
    }
    for row in db.execute(_BLOCK, {"source": source, **values}):
        changes.move(DefinitionId(*row), Stage.WAITING, Stage.BLOCKED)


def _note_release(changes: Changes, rows: Sequence[AnyRow], now: float) -> None:
    for row in rows:
        changes.move(definition := DefinitionId(*row), Stage.WAITING, Stage.PENDING)
        changes.due[definition, now] += 1
