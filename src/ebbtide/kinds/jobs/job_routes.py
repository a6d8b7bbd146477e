"""The routes by which users submit and manage jobs."""

import asyncio
import base64
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, Field, SkipValidation, Tag, model_validator

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.routes import Call, Input, Reply, Routes, checking
from ebbtide.evaluator.output import BLOCK
from ebbtide.kinds.jobs.queries.managing import Which
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.values import (
    Application,
    Definition,
    DefinitionId,
    JobState,
    LeaseHolder,
    NewJob,
    Stage,
)
from ebbtide.model.errors import NotFound
from ebbtide.model.profile import Profile
from ebbtide.model.submitted import about_existing
from ebbtide.model.team import Scope, name_in, team_in
from ebbtide.model.units import Count, Label, Name, Period
from ebbtide.store.statements import AnyRow
from ebbtide.support.masking import has_mask, masked_command
from ebbtide.support.pacing import paced
from ebbtide.support.secrets import Redactor, secrets_within
from ebbtide.support.text import duration, quoted

routes = Routes[JobQueue]()

MAX_BATCH = 10_000
MAX_JOB = 128 * 1024
"""Characters in a job's command and environment together."""
LARGE_BODY = 16 * 2**20
_CHECKED_IN_A_TURN = 100

_JobId = Annotated[int, Field(ge=0, lt=2**63)]
Applications = Annotated[
    tuple[Application, ...],
    Field(max_length=50),
    AfterValidator(lambda names: tuple(sorted(set(names)))),
]
ProfileChoice = Annotated[
    Annotated[Name, Tag("name")] | Annotated[Profile, Tag("map")],
    Discriminator(lambda value: "name" if isinstance(value, str) else "map"),
]


@lru_cache(maxsize=64)
def _definition(
    project: str, name: str, applications: tuple[str, ...], profile: str | Profile | None
) -> Definition:
    """The jobs of a sweep share one object, which saves most of the cost of making each."""
    return Definition(DefinitionId(project, name), applications, profile)


class JobInput(Input):
    project: Label
    task_definition: Label
    command: Annotated[list[str], Field(fail_fast=True)]
    """A program and its arguments. No shell reads them."""
    env: dict[str, str] | None = None
    applications: Applications | None = None
    """Each is NAME or NAME:VERSION. The task definition keeps those of its first use."""
    profile: ProfileChoice | None = None
    """A profile's name in the file, or a whole profile. The task definition keeps the first."""
    priority: Annotated[int, Field(strict=True, ge=-(10**9), le=10**9)] | None = None
    """Within the task definition, the highest starts first. By default 0."""
    retries: Count | None = None
    timeout: Period | None = None
    key: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Submitting the same key to the project again gives the same job, and runs nothing."""

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        env = self.env or {}
        if not (self.command and self.command[0]):
            raise ValueError("its command is empty; give a program and its arguments")
        text = "".join([*self.command, *env, *env.values(), self.key or ""])
        if "\0" in text:
            raise ValueError("it has a NUL character; remove it")
        if len(text) + len(self.command) > MAX_JOB:
            raise ValueError(f"its command and env are above {MAX_JOB >> 10} KiB; pass a file")
        if has_mask(self.command):
            raise ValueError(
                "its command has *** in place of a secret, as a job is shown; "
                "write the secret in full, or retry that job"
            )
        for name in env:
            if not name or "=" in name:
                raise ValueError(f"{quoted(name)} cannot be a variable's name")
        return self

    def as_new(self, scope: Scope) -> NewJob:
        project, applications = scope.key(self.project), self.applications or ()
        definition = _definition(project, self.task_definition, applications, self.profile)
        limits = self.retries, self.timeout
        return NewJob(
            definition, self.command, self.env or {}, self.priority or 0, *limits, self.key
        )


class Submission(Input):
    jobs: Annotated[list[SkipValidation[JobInput]], Field(max_length=MAX_BATCH)]

    async def checked(self, scope: Scope) -> list[NewJob]:
        """Checks the jobs in turns with other work. A thread would contend for the interpreter."""
        jobs = []
        async for index, given in paced(enumerate(self.jobs), _CHECKED_IN_A_TURN):
            with checking(JobInput, "jobs", index):
                jobs.append(JobInput.model_validate(given).as_new(scope))
        return jobs


class ExistingJob(Reply):
    id: int
    state: JobState


class SubmissionReply(Reply):
    ids: list[int]
    existing: list[ExistingJob]
    """The jobs whose keys were already known. They were not added, changed or run again."""
    note: str | None
    """A sentence about the `existing` jobs, if any, that says how to run them again."""


@routes.add(
    "POST",
    "/v1/jobs",
    needs=Permission.SUBMIT,
    touches=Owner.TEAM,
    max_body=LARGE_BODY,
    needs_store=True,
)
async def submit_jobs(queue: JobQueue, call: Call[Submission]) -> SubmissionReply:
    """Adds all of the jobs or none. Replies once they are stored."""
    added = await queue.submit(await call.input.checked(call.scope))
    if new := set(added.ids) - added.existing.keys():
        call.notes.append(f"jobs {min(new)} to {max(new)}" if len(new) > 1 else f"job {min(new)}")
    states = {id: stage.state for id, stage in sorted(added.existing.items())}
    existing = [ExistingJob(id=id, state=state) for id, state in states.items()]
    return SubmissionReply(ids=added.ids, existing=existing, note=about_existing(states))


class JobStatus(Reply):
    id: int
    team: str | None
    project: str
    task_definition: str
    state: JobState
    attempts: int
    exit_code: int | None
    """The exit code of the last attempt that ended. Negative for a signal."""
    reason: str | None
    """Why the job waits, or why its last attempt failed."""
    command: list[str]
    """The command, with its secrets masked."""
    env: list[str]
    """The names of the job's variables, without their values."""
    priority: int
    key: str | None
    pool: str | None
    worker: str | None
    """The worker on which the last attempt ran."""
    submitted_at: float
    started_at: float | None
    finished_at: float | None


