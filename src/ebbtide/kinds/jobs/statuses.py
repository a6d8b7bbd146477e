"""A job as the API shows it."""

from collections.abc import Sequence
from typing import Any

from ebbtide.api.routes import Reply
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.results import masked_parameters
from ebbtide.kinds.jobs.values import DefinitionId, JobState, LeaseHolder, Stage
from ebbtide.model.team import name_in, team_in
from ebbtide.store.statements import AnyRow
from ebbtide.support.masking import masked_command
from ebbtide.support.text import duration

_HAVE_RUN = (Stage.SUCCEEDED, Stage.FAILED)


class JobResult(Reply):
    id: int
    task_definition: str
    parameters: dict[str, Any]
    """The columns of the job's row in its sweep, with their secrets masked."""
    state: JobState
    seconds: float | None
    """How long the last attempt ran, once the job has succeeded or failed."""
    result: dict[str, Any]
    """What the last attempt wrote to `EBBTIDE_RESULT`, once the job has succeeded or failed."""


class JobStatus(JobResult):
    team: str | None
    project: str
    attempts: int
    """How many attempts have started."""
    exit_code: int | None
    """The exit code of the last attempt that ended. Negative for a signal."""
    reason: str | None
    """Why the job waits or is blocked, or why its last attempt failed."""
    command: list[str]
    """The command, with its secrets masked."""
    env: list[str]
    """The names of the job's variables, without their values."""
    workdir: str | None
    """The directory that the job asked to run in."""
    outputs: list[str]
    """The patterns of the files that are stored when the job ends."""
    priority: int
    """Within the task definition, the highest starts first."""
    key: str | None
    """The key with which the job was submitted."""
    after: list[int]
    """The first 100 of the jobs that it depends on. The list of jobs gives all, by `needed_by`."""
    blocked_by: int | None
    """The job whose failure or cancellation blocks this one."""
    pool: str | None
    worker: str | None
    """The worker on which the last attempt ran."""
    submitted_at: float
    """When the job was submitted."""
    due_at: float | None
    """Since when the present or last attempt could have started."""
    started_at: float | None
    """When the last attempt started."""
    finished_at: float | None
    """When the job finished."""


def result_of(row: AnyRow) -> JobResult:
    return JobResult(**_result_fields(row))


async def statuses_of(queue: JobQueue, rows: Sequence[AnyRow]) -> list[JobStatus]:
    prerequisites = await queue.prerequisites([row.id for row in rows])
    return [_status(queue, row, *prerequisites.get(row.id, ([], 0))) for row in rows]


def _result_fields(row: AnyRow) -> dict[str, Any]:
    has_run = row.stage in _HAVE_RUN
    return {
        "id": row.id,
        "task_definition": row.task_definition,
        "parameters": masked_parameters(row.parameters, row.command, row.env),
        "state": Stage(row.stage).state,
        "seconds": round(_seconds(row), 3) if has_run else None,
        "result": row.result if has_run else {},
    }


def _seconds(row: AnyRow) -> float:
    """An evaluator that was lost has not said how long the attempt ran."""
    return float(max(row.finished_at - row.started_at, 0) if row.seconds is None else row.seconds)


def _status(queue: JobQueue, row: AnyRow, after: list[int], count: int) -> JobStatus:
    holder = LeaseHolder(*row.lessee) if row.lessee else None
    same = "attempts", "exit_code", "priority", "key", "blocked_by"
    times = "submitted_at", "started_at", "finished_at"
    is_held_back = row.stage in (Stage.WAITING, Stage.BLOCKED)
    return JobStatus(
        **_result_fields(row),
        **{name: getattr(row, name) for name in (*same, *times)},
        team=team_in(row.project),
        project=name_in(row.project),
        reason=_reason(queue, row, after, count),
        command=masked_command(row.command, row.env),
        env=list(row.env),
        workdir=(row.files or {}).get("workdir"),
        outputs=(row.files or {}).get("outputs", []),
        after=after,
        pool=holder.pool if holder else None,
        worker=holder.worker if holder else None,
        due_at=None if is_held_back else row.not_before or row.due_at,
    )


def _reason(queue: JobQueue, row: AnyRow, after: list[int], count: int) -> str | None:
    stage, reasons = Stage(row.stage), [row.cause]
    if stage is Stage.WAITING:
        awaited = f"job {after[0]}" if count == 1 else f"{row.unmet} of {count} jobs"
        reasons = [f"it waits for {awaited}"]
    if stage.state in ("pending", "waiting"):
        if obstacle := queue.obstacle(DefinitionId(row.project, row.task_definition)):
            reasons.append(obstacle)
        elif row.not_before:
            reasons.append(f"it is due again in {duration(row.not_before - queue.clock.wall())}")
    elif stage is Stage.RUNNING:
        reasons.append(queue.dispatch.obstacle(row.id))
    return "; ".join(filter(None, reasons)) or None
