"""The `Backend` protocol: starting and stopping workers, knowing nothing of their work.

A backend registers its `BackendSettings` class in the entry point group `ebbtide.backends`.
"""

import math
import pkgutil
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

from typing_extensions import TypeVar

from ebbtide.model.clock import Clock
from ebbtide.model.decision import Decision
from ebbtide.model.output import Completed as Completed
from ebbtide.model.output import LogChunk as LogChunk
from ebbtide.model.plugins import Extra
from ebbtide.model.pool import PoolSettings
from ebbtide.model.settings import Settings
from ebbtide.model.shared import Shared
from ebbtide.model.template import Template
from ebbtide.model.worker import DrainCause, Exit, GroupId, Hold, Instance, LongestWork, WorkerId


@dataclass(frozen=True, slots=True)
class Traits:
    """What the loop must know of a fleet in order to plan for it."""

    removes_highest_ordinal: bool = False
    """The fleet can remove only its highest ordinal, and has no room for surge."""
    may_remove_instead: Literal["nobody", "unready", "anyone"] = "nobody"
    """Which workers the fleet might remove in place of the one that it is told to stop."""
    fixed_grace: bool = False
    """SIGKILL follows SIGTERM after a time that the loop cannot change."""
    signals_once: bool = False
    """The platform knows who has been signalled, so no repeated order can signal a worker twice."""
    externally_owned: bool = False
    """The workers are someone else's. When the pool is removed, they are left running."""
    restarts_workers: bool = False
    """The fleet replaces failed workers by itself, so the loop must not back off."""
    ends_with_controller: bool = False
    """The fleet's workers are drained when the controller is asked to stop."""
    counted_elsewhere: bool = False
    """Something else sets the fleet's count, from the value that the fleet publishes."""
    surges: bool = True
    """Whether a new version can start before an old worker has made room."""


@dataclass(frozen=True, slots=True)
class FleetView:
    instances: Sequence[Instance]
    revision: str | None
    """The revision that workers should have. None if updates are someone else's business."""
    new_exits: Sequence[tuple[Instance, Exit]] = ()
    """The exits since the last view. No later view repeats them. A worker may also just vanish."""
    synced: bool = True
    """False while the view may be out of date. The loop then gives no orders."""
    problems: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """The ways in which held workers are less safe than a user would expect."""
    requested: int | None = None
    """The count that is set, in a fleet that keeps one. Some workers may not exist yet."""
    pinned: bool = False
    """The fleet cannot shrink at present, so no surplus is drained. `problems` says why."""
    published: int | None = None
    """The value that a fleet which is counted elsewhere publishes. None while unknown."""
    outside_count: int | None = None
    """The count that an outside autoscaler has set, if that is what removes the workers."""
    refused_hold_at: float = -math.inf
    """When the fleet last failed to identify a worker, whose hold may then have been refused."""
    longest_work: LongestWork | None = None
    """The `longest_work` of earlier orders. A fleet whose workers have time limits stores it."""
    devices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By resource, the addresses from which the workers get theirs. Fleets that give the same
    addresses share them as they would a budget."""
    ended_earlier: Sequence[Instance] = ()
    """Workers that ended before this controller saw them, each with its `ended_at`. They are only
    counted towards the pool's cost."""


class StopTerms(NamedTuple):
    """What a worker needs after its stop signal, on a platform that kills it on a timer."""

    grace: float = 0.0
    """The least time before SIGKILL. It may be infinite."""
    finishes_work: bool = False
    """The worker completes the task in hand, so nothing but the signal may disturb it."""
    is_only_seen_idle: bool = False
    """Nothing keeps the worker from taking a task, so its signal must follow its last poll soon."""


@dataclass(frozen=True, slots=True)
class Orders:
    """The state to reach. Repeating the same orders changes nothing."""

    decision: Decision
    size: int
    """How many workers should exist that are not stopping, once `stop` is carried out.

    A fleet starts workers to reach it, and withdraws requests that have not been met. It never
    removes a worker because of it.
    """
    needed: int = 0
    """`size` without the workers that are kept only in case more work comes."""
    stop: frozenset[str] = frozenset()
    """Drained workers. Each gets SIGTERM once, and all the time that it needs."""
    kill: frozenset[str] = frozenset()
    """Workers that are already stopping, and have run out of time."""
    held: frozenset[str] = frozenset()
    """Workers with holds. A fleet may ask others, such as a node drain, to spare them."""
    busy: frozenset[str] = frozenset()
    """The held workers whose work may keep them from answering a readiness probe."""
    draining: frozenset[str] = frozenset()
    causes: Mapping[str, DrainCause] = field(default_factory=dict)
    """Why each draining worker drains."""
    waiting_on: Mapping[str, Sequence[Hold]] = field(default_factory=dict)
    """The holds of each draining worker."""
    terms: Mapping[str, StopTerms] = field(default_factory=dict)
    """The terms for each worker in `stop`."""
    usual_terms: StopTerms = field(default_factory=StopTerms)
    """The terms for a new worker, should it be stopped as soon as it is drained."""
    recalled: frozenset[str] = frozenset()
    """The workers in `stop` that will go back to work. The published count must include them."""
    longest_work: LongestWork | None = None
    """Given once workers have time limits. The next controller gets it back in the view."""

    def draining_for(self, *causes: DrainCause) -> frozenset[str]:
        return frozenset(name for name, cause in self.causes.items() if cause in causes)


