"""A group's workers, and the state that each is in."""

import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ebbtide.control.context import Context
from ebbtide.model.backend import FleetView
from ebbtide.model.worker import DrainCause, Exit, GroupId, Instance, Worker, WorkerState
from ebbtide.store.state import SavedWorker

log = logging.getLogger(__name__)

_ENDED_KEPT = 10


class Ended(NamedTuple):
    worker: Worker
    exit: Exit
    was_draining: bool

    @property
    def outcome(self) -> str:
        if (code := self.exit.code) is None:
            return "was ended by its machine" if self.exit.failed else "ended"
        return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"

    @property
    def summary(self) -> str:
        """The outcome, with the last line that it wrote."""
        return ": ".join([self.outcome, *self.exit.output.splitlines()[-1:]])


class Lifecycles:
    def __init__(
        self,
        context: Context,
        group: GroupId,
        saved: Mapping[str, SavedWorker],
        moved: Callable[[Worker], None],
    ) -> None:
        self.workers: dict[str, Worker] = {}
        self.ended: deque[Ended] = deque(maxlen=_ENDED_KEPT)
        self.last_failure: Ended | None = None
        self.endings: Counter[WorkerState] = Counter()
        self._context = context
        self._group = group
        self._saved = dict(saved)
        self._moved = moved

    def absorb(self, view: FleetView, now: float) -> list[Ended]:
        """Takes in what the backend sees. Returns the workers that have ended since last time."""
        live = {instance.uid for instance in view.instances}
        gone = {w.instance.uid: w for w in self.workers.values() if w.instance.uid not in live}
        exits = {instance.uid: exit for instance, exit in view.ended}
        for instance, _ in view.ended:
            # It may have come and gone between two views.
            before = gone.get(instance.uid) or self._arrival(instance, now)
            gone[instance.uid] = replace(before, instance=instance)
        ended = [self._end(worker, exits.get(uid, Exit(None)), now) for uid, worker in gone.items()]

        for instance in view.instances:
            self._see(instance, now)
        # What is left of the saved ones ended while no controller ran.
        if forgotten := [*gone, *self._saved]:
            self._context.store.forget_workers(self._group.pool, forgotten)
            self._saved.clear()
        return ended

    def drain(self, name: str, cause: DrainCause, now: float) -> None:
        worker = self.workers[name]
        if worker.state is WorkerState.DRAINING:
            self._put(replace(worker, cause=cause))
        else:
            self._put(worker.moved(WorkerState.DRAINING, now, cause))
        why = worker.instance.unhealthy if cause is DrainCause.UNHEALTHY else None
        self._log(logging.INFO, worker, f"is draining ({why or cause.replace('_', '-')})")

    def revive(self, name: str, now: float) -> None:
        worker = self.workers[name]
        self._put(worker.moved(_working_state(worker.instance), now))
        self._log(logging.INFO, worker, "is back at work")

    async def order_stop(self, names: set[str], now: float) -> None:
        """Returns once the order is stored, so that a later controller does not repeat it."""
        for name in names:
            worker = self.workers[name]
            self.workers[name] = replace(worker, stop_ordered_at=now)
        await self._context.store.save_workers(self._group, [self.workers[n] for n in names])

    def store_now(self, worker: Worker) -> None:
        """Has it stored no later than the next write."""
        self._context.writes.repeat_now((self, worker.instance.uid))

    def cancel_stop(self, name: str, now: float) -> None:
        """For a worker that its fleet has given back without a signal."""
        self.workers[name] = replace(self.workers[name], stop_ordered_at=None)
        self.revive(name, now)

    def mark_free(self, names: set[str], now: float) -> None:
        for name, worker in self.workers.items():
            if (name in names) != (worker.free_since is not None):
                self.workers[name] = replace(worker, free_since=now if name in names else None)

    def _arrival(self, instance: Instance, now: float) -> Worker:
        if saved := self._saved.pop(instance.uid, None):
            since = min(saved.since, now)
            return Worker(instance, saved.state, since, saved.cause, saved.stop_ordered_at)
        return Worker(instance, _working_state(instance), now)

    def _see(self, instance: Instance, now: float) -> None:
        known = self.workers.get(instance.name)
        if known and known.instance == instance:
            return
        worker = replace(known, instance=instance) if known else self._arrival(instance, now)
        if worker.state is not WorkerState.DRAINING:
            if instance.stopping:
                worker = worker.moved(WorkerState.DRAINING, now, DrainCause.EXTERNAL)
            elif worker.state is not _working_state(instance):
                worker = worker.moved(_working_state(instance), now)
        if known and known.state is worker.state:
            self.workers[worker.name] = worker
        else:
            self._put(worker)
            if known and worker.state is WorkerState.STARTING and instance.problem:
                self._log(logging.WARNING, worker, f"is not ready: {instance.problem}")
            else:
                self._log(logging.INFO, worker, f"is {worker.state}")

    def _put(self, worker: Worker) -> None:
        self.workers[worker.name] = worker
        name = worker.name

        def save() -> Awaitable[None]:
            # As it is by then. A repeat must not undo an order to stop.
            return self._context.store.save_workers(self._group, [self.workers[name]])

        self._context.writes.start((self, worker.instance.uid), save)
        self._moved(worker)

    def _end(self, worker: Worker, exit: Exit, now: float) -> Ended:
        draining = worker.state is WorkerState.DRAINING
        if draining or worker.instance.stopping:
            failed = worker.cause is DrainCause.UNHEALTHY
        else:
            failed = (
                exit.failed or bool(exit.code) or (exit.code == 0 and not worker.instance.ready)
            )
        state = WorkerState.FAILED if failed else WorkerState.STOPPED
        exit = replace(exit, output=self._context.redact(exit.output))
        # A pod can vanish from the API while its process runs on.
        if exit.code is not None or worker.instance.pid is not None:
            worker = replace(worker, instance=replace(worker.instance, running=False))
        ended = Ended(worker.moved(state, now, worker.cause), exit, draining)

        if (known := self.workers.get(worker.name)) and known.instance.uid == worker.instance.uid:
            del self.workers[worker.name]
        self._context.writes.cancel((self, worker.instance.uid))
        self.ended.appendleft(ended)
        self.endings[state] += 1
        self._moved(ended.worker)
        if failed:
            self.last_failure = ended
            self._log(logging.WARNING, worker, f"failed: it {ended.summary}")
        else:
            self._log(logging.INFO, worker, "has stopped")
        return ended

    def _log(self, level: int, worker: Worker, news: str) -> None:
        about = {"pool": self._group.pool, "worker": worker.name}
        log.log(level, "%s %s", worker.name, news, extra=about)


def _working_state(instance: Instance) -> WorkerState:
    return WorkerState.READY if instance.ready else WorkerState.STARTING
