"""Handing ready tasks to workers of their own profile, one for each free thread."""

import heapq
import itertools
from collections import Counter
from typing import NamedTuple

from distributed.scheduler import TaskState, WorkerState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import LaneLedger, lane_of
from ebbtide.kinds.dask.shuffles import Shuffles
from ebbtide.kinds.engines.lanes import DEFAULT_LANE

_BRIEF = 0.02
_DEPTH = 4
"""A thread gets up to this many brief tasks, or it would mostly wait for inputs and orders."""


class _Queue(NamedTuple):
    """The key of a queue, whose tasks can all go to the same workers."""

    lane: str
    allowed: frozenset[str] | None
    may_stray: bool
    barrier: TaskState | None
    """The barrier of the shuffle that the tasks feed or read."""
    feeds: TaskState | None
    """The barrier of the shuffle that the tasks feed, even if they also read another."""
    pinned_to: frozenset[str] | None


class Gate:
    """Owns the queues of ready tasks that have not been sent to a worker yet."""

    def __init__(self, ledger: LaneLedger, shuffles: Shuffles) -> None:
        self._ledger = ledger
        self._shuffles = shuffles
        self._queues: dict[_Queue, list[tuple[tuple[float, ...], int, TaskState]]] = {}
        self._places: dict[TaskState, int] = {}
        """The number of each task's current heap entry. Other entries are stale, and skipped."""
        self._numbers = itertools.count()

    def add(self, task: TaskState) -> None:
        entry = self._ledger.entries[task]
        allowed = internals.allowed_workers(self._ledger.scheduler, task)
        barriers = internals.barrier_of(task), internals.fed_barrier(task)
        queue = _Queue(entry.lane, allowed, entry.may_stray, *barriers, entry.pinned_to)
        self._places[task] = number = next(self._numbers)
        heapq.heappush(self._queues.setdefault(queue, []), (task.priority or (), number, task))

    def discard(self, task: TaskState) -> None:
        self._places.pop(task, None)

    def without_receivers(self) -> list[TaskState]:
        """Tasks that feed a shuffle from elsewhere, and so wait for default workers."""
        return [
            task
            for queue in self._queues
            if (queue.lane != DEFAULT_LANE or queue.pinned_to)
            and queue.barrier
            and not self._shuffles.has_begun(queue.barrier)
            for task in self._waiting_in(queue)
        ]

    def misdirected(self) -> list[TaskState]:
        """Returns the tasks that name no existing worker of their profile, and so never run."""
        workers, found = self._ledger.scheduler.workers, []
        for queue in self._queues:
            if queue.allowed is None or queue.may_stray or queue.barrier:
                continue
            named = [workers[each] for each in queue.allowed & workers.keys()]
            if not any(self._suits(queue, worker) for worker in named):
                found += self._waiting_in(queue)
        return found

    def release(self, now: float) -> None:
        ledger = self._ledger
        queues = [queue for queue in list(self._queues) if self._head(queue)]
        if not queues or ledger.instructions.ending:
            return
        free = [worker for worker in ledger.scheduler.running if self._has_room(worker)]
        participants = self._shuffles.participants() if free else Counter[str]()
        takers = {queue: self._takers(queue, free, participants, now) for queue in queues}
        while takers := {
            queue: each for queue, each in takers.items() if each and self._head(queue)
        }:
            queue = min(takers, key=lambda queue: self._queues[queue][0][:2])
            *_, task = heapq.heappop(self._queues[queue])
            worker = min(takers[queue], key=lambda worker: _cost(task, worker))
            ledger.entries[task].queued = shares_a_thread = _load(worker) >= worker.nthreads
            # A brief task that is still fetching its inputs may be overtaken by this one.
            for each in filter(self._is_brief, worker.processing) if shares_a_thread else ():
                ledger.entries[each].queued = True
            internals.assign(ledger.scheduler, task, worker)
            if not self._has_room(worker):
                for workers in takers.values():
                    workers.discard(worker)

    def _waiting_in(self, queue: _Queue) -> list[TaskState]:
        return [task for _, number, task in self._queues[queue] if self._places.get(task) == number]

    def _suits(self, queue: _Queue, worker: WorkerState) -> bool:
        if queue.pinned_to is not None:
            return worker.address in queue.pinned_to
        # A worker that stood in when a shuffle began has to finish that shuffle.
        barrier = queue.barrier if queue.lane == DEFAULT_LANE else None
        if barrier and self._shuffles.receives(barrier, worker):
            return True
        stand_ins = self._ledger.supply(queue.lane).stand_ins
        return lane_of(worker) == queue.lane or worker.name in stand_ins

    def _has_room(self, worker: WorkerState) -> bool:
        if _load(worker) >= _DEPTH * worker.nthreads:
            return False
        lasting = (t for t in worker.processing - worker.long_running if not self._is_brief(t))
        return sum(1 for _ in lasting) < worker.nthreads

    def _is_brief(self, task: TaskState) -> bool:
        ledger, seconds = self._ledger, internals.compute_time(task)
        if (entry := ledger.entries[task]).moves_data:
            return True
        # Different tasks can share a name, as all lambdas do, so this task may be long. A sent task
        # is never taken back, so enough must be left for every worker that could start.
        assert task.processing_on
        threads = ledger.instructions.max_replicas * task.processing_on.nthreads
        plenty = len(ledger.tasks(entry.lane, "no-worker")) >= _DEPTH * threads
        return plenty and seconds is not None and seconds < _BRIEF

    def _head(self, queue: _Queue) -> bool:
        """Drops stale entries from the queue's front. Returns whether a task still waits."""
        heap = self._queues.get(queue, [])
        while heap and self._places.get(heap[0][2]) != heap[0][1]:
            heapq.heappop(heap)
        if not heap:
            self._queues.pop(queue, None)
        return bool(heap)

    def _takers(
        self, queue: _Queue, free: list[WorkerState], participants: Counter[str], now: float
    ) -> set[WorkerState]:
        ledger = self._ledger
        workers = {worker for worker in free if self._suits(queue, worker)}
        # Without chosen receivers, a shuffle would send its outputs to workers of any profile.
        if workers and queue.feeds and not self._shuffles.receivers(queue.feeds, now):
            return set()
        # Only these workers can run the tasks, even while draining.
        if queue.pinned_to is not None:
            return workers
        if workers and queue.allowed is not None:
            named = {worker for worker in workers if worker.address in queue.allowed}
            if named or not queue.may_stray:
                # A shuffle's output is on one worker, which must unpack it even while it drains.
                # So must a worker that is kept anyway, since no other may run the task.
                return {
                    w
                    for w in named
                    if queue.barrier or not ledger.is_draining(w) or ledger.fixed(w)
                }
        if workers and queue.barrier:
            if not (receivers := self._shuffles.receivers(queue.barrier, now)):
                return set()
            if queue.lane == DEFAULT_LANE:  # Any other worker would be held until the shuffle ends.
                return {worker for worker in workers if worker.address in receivers}
        staying = {worker for worker in workers if not ledger.is_draining(worker)}
        if staying or not workers or ledger.staying(queue.lane):
            return staying
        # The lane has only draining workers. Use the ones that cannot leave, and perhaps cannot be
        # replaced, until these tasks have run.
        stand_ins = ledger.supply(queue.lane).stand_ins
        return {
            worker
            for worker in workers
            if worker.address in participants or worker.long_running or worker.name in stand_ins
        }


def _load(worker: WorkerState) -> int:
    # A task that has seceded has given its thread back, perhaps for the task that it awaits.
    return len(worker.processing) - len(worker.long_running)


def _cost(task: TaskState, worker: WorkerState) -> tuple[int, int, int]:
    at_hand = sum(each.get_nbytes() for each in task.dependencies if each in worker.has_what)
    return _load(worker) // worker.nthreads, -at_hand, _load(worker)
