"""Moving workers through their states, and taking in what the backend sees of them."""

import math
from dataclasses import replace

from ebbtide.model.worker import DrainCause, Exit, Instance, Worker, WorkerState
from ebbtide.scaling.backoff import Backoff
from ebbtide.scaling.decide import Memory
from ebbtide.scaling.holds import exact_holds, sampled_holds
from ebbtide.scaling.losses import LastSeen, Loss, LossCause, loss_of
from ebbtide.scaling.state import (
    Adopted,
    Ended,
    Event,
    Evidence,
    GroupState,
    Moved,
    Plan,
    Snapshot,
    Vanished,
)

_EXIT_NOTICED_WITHIN = 2.0
_REMOVALS = (DrainCause.REQUESTED, DrainCause.ROLLOUT)
_OUTRANK_A_REMOVAL = (DrainCause.ROLLOUT, DrainCause.UNHEALTHY, DrainCause.FORCED)


def drained(worker: Worker, cause: DrainCause, now: float) -> Worker:
    if worker.state is WorkerState.DRAINING:
        return replace(worker, cause=cause)
    return worker.moved(WorkerState.DRAINING, now, cause)


def revived(worker: Worker, now: float) -> Worker:
    """A worker whose stop was ordered may be revived only if it is certain to get no signal."""
    worker = replace(worker, stop_ordered_at=None, stop_is_saved=False)
    return worker.moved(_working_state(worker.instance), now)


def with_moves(state: GroupState, moves: list[Moved]) -> Plan:
    workers = {**state.workers, **{move.worker.name: move.worker for move in moves}}
    return Plan(replace(state, workers=workers), moves)


def sync(state: GroupState, snapshot: Snapshot, now: float) -> Plan:
    """Brings the workers into line with the backend's view."""
    view = snapshot.view
    if not view.synced:
        return Plan(replace(state, view=view, is_cut_off=state.is_cut_off or bool(view.problems)))
    return _Sync(state, snapshot, now).plan()


