"""The requests that a pool sends to its planner, and how the replies are worked out. Pure."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ebbtide.placement import Cluster, Descheduler, PlacementPlan, Scheduler, Size, Tenant, Worker

if TYPE_CHECKING:
    from ebbtide.placement.planner import Planner

TenantDemand = tuple[int, Mapping[str, str], int | None]
"""A tenant's vreplicas, node selector and partitions. A plain tuple is the quickest to pickle."""


class PlanRequest(NamedTuple):
    policies: tuple[Scheduler, Descheduler | None]
    cluster: Cluster
    workers: Sequence[Worker]
    """All of the pool's workers."""
    tenants: Mapping[str, TenantDemand | None]
    """The tenants that have changed, with None for a removed one."""
    starts: Mapping[str, Mapping[str, int]]
    """Layouts to take in place of the planner's own."""


class PlanReply(NamedTuple):
    plan: PlacementPlan
    layouts: Mapping[str, Mapping[str, int]]
    """The layout of each tenant that was asked about or has changed."""
    size: Size
    spreads_widely: bool


class PlannerSession:
    """Owns a planner, and the names of the workers of which it has been told."""

    def __init__(self) -> None:
        self._workers: set[str] = set()

    def plan(self, request: PlanRequest) -> PlanReply:
        planner, names = self._planner, {worker.name for worker in request.workers}
        planner.set_policy(*request.policies)
        for name in self._workers - names:
            planner.remove_worker(name)
        self._workers = names
        for worker in request.workers:
            planner.set_worker(worker)
        for name, demand in request.tenants.items():
            if demand:
                count, selector, most = demand
                tenant = Tenant(name=name, vreplicas=count, node_selector=selector, partitions=most)
                planner.set_tenant(tenant, request.starts.get(name))
            else:
                planner.remove_tenant(name)
        plan = planner.plan()
        asked = {name: planner.placed(name) if t else {} for name, t in request.tenants.items()}

        size = planner.workers_wanted(request.cluster)
        # Asking for fewer is enough: the loop waits for downscale_delay, then drains the top ones.
        if (compacted := planner.compacted(request.cluster)) < size.workers <= _span(request):
            size = Size(compacted, f"{size.reason}, and fewer workers would do")
        return PlanReply(plan, asked | dict(plan.changed), size, planner.spreads_widely)

    def explain(self, tenant: str) -> list[str]:
        return self._planner.explain(tenant)

    @cached_property
    def _planner(self) -> "Planner":
        from ebbtide.placement.planner import Planner  # NumPy is slow to import.

        return Planner()


def _span(request: PlanRequest) -> int:
    return max((worker.ordinal + 1 for worker in request.workers), default=0)
