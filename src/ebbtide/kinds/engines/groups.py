"""Which group serves which profile."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Generic, TypeVar

from ebbtide.kinds.engines.holds import HoldTimes
from ebbtide.kinds.engines.lanes import DEFAULT_LANE, decode, encode
from ebbtide.kinds.engines.settings import EngineSettings, GroupSettings
from ebbtide.kinds.engines.starts import Starts
from ebbtide.model.decision import Demand
from ebbtide.model.kind import GroupSpec, KindContext, PoolSpec
from ebbtide.model.profile import InvalidProfile, Profile
from ebbtide.model.template import fingerprint
from ebbtide.model.worker import DEFAULT_GROUP, Worker, WorkerState

S = TypeVar("S", bound=EngineSettings)


class Groups(Generic[S]):
    """Owns the pool's groups, and the times of their workers' starts and holds.

    There is a group for the coordinator, one for each profile that the pool lists, and one for
    each other lane that is in use.
    """

    def __init__(self, context: KindContext, coordinator: str) -> None:
        self._context = context
        self._coordinator = coordinator
        self._in_use: set[str] = set()
        self._adopted: set[str] = set()
        self.starts = Starts({})
        self.hold_times = HoldTimes(context.clock)
        self.lanes: dict[str, str] = {}
        """The lane of each group of workers."""
        self.listed: dict[str, Profile] = {}
        """The profile of each lane that the pool has even while nothing uses it."""
        self.specs: dict[str, GroupSpec] = {}

    def restore(self, records: Mapping[str, Any]) -> None:
        self.starts = Starts(records.get("start_times", {}))
        self._in_use = set(records.get("lanes", ()))

    def configure(self, spec: PoolSpec[S]) -> None:
        self.settings = spec.settings
        self.written = dict(spec.profiles)
        """The file's profiles, of which some may have task requests alone."""
        self.default = self.settings.default_among(self.written, spec.template.profile)
        self.named: dict[str, Profile] = {}
        """The file's profiles as this pool's workers have them, without those that cannot fit."""
        for name, profile in self.written.items():
            with contextlib.suppress(InvalidProfile):
                self.named[name] = profile.resolve(self.default)
        self._build()

    @property
    def coordinator_may_run(self) -> bool:
        group = self._coordinator
        return group not in self._adopted or bool(self._context.workers(group))

    def demand(self, group: str, for_tasks: Callable[[str], Demand] | None) -> Demand | None:
        """`for_tasks` gives a group of workers its demand. Pass None until there is a report."""
        if group == self._coordinator:
            return Demand("tasks", 1, "programs must be able to connect")
        if group not in self.lanes:
            return None
        if for_tasks is None:
            replicas = None if self.coordinator_may_run else 0
            return Demand("tasks", replicas, f"the {self._coordinator} has not reported")
        return for_tasks(group)

    def profile(self, group: str) -> Profile:
        lane = self.lanes[group]
        return self.default if lane == DEFAULT_LANE else decode(lane)

    def name_of(self, lane: str) -> str:
        if lane == DEFAULT_LANE:
            return DEFAULT_GROUP
        # Equal profiles share a group. Prefer the name that has settings in the pool.
        for name in (*self.settings.profiles, *self.named):
            is_reserved = name in (DEFAULT_GROUP, self._coordinator)
            if not is_reserved and self.named.get(name) == decode(lane):
                return name
        return f"profile-{fingerprint(lane)[:6]}"

    def workers(self) -> list[Worker]:
        """Returns the workers without the coordinator, those of the default group first."""
        groups = [name for name in self._context.group_names() if name != self._coordinator]
        groups.sort(key=lambda group: group != DEFAULT_GROUP)
        return [worker for group in groups for worker in self._context.workers(group).values()]

    def observe(self, group: str, worker: Worker) -> None:
        if group != self._coordinator:
            now = self._context.clock.now()
            self.starts.see(group, worker.name, now, is_adopted=group not in self._adopted)
        if worker.state.has_ended:
            self.starts.end(group, worker.name, failed=worker.state is WorkerState.FAILED)
            self.hold_times.forget(worker.name)
            self.wake()  # A coordinator and its workers hold each other.

    def adopted(self, group: str) -> None:
        self._adopted.add(group)
        if group == self._coordinator:
            self.wake()

    def joined(self, workers: Collection[str]) -> None:
        if self.starts.joined(workers, self._context.clock.now()):
            self._context.records.save({"start_times": self.starts.samples})

    def follow(self, lanes: Iterable[str]) -> None:
        """Keeps a group for each unlisted profile, for as long as it has work or workers."""
        staffed = {
            lane
            for group, lane in self.lanes.items()
            if self._context.workers(group) or group not in self._adopted
        }
        if (in_use := {*lanes, *staffed} - {DEFAULT_LANE}) != self._in_use:
            before, self._in_use = self.specs, in_use
            self._build()
            self._context.records.save({"lanes": sorted(in_use)})
            for group in before.keys() ^ self.specs.keys():
                self._context.changed(group)

    def wake(self) -> None:
        for group in dict.fromkeys([*self.specs, *self._context.group_names()]):
            self._context.changed(group)

    def _build(self) -> None:
        named = [self.named[name] for name in self.settings.profiles if name != DEFAULT_GROUP]
        self.listed = {DEFAULT_LANE: self.default}
        self.listed |= {encode(profile): profile for profile in named if profile != self.default}
        self.lanes = {self.name_of(lane): lane for lane in (*self.listed, *sorted(self._in_use))}
        self.specs = {self._coordinator: self._coordinator_spec()}
        self.specs |= {group: self._worker_spec(group) for group in self.lanes}

    def _worker_spec(self, group: str) -> GroupSpec:
        settings, profile = self.settings, self.profile(group)
        role = "default" if group == DEFAULT_GROUP else "worker"
        changes = {
            "run": (*settings.program, role, encode(profile)),
            "image": settings.profiles.get(group, GroupSettings()).image or settings.image,
        }
        template = settings.template(profile).model_copy(update=changes)
        name = group if group != DEFAULT_GROUP and group in self.named else None
        return GroupSpec(template, settings.cap(group), profile_name=name)

    def _coordinator_spec(self) -> GroupSpec:
        settings = self.settings
        changes = {
            "run": (*settings.program, self._coordinator),
            "profile": self.named.get(settings.coordinator_profile or ""),
            "port": settings.port,
            "readiness_probe": None,
        }
        template = settings.template(None).model_copy(update=changes)
        return GroupSpec(template, supporting=True, profile_name=settings.coordinator_profile)
