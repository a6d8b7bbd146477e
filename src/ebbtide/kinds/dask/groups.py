"""Which group serves which profile."""

from collections.abc import Iterable

from ebbtide.kinds.dask.messages import DEFAULT_LANE, decode, encode
from ebbtide.kinds.dask.settings import PROGRAM, SCHEDULER_GROUP, DaskSettings, GroupSettings
from ebbtide.model.kind import GroupSpec, PoolSpec
from ebbtide.model.profile import Profile
from ebbtide.model.template import fingerprint
from ebbtide.model.worker import DEFAULT_GROUP

_RESERVED = (DEFAULT_GROUP, SCHEDULER_GROUP)


class Groups:
    """Owns the pool's groups: those in the file, and one for each other lane that is in use."""

    def __init__(self, spec: PoolSpec[DaskSettings], in_use: Iterable[str]) -> None:
        self.settings = spec.settings
        self.named = dict(spec.profiles)
        self.default = spec.template.profile or self.named.get(DEFAULT_GROUP) or Profile()
        # Build a new template, since a copy of `spec.template` would keep its cached revision.
        self._template = self.settings.template(None)

        listed = [self.named[name] for name in self.settings.profiles if name != DEFAULT_GROUP]
        lanes = [encode(profile) for profile in listed if profile != self.default]
        self.lanes = {self._name(lane): lane for lane in (DEFAULT_LANE, *lanes, *sorted(in_use))}
        """The lane of each group."""
        self.specs = {SCHEDULER_GROUP: self._scheduler()}
        self.specs |= {group: self._workers(group) for group in self.lanes}

    def profile(self, group: str) -> Profile:
        lane = self.lanes[group]
        return self.default if lane == DEFAULT_LANE else decode(lane)

    def _name(self, lane: str) -> str:
        if lane == DEFAULT_LANE:
            return DEFAULT_GROUP
        # Equal profiles share a group. Prefer the name that has settings in the pool.
        for name in (*self.settings.profiles, *self.named):
            if name not in _RESERVED and self.named.get(name) == decode(lane):
                return name
        return f"profile-{fingerprint(lane)[:6]}"

    def _workers(self, group: str) -> GroupSpec:
        profile = self.profile(group)
        role = "default" if group == DEFAULT_GROUP else "worker"
        own = self.settings.profiles.get(group, GroupSettings())
        changes = {
            "run": (*PROGRAM, role, encode(profile)),
            "profile": profile,
            "image": own.image or self._template.image,
        }
        return GroupSpec(self._template.model_copy(update=changes), self.settings.cap(group))

    def _scheduler(self) -> GroupSpec:
        changes = {
            "run": (*PROGRAM, "scheduler"),
            "profile": self.named.get(self.settings.scheduler_profile or ""),
            "port": self.settings.port,
            "readiness_probe": None,
        }
        return GroupSpec(self._template.model_copy(update=changes), supporting=True)
