"""The route by which users submit jobs, and the checks on each job."""

from functools import lru_cache
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    PlainValidator,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    Tag,
    model_validator,
)

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.routes import Call, Input, Reply, Routes, checking
from ebbtide.kinds.jobs.job_routes import LARGE_BODY, MAX_BATCH, JobId
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.values import (
    Application,
    Definition,
    DefinitionId,
    JobFiles,
    JobState,
    NewJob,
)
from ebbtide.model.files import MAX_PATH, check_path
from ebbtide.model.profile import Profile
from ebbtide.model.submitted import MAX_PARAMETERS, about_existing, size_of_parameters
from ebbtide.model.team import Scope
from ebbtide.model.units import Count, Label, Name, Period
from ebbtide.support.masking import has_mask
from ebbtide.support.pacing import paced
from ebbtide.support.text import quoted

routes = Routes[JobQueue]()

MAX_JOB = 128 * 1024
"""Characters in a job's command and environment together."""
MAX_AFTER = 100_000
MAX_PATHS = 1000
"""A job may have this many inputs, and as many patterns of outputs."""
_CHECKED_IN_A_TURN = 100

_Key = Annotated[str, Field(min_length=1, max_length=200)]
_Prerequisite = Annotated[
    Annotated[JobId, Field(strict=True), Tag("id")] | Annotated[_Key, Tag("key")],
    Discriminator(lambda value: "key" if isinstance(value, str) else "id"),
]
Applications = Annotated[
    tuple[Application, ...],
    Field(max_length=50),
    AfterValidator(lambda names: tuple(sorted(set(names)))),
]
ProfileChoice = Annotated[
    Annotated[Name, Tag("name")] | Annotated[Profile, Tag("map")],
    Discriminator(lambda value: "name" if isinstance(value, str) else "map"),
]


def _pattern(text: str) -> str:
    """Returns the pattern without a leading ./ or a final slash. A dot alone is every file."""
    plain = text and str(PurePosixPath(text))
    return plain if plain == "." else check_path(plain)


_FileSetId = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Pattern = Annotated[str, AfterValidator(_pattern)]


@lru_cache(maxsize=64)
def _definition(
    project: str, name: str, applications: tuple[str, ...], profile: str | Profile | None
) -> Definition:
    """The jobs of a sweep share one object, which saves most of the cost of making each."""
    return Definition(DefinitionId(project, name), applications, profile)


