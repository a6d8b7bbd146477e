"""A dask pool's processes as the controller knows them, and what holds each."""

import secrets

from ebbtide.kinds.dask.messages import SchedulerReport, WorkerUsage
from ebbtide.kinds.dask.settings import SCHEDULER_GROUP, DaskSettings
from ebbtide.kinds.engines.groups import Groups
from ebbtide.model.kind import KindContext
from ebbtide.model.worker import DrainCause, Hold, Worker, WorkerState
from ebbtide.support.text import plural

_REPLACED = (
    *(DrainCause.OPERATOR, DrainCause.UPDATE, DrainCause.DISPLACED, DrainCause.UNHEALTHY),
    *(DrainCause.TIME_LIMIT, DrainCause.PREEMPTED, DrainCause.REQUESTED, DrainCause.ROLLOUT),
)


class Processes:
    """Owns the scheduler's last report, and a ticket for each drain that it must confirm."""

    def __init__(self, context: KindContext, groups: Groups[DaskSettings]) -> None:
        self.members = context.workers
        self._groups = groups
        self.report: SchedulerReport | None = None
        """The last report from the scheduler that is running now."""
        self.tickets: dict[str, str] = {}
        """Each draining worker's ticket, so that a report on an earlier drain cannot free it."""
        self.ending = False
        self._works_on: str | None = None
        self._context = context
        self._since: dict[str, dict[str, float]] = {}

    def staying(self, group: str) -> list[str]:
        return [name for name in self.members(group) if name not in self.tickets]

    def observe(self, group: str, worker: Worker) -> None:
        if worker.state is WorkerState.DRAINING:
            self.tickets.setdefault(worker.name, secrets.token_hex(4))
        else:
            self.tickets.pop(worker.name, None)
        if worker.state.has_ended:
            self._since.pop(worker.name, None)
            if group == SCHEDULER_GROUP:
                self.report = None

    def to_drain(self, *, is_full: bool) -> dict[str, str]:
        """The tickets to hand to the scheduler.

        If all workers of a full pool are to be replaced, none can leave, since its results have
        nowhere to go. Then one works on, until the others have made room.
        """
        workers = self._groups.workers()
        usage = self.report.workers if self.report else {}
        holders = [
            worker.name
            for worker in workers
            if worker.cause in _REPLACED and usage.get(worker.name, WorkerUsage()).results
            if not self.ending  # An ending pool gives up results, so no worker stays for them.
        ]
        if not (is_full and holders and all(worker.name in self.tickets for worker in workers)):
            self._works_on = None
        elif self._works_on not in holders:
            self._works_on = holders[0]
            self.tickets[holders[0]] = secrets.token_hex(4)
        return {name: ticket for name, ticket in self.tickets.items() if name != self._works_on}

    def holds(self, group: str, worker: str) -> list[Hold]:
        reasons = self._of_scheduler() if group == SCHEDULER_GROUP else self._of_worker(worker)
        before, now = self._since.get(worker, {}), self._context.clock.now()
        self._since[worker] = since = {name: before.get(name, now) for name in reasons}
        usage = self.report.workers.get(worker) if self.report else None
        can_move = () if usage and usage.immovable else ("results",)
        return [
            Hold(name, since[name], detail, assumed=name == "scheduler", movable=name in can_move)
            for name, detail in reasons.items()
        ]

    def _of_scheduler(self) -> dict[str, str]:
        if self.report is None:
            return {}
        if self.ending:
            return {"workers": f"{count} left"} if (count := len(self._groups.workers())) else {}
        if self.report.clients:
            return {"clients": f"{self.report.clients} connected"}
        has_results = any(usage.results for usage in self.report.workers.values())
        return {"tasks": "some are still wanted"} if self.report.lanes or has_results else {}

    def _of_worker(self, worker: str) -> dict[str, str]:
        if self.report is None:
            return {"scheduler": "it has not reported"} if self._groups.coordinator_may_run else {}
        ticket = self.tickets.get(worker)
        if ticket and self.report.released.get(worker) == ticket:
            return {}
        usage = self.report.workers.get(worker, WorkerUsage())
        counts = [
            ("tasks", usage.running, f"{usage.running} running"),
            ("shuffle", usage.shuffles, f"it takes part in {plural(usage.shuffles, 'shuffle')}"),
            ("actors", usage.actors, f"{usage.actors} that cannot move"),
            ("results", usage.results, _describe_results(usage)),
        ]
        reasons = {name: detail for name, count, detail in counts if count}
        # Only a scheduler that has heard of the drain can say that no task will follow.
        return reasons or ({"scheduler": "it has yet to confirm"} if ticket else {})


def _describe_results(usage: WorkerUsage) -> str:
    if usage.immovable:
        return f"{usage.immovable} that cannot be sent to another worker"
    return f"{usage.results} that no other worker has taken over"
