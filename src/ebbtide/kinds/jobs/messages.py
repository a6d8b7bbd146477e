"""What an evaluator and the controller tell each other.

Each report is the evaluator's whole state, so any message may be lost or sent twice. Unknown fields
are ignored, since the two may be of different releases.
"""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from ebbtide.evaluator.output import BLOCK, BLOCKS_IN_ONE_REPORT, unpack
from ebbtide.evaluator.result import MAX_RESULT
from ebbtide.kinds.jobs.queries.outputs import Piece
from ebbtide.model.units import MAX_COUNT


def _is_packed(text: str) -> str:
    unpack(text)
    return text


class SentPiece(BaseModel):
    offset: Annotated[int, Field(ge=0, lt=2**63)]
    data: Annotated[str, Field(max_length=2 * BLOCK), AfterValidator(_is_packed)]
    """At most a block, compressed with zlib and then in base64."""

    @property
    def piece(self) -> Piece:
        return Piece(self.offset, unpack(self.data))


class AttemptId(BaseModel):
    id: Annotated[int, Field(ge=0, lt=2**63)]
    attempt: Annotated[int, Field(ge=0, lt=2**31)]


class _WithOutput(AttemptId):
    tail: SentPiece | None = None
    """What the job has written since its last full block, if that has changed."""
    output: Annotated[str, Field(max_length=BLOCK + 1024)] | None = None
    """An evaluator of an earlier release sends this text in place of blocks and a tail."""

    @property
    def last_piece(self) -> Piece | None:
        if self.tail:
            return self.tail.piece
        # Without NUL it is stored as plain text, which may be longer than a block.
        return Piece(0, self.output.replace("\0", "\ufffd").encode()) if self.output else None


class Running(_WithOutput):
    stopping: bool = False
    blocks: Annotated[list[SentPiece], Field(max_length=BLOCKS_IN_ONE_REPORT, fail_fast=True)] = []
    """Full blocks of the job's output. The evaluator repeats them until it gets a reply."""
    obstacle: Annotated[str, Field(max_length=1000)] | None = None
    """Why the job's files cannot be moved at present."""


class Result(_WithOutput):
    exit_code: Annotated[int, Field(ge=-255, le=255)]
    timed_out: bool = False
    values: Annotated[str, Field(max_length=2 * MAX_RESULT)] | None = None
    """What the job wrote to the file that `EBBTIDE_RESULT` names, if anything."""
    problem: Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")] | None = None
    """A clause that says why the attempt has failed, even if its exit code is 0."""
    seconds: Annotated[float, Field(ge=0, lt=2**40)] | None = None
    """How long the attempt took. Its result may reach the controller much later."""
    has_run: bool = True
    """False if the `problem` came before the command could start."""


class Report(BaseModel):
    session: Annotated[str, Field(pattern=r"^\w{1,64}$")]
    """An id that tells apart the evaluators that have run in one worker."""
    sequence: Annotated[int, Field(ge=0)]
    slots: Annotated[int, Field(ge=0, le=MAX_COUNT)]
    running: Annotated[list[Running], Field(fail_fast=True)] = []
    results: Annotated[list[Result], Field(fail_fast=True)] = []
    """The attempts that have ended. The evaluator repeats them until it gets a reply."""
    returned: Annotated[list[AttemptId], Field(fail_fast=True)] = []
    """The prefetched jobs that the evaluator gives back. It repeats them until it gets a reply."""
    prefetches: bool = False
    """Whether the evaluator can take more jobs than it has free slots. The first release cannot."""
    wait: bool = False
    """The reply may be put off until there is something to do."""
    may_leave: bool = False
    """Whether the evaluator can be told to exit, since nothing would restart it."""
    handles_files: bool = False
    """An evaluator of the first release would ignore a job's directory and files."""


class Launch(AttemptId):
    """An attempt that the evaluator is to start."""

    project: str
    task_definition: str
    command: list[str]
    env: dict[str, str]
    timeout: float | None
    files: Mapping[str, object] | None = None


class Resource(BaseModel):
    amount: int
    per_job: float | None


class Instructions(BaseModel):
    start: list[Launch] = []
    stop: list[AttemptId] = []
    leave: bool = False
    slots: int = 1
    resources: dict[str, Resource] = {}
