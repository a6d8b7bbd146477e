"""The planner, kept off the event loop, and for a large pool out of the controller's process.

If the planner's process dies, its replacement is told where every vreplica is, so none moves.
"""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from ebbtide.kinds.shards.plan_requests import PlannerSession, PlanReply, PlanRequest
from ebbtide.kinds.shards.planner_process import PlannerLost, PlannerProcess
from ebbtide.model.clock import Clock

T = TypeVar("T")

LARGE_POOL = 2000
"""Above this many vreplicas, a thread that plans would slow the event loop for too long."""


class Planning:
    """Owns the planner, and the lock that lets one call use it at a time."""

    def __init__(self, clock: Clock, plan_again: Callable[[], None]) -> None:
        self._clock = clock
        self._plan_again = plan_again
        self._lock = asyncio.Lock()
        self._planner: PlannerSession | PlannerProcess | None = None

    async def prepare(self, vreplicas: int) -> bool:
        """Returns whether the planner is a new one, which must be told of every tenant."""
        is_large = vreplicas > LARGE_POOL
        if self._planner and (isinstance(self._planner, PlannerProcess) or not is_large):
            return False
        async with self._lock:
            self._planner = PlannerProcess() if is_large else PlannerSession()
        return True

    async def plan(self, request: PlanRequest) -> PlanReply:
        return await self._call(lambda planner: planner.plan(request))

    async def explain(self, tenant: str) -> list[str]:
        try:
            return await self._call(lambda planner: planner.explain(tenant))
        except PlannerLost:
            self._plan_again()
            raise

    async def close(self) -> None:
        planner, self._planner = self._planner, None
        if isinstance(planner, PlannerProcess):
            await self._clock.offload(planner.close)

    async def _call(self, call: Callable[[PlannerSession | PlannerProcess], T]) -> T:
        async with self._lock:
            planner = self._planner or PlannerSession()
            try:
                return await self._clock.offload(lambda: call(planner))
            except PlannerLost:
                await self.close()
                raise
