"""Why a stage has no executor. Spark itself only says that no resources have been accepted."""

from collections.abc import Collection

from ebbtide.kinds.engines.groups import Groups
from ebbtide.kinds.engines.starts import OBSTACLE_TIMEOUT
from ebbtide.kinds.spark.plan import Plan
from ebbtide.kinds.spark.settings import SparkSettings
from ebbtide.model.kind import KindContext

STALL_TIMEOUT = 60.0
"""How long a stage may wait for a place before that is a problem."""


class Stalls:
    """Owns the time since which each group has had work and no executor."""

    def __init__(self, context: KindContext, groups: Groups[SparkSettings]) -> None:
        self._context = context
        self._groups = groups
        self._since: dict[str, float] = {}
        self.problems: list[str] = []

    def review(self, plan: Plan, registered: Collection[str], now: float) -> None:
        census = plan.census
        stalled = {n.group for n in census.needs if n.for_tasks and not census.executors_for(n)}
        self._since = {group: self._since.get(group, now) for group in sorted(stalled)}
        self.problems = [
            f"a stage waits for a worker of group {group}, for {self._groups.profile(group)}: {why}"
            for group, since in self._since.items()
            if (why := self._cause(plan, registered, group, now - since))
        ]

    def _cause(
        self, plan: Plan, registered: Collection[str], group: str, waited: float
    ) -> str | None:
        settings = self._groups.settings
        if settings.cap(group) == 0:
            return "its max_replicas is 0"
        if waited >= OBSTACLE_TIMEOUT and (obstacle := self._context.obstacle(group)):
            return obstacle
        census = plan.census
        free = [
            w for w in census.staying(group) if not census.is_blocked(w) and census.occupancy(w) < 1
        ]
        if waited < STALL_TIMEOUT or any(worker.name in registered for worker in free):
            return None
        if free:
            return f"{free[0].name} has yet to join the master; see its log if that lasts"
        if settings.max_replicas == 1 and any(need.keeps_data for need in census.needs):
            return "the pool's only worker has to keep data; raise max_replicas to 2"
        return "other work has all the places that the limits, a pause or the budget allow"
