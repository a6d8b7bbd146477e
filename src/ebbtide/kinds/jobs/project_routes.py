"""The routes for projects and their task definitions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.routes import Call, Input, PartialUpdate, Reply, Routes
from ebbtide.kinds.jobs.job_routes import Cancellation, JobId, JobsChanged
from ebbtide.kinds.jobs.ledger import DefinitionQueue
from ebbtide.kinds.jobs.queries.managing import Which
from ebbtide.kinds.jobs.queries.sweeps import Sweep
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.statuses import JobResult, result_of
from ebbtide.kinds.jobs.submit_routes import Applications, ProfileChoice
from ebbtide.kinds.jobs.values import Definition, DefinitionId, JobState, Project, Stage
from ebbtide.model.errors import BadInput
from ebbtide.model.pool import Image
from ebbtide.model.profile import Profile
from ebbtide.model.submitted import MAX_SWEEP_RANGES
from ebbtide.model.team import name_in, team_in
from ebbtide.model.units import Count, Label, Period, check_label
from ebbtide.model.worker import GroupId
from ebbtide.support.pacing import paced

routes = Routes[JobQueue]()

_DEFINITION = "/v1/projects/{project}/task_definitions/{task_definition}"
_ROWS_IN_A_TURN = 100


class DefinitionStatus(Reply):
    name: str
    applications: list[str]
    """The applications that the jobs need."""
    profile: str | Profile | None
    image: str | None
    """The image of the jobs' evaluators."""
    retries: int
    """How many times a job runs again after it fails."""
    timeout: float | None
    """How long one attempt may run."""
    jobs: dict[JobState, int]
    """These are the counts of the task definition's jobs, by state."""
    pool: str | None
    """The pool in which the task definition's unfinished jobs run."""
    obstacle: str | None
    """Why none of the pending jobs can start."""


class ProjectStatus(Reply):
    name: str
    team: str | None
    priority: int
    """The project's weight when projects compete."""
    paused: bool
    """While a project is paused, its jobs do not start."""
    task_definitions: list[DefinitionStatus]


class ProjectFilter(Input):
    pool: str | None = None
    """Only the task definitions that go to this pool, or that no pool can run."""


class ProjectList(Reply):
    projects: list[ProjectStatus]


@routes.add("GET", "/v1/projects", needs=Permission.READ, touches=Owner.TEAM)
async def list_projects(queue: JobQueue, call: Call[ProjectFilter]) -> ProjectList:
    """All projects, with their task definitions and the counts of their jobs."""
    queues, pool = defaultdict(list), call.input.pool
    for id, each in queue.ledger.queues.items():
        if pool is None or queue.router.belongs_to(each.definition, pool):
            queues[id.project].append(each)
    projects = sorted(queue.ledger.projects[key] for key in queue.projects(call.scope))
    return ProjectList(projects=[_project(queue, each, queues[each.name]) for each in projects])


@routes.add("GET", "/v1/projects/{project}", needs=Permission.READ, touches=Owner.TEAM)
async def get_project(queue: JobQueue, call: Call[Input]) -> ProjectStatus:
    """One project."""
    return _one_project(queue, call)


class ProjectChange(PartialUpdate):
    """Changes only the keys that are given and not null."""

    read_only = frozenset({"name", "team", "task_definitions"})

    priority: Annotated[int, Field(strict=True, ge=1, le=1000)] | None = None
    """The project's weight when projects compete. At first 1."""
    paused: StrictBool | None = None
    """While a project is paused, its jobs do not start."""


@routes.add("PUT", "/v1/projects/{project}", needs=Permission.MANAGE, touches=Owner.TEAM)
async def put_project(queue: JobQueue, call: Call[ProjectChange]) -> ProjectStatus:
    """Makes or changes a project. What is left out stays as it is."""
    key = call.scope.key(_name(call, "project"))
    await queue.set_project(key, call.input.priority, call.input.paused)
    return _one_project(queue, call)


class JobsOfProject(Input):
    task_definition: Label | None = None


class ProjectCancellation(JobsOfProject, Cancellation):
    pass


@routes.add("POST", "/v1/projects/{project}/cancel", needs=Permission.CANCEL, touches=Owner.TEAM)
async def cancel_project_jobs(queue: JobQueue, call: Call[ProjectCancellation]) -> JobsChanged:
    """Cancels all of a project's unfinished and blocked jobs."""
    count = await queue.cancel(_which(queue, call), spare_running=call.input.pending)
    return JobsChanged(jobs=count)


class ProjectRetry(JobsOfProject):
    states: Annotated[tuple[Literal["failed", "cancelled"], ...], Field(min_length=1)] = ("failed",)
    """The states of the jobs that are to run again."""


@routes.add("POST", "/v1/projects/{project}/retry", needs=Permission.CANCEL, touches=Owner.TEAM)
async def retry_project_jobs(queue: JobQueue, call: Call[ProjectRetry]) -> JobsChanged:
    """Runs a project's failed or cancelled jobs again, and frees what they block."""
    stages = set(map(Stage, call.input.states))
    return JobsChanged(jobs=await queue.retry(_which(queue, call)._replace(stages=stages)))


