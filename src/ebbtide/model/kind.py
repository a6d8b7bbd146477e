"""The `Kind` protocol: a pool's demand and holds, knowing nothing of where its workers run.

A kind registers its `KindSettings` class in the entry point group `ebbtide.kinds`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self

from typing_extensions import TypeVar

from ebbtide.model.backend import BackendSettings, PoolOutline
from ebbtide.model.clock import Clock
from ebbtide.model.cron import CronRule
from ebbtide.model.decision import Demand
from ebbtide.model.history import Journal
from ebbtide.model.plugins import Extra, Registry
from ebbtide.model.pool import PoolSettings
from ebbtide.model.problem import StatusProblem
from ebbtide.model.profile import NamedProfile, Profile
from ebbtide.model.reading import Reading
from ebbtide.model.shared import Shared
from ebbtide.model.signal import HoldProbe, Rule, SignalRule
from ebbtide.model.template import Template, fingerprint
from ebbtide.model.worker import DEFAULT_GROUP, DrainCause, Hold, Worker
from ebbtide.support.secrets import Redactor


@dataclass(frozen=True, slots=True)
class GroupSpec:
    template: Template
    max_replicas: int | None = None
    """The group's own cap, within the pool's."""
    supporting: bool = False
    """The group is one process that serves the workers, such as a scheduler. It is no worker,
    and no limit or pause of the pool applies to it."""
    profile_name: str | None = None
    """The file's profile that the workers have, where the pool's own `profile` does not say."""
    project: str = ""
    """The project that has the group to itself, and so pays for its idle time too."""


class PoolPhase(Enum):
    RUNNING = auto()
    STOPPING = auto()
    """The pool stops with the controller, and the next controller starts it again."""
    REMOVED = auto()


class Kind(Protocol):
    """A pool's own view of its work. Whatever the loop asks is answered from memory."""

    async def configure(self, spec: "PoolSpec[Any]") -> None:
        """Called before anything else, and again when the pool's settings change."""

    def groups(self) -> Mapping[str, GroupSpec]:
        """The groups that should exist. One that is no longer listed is drained."""

    def demand(self, group: str, now: float) -> Demand | None:
        """None if the rules alone decide."""

    def observe(self, group: str, worker: Worker) -> None:
        """A worker has changed state. From this call on, only a ready one may get new work.

        `KindContext.workers` already shows the change, and `holds` is not called before this.
        """

    def adopted(self, group: str) -> None:
        """Every worker that the group has at present has been observed."""

    def holds(self, group: str, worker: str) -> Sequence[Hold]:
        """The work that the kind has given to this worker."""

    def report(self) -> "KindReport":
        """The kind's details and problems, for `status`."""

    def expect(self, phase: PoolPhase) -> None:
        """Tells the kind its pool's phase, so that no work waits for a pool that is ending."""

    async def close(self) -> None: ...


class KindReport(NamedTuple):
    details: Mapping[str, str | float | None] = {}
    problems: Sequence[StatusProblem] = ()


class Occupancy(NamedTuple):
    """What the probes and a worker's own holds show of its work."""

    tasks: int | None = None
    """How many tasks the worker is known to have. None if nothing would show any."""
    is_found: bool | None = None
    """Whether a probe has found the worker, at work or idle. None if no probe looks for it."""


class Subscribed(Protocol):
    rule: SignalRule
    reading: Reading


class Sources(Protocol):
    """The controller's readers, for a kind whose work has rules of its own."""

    def subscribe_all(
        self,
        pool: str,
        rules: Sequence[SignalRule],
        changed: Callable[[], None],
        maximum: int,
        *,
        team: str | None,
    ) -> Sequence[Subscribed]:
        """`maximum` is the highest count that the rules could ever bring about.

        The rules read the events of `team`, which must be the pool's own.
        """

    async def unsubscribe(self, subscription: Any) -> None: ...


