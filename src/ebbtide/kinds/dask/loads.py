"""How much work each lane has, and is about to have."""

import heapq
import math
import time
from collections import Counter

from distributed.scheduler import TaskState

from ebbtide.kinds.dask import forecast, internals
from ebbtide.kinds.dask.ledger import LaneLedger, lane_of
from ebbtide.kinds.dask.messages import LaneLoad
from ebbtide.kinds.engines.lanes import DEFAULT_LANE

_INTERVAL = 0.1
_CPU_SHARE = 0.05
"""The most of the scheduler's time that goes into forecasts."""
_SPILLS_AT = 0.6
"""The share of its memory above which a worker writes results to disk."""
_GUESS = 0.5
"""The least duration assumed for a task whose name has no measured duration yet."""
_KEEP_LONGER = 1.25
"""Estimates wander. A worker started for work that is due must not be stopped a moment later."""


class Loads:
    """Owns the last forecast of each lane's work, and the time of the next forecast."""

    def __init__(self, ledger: LaneLedger) -> None:
        self._ledger = ledger
        self._due = self._expected = Counter[str]()
        self._next = 0.0

    def measure(self, now: float) -> dict[str, LaneLoad]:
        ledger, lanes = self._ledger, self._ledger.lanes()
        if not any(ledger.tasks(lane, "waiting") for lane in lanes):
            self._due = self._expected = Counter()
        elif now >= self._next:
            began = time.thread_time()
            self._forecast(lanes, now)
            self._next = now + max(_INTERVAL, (time.thread_time() - began) / _CPU_SHARE)
        return {
            lane: LaneLoad(
                waiting=len(ledger.tasks(lane, "waiting")),
                ready=len(ledger.tasks(lane, "no-worker")),
                running=len(ledger.tasks(lane, "processing")),
                due=self._due[lane],
                expected=self._expected[lane],
            )
            for lane in lanes
        }

    def keepers(self) -> int:
        ledger, workers = self._ledger, self._ledger.scheduler.workers.values()
        # Results that cannot leave another profile's worker need no default worker.
        fixed = {t for w in workers if lane_of(w) != DEFAULT_LANE for t in ledger.fixed(w)}
        if all(task in fixed for worker in workers for task in worker.has_what):
            return 0
        limits = (w.memory_limit for w in workers if lane_of(w) == DEFAULT_LANE and w.memory_limit)
        room = _SPILLS_AT * min(limits, default=math.inf)
        size = internals.result_bytes(ledger.scheduler) - sum(t.get_nbytes() for t in fixed)
        return max(0, max(1, math.ceil(size / room)) - self._spare_keepers())

    def _spare_keepers(self) -> int:
        """How many default workers are draining and cannot leave, while another lane waits.

        They can keep the results. Asking for a worker besides them would take the place that the
        other lane needs, for as long as the program has those results.
        """
        ledger = self._ledger
        if not any(ledger.supply(lane).delay for lane in ledger.lanes() - {DEFAULT_LANE}):
            return 0
        stuck = filter(ledger.is_draining, ledger.lasting())
        return sum(lane_of(worker) == DEFAULT_LANE for worker in stuck)

    def _forecast(self, lanes: set[str], now: float) -> None:
        ledger = self._ledger
        graph = forecast.Graph(
            running=[task for lane in lanes for task in ledger.tasks(lane, "processing")],
            ready={
                lane: heapq.nsmallest(forecast.BUDGET, ledger.tasks(lane, "no-worker"), _priority)
                for lane in lanes
            },
            lane=ledger.lane,
            priority=_priority,
            missing=lambda task: len(task.waiting_on or ()),
            dependents=lambda task: task.waiters or (),
        )
        elapsed = {task: now - ledger.entries[task].since for task in graph.running}
        longest: dict[object, float] = {}
        for task, seconds in elapsed.items():
            longest[task.prefix] = max(seconds, longest.get(task.prefix, 0.0))

        def measured(task: TaskState) -> float:
            duration = ledger.duration(task)
            return math.inf if duration is None else max(duration - elapsed.get(task, 0.0), 0.0)

        def guessed(task: TaskState) -> float:
            if (seconds := measured(task)) < math.inf:
                return seconds
            return max(2 * longest.get(task.prefix, 0.0), _GUESS) - elapsed.get(task, 0.0)

        slots = Counter[str]()
        for worker in ledger.staying():
            slots[lane_of(worker)] += worker.nthreads
        horizons = {lane: ledger.supply(lane).start_time for lane in lanes}
        self._due = forecast.peaks(graph, measured, slots, horizons)
        for lane in lanes:
            slots[lane] += ledger.supply(lane).starting
            horizons[lane] = horizons[lane] * _KEEP_LONGER + 2 * _INTERVAL
        self._expected = forecast.peaks(graph, guessed, slots, horizons)


def _priority(task: TaskState) -> tuple[float, ...]:
    return task.priority or ()
