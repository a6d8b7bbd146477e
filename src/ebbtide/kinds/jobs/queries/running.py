"""Starting and ending attempts."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import takewhile
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, null, select, update

from ebbtide.kinds.jobs.queries import attachments, definitions, dependencies, outputs, storage
from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.queries.outputs import Piece
from ebbtide.kinds.jobs.values import Attempt, DefinitionId, LeaseHolder, Outcome, Stage
from ebbtide.model.team import team_in
from ebbtide.store.schema import jobs
from ebbtide.store.statements import AnyRow, change

_job = jobs.c
_FOR_AN_ATTEMPT = select(
    *_job["id", "project", "task_definition", "attempts", "failures", "losses", "due_at"],
    *_job["command", "env", "retries", "timeout", "files"],
)
_NEXT = (
    _FOR_AN_ATTEMPT.where(
        _job.stage == Stage.PENDING.value,
        _job.project == bindparam("project"),
        _job.task_definition == bindparam("name"),
    )
    .order_by(_job.priority.desc(), _job.id)
    .limit(bindparam("count"))
)
_SET_RESULT = update(jobs).where(_job.id == bindparam("job"))
_THESE = _job.id.in_(bindparam("jobs", expanding=True))
_START = update(jobs).where(_THESE).values(stage=Stage.RUNNING.value, attempts=_job.attempts + 1)
_GIVE_BACK = (
    update(jobs)
    .where(_THESE)
    .values(stage=Stage.PENDING.value, attempts=_job.attempts - 1, lessee=null(), started_at=None)
)
_LEASES = select(
    _job.id, _job.stage, _job.attempts, _job.lessee, dependencies.HAS_DEPENDENTS
).where(_THESE)
_this_attempt = _job.id == bindparam("job"), _job.attempts == bindparam("attempt")
_HOLDER = select(_job.lessee, _job.project).where(*_this_attempt)
_HOLDER_IF_CANCELLED = _HOLDER.where(_job.stage == Stage.CANCELLED.value)


class Ending(NamedTuple):
    """All that is stored when an attempt ends."""

    attempt: Attempt
    outcome: Outcome
    tail: Piece | None
    result: Mapping[str, Any] = {}


def load(db: Connection, changes: Changes) -> None:
    changes.is_full_state = True
    definitions.load(db, changes)
    storage.load(db, changes)
    columns = _job.stage, _job.project, _job.task_definition
    for stage, project, name, count in db.execute(
        select(*columns, func.count()).group_by(*columns)
    ):
        changes.counts[DefinitionId(project, name), Stage(stage)] = count
    times = _job.due_at, _job.project, _job.task_definition
    pending = select(*times, func.count()).where(_job.stage == Stage.PENDING.value)
    for due_at, project, name, count in db.execute(pending.group_by(*times).order_by(_job.due_at)):
        changes.due[DefinitionId(project, name), due_at] = count
    for row in db.execute(select(jobs).where(_job.stage == Stage.RUNNING.value)):
        holder = LeaseHolder(*row.lessee)
        changes.started.append(_attempt(row, row.attempts, holder, row.started_at))


def claim(
    db: Connection,
    changes: Changes,
    definition: DefinitionId,
    count: int,
    by: LeaseHolder,
    now: float,
    extra: int = 0,
) -> None:
    """Starts `count` attempts, and prefetches up to `extra` more."""
    rows = db.execute(_NEXT, {**definition._asdict(), "count": count + extra}).all()
    # A job that has run before may be what kills evaluators, and one with files is never quick.
    plain = len(list(takewhile(lambda row: not (row.attempts or row.files), rows)))
    if not (rows := rows[: max(count, plain)]):
        return
    db.execute(_START, {"jobs": [row.id for row in rows], "lessee": by, "started_at": now})
    for row in rows:
        if row.attempts:
            with _charging(db, changes, row.project, row.id):
                outputs.forget(db, [row.id])
            attachments.forget_attempts(db, [row.id])
        changes.move(definition, Stage.PENDING, Stage.RUNNING)
        changes.due[definition, row.due_at] -= 1
        changes.started.append(_attempt(row, row.attempts + 1, by, now, len(rows) > count))


def end(db: Connection, changes: Changes, endings: Collection[Ending]) -> None:
    has_dependents = _still_running(db, [each.attempt for each in endings])
    if not (endings := [each for each in endings if each.attempt.job in has_dependents]):
        return
    outcomes = {a.job: {**o._asdict(), "stage": o.stage.value} for a, o, *_ in endings}
    change(db, jobs, outcomes)
    for attempt, outcome, tail, result in endings:
        changes.move(attempt.definition, Stage.RUNNING, outcome.stage)
        changes.ended.append(attempt.job)
        if outcome.seconds is not None:
            changes.seconds[attempt.job] = outcome.seconds
        _add_tail(db, changes, attempt.definition.project, attempt.job, tail)
        if attempt.files and outcome.exit_code is not None:  # A lost attempt has no exit code.
            attachments.accept(db, attempt.job)
        # Write an empty result too, or an earlier attempt's would be taken for this one's.
        if result or attempt.number > 1:
            _set_result(db, changes, attempt, result)
        if outcome.finished_at is not None and has_dependents[attempt.job]:
            if outcome.stage is Stage.SUCCEEDED:
                dependencies.after_success(db, changes, attempt.job, outcome.finished_at)
            else:
                dependencies.after_failure(db, changes, [attempt.job], outcome.finished_at)


def give_back(db: Connection, changes: Changes, attempts: Collection[Attempt]) -> None:
    """Undoes the claims of prefetched jobs that never began. They keep their place in the queue."""
    if ids := _still_running(db, attempts).keys():
        db.execute(_GIVE_BACK, {"jobs": list(ids)})
    for attempt in (each for each in attempts if each.job in ids):
        changes.move(attempt.definition, Stage.RUNNING, Stage.PENDING)
        changes.due[attempt.definition, attempt.due_at] += 1
        changes.ended.append(attempt.job)
        changes.returned.add(attempt.job)


def _still_running(db: Connection, attempts: Collection[Attempt]) -> dict[int, bool]:
    """Returns whether each job has dependents, leaving out attempts that have ended already."""
    # Compare the holder too, since a job that is given back has the same number next time.
    leases = {each.job: (Stage.RUNNING, each.number, list(each.holder)) for each in attempts}
    rows = db.execute(_LEASES, {"jobs": list(leases)}) if leases else ()
    return {id: bool(is_awaited) for id, *lease, is_awaited in rows if tuple(lease) == leases[id]}


def keep_blocks(
    db: Connection,
    changes: Changes,
    job: int,
    attempt: int,
    by: LeaseHolder,
    blocks: Sequence[Piece],
) -> None:
    """Stores blocks of output, unless a later attempt has begun, whose output they would spoil."""
    row = db.execute(_HOLDER, {"job": job, "attempt": attempt}).first()
    if row and row.lessee == list(by):
        with _charging(db, changes, row.project, job, blocks):
            outputs.add_blocks(db, job, blocks)


def keep_cancelled_tail(
    db: Connection, changes: Changes, job: int, attempt: int, by: LeaseHolder, tail: Piece | None
) -> None:
    """Stores the end of the output of a job that was cancelled while it ran."""
    row = db.execute(_HOLDER_IF_CANCELLED, {"job": job, "attempt": attempt}).first()
    if row and row.lessee == list(by):
        _add_tail(db, changes, row.project, job, tail)


def _add_tail(db: Connection, changes: Changes, project: str, job: int, tail: Piece | None) -> None:
    if tail and tail.data:
        with _charging(db, changes, project, job, [tail]):
            outputs.add_tail(db, job, tail)


def _set_result(
    db: Connection, changes: Changes, attempt: Attempt, result: Mapping[str, Any]
) -> None:
    def size() -> int:
        return storage.total(db, storage.size_of_values(_job.result), _job.id == attempt.job)

    with storage.charging(db, changes, attempt.definition.team, size):
        db.execute(_SET_RESULT, {"job": attempt.job, "result": result})


def _charging(
    db: Connection, changes: Changes, project: str, job: int, pieces: Sequence[Piece] | None = None
) -> AbstractContextManager[None]:
    return storage.charging(db, changes, team_in(project), lambda: outputs.size(db, [job], pieces))


def _attempt(
    row: AnyRow, number: int, holder: LeaseHolder, started_at: float, in_batch: bool = False
) -> Attempt:
    return Attempt(
        job=row.id,
        number=number,
        definition=DefinitionId(row.project, row.task_definition),
        holder=holder,
        due_at=row.due_at,
        started_at=started_at,
        command=row.command,
        env=row.env,
        retries=row.retries,
        timeout=row.timeout,
        failures=row.failures,
        losses=row.losses,
        files=row.files,
        in_batch=in_batch,
    )
