"""Pure: each group's demand, and each worker's holds and whether it should be open."""

from collections.abc import Callable, Collection
from fractions import Fraction
from typing import NamedTuple

from ebbtide.kinds.engines.holds import Reason
from ebbtide.kinds.spark.census import Census, Need, SparkWorker
from ebbtide.kinds.spark.closing import Closing
from ebbtide.kinds.spark.messages import DEFAULT_PROFILE
from ebbtide.model.decision import Demand
from ebbtide.model.worker import DEFAULT_GROUP
from ebbtide.support.text import duration, plural


class Plan(NamedTuple):
    census: Census
    closing: Closing
    start_time: Callable[[str], float]

    def demand(self, group: str) -> Demand:
        census, lead = self.census, self.start_time(group)
        needs, staying = [n for n in census.needs if n.group == group], census.staying(group)
        for_tasks = census.workers_for(group, lambda need: need.for_tasks)
        now = census.workers_needed(group)
        due = census.workers_for(group, lambda need: _within(need, lead))
        # A forecast jumps as tasks finish. Without slack, a worker would start, stop and start.
        kept = min(len(staying), census.workers_for(group, lambda need: _within(need, 2 * lead)))
        blocked = len(self._in_the_way(group))
        executors = plural(sum(need.for_tasks for need in needs), "executor")
        claims = [
            (for_tasks, f"its programs' stages can use {executors}"),
            (now, "its programs must keep executors, for their tasks or their data"),
            (now + blocked, f"other executors are in the way on {plural(blocked, 'worker')}"),
            (max(due, kept), f"a stage is due within a worker's start time of {duration(lead)}"),
        ]
        replicas, reason = max(claims, key=lambda claim: claim[0])
        # Work that can run now goes before a next stage, or before a new place for data.
        for_data = census.workers_for(group, lambda need: need.missing * (not need.for_tasks))
        firm = max(now + blocked - for_data, min(now, len(staying)))
        return Demand("tasks", replicas, reason, optional=max(0, replicas - firm))

    def holds(self, worker: SparkWorker) -> dict[str, Reason]:
        executors = self.census.on_worker[worker.name]
        uses = [executor.use for executor in executors if executor.use]
        is_wanted = any(each.is_wanted and each.is_at_home for each in executors)
        found = {}
        if tasks := sum(use.tasks for use in uses):
            found["tasks"] = Reason(f"{tasks} running")
        if size := sum(each.process.shuffle_bytes for each in executors):
            is_read = any(map(self.closing.is_being_read, executors))
            found["shuffle"] = Reason(plural(size, "byte"), movable=not (is_wanted or is_read))
        if blocks := sum(use.cached_blocks for use in uses):
            found["cache"] = Reason(plural(blocks, "block"), movable=not is_wanted)
        if worker.is_leaving and worker.status.state != "closed":
            obstacle = self.closing.obstacles.get(worker.name, "Spark is decommissioning it")
            found["executors"] = Reason(obstacle, movable=not is_wanted, assumed=True)
        elif is_wanted and not found:
            found["executors"] = Reason("a program needs them", assumed=True)
        return found

    def may_open(self, worker: SparkWorker) -> bool:
        """A worker waits for its own group's work, or the master would fill it with other work."""
        census, group = self.census, worker.group
        if worker.is_leaving or self.closing.is_moving_input_of(group):
            return False
        if group == DEFAULT_GROUP or census.workers_for(group, lambda need: need.count):
            return True
        is_complete = len(census.staying(group)) >= census.workers_for(
            group, lambda need: need.for_next_stage
        )
        return is_complete and not any(need.missing for need in census.needs)

    def extra_executors(self, registered: Collection[str]) -> dict[str, int]:
        """The default executors to ask for on behalf of drivers, which ask only for tasks."""
        census, orders = self.census, {}
        for need in census.needs:
            if need.profile == DEFAULT_PROFILE and need.keeps_data and need.missing >= need.count:
                has_room = any(
                    worker.name in registered and worker.is_open
                    for worker in census.staying(need.group)
                    if census.occupancy(worker) + Fraction(1, need.per_worker) <= 1
                )
                if has_room:
                    placed = sum(each.worker.is_open for each in census.executors_for(need))
                    orders[need.program] = placed + 1
        return orders

    def _in_the_way(self, group: str) -> list[SparkWorker]:
        """The group's workers that its waiting work cannot use, and that will not be clear soon."""
        if not self.census.lacks_executors(group):
            return []
        blocked = filter(self.census.is_blocked, self.census.staying(group))
        return [
            worker
            for worker in blocked
            if worker.name not in self.closing.chosen
            or any(each.use and each.use.tasks for each in self.census.on_worker[worker.name])
        ]


def _within(need: Need, seconds: float) -> int:
    """The most executors that the need has between now and then."""
    is_due = need.load.next_in is not None and need.load.next_in <= seconds
    return max(need.count, need.for_next_stage if is_due else 0)
