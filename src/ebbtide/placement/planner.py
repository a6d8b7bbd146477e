"""The long-lived planner. This is the module that imports NumPy."""

from collections.abc import Mapping

from ebbtide.model.errors import NotFound, NotReady
from ebbtide.placement import criteria, reasons, sizing
from ebbtide.placement.engine import Engine
from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import TenantState
from ebbtide.placement.policy import Descheduler, Scheduler
from ebbtide.placement.values import Cluster, Pending, PlacementPlan, Size, Tenant, Worker
from ebbtide.support.text import quoted


class Planner:
    """Keeps the target layout of one pool. Use it from one thread at a time.

    The setters only take note, in any order, and repeating one costs nothing. `plan` acts on the
    net change. The other methods describe the last plan, and change nothing. A worker's labels are
    not copied, so give it new ones instead of altering them.
    """

    def __init__(
        self, scheduler: Scheduler = "spread", descheduler: Descheduler | None = None
    ) -> None:
        self._policy = scheduler, descheduler
        self._engine = Engine(*self._criteria())
        self._policy_changed = False
        self._is_midway = False
        self._workers: dict[str, Worker | None] = {}
        self._tenants: dict[str, Tenant | None] = {}
        self._starts: dict[str, Mapping[str, int]] = {}
        self._emptied: dict[str, Mapping[str, int]] = {}
        self._pending: Mapping[str, Pending] = {}

    def set_policy(self, scheduler: Scheduler, descheduler: Descheduler | None = None) -> None:
        """What is placed stays, unless the new policy forbids it or bounds its skew."""
        self._policy_changed |= self._policy != (scheduler, descheduler)
        self._policy = scheduler, descheduler

    def set_worker(self, worker: Worker) -> None:
        self._workers[worker.name] = worker

    def remove_worker(self, name: str) -> None:
        """Does nothing if the worker is already gone."""
        self._workers[name] = None

    def set_tenant(self, tenant: Tenant, placed: Mapping[str, int] | None = None) -> None:
        """`placed` replaces the planner's own record, as after a restart. It may be stale."""
        if placed is not None:
            if min(placed.values(), default=0) < 0:
                raise ValueError(f"tenant {tenant.name!r} has a negative count on a worker")
            self._starts[tenant.name] = dict(placed)
        self._tenants[tenant.name] = tenant

    def remove_tenant(self, name: str) -> None:
        """Does nothing if the tenant is already gone."""
        self._tenants[name] = None
        self._starts.pop(name, None)

    def plan(self) -> PlacementPlan:
        """Raises `EbbtideError` if a plugin fails. Nothing is lost, and it can be called again."""
        engine, layout = self._engine, self._engine.layout
        self._is_midway |= self._take_policy() | self._take_workers() | self._take_tenants()
        if not self._is_midway:
            return PlacementPlan({}, self._pending, 0)
        shares, moves = engine.run()
        changed, self._emptied, self._is_midway = self._emptied, {}, False
        for share in shares:
            changed[share.name] = layout.by_name(share)
        self._pending = reasons.pending(layout, map(layout.shares.__getitem__, engine.short))
        return PlacementPlan(changed, self._pending, moves)

    @property
    def spreads_widely(self) -> bool:
        """Whether the policy spreads tenants over zones or nodes."""
        return self._engine.pool.adding.scales_by in (Domain.ZONE, Domain.NODE)

    def placed(self, tenant: str) -> dict[str, int]:
        """The tenant's vreplicas on each worker."""
        return self._engine.layout.by_name(self._share(tenant))

    def explain(self, tenant: str) -> list[str]:
        return reasons.explain(self._settled().layout, self._share(tenant))

    def workers_wanted(self, cluster: Cluster) -> Size:
        """The size to ask for: above the highest ordinal, unless no tenant wants anything."""
        return sizing.workers_wanted(self._settled(), cluster)

    def compacted(self, cluster: Cluster, at_least: int = 0) -> int:
        """The size to which the pool can shrink, or else its present one.

        Emptying every ordinal from there up, in one plan, leaves no more pending, no bound on skew
        more broken, and no call for workers. It costs a copy and a plan for each size it tries.
        """
        return sizing.compacted(self._settled(), cluster, at_least)

    def _settled(self) -> Engine:
        if self._is_midway:
            raise NotReady("the last plan failed, so there is no layout")
        return self._engine

    def _share(self, name: str) -> TenantState:
        if name not in (shares := self._engine.layout.shares):
            raise NotFound(f"no tenant named {quoted(name)} has been planned")
        return shares[name]

    def _criteria(self) -> tuple[criteria.Criteria, criteria.Criteria]:
        adding = criteria.scheduling(self._policy[0])
        return adding, criteria.descheduling(self._policy[1], adding)

    def _take_policy(self) -> bool:
        if changed := self._policy_changed:
            self._engine.set_criteria(*self._criteria())
            self._policy_changed = False
        return changed

    def _take_workers(self) -> bool:
        engine, pool, changed = self._engine, self._engine.pool, False
        for name, worker in self._workers.items():
            if worker == (pool.workers[pool.index[name]] if name in pool.index else None):
                continue
            changed = True
            if worker:
                engine.set_worker(worker)
            else:
                engine.remove_worker(name)
        self._workers = {}
        return changed

    def _take_tenants(self) -> bool:
        engine, changed = self._engine, False
        for name, tenant in self._tenants.items():
            share, start = engine.layout.shares.get(name), self._starts.get(name)
            if tenant and (start is not None or not share or not share.matches(tenant)):
                engine.set_tenant(tenant, start)
                changed = True
            elif share and not tenant:
                self._emptied[name] = {}
                engine.remove_tenant(name)
                changed = True
        self._tenants, self._starts = {}, {}
        return changed
