"""The REST API of a Ballista scheduler, in releases 54 and 55."""

import re
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from ebbtide.model.address import Address
from ebbtide.model.errors import EbbtideError
from ebbtide.signals._common.http import HttpClient, HttpReply, ReplyTooLarge

T = TypeVar("T")

# The API has no field for a stage's size, or for the place of a result. Both appear only in the
# text that a job's `stage_plan` gives of the scheduler's own data.
_STAGE_SIZE = re.compile(r"Stage\[stage_id=(\d{1,9})\.\d+, partitions=(\d{1,9})")
_EXECUTOR = re.compile(r'ExecutorMetadata \{ id: "[^"]*", host: "([^"]*)", port: (\d{1,5})')
_ADAPTIVE_GRAPH = "AdaptiveExecutionGraph {"
_RESULTS = " output_locations: ["


@dataclass(frozen=True, slots=True)
class Job:
    job_id: str
    status: str
    start_time: int
    end_time: int
    """Milliseconds, on the scheduler's clock."""

    @property
    def has_succeeded(self) -> bool:
        return self.status == "Completed"

    @property
    def has_ended(self) -> bool:
        """A cancelled job is listed as failed. A status that is not known counts as running."""
        return self.has_succeeded or self.status == "Failed"


class JobList(NamedTuple):
    jobs: list[Job]
    now: float
    """The time on the scheduler's clock, rounded down to a second."""


@dataclass(frozen=True, slots=True)
class Task:
    status: object
    partition_id: int | list[int]
    """From release 55, one task runs as many partitions as its executor has free cores."""


@dataclass(frozen=True, slots=True)
class Stage:
    stage_id: str
    stage_status: str
    tasks: list[Task | None]

    @property
    def can_run(self) -> bool:
        return self.stage_status in ("Resolved", "Running")

    def partitions(self, status: str) -> int:
        """Counts the partitions of the tasks that have this status."""
        ids = (task.partition_id for task in self.tasks if task and task.status == status)
        return sum(len(each) if isinstance(each, list) else 1 for each in ids)


@dataclass(frozen=True, slots=True)
class _Stages:
    stages: list[Stage]


@dataclass(frozen=True, slots=True)
class _Description:
    stage_plan: str = ""


@dataclass(frozen=True, slots=True)
class _Executor:
    host: str
    port: int


_JOBS = TypeAdapter(list[Job])
_EXECUTORS = TypeAdapter(list[_Executor])
_STAGES = TypeAdapter(_Stages)
_DESCRIPTION = TypeAdapter(_Description)


class SchedulerApi:
    """Owns the HTTP client of one scheduler. It only reads."""

    def __init__(self, client: HttpClient) -> None:
        self._client = client

    async def jobs(self) -> JobList:
        """Lists every job that the scheduler remembers, which is for an hour by default."""
        try:
            reply = await self._client.get("/api/jobs")
        except ReplyTooLarge as error:
            raise EbbtideError(
                f"the scheduler lists too many jobs: {error}; "
                "lower its --finished-job-state-clean-up-interval-seconds"
            ) from None
        date = parsedate_tz(reply.date)
        return JobList(_parsed(reply, _JOBS), mktime_tz(date) if date else time.time())

    async def executors(self) -> set[Address]:
        """The addresses at which the registered executors serve their data."""
        reply = await self._client.get("/api/executors")
        return {Address(each.host, each.port) for each in _parsed(reply, _EXECUTORS)}

    async def stages(self, job_id: str) -> list[Stage]:
        """Empty for a job that is still being planned, or that has gone since it was listed."""
        reply = await self._client.get(f"{_path(job_id)}/stages")
        return [] if reply.status == 404 else _parsed(reply, _STAGES).stages

    async def stage_sizes(self, job_id: str) -> dict[str, int]:
        """By a stage's id, its number of partitions, where the scheduler shows that."""
        return {stage: int(size) for stage, size in _STAGE_SIZE.findall(await self._graph(job_id))}

    async def result_locations(self, job_id: str) -> set[Address] | None:
        """The executors that have a finished job's result. None if the scheduler does not say."""
        graph = await self._graph(job_id)
        if not graph.startswith(_ADAPTIVE_GRAPH):
            return None
        # Search to the end of the text. A job's name or SQL can then add a match, but hide none.
        found = _EXECUTOR.findall(graph.partition(_RESULTS)[2])
        return {Address(host, int(port)) for host, port in found} or None

    async def close(self) -> None:
        await self._client.close()

    async def _graph(self, job_id: str) -> str:
        """This text grows with a job's shuffles, so callers ask for it seldom."""
        try:
            reply = await self._client.get(_path(job_id))
        except ReplyTooLarge:
            return ""
        return "" if reply.status == 404 else _parsed(reply, _DESCRIPTION).stage_plan


def _path(job_id: str) -> str:
    return f"/api/job/{quote(job_id, safe='')}"


def _parsed(reply: HttpReply, shape: TypeAdapter[T]) -> T:
    if reply.status == 404 and b"REST API has been disabled" in reply.body:
        raise EbbtideError(
            f"the scheduler at {reply.server} has no REST API; run the one that "
            "`cargo install ballista-scheduler` builds, without --disable-rest-api"
        )
    try:
        return shape.validate_json((reply if reply.status == 404 else reply.checked()).body)
    except ValidationError:
        raise EbbtideError(
            f"{reply.server} does not answer as a Ballista scheduler does (HTTP {reply.status}); "
            "check 'url', which is usually http://HOST:50050"
        ) from None
