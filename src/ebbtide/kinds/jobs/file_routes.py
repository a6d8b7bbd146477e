"""The routes by which users and evaluators send and fetch jobs' files."""

import asyncio
import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Self, cast

from aiohttp import web
from pydantic import AfterValidator, Field, model_validator

from ebbtide.api.callers import Caller, Owner, Permission, WorkerCaller
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.client._transport import CHUNK_TYPE
from ebbtide.kinds.jobs.job_routes import LARGE_BODY, job_id
from ebbtide.kinds.jobs.queries import attachments, file_sets
from ebbtide.kinds.jobs.queries.attachments import Role
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.values import UNFINISHED, Attempt, Stage
from ebbtide.model import files
from ebbtide.model.errors import BadInput, NotFound, NotReady
from ebbtide.model.files import CHUNK, Manifest, check_path, chunk_size
from ebbtide.model.team import name_in, qualified, team_in
from ebbtide.store.chunks import NoRoom

routes = Routes[JobQueue]()
of_evaluators = Routes[JobQueue]()

CHUNK_TIMEOUT = 120.0
"""The seconds allowed for one chunk to arrive, or to be read by its receiver."""
_CHUNK_ID = r"^[0-9a-f]{64}-[1-9][0-9]{0,6}$"
_PREREQUISITES_ON_A_PAGE = 100
_OF_AN_ATTEMPT = "/v1/evaluator/jobs/{id}/{attempt}"
_FOR_EVALUATORS: dict[str, Any] = {
    "needs": Permission.WORK,
    "touches": Owner.CALLER,
}


class FileEntry(Input):
    path: Annotated[str, AfterValidator(check_path)]
    """A relative path. One that ends with a slash is an empty directory."""
    size: Annotated[int, Field(strict=True, ge=0, le=files.MAX_BYTES)]
    """The file's size in bytes."""
    executable: bool = False
    """Whether the file may be run as a program."""


class FileSet(Input):
    files: Annotated[list[FileEntry], Field(max_length=files.MAX_FILES, fail_fast=True)]
    chunks: Annotated[
        list[Annotated[str, Field(pattern=_CHUNK_ID)]],
        Field(max_length=files.MAX_CHUNKS, fail_fast=True),
    ]
    """The files' contents, joined in order and cut into chunks. Each is named SHA256-SIZE."""

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        sizes = list(map(chunk_size, self.chunks))
        if max(sizes, default=0) > CHUNK:
            raise ValueError(f"a chunk has more than {CHUNK >> 20} MiB")
        if sum(sizes) > files.MAX_BYTES:
            raise ValueError(f"the files have more than {files.MAX_BYTES >> 30} GiB")
        if sum(sizes) != sum(each.size for each in self.files):
            raise ValueError("the sizes of the chunks do not add up to those of the files")
        if len({each.path.rstrip("/") for each in self.files}) < len(self.files):
            raise ValueError("two files have the same path")
        if any(each.size and each.path.endswith("/") for each in self.files):
            raise ValueError("a directory has a size; give it 0")
        return self

    def manifest(self) -> Manifest:
        return cast(Manifest, self.model_dump())


class DeclaredFiles(Reply):
    id: str
    """What to put in a job's `inputs`, once no chunk is missing."""
    missing: list[str]
    """The chunks to send, each as the body of PUT /v1/files/chunks/CHUNK."""


class StoredFiles(Reply):
    files: list[dict[str, Any]]
    """The `path` and `size` of each file, and whether it is `executable`."""
    chunks: list[str]
    """The chunks that make up the files' contents, in order."""


@routes.add(
    "POST",
    "/v1/files",
    needs=Permission.SUBMIT,
    touches=Owner.TEAM,
    max_body=LARGE_BODY,
    needs_store=True,
)
async def declare_files(queue: JobQueue, call: Call[FileSet]) -> DeclaredFiles:
    """Declares a set of input files, and says which of its chunks are still to be sent."""
    id, missing = await queue.files.declare_input(call.scope.team, call.input.manifest())
    return DeclaredFiles(id=id, missing=missing)


@routes.add_raw("PUT", "/v1/files/chunks/{chunk}", needs=Permission.SUBMIT, touches=Owner.TEAM)
async def _put_chunk(queue: JobQueue, request: web.Request, caller: Caller) -> web.Response:
    return await _receive(queue, request, caller.scope.team)


@routes.add("GET", "/v1/jobs/{id}/files", needs=Permission.READ, touches=Owner.TEAM)
async def get_job_files(queue: JobQueue, call: Call[Input]) -> StoredFiles:
    """The outputs of a finished job. GET /v1/jobs/ID/files/chunks/CHUNK gives each chunk."""
    row = await queue.job(job_id(call.path), call.scope)
    if (stage := Stage(row.stage)) in UNFINISHED:
        raise BadInput(f"job {row.id} is {stage.state}, and has no outputs until it has finished")
    read = partial(attachments.manifest, job=row.id, role=Role.OUTPUTS)
    manifest = await queue.ledger.database.read(read)
    return _stored(manifest or Manifest(files=[], chunks=[]))


@routes.add_raw(
    "GET", "/v1/jobs/{id}/files/chunks/{chunk}", needs=Permission.READ, touches=Owner.TEAM
)
async def _get_chunk(queue: JobQueue, request: web.Request, caller: Caller) -> web.Response:
    row = await queue.job(job_id(request.match_info), caller.scope)
    return await _send(queue, request, team_in(row.project))


class PrerequisitePage(Input):
    after: Annotated[int, Field(ge=0, lt=2**63)] = 0


class Prerequisites(Reply):
    jobs: list[dict[str, Any]]
    next: int | None


