"""What the planner is told, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from ebbtide.model.settings import FrozenDict

_NO_LABELS: Mapping[str, str] = FrozenDict()


class Availability(StrEnum):
    SCHEDULABLE = "schedulable"
    CLOSED = "closed"
    """The worker takes nothing new, and may keep what it has."""
    UNSCHEDULABLE = "unschedulable"
    """The worker must be emptied: it is being evicted, or its node is cordoned or unreachable."""
    STARTING = "starting"
    """Like `CLOSED`, but sizing counts on its slots, so they are not ordered twice."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Worker:
    name: str
    ordinal: int
    capacity: int
    node: str | None = None
    """With None, the worker shares a node with no other."""
    zone: str | None = None
    """The workers that have no zone form one together."""
    labels: Mapping[str, str] = _NO_LABELS
    """The labels of the worker's node."""
    availability: Availability = Availability.SCHEDULABLE

    def __post_init__(self) -> None:
        if self.ordinal < 0 or self.capacity < 0:
            raise ValueError(f"worker {self.name!r} has a negative ordinal or capacity")


@dataclass(frozen=True, slots=True, kw_only=True)
class Tenant:
    name: str
    vreplicas: int
    node_selector: Mapping[str, str] = _NO_LABELS
    partitions: int | None = None
    """The most workers that the tenant may be on. This replaces NoMaxResourceCount's limit."""

    def __post_init__(self) -> None:
        if self.vreplicas < 0 or (self.partitions is not None and self.partitions < 1):
            raise ValueError(f"tenant {self.name!r} has negative vreplicas, or no partitions")


@dataclass(frozen=True, slots=True)
class Pending:
    vreplicas: int
    reason: str
    """A clause, to follow "because"."""


@dataclass(frozen=True, slots=True)
class PlacementPlan:
    changed: Mapping[str, Mapping[str, int]]
    """The whole new layout of each tenant whose layout changed. A removed tenant's is empty."""
    pending: Mapping[str, Pending]
    """Every tenant that lacks vreplicas, changed or not."""
    moves: int
    """The vreplicas that left one worker, even a lost one, for another."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CandidateNode:
    name: str | None = None
    zone: str | None = None
    labels: Mapping[str, str] = _NO_LABELS


@dataclass(frozen=True, slots=True, kw_only=True)
class Cluster:
    """What new workers would be like."""

    capacity: int
    nodes: Sequence[CandidateNode] = ()
    """Where new workers can start. By default, the nodes of the schedulable workers."""
    scale_step: int | None = None

    def __post_init__(self) -> None:
        if self.capacity < 1 or (self.scale_step is not None and self.scale_step < 1):
            raise ValueError("capacity and scale_step must be at least 1")


@dataclass(frozen=True, slots=True)
class Size:
    workers: int
    reason: str
    """A clause about the demand, such as "12 vreplicas are pending"."""
