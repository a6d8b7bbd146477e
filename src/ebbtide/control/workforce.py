"""A group's workers with all that holds them, kept in step with its fleet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ebbtide.control.context import Context
from ebbtide.control.declared import SETTLING
from ebbtide.control.lifecycles import Ended, Lifecycles
from ebbtide.control.polled import PolledHolds
from ebbtide.model.abilities import EventLog
from ebbtide.model.backend import Fleet, FleetView
from ebbtide.model.errors import NotReady
from ebbtide.model.kind import Kind
from ebbtide.model.waker import earliest
from ebbtide.model.worker import GroupId, Hold, Instance, Worker, WorkerId, WorkerState
from ebbtide.scaling.backoff import STABLE_AFTER, Backoff
from ebbtide.scaling.losses import LastSeen, Loss, LossCause, loss_of
from ebbtide.store.state import SavedGroup, SavedHold

_SWEEP_INTERVAL = 2.0
_EXIT_NOTICED_WITHIN = 2.0


class Workforce:
    def __init__(
        self,
        context: Context,
        group: GroupId,
        kind: Kind,
        fleet: Fleet,
        saved: SavedGroup,
        polled: PolledHolds,
        changed: Callable[[], None],
    ) -> None:
        self.group = group
        self.fleet = fleet
        self.view = FleetView((), None, fresh=False)
        self.lifecycles = Lifecycles(context, group, saved.workers, self._moved)
        self.polled = polled
        self.backoff = Backoff()
        self.expected = max(len(saved.workers), saved.desired or 0)
        """How many there may be, while the view has yet to show what orders have brought about."""
        self.drain_timeout: float | None = None
        self.kills_unknown = False
        """Whether `stop_timeout` applies to a worker that no probe has shown to be idle."""
        self.killed: set[str] = set()
        """The names of the workers for which SIGKILL has been ordered."""
        self._context = context
        self._kind = kind
        self._changed = changed
        self._declared = context.declared
        self._saved: SavedGroup | None = saved
        self._adopted_at: float | None = None
        self._swept_at = 0.0
        self._given: dict[str, tuple[Sequence[Hold], float]] = {}
        """By uid, the last holds that the kind gave a worker, and when they ended."""

    @property
    def workers(self) -> list[Worker]:
        return list(self.lifecycles.workers.values())

    @property
    def headcount(self) -> int:
        return max(len(self.lifecycles.workers), self.expected)

    @property
    def quiet_until(self) -> float:
        """Until then there may be holds of which we have not heard."""
        return self._context.watchdog.quiet_until(self._adopted_at)

    def holds(self, worker: Worker) -> list[Hold]:
        holds = [*self._exact_holds(worker), *self._sampled_holds(worker)]
        if self.fleet.traits.fixed_grace:  # The worker might be killed before it has finished.
            holds = [replace(hold, finishes_on_sigterm=False) for hold in holds]
        return holds

    def may_be_busy(self, worker: Worker) -> bool:
        """Whether the worker could have work although it has no hold."""
        return worker.instance.running and not (self.kills_unknown or self.polled.covers(worker))

    def last_task_began_at(self, worker: Worker) -> float | None:
        return self._declared.last_running_at(worker.instance.uid)

    def absorb(self, now: float) -> None:
        self.view = view = self.fleet.observe()
        if not view.fresh:
            return
        if (saved := self._saved) is not None:
            self._adopt(saved, now)
        # Look at the holds first. A kind forgets a worker's as soon as it hears of the end.
        live = {instance.uid for instance in view.instances}
        leaving = (worker for worker in self.workers if worker.instance.uid not in live)
        self._note_given_holds(now)
        last_seen = {worker.instance.uid: self._last_seen(worker, now) for worker in leaving}
        for ended in self.lifecycles.absorb(view, now):
            self._let_go(ended, last_seen.get(ended.worker.instance.uid), now)
            if ended.was_draining:
                continue
            if ended.worker.state is WorkerState.FAILED:
                self.count_failure(ended.worker, now)
            elif not self.fleet.traits.restarts_workers:
                # An earlier controller's clock may have been ahead of ours.
                started_at = min(ended.worker.instance.started_at, now)
                self.backoff = self.backoff.after_clean_exit(started_at)
        for instance in view.instances:
            if instance.restarted_at is not None:
                self._void_before(instance, instance.restarted_at)
        self.polled.follow(self.workers)
        if not self.expected:  # A worker that is on its way may be of the last version.
            self.polled.forget_unused(self.workers)
        if saved is not None:
            self._kind.adopted(self.group.name)

    def may_work(self, caller: WorkerId) -> bool:
        """Whether it is ready, and of the version that new work is meant for."""
        worker = self._known(caller)
        if worker is None or worker.state is not WorkerState.READY:
            return False
        return not worker.is_outdated(self.view.revision)

    def count_failure(self, worker: Worker, now: float) -> None:
        if not self.fleet.traits.restarts_workers:
            self.backoff = self.backoff.after_failure(worker.instance.started_at, now)

    def upkeep(self, now: float) -> float | None:
        """Does what time alone brings about. Returns when that is next needed."""
        times = [self._sweep(now)]
        for worker in self.workers:
            times.append(self._declared.settles_at(worker.instance.uid))
            if self.backoff.failures and worker.state is WorkerState.READY:
                started_at = worker.instance.started_at
                self.backoff = self.backoff.after_running(started_at, now - worker.since)
                times.append(worker.since + STABLE_AFTER)
        return earliest(*(time for time in times if time is not None and time > now))

    async def take_hold(
        self,
        caller: WorkerId,
        name: str,
        holder: str,
        pid: int | None,
        *,
        running: bool,
        pid_namespace: str | None = None,
    ) -> None:
        worker = self.find(caller)
        # Only a process that we can see may take its hold with it when it dies.
        if pid is not None and self.fleet.owner(None, pid) != worker.name:
            seen = pid_namespace and self.fleet.is_alive(pid, pid_namespace) is not None
            pid = pid if seen else None
        hold = SavedHold(name, holder, self._context.clock.now(), pid)
        # Store the worker first, or a restart cannot tell that its hold has ended with it.
        self.lifecycles.store_now(worker)
        is_draining = worker.state is WorkerState.DRAINING
        await self._declared.take(
            caller, hold, self._changed, running=running, is_draining=is_draining
        )

    async def drop_hold(self, caller: WorkerId, name: str, holder: str) -> None:
        await self._declared.drop(caller, (name, holder), self._changed)

    def find(self, caller: WorkerId) -> Worker:
        if not self._known(caller):  # A quick worker can call before the loop has seen it.
            self.absorb(self._context.clock.now())
            self._changed()
        if worker := self._known(caller):
            return worker
        raise NotReady(f"the controller has not seen {caller.name} yet")

    def _known(self, caller: WorkerId) -> Worker | None:
        worker = self.lifecycles.workers.get(caller.name)
        return worker if worker and worker.instance.uid == caller.uid else None

    def _exact_holds(self, worker: Worker) -> list[Hold]:
        uid, polled = worker.instance.uid, self.polled
        graceful, graceful_tasks = polled.finishes_all(worker), polled.finishes_tasks(worker)
        declared = self._declared.of(uid, graceful=graceful, graceful_tasks=graceful_tasks)
        if not declared and worker.state is WorkerState.DRAINING and not graceful_tasks:
            settles_at = self._declared.settles_at(uid)
            if settles_at is not None and self._context.clock.now() < settles_at:
                detail = "its framework may still be storing a result"
                declared = [Hold("last task", settles_at - SETTLING, detail, assumed=True)]
        return [*self._kind.holds(self.group.name, worker.name), *declared]

    def _sampled_holds(self, worker: Worker) -> list[Hold]:
        polled = self.polled.of(worker) if worker.instance.running else []
        return [*worker.instance.holds, *polled]

    def _note_given_holds(self, now: float) -> None:
        for worker in self.workers:
            if holds := self._kind.holds(self.group.name, worker.name):
                self._given[worker.instance.uid] = holds, math.inf
            elif given := self._given.get(worker.instance.uid):
                self._given[worker.instance.uid] = given[0], min(given[1], now)

    def _last_seen(self, worker: Worker, now: float) -> LastSeen:
        exact, sampled = self._exact_holds(worker), self._sampled_holds(worker)
        # A crash breaks the worker's connections, which ends its requests before the exit is seen.
        holds, ended_at = self._given.pop(worker.instance.uid, ((), now))
        if now - ended_at < _EXIT_NOTICED_WITHIN and not worker.instance.stopping:
            sampled += holds
        return LastSeen(worker, exact, sampled, worker.name in self.killed)

    def _let_go(self, ended: Ended, last: LastSeen | None, now: float) -> None:
        instance = ended.worker.instance
        last = last or LastSeen(ended.worker, self._declared.of(instance.uid))
        last = last._replace(worker=replace(last.worker, instance=instance))
        if loss := loss_of(last, ended.exit, self.drain_timeout, now):
            self._report(instance, loss)
        self.killed.discard(instance.name)
        self._declared.forget([instance.uid])

    def _void_before(self, instance: Instance, restarted_at: float) -> None:
        if names := self._declared.void(instance.uid, lambda hold: hold.since < restarted_at):
            self._report(instance, Loss(LossCause.EXITED, names), "The container of worker")

    def _sweep(self, now: float) -> float | None:
        """Drops the holds of processes that have died. Returns when to look again."""
        tied = [w.instance for w in self.workers if self._declared.has_processes(w.instance.uid)]
        if tied and now >= self._swept_at + _SWEEP_INTERVAL:
            self._swept_at = now
            for instance in tied:
                # A worker whose main process has died is reported as a whole when it has ended.
                if not instance.stopping and self._has_died(instance.pid):
                    continue
                if names := self._declared.void(
                    instance.uid, lambda hold: self._has_died(hold.pid)
                ):
                    self._report(instance, Loss(LossCause.EXITED, names), "A process of worker")
        return self._swept_at + _SWEEP_INTERVAL if tied else None

    def _has_died(self, pid: int | None) -> bool:
        return pid is not None and self.fleet.is_alive(pid) is False

    def _report(self, instance: Instance, loss: Loss, subject: str = "Worker") -> None:
        text = self._context.losses.report(self.group, instance.name, loss, subject)
        if isinstance(self.fleet, EventLog) and not self._context.dry_run:
            self.fleet.warn(instance, "LostHold", self._context.redact(text))

    def _adopt(self, saved: SavedGroup, now: float) -> None:
        self._saved = None
        if self.view.instances:
            self._adopted_at = now
        seen = {each.uid for each in (*self.view.instances, *(i for i, _ in self.view.ended))}
        for uid in [uid for uid in saved.workers if uid not in seen]:
            if names := [hold.name for hold in self._declared.of(uid)]:
                instance = Instance(saved.workers[uid].name, uid, now, "")
                self._report(instance, Loss(LossCause.UNKNOWN, names))
            self._declared.forget([uid])

    def _moved(self, worker: Worker) -> None:
        self._kind.observe(self.group.name, worker)