@dataclass(frozen=True, slots=True)
class KindContext:
    clock: Clock
    records: Journal
    changed: Callable[[str], None]
    """Wakes the loop for a group that is new or gone, or whose demand or holds have changed."""
    workers: Callable[[str], Mapping[str, Worker]] = lambda group: {}
    """A group's workers by name, as they are now. Those that have ended are left out."""
    group_names: Callable[[], Collection[str]] = tuple
    """The groups that exist, including those that are no longer listed and still drain."""
    shared: Shared = field(default_factory=Shared)
    obstacle: Callable[[str], str | None] = lambda group: None
    """Why the backend refuses a group's orders, or its workers keep failing."""
    sources: Sources | None = None
    redact: Redactor = field(default_factory=Redactor)
    replace: Callable[[str, str, DrainCause], None] = lambda group, worker, cause: None
    """Drains a worker, so that a new one takes its place."""
    may_grow: Callable[[], bool] = lambda: True
    """The pool is not paused, and is below its present maximum. The budget may still refuse."""
    is_cut_off: Callable[[str], bool] = lambda group: False
    """The backend is out of reach. Workers may then be refused, so their silence means nothing."""
    occupancy: Callable[[str, Worker], Occupancy] = lambda group, worker: Occupancy()
    owner: Callable[[str, str, int], str | None] = lambda group, host, pid: None
    """The group's worker that has the process with this host name and pid, if that is known."""
    fence: Callable[[], None] = lambda: None
    """Raises `Deposed` if another controller may be leading by now."""


QUEUED = "queued"
"""For `planned_demand`, the name of the sum of the readings of a pool's `queue_rules`."""


class KindSettings(PoolSettings):
    """A pool's keys: the common ones, and those that its kind adds."""

    plugin: ClassVar[str | None] = None
    """A subclass of `api.plugin.KindPlugin`, as MODULE:CLASS. Checking a file never imports it."""
    needs: ClassVar[Extra | None] = None
    measures: ClassVar[tuple[str, ...]] = ()
    """The names of the figures from which `planned_demand` works."""
    chooses_profiles: ClassVar[bool] = False
    """Whether the kind's work may name any of the file's profiles."""
    runs_submitted_code: ClassVar[bool] = False
    """Whether workers run what a team sends them, so that they cannot pass to another team."""
    gives_work: ClassVar[bool] = True
    """Whether the workers get their work from the kind, which therefore knows their holds."""
    worker_keys: ClassVar[str] = (
        "run image env workdir port profile readiness_probe stop_signal finishes_on_sigterm"
    )
    """The keys that describe the worker's program, with spaces between them. A rollback takes
    these back, and leaves the others as they are written."""

    @classmethod
    def open(cls, context: KindContext) -> Kind:
        """Makes the `Kind` of one pool, for a kind that has no `plugin`."""
        raise NotImplementedError(f"{cls.__name__} must define open(), or name a plugin")

    def check(self, rules: Sequence[Rule]) -> None:
        """Raises `SettingError` for a rule that would have no effect."""

    def check_profiles(self, names: Collection[str]) -> None:
        """Raises `SettingError` if the pool names a profile that is not among the file's."""

    def group_images(self) -> Mapping[str, str]:
        """By group, the images that take the place of the pool's. They are part of its version."""
        return {}

    def with_group_images(self, images: Mapping[str, str]) -> Self:
        return self

    def retention(self) -> float:
        """How long the pool keeps results that are stored outside its own records."""
        return 0.0

    def inner_rules(self) -> Mapping[str, Sequence[SignalRule]]:
        """By name, the rules of the pool's parts, which the kind reads through `Sources`."""
        return {}

    def queue_rules(self, rules: Sequence[Rule]) -> Sequence[SignalRule]:
        """The rules that need no target, since the kind follows them as `FollowsQueues`."""
        return ()

    def ports(self) -> Mapping[str, int]:
        """By key, the ports that the pool opens in the controller or in its proxies."""
        return {}

    def planned_demand(
        self, readings: Mapping[str, Reading], profile: Profile | None
    ) -> Demand | None:
        """The demand of the default group, offline."""
        return None

    def open_probes(self) -> Sequence[HoldProbe]:
        """Ways to find the holds that the kind does not know of itself."""
        return ()

    def template(self, profile: Profile | None) -> Template:
        """The default group's worker."""
        return Template(
            run=self.run,
            image=self.image,
            env=self.env,
            workdir=self.workdir,
            port=self.port,
            profile=profile,
            readiness_probe=self.readiness_probe,
            stop_signal=self.stop_signal,
            stop_timeout=self.stop_timeout,
        )


NO_HOLD_SOURCE = (
    "no source of holds, so a worker may be stopped in the middle of a task unless it calls "
    "hold(); 'busy_probe' and 'finishes_on_sigterm' are the other ways to protect its work"
)
"""What a pool without `has_hold_source` is said to have."""

KINDS = Registry("ebbtide.kinds", KindSettings)
S_co = TypeVar("S_co", bound=KindSettings, default=KindSettings, covariant=True)