class _Sync:
    """Owns the draft of the next state while one view is taken in."""

    def __init__(self, state: GroupState, snapshot: Snapshot, now: float) -> None:
        self._state = state
        self._snapshot = snapshot
        self._now = now
        self._workers = dict(state.workers)
        self._saved = dict(state.saved)
        self._given = dict(state.given)
        self._backoff = state.backoff
        self._start_time = state.start_time
        self._events: list[Event] = []

    def plan(self) -> Plan:
        state, view, now = self._state, self._snapshot.view, self._now
        self._note_given_holds()
        self._end_those_that_have_gone()
        for instance in view.instances:
            self._see(instance)
        for uid, saved in self._saved.items():
            names = [hold.name for hold in self._evidence(uid).declared]
            loss = Loss(LossCause.UNKNOWN, names) if names else None
            self._events.append(Vanished(uid, saved.name, loss))

        state = replace(
            state,
            workers=self._workers,
            view=view,
            saved={},
            given=self._given,
            backoff=self._backoff,
            start_time=self._start_time,
            ordered=state.ordered if self._snapshot.orders_pending else 0,
            is_cut_off=False,
            cut_off_until=now if state.is_cut_off else state.cut_off_until,
        )
        if state.memory is None:
            adopted_at = now if view.instances else None
            state = replace(state, memory=self._first_memory(), adopted_at=adopted_at)
            self._events.append(Adopted())
        return Plan(state, self._events)

    def _evidence(self, uid: str) -> Evidence:
        return self._snapshot.evidence.get(uid, Evidence())

    def _note_given_holds(self) -> None:
        for uid in (worker.instance.uid for worker in self._workers.values()):
            if holds := self._evidence(uid).given:
                self._given[uid] = holds, math.inf
            elif given := self._given.get(uid):
                self._given[uid] = given[0], min(given[1], self._now)

    def _end_those_that_have_gone(self) -> None:
        view = self._snapshot.view
        live = {instance.uid for instance in view.instances}
        gone = {w.instance.uid: w for w in self._workers.values() if w.instance.uid not in live}
        for instance, _ in view.new_exits:
            # A worker may have come and gone between two views.
            before = gone.get(instance.uid) or self._arrival(instance)
            gone[instance.uid] = replace(before, instance=instance)
        exits = {instance.uid: exit for instance, exit in view.new_exits}
        for uid, worker in gone.items():
            self._end(worker, exits.get(uid, Exit(None)))

    def _arrival(self, instance: Instance) -> Worker:
        if saved := self._saved.pop(instance.uid, None):
            since = min(saved.since, self._now)
            return Worker(instance, saved.state, since, saved.cause, saved.stop_ordered_at)
        return Worker(instance, _working_state(instance), self._now)

    def _see(self, instance: Instance) -> None:
        known = self._workers.get(instance.name)
        if known and known.instance == instance:
            return
        worker = replace(known, instance=instance) if known else self._arrival(instance)
        if worker.state is not WorkerState.DRAINING:
            if instance.stopping:
                worker = worker.moved(WorkerState.DRAINING, self._now, DrainCause.EXTERNAL)
            elif worker.state is not _working_state(instance):
                if known and instance.ready:
                    self._start_time = self._now - max(worker.since, instance.launched_at)
                worker = worker.moved(_working_state(instance), self._now)
        self._workers[worker.name] = worker = _with_removal(worker, self._now)
        if not known or (known.state, known.cause) != (worker.state, worker.cause):
            self._events.append(Moved(worker))

    def _end(self, worker: Worker, exit: Exit) -> None:
        instance, now = worker.instance, self._now
        was_draining = worker.state is WorkerState.DRAINING
        if was_draining or instance.stopping:
            failed = worker.cause is DrainCause.UNHEALTHY
        else:
            failed = exit.failed or bool(exit.code) or (exit.code == 0 and not instance.ready)
        if not (was_draining or self._snapshot.traits.restarts_workers):
            self._backoff = _after_exit(self._backoff, instance, now, failed=failed)

        known = self._workers.get(worker.name)
        if known and known.instance.uid == instance.uid:
            del self._workers[worker.name]
        last_seen = self._last_seen(worker, known or worker)
        loss = loss_of(last_seen, exit, self._snapshot.settings.drain_timeout, now)
        # A pod can vanish from the API while its process runs on.
        if exit.code is not None or instance.pid is not None:
            worker = replace(worker, instance=replace(instance, running=False))
        state = WorkerState.FAILED if failed else WorkerState.STOPPED
        self._events.append(Ended(worker.moved(state, now, worker.cause), exit, loss))

    def _last_seen(self, worker: Worker, alive: Worker) -> LastSeen:
        evidence, now = self._evidence(worker.instance.uid), self._now
        sampled = sampled_holds(alive, evidence)
        # A crash breaks the worker's connections, which ends its requests before the exit is seen.
        given, ended_at = self._given.pop(worker.instance.uid, ((), now))
        if now - ended_at < _EXIT_NOTICED_WITHIN and not worker.instance.stopping:
            sampled += given
        shows_its_work = self._snapshot.gives_work or evidence.is_polled or evidence.has_declared
        holds = exact_holds(alive, evidence, now)
        return LastSeen(worker, holds, sampled, alive.instance.running, shows_its_work)

    def _first_memory(self) -> Memory:
        workers = [worker for worker in self._workers.values() if not worker.instance.stopping]
        requested, saved = self._snapshot.view.requested, self._state.saved_count
        draining = sum(worker.state is WorkerState.DRAINING for worker in workers)
        running = max(0, (len(workers) if requested is None else requested) - draining)
        if saved is not None and (running or self._snapshot.override):
            return Memory.adopting(running, saved)
        # With nothing left running, an old decision must not start workers before the first read.
        return replace(Memory.adopting(running, running), dormant=saved or 0)


def _with_removal(worker: Worker, now: float) -> Worker:
    """Turns somebody else's request to remove a worker into a drain that cannot be taken back."""
    instance = worker.instance
    if instance.stopping:
        return worker
    if instance.removal and worker.cause not in _OUTRANK_A_REMOVAL:
        worker = drained(worker, instance.removal, now)
    if instance.is_released and worker.cause in _REMOVALS:
        worker = drained(worker, DrainCause.FORCED, now)
    return worker


def _after_exit(backoff: Backoff, instance: Instance, now: float, *, failed: bool) -> Backoff:
    if failed:
        return backoff.after_failure(instance.started_at, now)
    # An earlier controller's clock may have been ahead of ours.
    return backoff.after_clean_exit(min(instance.started_at, now))


def _working_state(instance: Instance) -> WorkerState:
    return WorkerState.READY if instance.ready else WorkerState.STARTING