class JobInput(Input):
    project: Label
    """The project is made on first use."""
    task_definition: Label
    """The task definition is made on first use."""
    command: Annotated[list[str], Field(fail_fast=True)]
    """A program and its arguments. No shell reads them."""
    env: dict[str, str] | None = None
    """The job gets these environment variables."""
    applications: Applications | None = None
    """Each is NAME or NAME:VERSION. The task definition keeps those of its first use."""
    profile: ProfileChoice | None = None
    """A profile's name in the file, or a whole profile. The task definition keeps the first."""
    priority: Annotated[int, Field(strict=True, ge=-(10**9), le=10**9)] | None = None
    """Within the task definition, the highest starts first. By default 0."""
    retries: Count | None = None
    """The job runs again up to this many times after it fails. The default is its task
    definition's."""
    timeout: Period | None = None
    """An attempt that runs for longer than this is stopped. The default is its task
    definition's."""
    key: _Key | None = None
    """Submitting the same key to the project again gives the same job, and runs nothing."""
    parameters: dict[str, StrictStr | StrictBool | StrictInt | StrictFloat] | None = None
    """The columns of the job's row in its sweep, which the table of results shows."""
    after: Annotated[list[_Prerequisite], Field(max_length=MAX_AFTER, fail_fast=True)] | None = None
    """The jobs that must succeed first: each an id, or the key of an earlier job of the project."""
    after_definition: Label | None = None
    """The job waits for this task definition's job with the same parameters. A job without
    parameters waits for all of that task definition's jobs."""
    workdir: Annotated[str, Field(min_length=1, max_length=MAX_PATH)] | None = None
    """The job runs in this directory of the worker's. Without it, a job that has inputs or outputs
    gets a fresh one."""
    inputs: Annotated[list[_FileSetId], Field(max_length=MAX_PATHS, fail_fast=True)] | None = None
    """The sets of files that are put in the job's directory, by their ids from POST /v1/files."""
    outputs: Annotated[list[_Pattern], Field(max_length=MAX_PATHS, fail_fast=True)] | None = None
    """The files and directories that match these patterns are stored when the job ends. Without
    any, a job in a fresh directory keeps all that it made there."""

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        env = self.env or {}
        if not (self.command and self.command[0]):
            raise ValueError("its command is empty; give a program and its arguments")
        text = "".join([*self.command, *env, *env.values(), self.key or "", self.workdir or ""])
        if "\0" in text:
            raise ValueError("it has a NUL character; remove it")
        if len(text) + len(self.command) > MAX_JOB:
            raise ValueError(f"its command and env are above {MAX_JOB >> 10} KiB; pass a file")
        if has_mask(self.command):
            raise ValueError(
                "its command has *** in place of a secret, as a job is shown; "
                "write the secret in full, or retry that job"
            )
        keys = [name for name in self.after or () if isinstance(name, str)]
        parameters = self.parameters or {}
        if "\0" in "".join([*keys, *parameters, *map(str, parameters.values())]):
            raise ValueError("it has a NUL character; remove it")
        if size_of_parameters(parameters) > MAX_PARAMETERS:
            raise ValueError(f"its parameters are above {MAX_PARAMETERS >> 10} KiB; pass a file")
        if self.after_definition == self.task_definition:
            raise ValueError("after_definition is its own task definition; name an earlier one")
        for name in env:
            if not name or "=" in name:
                raise ValueError(f"{quoted(name)} cannot be a variable's name")
        return self

    def as_new(self, scope: Scope) -> NewJob:
        project, applications = scope.key(self.project), self.applications or ()
        definition = _definition(project, self.task_definition, applications, self.profile)
        return NewJob(
            definition=definition,
            command=self.command,
            env=self.env or {},
            priority=self.priority or 0,
            retries=self.retries,
            timeout=self.timeout,
            key=self.key,
            parameters=self.parameters or {},
            after=self.after or (),
            after_definition=self.after_definition,
            files=self._files(),
        )

    def _files(self) -> JobFiles | None:
        files = JobFiles()
        if self.workdir:
            files["workdir"] = self.workdir
        if self.inputs:
            files["inputs"] = sorted(set(self.inputs))
        if self.outputs:
            files["outputs"] = sorted(set(self.outputs))
        return files or None


# `Submission.checked` validates each job later. Unlike `SkipValidation`, this annotation keeps the
# job's descriptions in the OpenAPI document.
_UncheckedJob = Annotated[Any, PlainValidator(lambda job: job, json_schema_input_type=JobInput)]


class Submission(Input):
    jobs: Annotated[list[_UncheckedJob], Field(max_length=MAX_BATCH)]
    dry_run: StrictBool = False
    """The jobs are checked against the store, but not added. The reply then has no ids."""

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
    """The jobs' ids are in the order of the request."""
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
    jobs = await call.input.checked(call.scope)
    if call.input.dry_run:
        await queue.check(jobs)
        return SubmissionReply(ids=[], existing=[], note=None)
    added = await queue.submit(jobs)
    if new := set(added.ids) - added.existing.keys():
        call.notes.append(f"jobs {min(new)} to {max(new)}" if len(new) > 1 else f"job {min(new)}")
    states = {id: stage.state for id, stage in sorted(added.existing.items())}
    existing = [ExistingJob(id=id, state=state) for id, state in states.items()]
    return SubmissionReply(ids=added.ids, existing=existing, note=about_existing(states))
