"""Submitting jobs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from sqlalchemy import Connection, bindparam, select

from ebbtide.kinds.jobs.queries import attachments, definitions, dependencies, linking, storage
from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.values import JobFiles, NewJob, Stage
from ebbtide.model.errors import BadInput
from ebbtide.model.team import qualified
from ebbtide.store.schema import counters, jobs
from ebbtide.store.statements import AnyRow, add, put
from ebbtide.support.text import listing, quoted

_LAST_ID = select(counters.c.value).where(counters.c.name == "job")
_BY_KEY = select(jobs).where(
    jobs.c.project == bindparam("project"), jobs.c.key.in_(bindparam("keys", expanding=True))
)


class Added(NamedTuple):
    ids: list[int]
    """The jobs' ids, in the order in which the jobs were given."""
    existing: dict[int, Stage]
    """The stage of each job that was already stored under its key."""


class _Work(NamedTuple):
    """What two jobs with one key must have in common."""

    task_definition: str
    command: list[str]
    env: dict[str, str]
    workdir: str | None
    inputs: list[str] | None
    outputs: list[str] | None

    @classmethod
    def of(cls, task_definition: str, job: NewJob | AnyRow) -> Self:
        files = job.files or JobFiles()
        places = files.get("workdir"), files.get("inputs"), files.get("outputs")
        return cls(task_definition, list(job.command), dict(job.env), *places)


def submit(
    db: Connection,
    changes: Changes,
    new: Sequence[NewJob],
    now: float,
    lacks_room: Callable[[str, int], str | None] = lambda team, size: None,
) -> Added:
    """Adds jobs. A job whose key is already known gets the stored job's id, and is not added."""
    used = dict.fromkeys(job.definition for job in new)
    definitions.use(db, changes, used)
    stored = _with_the_keys_of(db, new)
    known = {(r.project, r.key): (r.id, _Work.of(r.task_definition, r)) for r in stored}
    existing = {row.id: Stage(row.stage) for row in stored}
    # Use a counter. The table's highest id could be reused after pruning, and an old result could
    # then pass for a new job's.
    last_id = db.scalar(_LAST_ID) or 0
    ids, rows, added, dependent, inputs = [], [], [], {}, {}
    for job in new:
        project, name = job.definition.id
        if job.key is not None:
            work = _Work.of(name, job)
            id, earlier = known.setdefault((project, job.key), (last_id + 1, work))
            if earlier != work:
                raise _conflict(job.key, work, earlier, id if id in existing else None)
            if id <= last_id:
                ids.append(id)
                continue
        ids.append(last_id := last_id + 1)
        stage = Stage.PENDING
        if job.after or job.after_definition:
            stage, dependent[last_id] = Stage.WAITING, job
        if job.files and "inputs" in job.files:
            inputs[last_id] = [qualified(job.definition.id.team, id) for id in job.files["inputs"]]
        added.append((job.definition.id, stage))
        rows.append(
            {
                "id": last_id,
                "project": project,
                "task_definition": name,
                "stage": stage.value,
                "priority": job.priority,
                "key": job.key,
                "command": job.command,
                "env": job.env,
                "retries": job.retries,
                "timeout": job.timeout,
                "submitted_at": now,
                "due_at": now,
                "parameters": job.parameters,
                "row_digest": linking.row_digest(job.definition.id, job.parameters),
                "files": job.files,
            }
        )
    for (definition, stage), count in Counter(added).items():
        changes.counts[definition, stage] += count
        if stage is Stage.PENDING:
            changes.due[definition, now] += count
    if rows:
        add(db, jobs, rows)
        put(db, counters, [{"name": "job", "value": last_id}])
    if existing:
        linking.refuse_outdated(db, list(zip(ids, new, strict=True)), existing)
    if rows:
        attachments.add_inputs(db, inputs)
        if dependent:
            linking.link(db, dependent, first_id := last_id - len(rows) + 1)
            attachments.mark_inheriting(db, first_id)
            dependencies.count_unmet(db, first_id)
            dependencies.settle(db, changes, list(dependent), now)
        for team in filter(None, {each.id.team for each in used}):
            own = {each.id.project for each in used if each.id.team == team}
            size = storage.size_of_jobs(db, jobs.c.id >= rows[0]["id"], jobs.c.project.in_(own))
            if refusal := lacks_room(team, storage.charge(db, changes, team, size)):
                raise BadInput(refusal)
    return Added(ids, existing)


def _conflict(key: str, work: _Work, earlier: _Work, stored: int | None) -> BadInput:
    differing = [name for name, a, b in zip(work._fields, work, earlier, strict=True) if a != b]
    owner = "another of these jobs" if stored is None else f"job {stored}"
    return BadInput(
        f"the key {quoted(key)} belongs to {owner}, which differs in its "
        f"{listing(differing)}; give this one another key"
    )


def _with_the_keys_of(db: Connection, new: Sequence[NewJob]) -> list[AnyRow]:
    by_project = defaultdict(list)
    for job in new:
        if job.key is not None:
            by_project[job.definition.id.project].append(job.key)
    return [
        row
        for project, keys in by_project.items()
        for row in db.execute(_BY_KEY, {"project": project, "keys": keys})
    ]