class JobFilter(Input):
    project: Label | None = None
    task_definition: Label | None = None
    state: JobState | None = None
    after: _JobId = 0
    """The `next` of the page before."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    newest_first: bool = False


class JobList(Reply):
    jobs: list[JobStatus]
    next: int | None


@routes.add("GET", "/v1/jobs", needs=Permission.READ, touches=Owner.TEAM)
async def list_jobs(queue: JobQueue, call: Call[JobFilter]) -> JobList:
    """Jobs in the order of their ids."""
    wanted = call.input
    stages = [stage for stage in Stage if stage.state == wanted.state] or None
    project = wanted.project and call.scope.key(wanted.project)
    among = None if call.scope.is_everything else queue.projects(call.scope)
    which = Which(None, project, wanted.task_definition, stages, among)
    rows = await queue.page(which, wanted.after, wanted.limit + 1, wanted.newest_first)
    jobs = [_status(queue, row) for row in rows[: wanted.limit]]
    return JobList(jobs=jobs, next=jobs[-1].id if len(rows) > len(jobs) else None)


class JobIds(Input):
    ids: Annotated[list[_JobId], Field(max_length=MAX_BATCH, fail_fast=True)]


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
    waiting = {DefinitionId(*id) for job, *id, _ in rows if states[job] == "pending"}
    obstacles = [f"{id}: {why}" for id in sorted(waiting) if (why := queue.obstacle(id))]
    return JobStates(states=list(map(states.get, call.input.ids)), obstacles=obstacles)


@routes.add("GET", "/v1/jobs/{id}", needs=Permission.READ, touches=Owner.TEAM)
async def get_job(queue: JobQueue, call: Call[Input]) -> JobStatus:
    """One job."""
    return await _current(queue, call)


class OutputEnd(Input):
    last: Annotated[int, Field(ge=1, le=2**20)] = 2**20
    """The most bytes to give."""
    hide_secrets: bool = False
    """Masks secrets as in a log, and the job's own. For display only: it may alter results."""


class JobOutput(Reply):
    text: str
    """The output decoded as UTF-8, with U+FFFD for other bytes."""
    left_out: int
    """How many bytes of output came before `text`."""


