"""A dask pool's processes as the controller knows them, and what holds each."""

import secrets

from ebbtide.kinds.dask.messages import SchedulerReport, WorkerUsage
from ebbtide.kinds.dask.settings import SCHEDULER_GROUP, DaskSettings
from ebbtide.kinds.engines.groups import Groups
from ebbtide.kinds.engines.holds import Reason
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
        self._kept_at_work: str | None = None
        """The draining worker that goes on working until the others have made room."""

    def staying(self, group: str) -> list[str]:
        return [name for name in self.members(group) if name not in self.tickets]

    def observe(self, group: str, worker: Worker) -> None:
        if worker.state is WorkerState.DRAINING:
            self.tickets.setdefault(worker.name, secrets.token_hex(4))
        else:
            self.tickets.pop(worker.name, None)
        if worker.state.has_ended and group == SCHEDULER_GROUP:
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
            self._kept_at_work = None
        elif self._kept_at_work not in holders:
            self._kept_at_work = holders[0]
            self.tickets[holders[0]] = secrets.token_hex(4)
        return {name: ticket for name, ticket in self.tickets.items() if name != self._kept_at_work}

    def holds(self, group: str, worker: str) -> list[Hold]:
        reasons = self._of_scheduler() if group == SCHEDULER_GROUP else self._of_worker(worker)
        return self._groups.hold_times.holds(worker, reasons)

    def _of_scheduler(self) -> dict[str, Reason]:
        if self.report is None:
            return {}
        if self.ending:
            count = len(self._groups.workers())
            return {"workers": Reason(f"{count} left")} if count else {}
        if self.report.clients:
            return {"clients": Reason(f"{self.report.clients} connected")}
        is_needed = self.report.lanes or any(each.results for each in self.report.workers.values())
        return {"tasks": Reason("some are still wanted")} if is_needed else {}

    def _of_worker(self, worker: str) -> dict[str, Reason]:
        if self.report is None:
            silent = Reason("it has not reported", assumed=True)
            return {"scheduler": silent} if self._groups.coordinator_may_run else {}
        ticket = self.tickets.get(worker)
        if ticket and self.report.released.get(worker) == ticket:
            return {}
        usage, reasons = self.report.workers.get(worker, WorkerUsage()), {}
        if usage.running:
            reasons["tasks"] = Reason(f"{usage.running} running")
        if usage.shuffles:
            reasons["shuffle"] = Reason(f"it takes part in {plural(usage.shuffles, 'shuffle')}")
        if usage.actors:
            reasons["actors"] = Reason(f"{usage.actors} that cannot move")
        if usage.results:
            reasons["results"] = Reason(_describe_results(usage), movable=not usage.immovable)
        # Only a scheduler that has heard of the drain can say that no task will follow.
        if ticket and not reasons:
            reasons["scheduler"] = Reason("it has yet to confirm", assumed=True)
        return reasons


def _describe_results(usage: WorkerUsage) -> str:
    if usage.immovable:
        return f"{usage.immovable} that cannot be sent to another worker"
    return f"{usage.results} that no other worker has taken over"
