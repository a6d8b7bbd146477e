"""A worker's lifecycle, and the holds that keep it."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self

DEFAULT_GROUP = "default"


def group_prefix(name: str) -> str:
    """The prefix of a log line about a group. The default group goes unnamed."""
    return "" if name == DEFAULT_GROUP else f"group {name} "


class GroupId(NamedTuple):
    pool: str
    name: str


class WorkerId(NamedTuple):
    group: GroupId
    name: str
    uid: str


class WorkerState(StrEnum):
    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"
    STOPPED = "stopped"
    FAILED = "failed"

    @property
    def has_ended(self) -> bool:
        return self in _ENDED


_ENDED = {WorkerState.STOPPED, WorkerState.FAILED}
_NEXT: dict[WorkerState, set[WorkerState]] = {
    WorkerState.STARTING: {WorkerState.READY, WorkerState.DRAINING, *_ENDED},
    WorkerState.READY: {WorkerState.STARTING, WorkerState.DRAINING, *_ENDED},
    WorkerState.DRAINING: {WorkerState.STARTING, WorkerState.READY, *_ENDED},
    WorkerState.STOPPED: set(),
    WorkerState.FAILED: set(),
}


class DrainCause(StrEnum):
    SCALE_IN = "scale_in"
    UPDATE = "update"
    UNHEALTHY = "unhealthy"
    DISPLACED = "displaced"
    """The worker's node is being drained."""
    TIME_LIMIT = "time_limit"
    """The worker's platform will end it at a time that is known."""
    PREEMPTED = "preempted"
    """The worker's platform has given notice that it will take its resources back."""
    REBALANCE = "rebalance"
    """The worker is to start again elsewhere, or in a gap between ordinals."""
    OPERATOR = "operator"
    FORCED = "forced"
    """An operator chose to stop the worker and disregard its holds."""
    REQUESTED = "requested"
    """Somebody has asked the platform to remove the worker, and the guard has put that off."""
    ROLLOUT = "rollout"
    """As `REQUESTED`, but by the workload's own controller, which no longer counts the worker."""
    EXTERNAL = "external"
    """Something else is removing the worker, as when a pod is evicted."""


class IllegalTransition(Exception):
    """A bug in the loop."""


@dataclass(frozen=True, slots=True)
class Hold:
    """A reason why a worker must stay."""

    name: str
    since: float
    detail: str = ""
    finishes_on_sigterm: bool = False
    """The worker completes this work after SIGTERM, so only SIGKILL has to wait for it."""
    assumed: bool = False
    """No work has been seen. The hold stands because the worker is not known to be idle."""
    running: bool = False
    """The worker declared the hold on work that it had already taken."""
    movable: bool = False
    """A drain hands this work to another worker, so it is ignored in choosing whom to drain."""
    may_block: bool = False
    """The work may keep the worker from answering its readiness probe, as a request can."""
    project: str = ""
    """The project that pays for the worker's time, together with those of its other holds."""
    inferred: bool = False
    """The hold was worked out from what a broker shows of the worker's connections."""
    seems_idle: bool = False
    """The worker is most likely idle. The hold stands only until a poll has confirmed that."""
    tasks: int = 0
    """How many tasks the reading of the rule that found the hold leaves out because of it."""


class LongestWork(NamedTuple):
    """The longest time that a hold has been seen to last in a group."""

    seconds: float = 0.0
    seen_at: float = 0.0


class Outcomes(NamedTuple):
    """How many pieces of work, such as requests, have ended well and badly."""

    good: int = 0
    failed: int = 0


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None
    """Negative for a signal. None where the backend cannot know."""
    output: str = ""
    """The last lines that the worker wrote."""
    failed: bool = False
    """Known to be a failure whatever the code, as when a machine rejects a worker."""


