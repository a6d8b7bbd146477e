"""Gathering what each source says of a group's workers, and reporting the holds that are lost."""

from collections.abc import Callable, Collection

from ebbtide.control.context import Context
from ebbtide.control.polled import PolledHolds
from ebbtide.model.abilities import CountsOutcomes, EventLog, WatchesProcesses
from ebbtide.model.backend import Fleet
from ebbtide.model.kind import Kind, Occupancy
from ebbtide.model.worker import GroupId, Hold, Instance, Outcomes, Worker, WorkerId, WorkerState
from ebbtide.scaling.holds import holds_of
from ebbtide.scaling.in_progress import in_progress
from ebbtide.scaling.losses import Loss, LossCause
from ebbtide.scaling.state import Evidence
from ebbtide.store.state import SavedHold

_SWEEP_INTERVAL = 2.0


class HoldSources:
    """Reads one group's holds from their sources, and owns only the time of its last sweep."""

    def __init__(
        self,
        context: Context,
        group: GroupId,
        kind: Kind,
        fleet: Fleet,
        polled: PolledHolds,
        changed: Callable[[], None],
    ) -> None:
        self._polled = polled
        self._changed = changed
        self._context = context
        self._declared = context.declared
        self._group = group
        self._kind = kind
        self._fleet = fleet
        self._processes = fleet if isinstance(fleet, WatchesProcesses) else None
        self._counting = kind if isinstance(kind, CountsOutcomes) else None
        self._swept_at = 0.0

    def evidence(self, worker: Worker) -> Evidence:
        uid, polled = worker.instance.uid, self._polled
        counting = self._counting
        return Evidence(
            given=self._kind.holds(self._group.name, worker.name),
            declared=self._declared.of(uid),
            polled=polled.of(worker),
            task_ended_at=self._declared.task_ended_at(uid),
            has_declared=self._declared.knows(uid),
            asks_first=self._declared.asks_first(uid),
            has_probe=polled.asks_about(worker),
            is_polled=polled.covers(worker),
            blind_spot=polled.blind_spot(worker),
            finishes_all=polled.finishes_all(worker),
            finishes_tasks=polled.finishes_tasks(worker),
            outcomes=counting.outcomes(self._group.name, worker.name) if counting else Outcomes(),
        )

    def holds(self, worker: Worker) -> list[Hold]:
        now = self._context.clock.now()
        return holds_of(worker, self.evidence(worker), self._fleet.traits, now)

    def occupancy(self, worker: Worker) -> Occupancy:
        evidence, seen = self.evidence(worker), self._polled.tasks_seen(worker)
        work = in_progress([worker], {worker.instance.uid: evidence}, self._context.clock.now())
        known = [tasks for tasks in seen if tasks is not None]
        tasks = max([work.holds, *known]) if known or work.holds or evidence.has_declared else None
        return Occupancy(tasks, bool(known) if seen else None)

    async def declare(
        self,
        caller: WorkerId,
        worker: Worker,
        hold: SavedHold,
        *,
        running: bool,
        pid_namespace: str | None,
    ) -> None:
        hold = hold._replace(pid=self._visible_pid(worker.name, hold.pid, pid_namespace))
        is_draining = worker.state is WorkerState.DRAINING
        await self._declared.take(
            caller, hold, self._changed, running=running, is_draining=is_draining
        )

    def sweep(self, workers: Collection[Worker], now: float) -> float | None:
        """Drops the holds of processes that have died. Returns when to look again."""
        for instance in (worker.instance for worker in workers):
            if instance.restarted_at is not None:
                self._void_before(instance, instance.restarted_at)
        tied = [w.instance for w in workers if self._declared.has_processes(w.instance.uid)]
        if tied and now >= self._swept_at + _SWEEP_INTERVAL:
            self._swept_at = now
            # A worker whose main process has died is reported as a whole when it has ended.
            for instance in (each for each in tied if each.stopping or not self._is_dead(each.pid)):
                if names := self._declared.void(instance.uid, lambda hold: self._is_dead(hold.pid)):
                    self.report(instance, Loss(LossCause.EXITED, names), "A process of worker")
        return self._swept_at + _SWEEP_INTERVAL if tied else None

    def report(self, instance: Instance, loss: Loss, subject: str = "Worker") -> None:
        self._changed()
        text = self._context.losses.report(self._group, instance.name, loss, subject)
        if isinstance(self._fleet, EventLog) and not self._context.dry_run:
            self._fleet.warn(instance, "LostHold", self._context.redact(text))

    def _visible_pid(self, worker: str, pid: int | None, namespace: str | None) -> int | None:
        """The pid, if the controller can see it. Only then does the hold end with the process."""
        if pid is None or self._processes is None:
            return None
        if self._processes.owner(None, pid) == worker:
            return pid
        return pid if namespace and self._processes.is_alive(pid, namespace) is not None else None

    def _void_before(self, instance: Instance, restarted_at: float) -> None:
        if names := self._declared.void(instance.uid, lambda hold: hold.since < restarted_at):
            self.report(instance, Loss(LossCause.EXITED, names), "The container of worker")

    def _is_dead(self, pid: int | None) -> bool:
        return bool(pid and self._processes and self._processes.is_alive(pid) is False)
