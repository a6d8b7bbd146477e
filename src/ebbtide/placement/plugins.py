"""The built-in plugins, under Knative's names."""

from typing import TYPE_CHECKING, ClassVar

from ebbtide.model.units import PositiveCount
from ebbtide.placement.interface import Domain, Limits, Plugin, Role, Spread, TenantClass

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ebbtide.placement.table import WorkerTable


class PodFitsResources(Plugin):
    """A worker needs a free slot. The planner enforces this whether or not it is named."""

    roles = frozenset({Role.PREDICATE})


class NoMaxResourceCount(Plugin):
    roles = frozenset({Role.PREDICATE})
    safe_keys = "num_partitions"

    num_partitions: PositiveCount | None = None
    """The most workers that a tenant may be on, unless it has `partitions` of its own."""

    def limits(self) -> Limits:
        return Limits(workers=self.num_partitions)


class _Spreading(Plugin):
    over: ClassVar[Domain]
    safe_keys = "max_skew"

    max_skew: PositiveCount | None = None

    def spread(self) -> Spread:
        return Spread(self.over, self.max_skew)


class EvenPodSpread(_Spreading):
    roles = frozenset({Role.PREDICATE, Role.PRIORITY})
    over = Domain.WORKER

    def limits(self) -> Limits:
        return Limits(worker_skew=self.max_skew or 1)


class AvailabilityNodePriority(_Spreading):
    roles = frozenset({Role.PRIORITY})
    over = Domain.NODE


class AvailabilityZonePriority(_Spreading):
    roles = frozenset({Role.PRIORITY})
    over = Domain.ZONE
    safe_keys = "max_skew"

    max_skew: PositiveCount | None = 1


class LowestOrdinalPriority(Plugin):
    roles = frozenset({Role.PRIORITY})

    def cost(self, workers: "WorkerTable", tenants: TenantClass) -> "ArrayLike":
        return workers.ordinal


class RemoveWithEvenPodSpreadPriority(_Spreading):
    roles = frozenset({Role.REMOVAL_PRIORITY})
    over = Domain.WORKER


class RemoveWithAvailabilityNodePriority(_Spreading):
    roles = frozenset({Role.REMOVAL_PRIORITY})
    over = Domain.NODE


class RemoveWithAvailabilityZonePriority(_Spreading):
    roles = frozenset({Role.REMOVAL_PRIORITY})
    over = Domain.ZONE


class RemoveWithHighestOrdinalPriority(Plugin):
    roles = frozenset({Role.REMOVAL_PRIORITY})

    def cost(self, workers: "WorkerTable", tenants: TenantClass) -> "ArrayLike":
        return -workers.ordinal
