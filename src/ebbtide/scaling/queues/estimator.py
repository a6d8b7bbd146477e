"""From a series of readings to arrivals, waits and service times.

Tasks are conserved: what arrived, less what ended, is the change in the queue. So the lengths give
the least that must have happened, and any one counter gives the rest. Where something cannot be
seen, the estimate errs towards slower workers, which costs workers but does not make work late.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ebbtide.model.flow import Flow, Totals
from ebbtide.model.history import Second
from ebbtide.scaling.queues.capacity import CapacityEstimator, QueueLessons, WorkerCounts
from ebbtide.scaling.queues.counters import Counters
from ebbtide.scaling.queues.line import ArrivalBatch, ArrivalTimes
from ebbtide.scaling.waiting import Backlog, Tally

_PLAUSIBLE = 20
"""Tasks that vanish this many times faster than workers end them were purged, or expired."""
_KNOWN_AFTER = 5
"""How many tasks must have ended before their rate is used to tell what is plausible."""
_DOUBT_AFTER = 3600.0
"""The seconds over which a service time that can no longer be measured is taken to shrink."""
_MOST_SHORTENED = 1e-6
"""The shrinking stops at this factor, or the rate would overflow after some weeks."""


class Estimate(NamedTuple):
    """What one reading adds to the last."""

    backlog: Backlog
    tally: Tally = Tally()
    history: tuple[Second, ...] = ()
    has_moved: bool = False
    """Whether a consumer has taken or ended a task."""


class _Levels(NamedTuple):
    """The tasks at one reading, with what the broker does not show filled in."""

    at: float
    queued: int
    """The tasks that are still in the broker."""
    taken: int
    running: int
    workers: int
    """The pool's workers that take tasks."""

    @property
    def present(self) -> int:
        return self.queued + self.taken

    @property
    def waiting(self) -> int:
        return self.present - self.running