@routes.add("GET", "/v1/jobs/{id}/output", needs=Permission.READ, touches=Owner.TEAM)
async def get_job_output(queue: JobQueue, call: Call[OutputEnd]) -> JobOutput:
    """The end of the output of a job's last attempt, as text."""
    row = await queue.job(_id(call), call.scope)
    pieces = await queue.output(row.id)
    data, start = b"", pieces[-1].end if pieces else 0
    for piece in reversed(pieces):
        if piece.end != start:
            break
        data, start = piece.data + data, piece.offset
    shown = data[-call.input.last :]
    text = shown.decode(errors="replace")
    if call.input.hide_secrets:
        # A team's job can print guesses, and `***` would show which is another's secret.
        known = queue.redact if call.scope.is_everything else None
        text = await asyncio.to_thread(_without_secrets, text, row, known)
    return JobOutput(text=text, left_out=start + len(data) - len(shown))


class OutputPlace(Input):
    after: _JobId = 0
    """The `next` of the page before."""


class OutputPage(Reply):
    base64: str
    next: int | None
    left_out: int
    """How many bytes are missing before this page, since the job wrote more than is kept."""
    attempt: int
    """The attempt's number. If it changes between two pages, begin again."""


@routes.add("GET", "/v1/jobs/{id}/output/bytes", needs=Permission.READ, touches=Owner.TEAM)
async def get_job_output_bytes(queue: JobQueue, call: Call[OutputPlace]) -> OutputPage:
    """The exact output of a job's last attempt, in pages."""
    after = call.input.after
    pieces = await queue.output(_id(call), after)
    # Read the job last, or a new attempt could pass for the old one.
    row = await queue.job(_id(call), call.scope)
    start = pieces[0].offset if pieces else after
    data = b""
    for piece in pieces:
        if piece.offset == start + len(data):
            data += piece.data
    # Only a full block can have more after it.
    may_go_on = len(data) >= BLOCK and len(data) % BLOCK == 0
    return OutputPage(
        base64=base64.b64encode(data).decode(),
        next=start + len(data) if may_go_on else None,
        left_out=start - after,
        attempt=row.attempts,
    )


@routes.add("POST", "/v1/jobs/{id}/cancel", needs=Permission.CANCEL, touches=Owner.TEAM)
async def cancel_job(queue: JobQueue, call: Call[Input]) -> JobStatus:
    """Cancels a job, and stops it if it runs. A finished job stays as it is."""
    row = await queue.job(_id(call), call.scope)
    await queue.cancel(Which([row.id]))
    return await _current(queue, call)


@routes.add("POST", "/v1/jobs/{id}/retry", needs=Permission.CANCEL, touches=Owner.TEAM)
async def retry_job(queue: JobQueue, call: Call[Input]) -> JobStatus:
    """Makes a failed or cancelled job pending again. Any other stays as it is."""
    row = await queue.job(_id(call), call.scope)
    await queue.retry(Which([row.id], stages=(Stage.FAILED, Stage.CANCELLED)))
    return await _current(queue, call)


async def _current(queue: JobQueue, call: Call[Input]) -> JobStatus:
    return _status(queue, await queue.job(_id(call), call.scope))


def _id(call: Call[Any]) -> int:
    text = call.path["id"]
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise NotFound(f"there is no job {quoted(text)}; an id is a number")
    return int(text)


def _without_secrets(text: str, row: AnyRow, redact: Redactor | None) -> str:
    own = [*secrets_within(row.env), *secrets_within(row.command)]
    return Redactor(own, wider=redact)(text)


def _status(queue: JobQueue, row: AnyRow) -> JobStatus:
    state = Stage(row.stage).state
    reasons = [row.cause]
    if state == "pending":
        if obstacle := queue.obstacle(DefinitionId(row.project, row.task_definition)):
            reasons.append(obstacle)
        elif row.not_before:
            reasons.append(f"it is due again in {duration(row.not_before - queue.clock.wall())}")
    holder = LeaseHolder(*row.lessee) if row.lessee else None
    same = "id", "task_definition", "attempts", "exit_code", "priority", "key"
    times = "submitted_at", "started_at", "finished_at"
    return JobStatus(
        **{name: getattr(row, name) for name in (*same, *times)},
        team=team_in(row.project),
        project=name_in(row.project),
        state=state,
        reason="; ".join(filter(None, reasons)) or None,
        command=masked_command(row.command, row.env),
        env=list(row.env),
        pool=holder.pool if holder else None,
        worker=holder.worker if holder else None,
    )