@dataclass(frozen=True, slots=True)
class PoolSpec(Generic[S_co]):
    """A pool as the file describes it, checked and complete."""

    name: str
    kind: str
    backend: str
    settings: S_co
    backend_settings: BackendSettings
    template: Template
    rules: tuple[SignalRule, ...] = ()
    schedules: tuple[CronRule, ...] = ()
    profiles: Mapping[str, Profile] = field(default_factory=dict, hash=False)
    """All of the file's profiles, for a kind that chooses among them."""
    priced: Mapping[str, NamedProfile] = field(default_factory=dict, hash=False)
    """The profiles that have a price, of those that the pool's workers could have."""
    source: str = field(default="", compare=False)
    """A file with this pool alone, its variables not filled in.

    This is stored, so that a pool which leaves the file while no controller runs can still be
    drained by its own probes and timeouts.
    """
    namespace: str | None = None
    """For a `Pool` resource, the namespace to which it is confined. None for a pool of the file."""
    secrets: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The secret values that are written in a resource. The file has its own, for all its pools."""

    @property
    def team(self) -> str | None:
        return self.settings.team

    def price_of(self, group: GroupSpec) -> float | None:
        """What one of the group's workers costs for an hour."""
        profile, name, own = group.template.profile, group.profile_name or "", self.settings
        if group.supporting:  # The pool's price is that of its workers, and this process is none.
            return self.priced[name].price if name in self.priced else None
        if own.price is not None and name in ("", own.profile):
            return own.price
        if not name and profile == self.template.profile:
            name = own.profile or ""
        if name in self.priced:
            return self.priced[name].price
        # A profile that has only task requests runs on the workers of a default one.
        defaults = (self.priced.get(each or "") for each in (own.profile, DEFAULT_GROUP))
        alike = (
            each for each in defaults if each and profile and each.executor == profile.executor
        )
        return own.price if own.price is not None else next((each.price for each in alike), None)

    @property
    def queue_rules(self) -> Sequence[SignalRule]:
        return self.settings.queue_rules(self.rules)

    def open_probes(self, of_rule: Callable[[SignalRule], HoldProbe | None]) -> list[HoldProbe]:
        direct = (of_rule(rule) for rule in self.rules if not rule.infers_holds)
        probes = [*self.settings.open_probes(), *filter(None, direct)]
        if probes or self.settings.gives_work:
            return probes
        return [*filter(None, (of_rule(rule) for rule in self.rules if rule.infers_holds))]

    @property
    def extras(self) -> list[Extra]:
        """The optional libraries that the pool's kind, backend and rules need."""
        needs = self.settings.needs, self.backend_settings.needs, *(r.needs for r in self.rules)
        return [extra for extra in needs if extra]

    @property
    def highest_maximum(self) -> int:
        """The largest `max_replicas` of the pool and of its cron rules."""
        return max([self.settings.max_replicas, *(r.max_replicas or 0 for r in self.schedules)])

    @property
    def has_hold_source(self) -> bool:
        """Whether the pool's work is protected even if its workers declare no holds."""
        settings = self.settings
        if settings.gives_work or settings.finishes_on_sigterm:
            return True
        probes = self.open_probes(lambda rule: rule.open_probe())
        return bool(probes) or self.backend_settings.holds_every_worker()

    @property
    def version(self) -> str:
        """A fingerprint of what the pool's workers are started with."""
        images = self.settings.group_images()
        return fingerprint([self.template.revision, self.backend_settings.of_workers(), images])

    def with_workers_of(self, good: Self) -> Self:
        """The pool with an earlier version's workers, and with the rules that find their holds."""
        keys = {key: getattr(good.settings, key) for key in self.settings.worker_keys.split()}
        changes = {key: old for key, old in keys.items() if old != getattr(self.settings, key)}
        settings = self.settings.model_copy(update=changes)
        settings = settings.with_group_images(good.settings.group_images())
        template = good.template.model_copy(update={"stop_timeout": self.template.stop_timeout})
        # A rule that was read for `target_wait` has no target, so it is of no use without that.
        unread = [rule for rule in good.queue_rules if not self.settings.queue_rules([rule])]
        probing = {r.name: r for r in good.rules if r.open_probe() and r not in unread}
        rules = tuple(({rule.name: rule for rule in self.rules} | probing).values())
        outline = PoolOutline(self.name, settings, template, bool(rules or self.schedules))
        return replace(
            self,
            settings=settings,
            template=template,
            backend_settings=good.backend_settings.within(outline),
            rules=rules,
            priced={**good.priced, **self.priced},
            secrets=self.secrets | good.secrets,
        )

    @property
    def identity(self) -> object:
        """Two specs for which this differs cannot share workers."""
        team = self.team if self.settings.runs_submitted_code else None
        place = self.backend, self.backend_settings.identity(), self.namespace
        return self.kind, place, self.template.shape, team
