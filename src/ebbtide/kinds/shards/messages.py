"""What a worker and the controller tell each other."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import ConfigDict, Field, with_config

from ebbtide.model.described import Described

_Version = Annotated[int, Field(ge=0)]


class Message(Described):
    model_config = ConfigDict(extra="forbid")


class Progress(Message):
    acknowledged: _Version = 0
    """The version that the worker now runs, having stopped all else."""
    wait_after: _Version | None = None
    """The version that the worker has. The reply waits a few seconds for another."""


@with_config(use_attribute_docstrings=True)
@dataclass(slots=True)  # A pool may have 100,000 of these, and a model costs ten times as much.
class TenantShare:
    vreplicas: dict[int, int]
    """The epoch of each vreplica that this worker has, by the vreplica's number."""
    total: int
    """The tenant's vreplicas are numbered from 0 to one less than this."""
    config: dict[str, Any]
    """The data that the tenant has for its workers."""


class Assignment(Message):
    version: int
    """This number changes whenever the assignment does."""
    tenants: dict[str, TenantShare]
    lease: float | None = None
    """If set, the worker must stop its vreplicas within this many seconds of its request."""