S_contra = TypeVar("S_contra", bound="BackendSettings", contravariant=True, default=Any)
"""A backend's own class of settings. It is never given another backend's."""


class Fleet(Protocol[S_contra]):
    """The workers of one group on one backend. `model/abilities.py` has what else it may offer."""

    @property
    def traits(self) -> Traits: ...

    def configure(self, settings: S_contra, template: Template) -> None:
        """Sets what is started from now on. Running workers are left alone."""

    def observe(self) -> FleetView:
        """Answers from memory. Whenever the answer would differ, the fleet calls `changed`.

        Only the group's loop may call it, because it hands over `new_exits` once.
        """

    async def apply(self, orders: Orders) -> None:
        """Carries out the orders. If it fails half-way, the loop observes and orders again."""

    async def release(self) -> None:
        """Deletes what was made for a removed group, which is empty unless externally owned."""


class Backend(Protocol[S_contra]):
    """A place where workers run. One object serves all the pools that use it."""

    async def start(self) -> None:
        """Finds the workers that an earlier controller left. It must not disturb them."""

    async def prepare(self, settings: S_contra) -> None:
        """Called before `attach`. Raises `EbbtideError` if these settings cannot work here."""

    def attach(
        self,
        group: GroupId,
        settings: S_contra,
        template: Template,
        changed: Callable[[], None],
    ) -> Fleet[S_contra]: ...

    async def identify(self, token: str) -> WorkerId | None:
        """The live worker that owns this credential."""

    async def close(self) -> None:
        """Lets go of the workers, which keep running."""


class Records(Protocol):
    """A plugin's own durable notes. A write has been committed when it returns."""

    def load(self) -> Awaitable[dict[str, Any]]: ...

    def save(self, records: Mapping[str, Any]) -> Awaitable[None]: ...

    def delete(self, keys: Iterable[str]) -> Awaitable[None]: ...


@dataclass(frozen=True, slots=True)
class BackendContext:
    clock: Clock
    records: Records
    directory: Path
    """The directory of the configuration file."""
    state_directory: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    """What a process on this machine needs in order to find the controller."""
    dry_run: bool = False
    """No orders will come, and nothing may be changed."""
    shared: Shared = field(default_factory=Shared)
    fence: Callable[[], None] = lambda: None
    """Raises `Deposed` unless this controller leads. The loop calls it before `apply` and
    `release`. A fleet calls it again before each change that it makes after a wait."""


class PoolOutline(NamedTuple):
    """The rest of a pool, as its backend may see it."""

    name: str
    settings: PoolSettings
    template: Template
    has_rules: bool = False
    stays_at_zero: bool = False
    """The pool may have workers, but only their own resource use could call for any."""
    adds_holds: bool = False
    """One of the pool's rules counts its workers' holds."""


class BackendSettings(Settings):
    """The keys of a pool that its backend owns."""

    needs: ClassVar[Extra | None] = None
    implementation: ClassVar[str] = ""
    """The `Backend` class, as "module:name". Checking a file does not import it."""
    on_this_machine: ClassVar[bool] = False
    """The workers run on this machine, so no controller elsewhere could take them over."""
    isolates_workers: ClassVar[bool] = False
    """A worker has none of the controller's rights, so a team's own code may run in it."""
    portable: ClassVar[frozenset[str]] = frozenset()
    """Keys that may stay in a pool on another backend, so that one file can run on both."""

    @classmethod
    def open(cls, context: BackendContext) -> Backend:
        backend: Backend = pkgutil.resolve_name(cls.implementation)(context)
        return backend

    def check(self, template: Template) -> None:
        """Raises `SettingError` if this backend could not start such a worker."""

    def of_workers(self) -> object:
        """As JSON, the settings that workers are started with. A change is an update."""
        return None

    def holds_every_worker(self) -> bool:
        """Whether these settings give each worker a hold for as long as it runs."""
        return False

    def check_budget(self) -> None:
        """Raises `SettingError` if the count could be set without the budget's say."""

    def within(self, pool: PoolOutline) -> Self:
        """These settings, with what they need of the pool's. Raises `SettingError` like `check`."""
        return self

    def identity(self) -> object:
        """What identifies the pool's workers. If it changes, the old pool is drained first."""
        return None
