"""Moving results off draining workers. Until a worker is signalled, it can go back to work."""

import heapq
from collections import defaultdict
from collections.abc import Collection

from distributed.scheduler import TaskState, WorkerState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import LaneLedger, lane_of
from ebbtide.kinds.engines.lanes import DEFAULT_LANE, decode

_ASK_AGAIN = 10.0


class Retirement:
    """Owns the set of retiring workers, and the copies of their results that are under way."""

    def __init__(self, ledger: LaneLedger) -> None:
        self._ledger = ledger
        self._copies: dict[WorkerState, dict[TaskState, tuple[WorkerState, float]]] = {}
        """By draining worker, who was asked to take each of its results, and when."""
        self._retiring: set[WorkerState] = set()

    def advance(self, bound: Collection[str], now: float) -> set[WorkerState]:
        """Returns the draining workers that are empty. `bound` has the addresses in shuffles."""
        ledger, scheduler = self._ledger, self._ledger.scheduler
        draining = set(filter(ledger.is_draining, scheduler.workers.values()))
        if ledger.instructions.ending:
            return {worker for worker in draining if not worker.processing}
        idle = {w for w in draining if not (w.processing or w.address in bound)}
        staying = set(ledger.staying())
        if keeper := self._keeper(draining):
            idle.discard(keeper)
            staying = {keeper} & scheduler.running
        # A worker with something that cannot move has to go on taking the tasks that need it.
        retiring = {worker for worker in idle if not ledger.fixed(worker)}
        for worker in self._retiring - retiring:
            if scheduler.workers.get(worker.address) is worker:
                internals.set_retiring(scheduler, worker, False)
        for worker in retiring:
            if worker not in self._retiring or worker in scheduler.running:
                internals.set_retiring(scheduler, worker, True)
        self._retiring = retiring
        self._copies = {worker: self._copies.get(worker, {}) for worker in idle}
        for worker in idle:
            self._empty(worker, staying, now)
        return {worker for worker in retiring if not worker.has_what}

    def _keeper(self, draining: set[WorkerState]) -> WorkerState | None:
        """If a full pool drains all at once, one worker takes the results so that others can go."""
        ledger = self._ledger
        if not ledger.instructions.is_full or len(draining) < len(ledger.scheduler.workers):
            return None
        if any(supply.starting for supply in ledger.instructions.lanes.values()):
            return None
        holders = (w for w in draining if w.has_what and w.name not in ledger.signalled)
        return max(holders, key=lambda w: (bool(ledger.fixed(w)), str(w.name)), default=None)

    def _empty(self, worker: WorkerState, staying: set[WorkerState], now: float) -> None:
        scheduler, fixed = self._ledger.scheduler, self._ledger.fixed(worker)
        asked = self._copies.get(worker, {})
        self._copies[worker] = copies = {}
        spare, sole = [], []
        for task in worker.has_what:
            if task in fixed:
                continue
            if not staying.isdisjoint(task.who_has or ()):
                if not _is_being_fetched(task):
                    spare.append(task)
            elif task in asked and asked[task][0] in staying and now < asked[task][1] + _ASK_AGAIN:
                copies[task] = asked[task]
            else:
                sole.append(task)
        # Drop this worker's copies now, or Dask might drop the other copy just as it stops.
        if spare:
            internals.drop_results(scheduler, spare, worker)
        for recipient, tasks in _spread(sole, self._recipients(staying) if sole else []).items():
            internals.copy_results(scheduler, tasks, recipient)
            copies.update(dict.fromkeys(tasks, (recipient, now)))

    def _recipients(self, staying: set[WorkerState]) -> list[WorkerState]:
        """Default workers, and the cheapest of the others only if none of those is coming."""
        default = [worker for worker in staying if lane_of(worker) == DEFAULT_LANE]
        if default or self._ledger.supply(DEFAULT_LANE).starting:
            return default
        cheapest = min(filter(None, map(lane_of, staying)), key=_price, default=None)
        return [worker for worker in staying if lane_of(worker) == cheapest]


def _price(lane: str) -> tuple[int, float, int]:
    profile = decode(lane)
    devices = sum(resource.amount for resource in profile.executor.resources.values())
    return devices, float(profile.executor.cores or 1), profile.total_memory or 0


def _is_being_fetched(task: TaskState) -> bool:
    readers = (waiter.processing_on for waiter in task.waiters or ())
    return any(reader and task not in reader.has_what for reader in readers)


def _spread(
    tasks: list[TaskState], workers: list[WorkerState]
) -> dict[WorkerState, list[TaskState]]:
    """Assigns each result to the worker that then has the fewest bytes."""
    shares = defaultdict(list)
    sizes = sorted((worker.nbytes, index) for index, worker in enumerate(workers))
    for task in tasks if workers else ():
        size, index = sizes[0]
        shares[workers[index]].append(task)
        heapq.heapreplace(sizes, (size + task.get_nbytes(), index))
    return shares
