"""Handing ready tasks to workers of their own profile, one for each free thread."""

import heapq
import itertools
from collections import Counter
from typing import NamedTuple

from distributed.scheduler import TaskState, WorkerState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import Ledger, lane_of
from ebbtide.kinds.dask.messages import DEFAULT_LANE
from ebbtide.kinds.dask.shuffles import Shuffles

BRIEF = 0.02
DEPTH = 4
"""A thread gets up to this many brief tasks, or it would mostly wait for inputs and orders."""


class Line(NamedTuple):
    """Tasks that can go to the same workers."""

    lane: str
    allowed: frozenset[str] | None
    may_stray: bool
    barrier: TaskState | None
    """That of the shuffle which they feed or read."""


class Gate:
    def __init__(self, ledger: Ledger, shuffles: Shuffles) -> None:
        self._ledger = ledger
        self._shuffles = shuffles
        self._lines: dict[Line, list[tuple[tuple[float, ...], int, TaskState]]] = {}
        self._places: dict[TaskState, int] = {}
        """A place in a line counts only while it is listed here."""
        self._numbers = itertools.count()

    def add(self, task: TaskState) -> None:
        entry = self._ledger.entries[task]
        allowed = internals.allowed_workers(self._ledger.scheduler, task)
        line = Line(entry.lane, allowed, entry.may_stray, internals.barrier_of(task))
        self._places[task] = number = next(self._numbers)
        heapq.heappush(self._lines.setdefault(line, []), (task.priority or (), number, task))

    def discard(self, task: TaskState) -> None:
        self._places.pop(task, None)

    def without_a_crew(self) -> list[TaskState]:
        """Other profiles' tasks that feed a shuffle, and so wait for default workers."""
        return [
            task
            for line in self._lines
            if line.lane != DEFAULT_LANE
            and line.barrier
            and not self._shuffles.has_begun(line.barrier)
            for task in self._waiting_in(line)
        ]

    def misdirected(self) -> list[TaskState]:
        """Those that name no worker of their profile. One that has gone never comes back."""
        workers, found = self._ledger.scheduler.workers, []
        for line in self._lines:
            if line.allowed is None or line.may_stray or line.barrier:
                continue
            if not any(
                lane_of(workers[each]) == line.lane for each in line.allowed & workers.keys()
            ):
                found += self._waiting_in(line)
        return found

    def release(self, now: float) -> None:
        ledger = self._ledger
        lines = [line for line in list(self._lines) if self._head(line)]
        if not lines or ledger.instructions.ending:
            return
        free = [worker for worker in ledger.scheduler.running if self._has_room(worker)]
        members = self._shuffles.members() if free else Counter[str]()
        takers = {line: self._takers(line, free, members, now) for line in lines}
        while takers := {line: each for line, each in takers.items() if each and self._head(line)}:
            line = min(takers, key=lambda line: self._lines[line][0][:2])
            *_, task = heapq.heappop(self._lines[line])
            worker = min(takers[line], key=lambda worker: _cost(task, worker))
            ledger.entries[task].queued = shares_a_thread = _load(worker) >= worker.nthreads
            # One that is still fetching its inputs may be overtaken.
            for each in filter(self._is_brief, worker.processing) if shares_a_thread else ():
                ledger.entries[each].queued = True
            internals.assign(ledger.scheduler, task, worker)
            if not self._has_room(worker):
                for workers in takers.values():
                    workers.discard(worker)

    def _waiting_in(self, line: Line) -> list[TaskState]:
        return [task for _, number, task in self._lines[line] if self._places.get(task) == number]

    def _has_room(self, worker: WorkerState) -> bool:
        if _load(worker) >= DEPTH * worker.nthreads:
            return False
        lasting = (t for t in worker.processing - worker.long_running if not self._is_brief(t))
        return sum(1 for _ in lasting) < worker.nthreads

    def _is_brief(self, task: TaskState) -> bool:
        ledger, seconds = self._ledger, internals.compute_time(task)
        if (entry := ledger.entries[task]).moves_data:
            return True
        # Names are shared, as by all lambdas, so this one may be long. What is sent is never taken
        # back, so there must be enough left for every worker that could come.
        assert task.processing_on
        threads = ledger.instructions.max_replicas * task.processing_on.nthreads
        plenty = len(ledger.tasks(entry.lane, "no-worker")) >= DEPTH * threads
        return plenty and seconds is not None and seconds < BRIEF

    def _head(self, line: Line) -> bool:
        """Brings a task that still waits to the front, or else removes the line."""
        queue = self._lines.get(line, [])
        while queue and self._places.get(queue[0][2]) != queue[0][1]:
            heapq.heappop(queue)
        if not queue:
            self._lines.pop(line, None)
        return bool(queue)

    def _takers(
        self, line: Line, free: list[WorkerState], members: Counter[str], now: float
    ) -> set[WorkerState]:
        ledger = self._ledger
        workers = {worker for worker in free if lane_of(worker) == line.lane}
        if workers and line.allowed is not None:
            named = {worker for worker in workers if worker.address in line.allowed}
            if named or not line.may_stray:
                # A shuffle's output is on one worker, which must unpack it even while it drains.
                return {w for w in named if line.barrier or not ledger.is_draining(w)}
        if workers and line.barrier:
            if not (crew := self._shuffles.crew(line.barrier, now)):
                return set()
            if line.lane == DEFAULT_LANE:  # Any other worker would be held for the rest of it.
                return {worker for worker in workers if worker.address in crew}
        staying = {worker for worker in workers if not ledger.is_draining(worker)}
        if staying or not workers or ledger.staying(line.lane):
            return staying
        # These cannot leave, nor perhaps be replaced, until the tasks that they wait for have run.
        return {worker for worker in workers if worker.address in members or worker.long_running}


def _load(worker: WorkerState) -> int:
    # A task that has seceded has given its thread back, perhaps for the task that it awaits.
    return len(worker.processing) - len(worker.long_running)


def _cost(task: TaskState, worker: WorkerState) -> tuple[int, int, int]:
    at_hand = sum(each.get_nbytes() for each in task.dependencies if each in worker.has_what)
    return _load(worker) // worker.nthreads, -at_hand, _load(worker)
