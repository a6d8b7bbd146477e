"""The routes by which users list, cancel and retry jobs."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import (
    Field,
    StrictBool,
)

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.kinds.jobs.queries.managing import Which
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.statuses import JobStatus, statuses_of
from ebbtide.kinds.jobs.values import (
    DefinitionId,
    JobState,
    Stage,
)
from ebbtide.model.errors import NotFound
from ebbtide.model.team import team_in
from ebbtide.model.units import Label
from ebbtide.support.text import quoted

routes = Routes[JobQueue]()

MAX_BATCH = 10_000
LARGE_BODY = 16 * 2**20

JobId = Annotated[int, Field(ge=0, lt=2**63)]


class JobFilter(Input):
    project: Label | None = None
    task_definition: Label | None = None
    state: JobState | None = None
    pool: str | None = None
    """Only the jobs of the task definitions that go to this pool, or that no pool can run."""
    waits_for: JobId | None = None
    """Only the jobs that have this one as a prerequisite."""
    needed_by: JobId | None = None
    """Only the prerequisites of this job."""
    after: JobId = 0
    """The `next` of the page before."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    """A page has at most this many jobs. The default is 100, and the most is 1000."""
    newest_first: bool = False
    """With true, the list starts at the highest id."""


class JobList(Reply):
    jobs: list[JobStatus]
    next: int | None
    """Pass this as `after` to get the next page. It is null on the last page."""


@routes.add("GET", "/v1/jobs", needs=Permission.READ, touches=Owner.TEAM)
async def list_jobs(queue: JobQueue, call: Call[JobFilter]) -> JobList:
    """Jobs in the order of their ids."""
    wanted = call.input
    stages = [stage for stage in Stage if stage.state == wanted.state] or None
    project = wanted.project and call.scope.key(wanted.project)
    among = None if call.scope.is_everything else queue.projects(call.scope)
    of_pool = queue.definitions_of(wanted.pool, call.scope) if wanted.pool else None
    related = wanted.waits_for, wanted.needed_by
    which = Which(None, project, wanted.task_definition, stages, among, of_pool, *related)
    rows = await queue.page(which, wanted.after, wanted.limit + 1, wanted.newest_first)
    jobs = await statuses_of(queue, rows[: wanted.limit])
    return JobList(jobs=jobs, next=jobs[-1].id if len(rows) > len(jobs) else None)


class JobIds(Input):
    ids: Annotated[list[JobId], Field(max_length=MAX_BATCH, fail_fast=True)]
    """The ids of the jobs."""


class JobStates(Reply):
    states: list[JobState | None]
    """The jobs' states, in the order of the ids. Null for a job that is not known."""
    obstacles: list[str]
    """What keeps some of the jobs from starting."""


@routes.add("POST", "/v1/jobs/states", needs=Permission.READ, touches=Owner.TEAM)
async def get_job_states(queue: JobQueue, call: Call[JobIds]) -> JobStates:
    """The states of many jobs, for waiting on them."""
    rows = [r for r in await queue.stages(call.input.ids) if call.scope.has(team_in(r.project))]
    states = {id: Stage(stage).state for id, _, _, stage in rows}
    waiting = {DefinitionId(*id) for job, *id, _ in rows if states[job] in ("pending", "waiting")}
    # A job that waits for others is held up by whatever holds up the rest of its project.
    if projects := {project for job, project, *_ in rows if states[job] == "waiting"}:
        queues = queue.ledger.queues.items()
        waiting |= {id for id, each in queues if id.project in projects and each.pending}
    obstacles = [f"{id}: {why}" for id in sorted(waiting) if (why := queue.obstacle(id))]
    running = (id for id, state in states.items() if state == "running")
    obstacles += [f"job {id}: {why}" for id in running if (why := queue.dispatch.obstacle(id))]
    return JobStates(states=list(map(states.get, call.input.ids)), obstacles=obstacles)


@routes.add("GET", "/v1/jobs/{id}", needs=Permission.READ, touches=Owner.TEAM)
async def get_job(queue: JobQueue, call: Call[Input]) -> JobStatus:
    """One job."""
    return await _current(queue, call)


class Cancellation(Input):
    pending: StrictBool = False
    """Whether to spare the jobs that are running."""


@routes.add("POST", "/v1/jobs/{id}/cancel", needs=Permission.CANCEL, touches=Owner.TEAM)
async def cancel_job(queue: JobQueue, call: Call[Cancellation]) -> JobStatus:
    """Cancels a job, and stops it if it runs. A finished job stays as it is."""
    row = await queue.job(job_id(call.path), call.scope)
    await queue.cancel(Which([row.id]), spare_running=call.input.pending)
    return await _current(queue, call)


@routes.add("POST", "/v1/jobs/{id}/retry", needs=Permission.CANCEL, touches=Owner.TEAM)
async def retry_job(queue: JobQueue, call: Call[Input]) -> JobStatus:
    """Runs a failed or cancelled job again, and frees what it blocks. Any other stays as it is."""
    row = await queue.job(job_id(call.path), call.scope)
    await queue.retry(Which([row.id]))
    return await _current(queue, call)


class JobsToCancel(JobIds, Cancellation):
    pass


class JobsChanged(Reply):
    jobs: int
    """This many jobs were changed."""


@routes.add("POST", "/v1/jobs/cancel", needs=Permission.CANCEL, touches=Owner.TEAM)
async def cancel_jobs(queue: JobQueue, call: Call[JobsToCancel]) -> JobsChanged:
    """Cancels many jobs. If one of the ids is unknown, none is cancelled."""
    await queue.require(call.input.ids, call.scope)
    count = await queue.cancel(Which(call.input.ids), spare_running=call.input.pending)
    return JobsChanged(jobs=count)


@routes.add("POST", "/v1/jobs/retry", needs=Permission.CANCEL, touches=Owner.TEAM)
async def retry_jobs(queue: JobQueue, call: Call[JobIds]) -> JobsChanged:
    """Retries those of many jobs that have failed or were cancelled."""
    await queue.require(call.input.ids, call.scope)
    return JobsChanged(jobs=await queue.retry(Which(call.input.ids)))


async def _current(queue: JobQueue, call: Call[Any]) -> JobStatus:
    [status] = await statuses_of(queue, [await queue.job(job_id(call.path), call.scope)])
    return status


def job_id(path: Mapping[str, str]) -> int:
    text = path["id"]
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise NotFound(f"there is no job {quoted(text)}; an id is a number")
    return int(text)
