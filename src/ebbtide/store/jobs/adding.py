"""Submitting jobs."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, select

from ebbtide.model.errors import BadInput
from ebbtide.model.job import NewJob, Stage
from ebbtide.model.text import quoted
from ebbtide.store.jobs import definitions
from ebbtide.store.jobs.changes import Changes
from ebbtide.store.schema import counters, jobs
from ebbtide.store.statements import add, put

_LAST_ID = select(counters.c.value).where(counters.c.name == "job")
_BY_KEY = select(jobs.c.key, jobs.c.id, jobs.c.task_definition, jobs.c.command, jobs.c.env).where(
    jobs.c.project == bindparam("project"), jobs.c.key.in_(bindparam("keys", expanding=True))
)

_Work = tuple[str, list[str], dict[str, str]]


def submit(db: Connection, changes: Changes, new: Sequence[NewJob], now: float) -> list[int]:
    """Returns the ids, in order. A key that is known gives the id that it has."""
    definitions.use(db, changes, dict.fromkeys(job.definition for job in new))
    known = _with_the_keys_of(db, new)
    # Not the table's highest: after pruning, an old result could pass for a new job's.
    last_id = db.scalar(_LAST_ID) or 0
    ids, rows = [], []
    for job in new:
        project, name = job.definition.id
        work = name, list(job.command), dict(job.env)
        id, earlier = known.get((project, job.key), (last_id + 1, work))
        if earlier != work:
            raise BadInput(f"the key {quoted(job.key or '')} belongs to a job that differs")
        ids.append(id)
        if id <= last_id:
            continue
        last_id = id
        if job.key is not None:
            known[project, job.key] = id, work
        changes.counts[job.definition.id, Stage.PENDING] += 1
        changes.due[job.definition.id, now] += 1
        rows.append(
            {
                "id": id,
                "project": project,
                "task_definition": name,
                "stage": Stage.PENDING.value,
                "priority": job.priority,
                "key": job.key,
                "command": job.command,
                "env": job.env,
                "retries": job.retries,
                "timeout": job.timeout,
                "submitted_at": now,
                "due_at": now,
            }
        )
    if rows:
        add(db, jobs, rows)
        put(db, counters, [{"name": "job", "value": last_id}])
    return ids


def _with_the_keys_of(
    db: Connection, new: Sequence[NewJob]
) -> dict[tuple[str, str | None], tuple[int, _Work]]:
    by_project = defaultdict(list)
    for job in new:
        if job.key is not None:
            by_project[job.definition.id.project].append(job.key)
    return {
        (project, row.key): (row.id, (row.task_definition, row.command, row.env))
        for project, keys in by_project.items()
        for row in db.execute(_BY_KEY, {"project": project, "keys": keys})
    }
