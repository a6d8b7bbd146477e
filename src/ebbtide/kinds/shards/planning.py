"""The planner, kept off the event loop."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ebbtide.model.clock import Clock
from ebbtide.placement import Cluster, Descheduler, PlacementPlan, Scheduler, Size, Tenant, Worker
from ebbtide.support.text import plural

if TYPE_CHECKING:
    from ebbtide.placement.planner import Planner


class Question(NamedTuple):
    policies: tuple[Scheduler, Descheduler | None]
    cluster: Cluster
    workers: Sequence[Worker]
    """All of the pool's workers."""
    tenants: Mapping[str, Tenant | None]
    """The tenants that have changed, with None for a removed one."""
    starts: Mapping[str, Mapping[str, int]]
    """Layouts to take in place of the planner's own."""


class Answer(NamedTuple):
    plan: PlacementPlan
    layouts: Mapping[str, Mapping[str, int]]
    """The layout of each tenant that was asked about or has changed."""
    size: Size
    spreads_widely: bool


class Planning:
    """Owns the planner, and the lock that lets one call use it at a time."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._turn = asyncio.Lock()
        self._workers: set[str] = set()

    async def answer(self, question: Question) -> Answer:
        async with self._turn:
            return await self._clock.offload(lambda: self._answer(question))

    async def explain(self, tenant: str) -> list[str]:
        async with self._turn:
            return await self._clock.offload(lambda: self._planner.explain(tenant))

    @cached_property
    def _planner(self) -> "Planner":
        from ebbtide.placement.planner import Planner  # NumPy is slow to import.

        return Planner()

    def _answer(self, question: Question) -> Answer:
        planner, names = self._planner, {worker.name for worker in question.workers}
        planner.set_policy(*question.policies)
        for name in self._workers - names:
            planner.remove_worker(name)
        self._workers = names
        for worker in question.workers:
            planner.set_worker(worker)
        for name, tenant in question.tenants.items():
            if tenant:
                planner.set_tenant(tenant, question.starts.get(name))
            else:
                planner.remove_tenant(name)
        plan = planner.plan()
        asked = {name: planner.placed(name) if t else {} for name, t in question.tenants.items()}

        size = planner.workers_wanted(question.cluster)
        # The loop's downscale_delay is the quiet period, and its drain empties the top.
        if (compacted := planner.compacted(question.cluster)) < size.workers <= _span(question):
            size = Size(compacted, f"{size.reason}, and {plural(compacted, 'worker')} would do")
        return Answer(plan, asked | dict(plan.changed), size, planner.spreads_widely)


def _span(question: Question) -> int:
    return max((worker.ordinal + 1 for worker in question.workers), default=0)
