"""One group's evaluators, and the queues of jobs that they serve."""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ebbtide.kinds.jobs.fair_share import FairShare
from ebbtide.kinds.jobs.ledger import DefinitionQueue, Ledger
from ebbtide.kinds.jobs.messages import Running
from ebbtide.kinds.jobs.queries.outputs import Piece
from ebbtide.kinds.jobs.values import Attempt, DefinitionId, LeaseHolder
from ebbtide.kinds.session import LongPoll, SilenceTimer
from ebbtide.model.team import name_in
from ebbtide.model.worker import DrainCause, Hold, Worker, WorkerState
from ebbtide.support.text import quoted


@dataclass(eq=False, slots=True)
class Evaluator:
    """Owns what the controller knows of one evaluator, from its reports."""

    holder: LeaseHolder
    silence: SilenceTimer
    sequence: int = -1
    slots: int = 0
    reported: dict[tuple[int, int], Running] = field(default_factory=dict)
    """The attempts last reported. A cancelled job stays here until its processes are gone."""
    tails: dict[tuple[int, int], Piece | None] = field(default_factory=dict)
    """The end of each attempt's output, which is stored only once the attempt ends."""
    claiming: int = 0
    """Claims that are not committed yet."""
    is_gone: bool = False
    may_leave: bool = False
    may_work: Callable[[], bool] = lambda: False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    changes: LongPoll = field(default_factory=LongPoll)


class JobGroup:
    """Owns one group's evaluators, and its share of the jobs."""

    def __init__(self, ledger: Ledger, workers: Callable[[], Mapping[str, Worker]]) -> None:
        self.queues: dict[DefinitionId, DefinitionQueue] = {}
        """The queues that are routed to this group, while they have unfinished jobs."""
        self.workers = workers
        self.dismissed: set[str] = set()
        """The uids of the workers that have been ordered to stop, and so claim no more."""
        self.waiting: dict[Evaluator, None] = {}
        self.fair_share = FairShare()
        self._ledger = ledger
        self._evaluators: dict[str, dict[LeaseHolder, Evaluator]] = {}
        """The evaluators in each worker, by the worker's uid."""

    @property
    def is_empty(self) -> bool:
        return not (self.queues or self.workers() or self._evaluators)

    @property
    def due(self) -> int:
        return sum(queue.due for queue in self.queues.values())

    @property
    def running(self) -> int:
        """The jobs that count as demand: not those on workers that have been replaced already."""
        return sum(
            len(self.leases(evaluator))
            for worker in self.workers().values()
            if worker.cause in (None, DrainCause.SCALE_IN)
            for evaluator in self.evaluators(worker.instance.uid)
        )

    def longest_wait(self, wall: float) -> float:
        queues = (queue for queue in self.queues.values() if queue.due_since)
        return max((queue.wait(next(iter(queue.due_since)), wall) for queue in queues), default=0.0)

    def evaluators(self, uid: str | None = None) -> Iterator[Evaluator]:
        for of_worker in self._evaluators.values() if uid is None else [self._evaluators.get(uid)]:
            yield from (of_worker or {}).values()

    def evaluator(self, holder: LeaseHolder, now: float) -> Evaluator:
        of_worker = self._evaluators.setdefault(holder.uid, {})
        if holder not in of_worker:
            of_worker[holder] = Evaluator(holder, SilenceTimer(now))
        return of_worker[holder]

    def forget(self, evaluator: Evaluator) -> None:
        holder = evaluator.holder
        del self._evaluators[holder.uid][holder]
        if not self._evaluators[holder.uid]:
            del self._evaluators[holder.uid]

    def never_reported(self, since: float) -> Iterator[str]:
        for name, worker in self.workers().items():
            is_due = worker.state is WorkerState.READY and worker.since < since
            if is_due and worker.instance.uid not in self._evaluators:
                yield name

    def dismiss(self, name: str) -> None:
        if (worker := self.workers().get(name)) and worker.instance.uid not in self.dismissed:
            self.dismissed.add(worker.instance.uid)
            for evaluator in self.evaluators(worker.instance.uid):
                evaluator.changes.notify()

    def leases(self, evaluator: Evaluator) -> dict[int, Attempt]:
        return self._ledger.leases.get(evaluator.holder, {})

    def free_slots(self, evaluator: Evaluator, ending: int = 0) -> int:
        if evaluator.is_gone or self._ledger.in_doubt or not evaluator.may_work():
            return 0
        leased = {(attempt.job, attempt.number) for attempt in self.leases(evaluator).values()}
        return evaluator.slots - len(leased | evaluator.reported.keys()) + ending

    def holds(self, name: str) -> Iterator[Hold]:
        worker = self.workers().get(name)
        for evaluator in self.evaluators(worker.instance.uid) if worker else ():
            leases = self.leases(evaluator)
            for attempt in leases.values():
                detail, project = (
                    quoted(str(attempt.definition)),
                    name_in(attempt.definition.project),
                )
                yield Hold(f"job-{attempt.job}", attempt.started_at, detail, project=project)
            for job, _ in evaluator.reported:
                if job not in leases:
                    yield Hold(f"job-{job}", evaluator.silence.since, "it is being stopped")
            # Hold the worker before a claim is committed, or a drain could stop it in between.
            if evaluator.claiming:
                yield Hold("claim", evaluator.silence.since, assumed=True)

    def offer_work(self) -> None:
        """Wakes just enough evaluators for the due jobs, fullest first, so others can stop."""
        if not self.waiting:
            return
        available = sum(max(queue.due - queue.claiming, 0) for queue in self.queues.values())
        free = {each: self.free_slots(each) for each in self.waiting} if available else {}
        for evaluator in sorted(free, key=lambda each: free[each] or math.inf):
            if available > 0 and free[evaluator] > 0:
                available -= free[evaluator]
                evaluator.changes.notify()
