"""What a worker and the controller tell each other."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from ebbtide.model.described import Described

_Version = Annotated[int, Field(ge=0)]


class Message(Described):
    model_config = ConfigDict(extra="forbid")


class Progress(Message):
    acknowledged: _Version = 0
    """The version that the worker now runs, having stopped all else."""
    wait_after: _Version | None = None
    """The version that it has. The reply waits a few seconds for another."""


class Share(Message):
    vreplicas: dict[int, int]
    """The number of each that this worker has, and its epoch."""
    total: int
    """The tenant's vreplicas are numbered from 0 to one less than this."""
    config: dict[str, Any]


class Assignment(Message):
    version: int
    tenants: dict[str, Share]
    lease: float | None = None
    """If set, the worker must have stopped them this many seconds after it sent its request."""
