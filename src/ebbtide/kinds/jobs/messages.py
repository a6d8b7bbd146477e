"""What an evaluator and the controller tell each other.

Each report is the evaluator's whole state, so any message may be lost or sent twice. Unknown fields
are ignored, since the two may be of different releases.
"""

from typing import Annotated

from pydantic import BaseModel, Field

from ebbtide.evaluator.run import MAX_OUTPUT
from ebbtide.model.units import MAX_COUNT

_Output = Annotated[str, Field(max_length=MAX_OUTPUT + 1024)]


class AttemptId(BaseModel):
    id: Annotated[int, Field(ge=0, lt=2**63)]
    attempt: Annotated[int, Field(ge=0, lt=2**31)]


class Running(AttemptId):
    stopping: bool = False
    output: _Output | None = None
    """If there is news."""


class Result(AttemptId):
    exit_code: Annotated[int, Field(ge=-255, le=255)]
    timed_out: bool = False
    output: _Output = ""


class Report(BaseModel):
    session: Annotated[str, Field(pattern=r"^\w{1,64}$")]
    """Tells apart the evaluators that have run in one worker."""
    sequence: Annotated[int, Field(ge=0)]
    slots: Annotated[int, Field(ge=0, le=MAX_COUNT)]
    running: Annotated[list[Running], Field(fail_fast=True)] = []
    results: Annotated[list[Result], Field(fail_fast=True)] = []
    """They are repeated until there is a reply."""
    wait: bool = False
    """The reply may be put off until there is something to do."""
    may_leave: bool = False
    """Nothing would restart it, so it can be told to exit."""


class Launch(AttemptId):
    """An attempt that the evaluator is to start."""

    project: str
    task_definition: str
    command: list[str]
    env: dict[str, str]
    timeout: float | None


class Resource(BaseModel):
    amount: int
    per_job: float | None


class Instructions(BaseModel):
    start: list[Launch] = []
    stop: list[AttemptId] = []
    leave: bool = False
    slots: int = 1
    resources: dict[str, Resource] = {}
