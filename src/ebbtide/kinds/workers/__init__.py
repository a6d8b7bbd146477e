"""The `workers` kind: the rules alone decide, and the workers say when they are busy."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from ebbtide.kinds.workers.busy_probe import BusyProbe, BusyProbeSettings
from ebbtide.model.kind import (
    GroupSpec,
    Kind,
    KindContext,
    KindReport,
    KindSettings,
    PoolPhase,
    PoolSpec,
)
from ebbtide.model.probe import path_alone
from ebbtide.model.profile import Profile
from ebbtide.model.signal import HoldProbe
from ebbtide.model.template import Template
from ebbtide.model.worker import DEFAULT_GROUP, Hold, Worker


class WorkersSettings(KindSettings):
    gives_work: ClassVar[bool] = False
    worker_keys = f"{KindSettings.worker_keys} busy_probe"
    safe_keys = "busy_probe"

    busy_probe: Annotated[
        BusyProbeSettings | None,
        BeforeValidator(path_alone, json_schema_input_type=BusyProbeSettings | str | None),
    ] = None
    """An HTTP path, or a map. Asks a worker that declares no holds whether it is busy."""

    @classmethod
    def open(cls, context: KindContext) -> Kind:
        return Workers()

    def template(self, profile: Profile | None) -> Template:
        template = super().template(profile)
        if "stop_timeout" in self.model_fields_set:
            return template
        # These workers fetch their own work, so one without a hold is not known to be idle.
        return template.model_copy(update={"stop_timeout": None})

    def open_probes(self) -> Sequence[HoldProbe]:
        return [BusyProbe(self.busy_probe)] if self.busy_probe else []


class Workers:
    """Owns the pool's one group. Its demand comes from rules, and its holds from elsewhere."""

    def __init__(self) -> None:
        self._groups: dict[str, GroupSpec] = {}

    async def configure(self, spec: PoolSpec) -> None:
        self._groups = {DEFAULT_GROUP: GroupSpec(spec.template)}

    def groups(self) -> Mapping[str, GroupSpec]:
        return self._groups

    def demand(self, group: str, now: float) -> None:
        return None

    def observe(self, group: str, worker: Worker) -> None:
        """These workers fetch their own work, so there is none to give or withhold."""

    def adopted(self, group: str) -> None:
        """This kind keeps no state about workers."""

    def holds(self, group: str, worker: str) -> Sequence[Hold]:
        return ()

    def report(self) -> KindReport:
        return KindReport()

    def expect(self, phase: PoolPhase) -> None:
        """No work waits here."""

    async def close(self) -> None:
        """Nothing is open."""
