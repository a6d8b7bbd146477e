"""What goes into a group's step, and what comes out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ebbtide.model.backend import FleetView, Orders, Traits
from ebbtide.model.budget import NO_BUDGET, Amounts, cost_of
from ebbtide.model.decision import Bounds, Decision, Demand, Override, Proposal
from ebbtide.model.kind import GroupSpec, KindSettings
from ebbtide.model.pool import PoolSettings
from ebbtide.model.worker import DEFAULT_GROUP, Exit, GroupId, Hold, Outcomes, SavedWorker, Worker
from ebbtide.scaling.allocation import Claim, Grant
from ebbtide.scaling.backoff import Backoff
from ebbtide.scaling.decide import Memory
from ebbtide.scaling.expiry import WorkTimes
from ebbtide.scaling.giving_way import GivingWay
from ebbtide.scaling.losses import Loss
from ebbtide.scaling.recall import Recall
from ebbtide.scaling.trial import Trial, TrialTerms


@dataclass(frozen=True, slots=True)
class GroupState:
    """All that one step hands to the next."""

    workers: Mapping[str, Worker] = field(default_factory=dict)
    """The workers by name."""
    view: FleetView = field(default_factory=lambda: FleetView((), None, synced=False))
    saved: Mapping[str, SavedWorker] = field(default_factory=dict)
    """By uid, the workers of an earlier controller, until the backend has said what runs."""
    saved_count: int | None = None
    """The last decision of an earlier controller."""
    memory: Memory | None = None
    """None until the backend has said what runs."""
    decision: Decision | None = None
    claim: Claim = field(default_factory=Claim)
    budget_share: int | None = None
    """The last share that the budget gave. None if the budget does not limit the group."""
    ordered: int = 0
    """How many workers there may be, while the view has yet to show what orders brought about."""
    has_reserved: bool = False
    """Whether the claim includes capacity for workers that the last orders asked for."""
    backoff: Backoff = field(default_factory=Backoff)
    stuck_until: float = -math.inf
    adopted_at: float | None = None
    """When the group found workers that ran before it did."""
    is_cut_off: bool = False
    cut_off_until: float = -math.inf
    """When the backend was last seen again after an outage."""
    given: Mapping[str, tuple[Sequence[Hold], float]] = field(default_factory=dict)
    """By uid, the last holds that the kind gave a worker, and when they ended."""
    recall: Recall = field(default_factory=Recall)
    work_times: WorkTimes = field(default_factory=WorkTimes)
    start_time: float = 0.0
    """How long the last worker that became ready took to do so."""
    giving_way: GivingWay = field(default_factory=GivingWay)
    trial: Trial = field(default_factory=Trial)


class Evidence(NamedTuple):
    """What each source of holds says of one worker."""

    given: Sequence[Hold] = ()
    """The holds from the kind, which gave the worker its work."""
    declared: Sequence[Hold] = ()
    polled: Sequence[Hold] = ()
    task_ended_at: float = -math.inf
    """When the worker last dropped a hold on work that its framework had taken."""
    has_declared: bool = False
    """The worker has declared a hold at some time."""
    asks_first: bool = False
    """The worker declares a hold before it takes any work, so nothing need be inferred of it."""
    has_probe: bool = False
    """A probe asks about the worker, even if it has yet to recognise it."""
    is_polled: bool = False
    """A probe knows the worker, so that without a hold it is known to be idle."""
    blind_spot: str | None = None
    """Why the pool's probes would not see this worker's work."""
    finishes_all: bool = False
    """The worker's version said that it finishes its work after its stop signal."""
    finishes_tasks: bool = False
    """The worker finishes at least the tasks that its framework has taken, as RQ does."""
    outcomes: Outcomes = Outcomes()


class Phase(Enum):
    RUNNING = auto()
    REMOVED = auto()
    SHUTTING_DOWN = auto()
    KILLING = auto()