@of_evaluators.add("GET", _OF_AN_ATTEMPT + "/prerequisites", **_FOR_EVALUATORS)
async def list_prerequisites(queue: JobQueue, call: Call[PrerequisitePage]) -> Prerequisites:
    """Internal: the jobs that an evaluator's job waited for, with the ids of their outputs."""
    job, limit = _attempt(queue, call.caller, call.path).job, _PREREQUISITES_ON_A_PAGE
    rows = await queue.ledger.database.read(
        partial(attachments.prerequisites, job=job, after=call.input.after, limit=limit)
    )
    jobs = [{**row._asdict(), "outputs": row.outputs and name_in(row.outputs)} for row in rows]
    return Prerequisites(jobs=jobs, next=rows[-1].id if len(rows) == limit else None)


@of_evaluators.add("GET", _OF_AN_ATTEMPT + "/files/{set}", **_FOR_EVALUATORS)
async def get_file_set(queue: JobQueue, call: Call[Input]) -> StoredFiles:
    """Internal: a set of files that an evaluator's job needs."""
    team, id = _attempt(queue, call.caller, call.path).definition.team, call.path["set"]
    read = partial(file_sets.manifest, key=qualified(team, id))
    if id.isalnum() and (manifest := await queue.ledger.database.read(read)):
        return _stored(manifest)
    raise NotFound("there is no such set of files")


@of_evaluators.add("POST", _OF_AN_ATTEMPT + "/outputs", max_body=LARGE_BODY, **_FOR_EVALUATORS)
async def declare_outputs(queue: JobQueue, call: Call[FileSet]) -> DeclaredFiles:
    """Internal: an evaluator declares the outputs of a job that has exited."""
    attempt = _attempt(queue, call.caller, call.path)
    id, missing = await queue.files.declare_output(attempt, Role.OFFERED, call.input.manifest())
    return DeclaredFiles(id=id, missing=missing)


@of_evaluators.add("POST", _OF_AN_ATTEMPT + "/log", **_FOR_EVALUATORS)
async def declare_log(queue: JobQueue, call: Call[FileSet]) -> DeclaredFiles:
    """Internal: an evaluator declares the middle of a long log, as a file named by its offset."""
    attempt, names = _attempt(queue, call.caller, call.path), call.input.files
    if len(names) != 1 or not re.fullmatch("[0-9]{1,18}", names[0].path):
        raise BadInput("give one file, whose name is its offset in the log")
    try:
        id, missing = await queue.files.declare_output(attempt, Role.LOG, call.input.manifest())
    except NoRoom as error:
        # Leave the middle out, or a job that prints without end would keep its worker for ever.
        raise BadInput(str(error)) from None
    return DeclaredFiles(id=id, missing=missing)


@of_evaluators.add_raw("GET", _OF_AN_ATTEMPT + "/chunks/{chunk}", **_FOR_EVALUATORS)
async def _give_chunk(queue: JobQueue, request: web.Request, caller: Caller) -> web.Response:
    return await _send(queue, request, _attempt(queue, caller, request.match_info).definition.team)


@of_evaluators.add_raw("PUT", _OF_AN_ATTEMPT + "/chunks/{chunk}", **_FOR_EVALUATORS)
async def _take_chunk(queue: JobQueue, request: web.Request, caller: Caller) -> web.Response:
    attempt = _attempt(queue, caller, request.match_info)
    return await _receive(queue, request, attempt.definition.team)


def _attempt(queue: JobQueue, caller: Caller, path: Mapping[str, str]) -> Attempt:
    """Returns the attempt in the path, if it is running on the worker that calls."""
    assert isinstance(caller, WorkerCaller)
    if queue.ledger.in_doubt:
        raise NotReady("the store has failed")
    attempt, worker = queue.ledger.running.get(job_id(path)), caller.id
    is_current = attempt and str(attempt.number) == path["attempt"]
    if (
        attempt
        and is_current
        and (attempt.holder.group, attempt.holder.uid) == (worker.group, worker.uid)
    ):
        return attempt
    raise NotFound("the attempt was cancelled, or is no longer this worker's")


def _stored(manifest: Manifest) -> StoredFiles:
    return StoredFiles.model_construct(None, **dict[str, Any](manifest))


def _chunk_in(request: web.Request) -> str:
    if not re.fullmatch(_CHUNK_ID, id := request.match_info["chunk"]) or chunk_size(id) > CHUNK:
        raise BadInput(f"a chunk is named SHA256-SIZE, and has at most {CHUNK >> 20} MiB")
    return id


async def _receive(queue: JobQueue, request: web.Request, team: str | None) -> web.Response:
    if request.content_length != (size := chunk_size(id := _chunk_in(request))):
        raise BadInput("the Content-Length must be the size in the chunk's name")
    async with queue.files.turns[team]:
        try:
            async with asyncio.timeout(CHUNK_TIMEOUT):
                data = await request.content.readexactly(size)
        except (TimeoutError, asyncio.IncompleteReadError):
            raise web.HTTPRequestTimeout(text="the chunk did not arrive in time") from None
        await queue.files.write(team, id, data)
    return web.json_response({})


async def _send(queue: JobQueue, request: web.Request, team: str | None) -> web.Response:
    id = _chunk_in(request)
    async with queue.files.turns[team]:
        response = web.Response(
            body=await queue.files.read(team, id),
            content_type=CHUNK_TYPE,
            headers={"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"},
        )
        # Send the chunk within the turn, or slow receivers could fill the memory.
        try:
            async with asyncio.timeout(CHUNK_TIMEOUT):
                await response.prepare(request)
                await response.write_eof()
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()
    return response
