"""Which sets of files each job has."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum

from sqlalchemy import ColumnElement, Connection, bindparam, select, update

from ebbtide.kinds.jobs.queries import file_sets
from ebbtide.kinds.jobs.values import Attempt, Stage
from ebbtide.model.errors import BadInput, NotFound
from ebbtide.model.files import Manifest
from ebbtide.model.team import name_in
from ebbtide.store.schema import job_dependencies, job_files, jobs
from ebbtide.store.statements import AnyRow, add

_KEYS_AT_ONCE = 2000

_job, _has = jobs.c, job_files.c


class Role(StrEnum):
    INPUT = "input"
    OFFERED = "offered"
    """The outputs of an attempt whose result has not been accepted. Nobody can read them."""
    OUTPUTS = "outputs"
    LOG = "log"
    """The part of a long log that the store's own rows leave out."""


def add_inputs(db: Connection, inputs: Mapping[int, Collection[str]]) -> None:
    """Gives new jobs the sets with these keys, which must have been sent whole."""
    keys = sorted(set[str]().union(*inputs.values()))
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        for key in sorted(set(some) - file_sets.whole(db, some)):
            raise BadInput(
                f"the input {name_in(key)} has not been sent whole, or has expired; "
                "send it with POST /v1/files"
            )
        file_sets.keep_until(db, some, None)
    role = Role.INPUT.value
    if rows := [
        {"job": job, "role": role, "file_set": key} for job in inputs for key in set(inputs[job])
    ]:
        add(db, job_files, rows)


def mark_inheriting(db: Connection, first: int) -> None:
    """Marks the jobs from this id on that get `EBBTIDE_AFTER`. Other jobs then need no look-up."""
    # Use look-ups and no join, which PostgreSQL would plan badly: it has no statistics of new rows.
    earlier, edge = jobs.alias().c, job_dependencies.c
    outputs = select(earlier.files["outputs"].as_string()).where(earlier.id == edge.prerequisite)
    has_files = _job.files.is_not(None) | outputs.scalar_subquery().is_not(None)
    giving = select(edge.job).where(edge.job == _job.id, has_files)
    is_heir = giving.limit(1).scalar_subquery().is_not(None)
    heirs = db.execute(select(_job.id, _job.files).where(_job.id >= first, is_heir))
    if rows := [{"job": id, "files": {**(files or {}), "inherits": True}} for id, files in heirs]:
        db.execute(update(jobs).where(_job.id == bindparam("job")), rows)


def offer(db: Connection, attempt: Attempt, role: Role, key: str) -> None:
    """Gives the set to a running attempt, in place of any that it had in this role."""
    this = _job.id == attempt.job, _job.attempts == attempt.number
    if not db.scalar(select(_job.id).where(*this, _job.stage == Stage.RUNNING.value)):
        raise NotFound(f"attempt {attempt.number} of job {attempt.job} does not run any more")
    file_sets.release(db, *_in_role(attempt.job, role))
    add(db, job_files, [{"job": attempt.job, "role": role.value, "file_set": key}])


def accept(db: Connection, job: int) -> None:
    """Makes what the attempt has offered the job's outputs, in the commit of its result."""
    offered = _in_role(job, Role.OFFERED)
    if file_sets.whole(db, db.scalars(select(_has.file_set).where(*offered)).all()):
        db.execute(update(job_files).where(*offered).values(role=Role.OUTPUTS.value))


def forget_attempts(db: Connection, ids: Collection[int]) -> None:
    file_sets.release(db, _has.job.in_(ids), _has.role != Role.INPUT.value)


def forget(db: Connection, ids: Collection[int]) -> None:
    file_sets.release(db, _has.job.in_(ids))


def manifest(db: Connection, job: int, role: Role) -> Manifest | None:
    key = db.scalar(select(_has.file_set).where(*_in_role(job, role)))
    is_readable = key and (role is Role.OUTPUTS or file_sets.whole(db, [key]))
    return file_sets.manifest(db, key) if is_readable else None


def prerequisites(db: Connection, job: int, after: int, limit: int) -> Sequence[AnyRow]:
    """Returns a page of the jobs that this one waited for, each with the key of its outputs."""
    earlier = job_dependencies.c.prerequisite
    outputs = select(_has.file_set).where(*_in_role(earlier, Role.OUTPUTS)).scalar_subquery()
    columns = _job.id, _job.task_definition, _job.parameters, _job.result, outputs.label("outputs")
    theirs = select(*columns).join_from(job_dependencies, jobs, _job.id == earlier)
    page = theirs.where(job_dependencies.c.job == job, earlier > after)
    return db.execute(page.order_by(earlier).limit(limit)).all()


def _in_role(job: int | ColumnElement[int], role: Role) -> list[ColumnElement[bool]]:
    return [_has.job == job, _has.role == role.value]