class Wants(NamedTuple):
    """What the pool's rules and its kind ask of this group."""

    proposals: Sequence[Proposal] = ()
    demand: Demand | None = None
    changes_at: float | None = None
    """When the proposals will change although nothing else has."""


@dataclass(slots=True)
class Snapshot:
    """The world around a group at one moment."""

    id: GroupId
    spec: GroupSpec
    settings: PoolSettings
    view: FleetView
    traits: Traits
    bounds: Bounds
    """The pool's bounds. `override` is also the pool's."""
    override: Override | None = None
    phase: Phase = Phase.RUNNING
    wants: Wants | None = None
    """None for a step that only takes in the view."""
    may_act: bool = False
    orders_pending: bool = False
    """The fleet is still carrying out the last orders."""
    has_failed: bool = False
    """The last orders failed, or new workers keep failing."""
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    """By uid, for the workers in the state, whether running or saved."""
    is_primed: bool = True
    """Every probe has answered once. Until then, busy workers cannot be told from idle ones."""
    sees_work: bool = True
    """The pool has a source of holds, or its workers declare them. Otherwise none is known idle."""
    new_workers_finish: bool = False
    """Workers of the present version finish their tasks after their stop signal."""
    missed_at: float = -math.inf
    """The last time at which the controller may have missed a hold."""
    listening_since: float = -math.inf
    grant: Grant = field(default_factory=Grant)
    capacity: Amounts = field(default_factory=lambda: NO_BUDGET)
    amounts: Amounts = field(default_factory=lambda: NO_BUDGET)
    """The resources of a new worker."""
    old_amounts: Mapping[str, Amounts] = field(default_factory=dict)
    """By revision, the resources of a worker of an earlier version."""
    trial: TrialTerms = field(default_factory=TrialTerms)
    counts_outcomes: bool = False
    """The kind sees its workers' work fail."""
    refusals: int = 0
    """How many times in a row the fleet has refused to start a worker of this version."""

    @property
    def gives_work(self) -> bool:
        return isinstance(self.settings, KindSettings) and self.settings.gives_work

    @property
    def is_default(self) -> bool:
        """The pool's rules and its minimum apply to the default group alone."""
        return self.id.name == DEFAULT_GROUP

    @property
    def is_budgeted(self) -> bool:
        return not self.spec.supporting and bool(cost_of(self.amounts, self.capacity))

    @property
    def operators_count(self) -> int | None:
        return self.override.replicas if self.override else None

    @property
    def pool_maximum(self) -> int:
        return self.bounds.maximum if self.operators_count is None else self.operators_count


class Moved(NamedTuple):
    """A worker has appeared, or changed its state or the cause of its drain."""

    worker: Worker
    was_revived: bool = False


class Ended(NamedTuple):
    worker: Worker
    exit: Exit
    loss: Loss | None = None

    @property
    def outcome(self) -> str:
        if (code := self.exit.code) is None:
            return "was ended by its machine" if self.exit.failed else "ended"
        return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"

    @property
    def summary(self) -> str:
        """The outcome, with the last line that the worker wrote."""
        return ": ".join([self.outcome, *self.exit.output.splitlines()[-1:]])


class Vanished(NamedTuple):
    """A worker ended while no controller ran."""

    uid: str
    name: str
    loss: Loss | None


class Overdue(NamedTuple):
    """A worker has outlasted `stop_timeout`, and is spared because it may have work."""

    name: str


class Adopted(NamedTuple):
    """The backend has said for the first time what runs."""


Event = Moved | Ended | Vanished | Overdue | Adopted


class Plan(NamedTuple):
    state: GroupState
    events: Sequence[Event] = ()
    is_final: bool = False
    """False if the step must be taken again, on a snapshot that reflects this plan."""
    unsaved_stops: Sequence[Worker] = ()
    """Store these workers before the next step, or a restart could signal them twice."""
    orders: Orders | None = None
    wake_at: float | None = None
