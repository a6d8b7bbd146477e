"""A group's workers with all that holds them, kept in step with its fleet."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from ebbtide.control.context import Context
from ebbtide.control.declared import DeclaredHolds
from ebbtide.control.lifecycles import Ended, Lifecycles
from ebbtide.control.polled import PolledHolds
from ebbtide.control.watchdog import QUIET_PERIOD
from ebbtide.model.backend import Fleet, FleetView
from ebbtide.model.errors import NotReady
from ebbtide.model.kind import Kind
from ebbtide.model.text import quoted
from ebbtide.model.waker import earliest
from ebbtide.model.worker import GroupId, Hold, Worker, WorkerId, WorkerState
from ebbtide.scaling.backoff import STABLE_AFTER, Backoff
from ebbtide.store.state import SavedGroup, SavedHold

log = logging.getLogger(__name__)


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
        self._context = context
        self._kind = kind
        self._changed = changed
        self._declared = DeclaredHolds(group.pool, context.store, changed)
        self._saved: SavedGroup | None = saved
        self._quiet_until = -math.inf

    @property
    def workers(self) -> list[Worker]:
        return list(self.lifecycles.workers.values())

    @property
    def headcount(self) -> int:
        return max(len(self.lifecycles.workers), self.expected)

    @property
    def quiet_until(self) -> float:
        """Until then there may be holds of which we have not heard."""
        return max(self._quiet_until, self._context.watchdog.quiet_until())

    def holds(self, worker: Worker) -> list[Hold]:
        polled = self.polled.of(worker) if worker.instance.running else []
        if self.fleet.traits.fixed_grace:  # It might be killed before it has finished.
            polled = [replace(hold, finishes_on_sigterm=False) for hold in polled]
        given = self._kind.holds(self.group.name, worker.name)
        return [*given, *self._declared.of(worker), *worker.instance.holds, *polled]

    def absorb(self, now: float) -> None:
        self.view = view = self.fleet.observe()
        if not view.fresh:
            return
        if (saved := self._saved) is not None:
            self._adopt(saved, now)
        for ended in self.lifecycles.absorb(view, now):
            self._let_go(ended)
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
                self._declared.void(instance.uid, instance.restarted_at)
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
        times = [self._declared.sweep(lambda pid: self.fleet.is_alive(pid) is not False, now)]
        for worker in self.workers if self.backoff.failures else ():
            if worker.state is WorkerState.READY:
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
        self.lifecycles.store_now(worker)  # A hold is loaded only with its worker.
        await self._declared.take(worker, hold, running=running)

    async def drop_hold(self, caller: WorkerId, name: str, holder: str) -> None:
        await self._declared.drop(self.find(caller).instance.uid, name, holder)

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

    def _let_go(self, ended: Ended) -> None:
        worker = ended.worker
        if ended.exit.code != 0 and (holds := self._declared.of(worker)):
            # If it was draining, nothing else says that its work was cut short.
            held, about = quoted(holds[0].name), {"pool": self.group.pool, "worker": worker.name}
            log.warning("%s %s while it held %s", worker.name, ended.outcome, held, extra=about)
        self._declared.forget(worker.instance.uid)

    def _adopt(self, saved: SavedGroup, now: float) -> None:
        self._saved = None
        for instance in self.view.instances:
            self._quiet_until = now + QUIET_PERIOD
            if instance.uid in saved.workers:
                self._declared.restore(instance.uid, saved.workers[instance.uid].holds)

    def _moved(self, worker: Worker) -> None:
        self._kind.observe(self.group.name, worker)
