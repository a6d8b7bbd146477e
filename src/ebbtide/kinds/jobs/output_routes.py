"""The routes by which users read what a job has written."""

import asyncio
import base64
from typing import Annotated

from pydantic import (
    Field,
)

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.evaluator.output import BLOCK
from ebbtide.kinds.jobs.job_routes import JobId, job_id
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.model.team import team_in
from ebbtide.store.statements import AnyRow
from ebbtide.support.secrets import Redactor, secrets_within

routes = Routes[JobQueue]()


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
    row = await queue.job(job_id(call.path), call.scope)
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
    after: JobId = 0
    """The `next` of the page before."""


class OutputPage(Reply):
    base64: str
    """This page of the output, encoded as Base64."""
    next: int | None
    """Pass this as `after` to get the next page. It is null on the last page."""
    left_out: int
    """How many bytes are missing before this page, since the job wrote more than is kept."""
    attempt: int
    """The attempt's number. If it changes between two pages, begin again."""


@routes.add("GET", "/v1/jobs/{id}/output/bytes", needs=Permission.READ, touches=Owner.TEAM)
async def get_job_output_bytes(queue: JobQueue, call: Call[OutputPlace]) -> OutputPage:
    """The exact output of a job's last attempt, in pages."""
    after = call.input.after
    pieces = await queue.output(job_id(call.path), after)
    # Read the job last, or a new attempt could pass for the old one.
    row = await queue.job(job_id(call.path), call.scope)
    start = pieces[0].offset if pieces else after
    if start > after and (middle := await queue.files.log_at(team_in(row.project), row.id, after)):
        text = base64.b64encode(middle.data).decode()
        return OutputPage(base64=text, next=middle.end, left_out=0, attempt=row.attempts)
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


def _without_secrets(text: str, row: AnyRow, redact: Redactor | None) -> str:
    own = [*secrets_within(row.env), *secrets_within(row.command)]
    return Redactor(own, wider=redact)(text)