class QueueEstimator:
    """Owns the last reading, and the arrival times of the tasks that are thought to be present.

    The readings must follow each other closely. After a long gap, make a new one.
    """

    def __init__(self, lessons: QueueLessons) -> None:
        self.capacity = CapacityEstimator(lessons)
        self.abandoned = 0
        """The taken tasks that none of the workers has, as when a consumer has died."""
        self._lessons = lessons
        self._counters = Counters()
        self._last: _Levels | None = None
        self._waiting = ArrivalTimes()
        self._unfinished = ArrivalTimes()
        self._empty_at = -math.inf
        self._unheld = 0
        """The tasks that were taken at the last reading, if all the workers were idle then."""
        self._unspent = 0.0
        """The busy seconds that no finished task has been charged with yet."""
        self._overhead = 0.0
        """The seconds that slots have spent between two tasks, which are also yet to be charged."""
        self._hidden = 0.0
        """The fraction of a task that is thought to have passed unseen."""

    def observe(
        self, flow: Flow, workers: WorkerCounts, wait: float, now: float, wall: float
    ) -> Estimate:
        """Takes the next reading. A task is late if it has waited for more than `wait`."""
        last, counted = self._last, self._counters.advance(flow.totals, now)
        self.capacity.observe(flow, workers, is_queued=bool(last and last.queued and flow.waiting))
        taken, running = self._taken_and_running(flow, workers, last, counted)
        self._last = new = _Levels(now, flow.waiting, taken, running, workers.consuming)
        if last is None:
            # Nobody saw these tasks arrive, so they say nothing of the rate.
            self._waiting.add(ArrivalBatch(now - (flow.oldest or 0), new.waiting))
            self._unfinished.add(ArrivalBatch(now, new.present, is_timed=False))
            return Estimate(self._backlog(flow, workers, new))

        arrived, finished, removed = self._count(flow, workers, last, new, counted)
        work = self._work(flow, workers, last, new, counted, finished)
        history = []
        for batch in _spread(arrived, last.at, now):
            self._waiting.add(batch)
            self._unfinished.add(batch._replace(at=(second := int(batch.at + wall - now))))
            history.append(Second(second, arrived=batch.tasks))
        for batch in self._unfinished.take(finished):
            if batch.is_timed:
                history.append(Second(int(batch.at), 0, batch.tasks, work * batch.tasks / finished))
        self._unfinished.take(removed)

        started = last.waiting + arrived - new.waiting
        self._waiting.add(ArrivalBatch(now, -started))  # A task whose worker has gone waits again.
        begun = self._waiting.take(started)
        late = sum(batch.tasks for batch in begun if (last.at + now) / 2 - batch.at > wait)
        # Only the sum is known. This is the mean sum of squares of exponential times with that sum.
        squared = 2 * work**2 / (finished + 1)
        return Estimate(
            self._backlog(flow, workers, new),
            Tally(arrived, max(started, 0), late, finished, work, squared),
            tuple(history),
            has_moved=new.present < last.present + arrived
            or bool(last.queued and new.taken > last.taken),
        )

    def _taken_and_running(
        self, flow: Flow, workers: WorkerCounts, last: _Levels | None, counted: Totals
    ) -> tuple[int, int]:
        slots = self.capacity.slots
        room = (workers.consuming + workers.leaving) * slots + self.capacity.outside
        if flow.taken is None and workers.held is None:
            taken = room if flow.waiting else 0
            return taken, taken
        if flow.taken is None:
            # The holds are older than the reading, so a task that was just taken may be in neither.
            popped = max(last.queued + counted.arrived - flow.waiting, 0) if last else 0
            taken = max(min(workers.tasks + popped, workers.total * slots), workers.tasks)
            return taken, taken
        if flow.running is not None:
            # A worker may be too busy to answer the source, which then does not see its task.
            are_listed = len(set(workers.owners.values())) >= workers.consuming + workers.leaving
            missed = 0 if are_listed else max(workers.tasks - flow.running, 0)
            return flow.taken + missed, flow.running + missed

        taken = flow.taken - self._find_abandoned(flow, workers)
        if workers.held and taken > room and not flow.waiting:
            room = min(room, workers.held * slots + self.capacity.outside)
        return taken, min(taken, room)

    def _find_abandoned(self, flow: Flow, workers: WorkerCounts) -> int:
        """Counts the taken tasks that no worker has, which would make every task seem endless."""
        taken = flow.taken or 0
        is_idle = workers.consuming and workers.held == 0 and not (flow.waiting or flow.lag)
        unheld = taken if is_idle else 0
        self.abandoned = max(min(self.abandoned, taken), min(self._unheld, unheld))
        self._unheld = unheld
        return self.abandoned

    def _count(
        self, flow: Flow, workers: WorkerCounts, last: _Levels, new: _Levels, counted: Totals
    ) -> tuple[int, int, int]:
        """Returns how many tasks arrived, how many finished, and how many were removed unrun."""
        lessons, elapsed = self._lessons, new.at - last.at
        rise, fall = max(new.present - last.present, 0), max(last.present - new.present, 0)
        seen = Totals(rise, max(last.waiting + rise - new.waiting, 0), fall)
        passed = self._counters.passed_unseen(seen, counted, elapsed, flow.counts_all)
        most = counted.finished if counted.work else 0
        finished = int(min(fall + passed, max(self._plausible(workers, last, elapsed), most)))
        passed = max(finished - fall, 0)

        busy, slots = (last.running + new.running) / 2 * elapsed, self.capacity.slots
        # A source that counts only at times would spoil the rate with the tasks that it missed.
        if last.waiting and (new.waiting or flow.lag) and (flow.counts_all or not flow.totals):
            lessons.saturated.add(finished, self._at_work(last, new) * elapsed, elapsed)
            lessons.shortened = 1.0
            return rise + passed, finished, fall + passed - finished
        # With at most one task for each worker, none of them can be in a prefetch buffer.
        if max(last.taken, new.taken) <= workers.total or not flow.counts_all:
            lessons.unqueued.add(finished, busy, elapsed)
        if not flow.counts_all:
            # Where one task takes the place of another, no length changes. Add those by the rate
            # that was measured, since the shortened time would invent ever more of them.
            measured = lessons.saturated.rate(-1) * lessons.shortened
            unseen = measured / slots - lessons.unqueued.rate()
            hidden, self._hidden = divmod(self._hidden + busy * max(unseen, 0), 1)
            passed, finished = passed + int(hidden), finished + int(hidden)
        return rise + passed, finished, fall + passed - finished

    def _at_work(self, last: _Levels, new: _Levels) -> float:
        """How many workers, or the like outside the pool, had no need to wait for a task."""
        running = (last.running + new.running) / 2 / self.capacity.slots
        return (
            max(running, min(last.workers, new.workers)) if last.queued and new.queued else running
        )

    def _plausible(self, workers: WorkerCounts, last: _Levels, elapsed: float) -> float:
        """The most tasks that can have finished. A purge must not teach that they are quick."""
        lessons, slots = self._lessons, self.capacity.slots
        at_work = workers.total + self.capacity.outside / slots
        if at_work and lessons.saturated.finished < _KNOWN_AFTER:
            return math.inf
        rate = max(lessons.saturated.rate(), lessons.unqueued.rate() * slots)
        return last.taken * bool(last.running) + math.ceil(
            _PLAUSIBLE * at_work * max(rate * elapsed, 1)
        )

    def _work(
        self,
        flow: Flow,
        workers: WorkerCounts,
        last: _Levels,
        new: _Levels,
        counted: Totals,
        finished: int,
    ) -> float:
        """Returns the seconds for which the finished tasks had their slots."""
        elapsed, slots = new.at - last.at, self.capacity.slots
        busy = (last.running + new.running) / 2 * elapsed
        self._unspent += busy
        if last.queued and new.queued:
            # A slot that has no task while others wait is fetching one, or forking for it.
            self._overhead += self._at_work(last, new) * slots * elapsed - busy
        if not finished:
            self._unspent *= bool(new.running)
            self._overhead *= bool(new.present)
            return 0.0
        work = counted.work or self._unspent * finished / (finished + new.running)
        self._unspent = max(self._unspent - work, 0.0)
        work, self._overhead = work + self._overhead, 0.0

        lessons, saturated = self._lessons, self._lessons.saturated
        if (flow.lag or (flow.taken, workers.held) == (None, None)) and not last.waiting:
            # Such a source misses the tasks that run while none waits, so go by the last backlog.
            # That time is shortened slowly, or tasks that have become quicker would never show it.
            if lessons.shortened > _MOST_SHORTENED:
                kept = math.exp(-elapsed / _DOUBT_AFTER)
                saturated.seconds *= kept
                lessons.shortened *= kept
            if rate := saturated.rate():
                most = workers.total * max(elapsed, flow.lag)
                work = max(work, min(finished / rate, most) * slots)
        return work

    def _backlog(self, flow: Flow, workers: WorkerCounts, new: _Levels) -> Backlog:
        if not new.waiting:
            self._empty_at = new.at
        # Tasks that busy workers have prefetched are out of reach of idle and new workers.
        has_idle = workers.held is not None and workers.held < workers.consuming
        if not new.waiting or (has_idle and not new.queued and not flow.lag):
            return Backlog(0, new.running)
        # The broker knows better if tasks overtake each other, but it goes by another clock.
        shown = min(flow.oldest or 0, new.at - self._empty_at)
        oldest = self._waiting.oldest
        return Backlog(
            new.waiting, new.running, max(shown, 0 if oldest is None else new.at - oldest)
        )


def _spread(tasks: int, since: float, until: float) -> Iterator[ArrivalBatch]:
    """Spreads arrivals evenly over the time between two readings, in batches a second apart."""
    parts = min(max(round(until - since), 1), tasks)
    for part in range(parts):
        count = tasks * (part + 1) // parts - tasks * part // parts
        yield ArrivalBatch(since + (until - since) * (part + 0.5) / parts, count)