@dataclass(frozen=True, slots=True)
class Instance:
    """A process or pod, as its backend sees it."""

    name: str
    uid: str
    """Differs between two instances that had the same name, as a StatefulSet's pods do."""
    started_at: float
    revision: str
    ordinal: int | None = None
    ready: bool = False
    unhealthy: str | None = None
    """Why the instance should be replaced."""
    stopping: bool = False
    """The instance has been sent SIGTERM, by the controller or anyone else."""
    node: str | None = None
    host: str | None = None
    port: int | None = None
    pid: int | None = None
    problem: str | None = None
    """What keeps the instance from being ready."""
    keeps_failing: bool = False
    """The platform tries again and again to start the instance. `problem` says how that fails."""
    is_stuck: bool = False
    """The platform cannot start the instance as it is described, as when its image is missing."""
    running: bool = True
    """False while the instance has no process that could have work or answer a probe."""
    restarted_at: float | None = None
    """When the process was replaced in place. Holds declared before then are void."""
    holds: tuple[Hold, ...] = ()
    """The holds that were declared to the backend, as by an annotation."""
    displaced: bool = False
    """The node is being drained. Give this worker no new work, or its holds will block that."""
    left_queue_at: float = -math.inf
    """When a scheduler's queue let the instance run. Infinite while it still waits there. That
    wait is part of its start time, but no deadline for a start counts it."""
    ends_at: float | None = None
    """When the platform will end the instance, whatever it holds."""
    is_preempted: bool = False
    """The platform has given notice that it will end the instance soon."""
    removal: DrainCause | None = None
    """`REQUESTED` or `ROLLOUT`, once somebody else has asked the platform to remove it."""
    is_released: bool = False
    """An operator has said that such a removal need not wait for holds."""
    stops_sidecars: bool = False
    """The stop signal would also end other programs, which the task in hand may need."""
    has_extended_grace: bool = False
    """The instance was given more time after its signal than its owner would have given it."""
    placed_at: float = field(default=-math.inf, compare=False)
    """When a pod was given a node, and so began to cost. Infinite while it has none."""
    ended_at: float | None = field(default=None, compare=False)
    """When the instance ended, if it has and the backend can tell. Minus infinity says that it
    ended at an unknown time before this controller started."""

    @property
    def is_queued(self) -> bool:
        return self.left_queue_at == math.inf

    @property
    def launched_at(self) -> float:
        """When the instance began to start, after any wait in a queue."""
        return max(self.started_at, self.left_queue_at)

    @property
    def placed_since(self) -> float:
        """Since when the instance has had a machine. Infinite while it waits for one."""
        return max(self.launched_at, self.placed_at)


@dataclass(frozen=True, slots=True)
class SavedWorker:
    """What the store keeps of a worker for the next controller."""

    name: str
    state: WorkerState
    since: float
    cause: DrainCause | None
    stop_ordered_at: float | None


@dataclass(frozen=True, slots=True)
class Worker:
    """An instance, and what the loop has decided about it."""

    instance: Instance
    state: WorkerState
    since: float
    """When the worker entered this state."""
    cause: DrainCause | None = None
    stop_ordered_at: float | None = None
    """When the worker's stop was ordered. From then on it cannot be put back to work."""
    free_since: float | None = None
    """Since when the worker has been signalled and free of holds. `stop_timeout` runs from here."""
    stop_is_saved: bool = False
    """This controller stored the order to stop, and the fleet has yet to show the signal."""
    is_overdue: bool = False
    """The worker has outlasted `stop_timeout`, and is spared because it may have work."""
    kill_ordered: bool = False

    @property
    def name(self) -> str:
        return self.instance.name

    def is_outdated(self, revision: str | None) -> bool:
        """Always false without a revision, since updates are then someone else's business."""
        return revision is not None and revision != self.instance.revision

    def moved(self, state: WorkerState, now: float, cause: DrainCause | None = None) -> Self:
        ordered = self.stop_ordered_at is not None
        if state not in _NEXT[self.state] or (ordered and state not in _ENDED):
            raise IllegalTransition(f"{self.name} cannot go from {self.state} to {state}")
        return replace(self, state=state, since=now, cause=cause)
