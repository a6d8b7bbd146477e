"""A shards pool's keys."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ebbtide.kinds.shards.tenant import MAX_VREPLICAS, TenantSettings
from ebbtide.kube.names import Namespace, ObjectName
from ebbtide.model.decision import Demand
from ebbtide.model.kind import KindSettings
from ebbtide.model.profile import Profile
from ebbtide.model.reading import Reading, Unavailable
from ebbtide.model.settings import Frozen, FrozenDict, SettingError, Settings
from ebbtide.model.signal import SignalRule
from ebbtide.model.template import Shape, Template
from ebbtide.model.units import Label, Name, Period, PositiveCount
from ebbtide.placement import Descheduler, Scheduler
from ebbtide.support.text import plural


class ConfigMap(Settings):
    name: ObjectName
    namespace: Namespace | None = None
    """The ConfigMap's namespace. By default the pool's."""


def _name_alone(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


_ConfigMap = Annotated[
    ConfigMap | None, BeforeValidator(_name_alone, json_schema_input_type=ConfigMap | str | None)
]


class ShardsSettings(KindSettings):
    plugin: ClassVar[str | None] = "ebbtide.kinds.shards.plugin:ShardsPlugin"
    measures: ClassVar[tuple[str, ...]] = ("vreplicas",)
    safe_keys = "capacity scheduler descheduler scale_step handoff lease tenants"

    capacity: PositiveCount
    """The vreplicas that one worker can have."""
    scheduler: Scheduler = "spread"
    """Where vreplicas go: spread, pack, or a map of predicates and priorities."""
    descheduler: Descheduler | None = None
    """Which vreplicas a shrinking tenant gives up. By default to suit the scheduler."""
    scheduler_config_map: _ConfigMap = None
    """A ConfigMap in Knative's format, read live, that takes the place of `scheduler`."""
    descheduler_config_map: _ConfigMap = None
    """A ConfigMap in Knative's format, read live, that takes the place of `descheduler`."""
    scale_step: PositiveCount | None = None
    """The pool's size is a multiple of this. By default the zones or nodes that it spreads over."""
    handoff: Literal["overlap", "exclusive"] = "overlap"
    """Whether a vreplica's new owner starts before the old one stops, or only after."""
    lease: Annotated[Period, Field(ge=3)] = 30.0
    """A worker that has been silent for this long loses its vreplicas."""
    zones: Annotated[tuple[Name, ...], Field(max_length=50)] = ()
    """Pretend zones, given in turn by ordinal, on a backend that has no nodes."""
    tenants: Frozen[Label, TenantSettings] = FrozenDict()
    """Tenants by name, besides those from the API."""

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if sum(tenant.most for tenant in self.tenants.values()) > MAX_VREPLICAS:
            raise SettingError(
                f"may want more than {MAX_VREPLICAS} vreplicas; split the pool", "tenants"
            )
        return self

    def inner_rules(self) -> Mapping[str, Sequence[SignalRule]]:
        return {name: tenant.signals for name, tenant in self.tenants.items()}

    def template(self, profile: Profile | None) -> Template:
        update = {"shape": Shape.ORDINAL, "spread": True, "leased": True}
        return super().template(profile).model_copy(update=update)

    def planned_demand(self, readings: Mapping[str, Reading], profile: Profile | None) -> Demand:
        if isinstance(more := readings["vreplicas"], Unavailable):
            return Demand("vreplicas", None, "the number of vreplicas is unavailable")
        total = math.ceil(more.value) + sum(each.vreplicas for each in self.tenants.values())
        step = self.scale_step or (len(set(self.zones)) if self.scheduler != "pack" else 0) or 1
        workers = math.ceil(total / (self.capacity * step)) * step
        return Demand("vreplicas", workers, f"the tenants want {plural(total, 'vreplica')}")