class ResultFilter(JobsOfProject):
    after: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The `next` of the page before."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    """A page has at most this many jobs. The default is 100, and the most is 1000."""


class ResultList(Reply):
    rows: list[JobResult]
    next: int | None
    """Pass this as `after` to get the next page. It is null on the last page."""


@routes.add("GET", "/v1/projects/{project}/results", needs=Permission.READ, touches=Owner.TEAM)
async def list_results(queue: JobQueue, call: Call[ResultFilter]) -> ResultList:
    """The parameters, state, time and results of a project's jobs, in the order of their ids."""
    limit = call.input.limit
    found = await queue.page(_which(queue, call), call.input.after, limit + 1)
    rows = [result_of(row) async for row in paced(found[:limit], _ROWS_IN_A_TURN)]
    return ResultList(rows=rows, next=rows[-1].id if len(found) > limit else None)


class Declaration(PartialUpdate):
    read_only = frozenset({"name", "jobs", "pool", "obstacle"})

    applications: Applications | None = None
    """The jobs need these applications, each written as NAME or NAME:VERSION."""
    profile: ProfileChoice | None = None
    """The jobs run with this profile, which is a name in the file or a whole profile."""
    image: Annotated[Image, Field(max_length=1000)] | None = None
    """On Kubernetes, the jobs' evaluators use this image."""
    retries: Count | None = None
    """Further attempts after a failure. By default none."""
    timeout: Period | None = None
    """An attempt that runs for longer than this is stopped."""


@routes.add("PUT", _DEFINITION, needs=Permission.SUBMIT, touches=Owner.TEAM)
async def put_task_definition(queue: JobQueue, call: Call[Declaration]) -> DefinitionStatus:
    """Declares or changes a task definition. What is left out stays, and null clears a key."""
    id = _id(call)
    defaults = Definition(id)
    fields = {
        key: getattr(defaults, key) if value is None else value
        for key, value in call.input.given().items()
    }
    await queue.define(id, **fields)
    return _definition(queue, queue.queue_of(id))


@routes.add("DELETE", _DEFINITION, needs=Permission.SUBMIT, touches=Owner.TEAM)
async def delete_task_definition(queue: JobQueue, call: Call[Input]) -> DefinitionStatus:
    """Deletes a task definition that has no jobs."""
    removed = queue.queue_of(id := _id(call))
    await queue.undefine(id)
    return _definition(queue, removed)


class SubmittedSweep(Input):
    file: Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
    """This stands for the sweep's file. It is in hexadecimal, such as a digest of the path."""
    ranges: Annotated[
        list[Annotated[list[JobId], Field(min_length=2, max_length=2)]],
        Field(max_length=MAX_SWEEP_RANGES, fail_fast=True),
    ]
    """The ids of the sweep's jobs, as pairs of a first and a last id. With none, the file's earlier
    submissions are forgotten."""


class SweepReply(Reply):
    outdated: int
    """This many earlier jobs are of rows that the file no longer has."""


@routes.add(
    "PUT", f"{_DEFINITION}/sweep", needs=Permission.SUBMIT, touches=Owner.TEAM, needs_store=True
)
async def put_sweep(queue: JobQueue, call: Call[SubmittedSweep]) -> SweepReply:
    """Records a sweep's jobs, so that `after_definition` leaves out rows that its file has lost."""
    sweep = Sweep(call.input.file, call.input.ranges)
    return SweepReply(outdated=await queue.record_sweep(_id(call), sweep))


def _name(call: Call[Any], part: str) -> str:
    try:
        return check_label(call.path[part])
    except ValueError as error:
        raise BadInput(f"{part}: {error}") from None


def _id(call: Call[Any]) -> DefinitionId:
    return DefinitionId(call.scope.key(_name(call, "project")), _name(call, "task_definition"))


def _which(queue: JobQueue, call: Call[Any]) -> Which:
    name = call.input.task_definition
    project = queue.project(call.path["project"], call.scope).name
    if name is not None:
        queue.queue_of(DefinitionId(project, name))
    return Which(None, project, name)


def _one_project(queue: JobQueue, call: Call[Any]) -> ProjectStatus:
    project = queue.project(call.path["project"], call.scope)
    queues = (each for id, each in queue.ledger.queues.items() if id.project == project.name)
    return _project(queue, project, queues)


def _project(queue: JobQueue, project: Project, queues: Iterable[DefinitionQueue]) -> ProjectStatus:
    definitions = sorted((_definition(queue, each) for each in queues), key=lambda each: each.name)
    return ProjectStatus(
        name=name_in(project.name),
        team=team_in(project.name),
        priority=project.priority,
        paused=project.paused,
        task_definitions=definitions,
    )


def _definition(queue: JobQueue, entry: DefinitionQueue) -> DefinitionStatus:
    definition = entry.definition
    jobs = {stage.state: entry.counts[stage] for stage in Stage} | {"pending": entry.pending}
    group = queue.router.routes.get(definition.id)
    return DefinitionStatus(
        name=definition.id.name,
        applications=definition.applications,
        profile=definition.profile,
        image=definition.image,
        retries=definition.retries,
        timeout=definition.timeout,
        jobs=jobs,
        pool=group.pool if isinstance(group, GroupId) else None,
        obstacle=queue.obstacle(definition.id) if entry.pending + jobs["waiting"] else None,
    )
