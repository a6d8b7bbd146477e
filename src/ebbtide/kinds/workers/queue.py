"""The queue of a `workers` pool with `target_wait`: from its rules' readings to a demand."""

import logging
import math
from dataclasses import replace
from typing import Self

from pydantic import TypeAdapter, ValidationError

from ebbtide.kinds.history import History
from ebbtide.kinds.learning import SAVE_INTERVAL, Learning
from ebbtide.kinds.workers.consumers import Consumers
from ebbtide.kinds.workers.settings import TASKS, WorkersSettings
from ebbtide.model.decision import Demand
from ebbtide.model.flow import Flow
from ebbtide.model.kind import KindContext, KindReport, PoolSpec
from ebbtide.model.problem import ProblemType, StatusProblem
from ebbtide.model.reading import UNREAD, Reading, Unavailable, Value
from ebbtide.model.signal import SignalRule
from ebbtide.model.worker import DEFAULT_GROUP, Worker
from ebbtide.scaling.queues import QueueEstimator, QueueLessons, merged
from ebbtide.scaling.waiting import Backlog, Goal
from ebbtide.support.text import listing, plural

log = logging.getLogger(__name__)

_KEY = "queue"
_LESSONS = TypeAdapter(QueueLessons)
_LONGEST_GAP = 15.0
"""If a reading is this much overdue, what happened meanwhile is not guessed at."""


class WatchedQueue:
    """Owns the last readings, the estimator, the wait policy and the history of one pool."""

    def __init__(self, context: KindContext, goal: Goal, lessons: QueueLessons) -> None:
        self.history = History(context.records, context.clock)
        self.knows_workers = False
        """Until the backend has said what runs, the pool's own consumers would pass for others."""
        self._context = context
        self._consumers = Consumers(
            context, lessons, lambda worker: self._learning.observe_worker(DEFAULT_GROUP, worker)
        )
        self._learning = Learning(
            context.records, context.clock, TASKS, lambda group: self._consumers.for_policy()
        )
        self._goal = goal
        self._lessons = lessons
        self._estimator = QueueEstimator(lessons)
        self._revision = ""
        self._concurrency: int | None = None
        self._rules: dict[str, SignalRule] = {}
        self._readings: dict[str, Reading] = {}
        self._fresh: set[str] = set()
        """The rules that have been read since the last estimate."""
        self._flow: Flow | None = None
        self._estimated: set[str] = set()
        """The rules whose queues `_flow` includes. A queue that cannot be read is left out."""
        self._backlog = Backlog()
        self._estimated_at = -math.inf
        self._saved: object = None
        self._save_at = 0.0

    @classmethod
    async def load(cls, context: KindContext, goal: Goal) -> Self:
        lessons, revision = QueueLessons(), ""
        if saved := (await context.records.load()).get(_KEY):
            try:
                lessons, revision = _LESSONS.validate_python(saved["lessons"]), saved["revision"]
            except ValidationError:
                log.warning("what was learnt about the queue cannot be read; learning starts again")
        queue = cls(context, goal, lessons)
        queue._revision = revision
        await queue._learning.load(goal)
        return queue

    def configure(self, spec: PoolSpec[WorkersSettings], goal: Goal) -> None:
        if spec.template.revision != self._revision:
            self._lessons.doubt()
        before, self._rules = self._rules, {rule.name: rule for rule in spec.queue_rules}
        sources = [{n: rule.source() for n, rule in each.items()} for each in (before, self._rules)]
        if sources[0] != sources[1]:
            self._readings, self._fresh = dict.fromkeys(self._rules, UNREAD), set()
            self._flow, self._estimated = None, set()
        self._goal, self._revision = goal, spec.template.revision
        self._concurrency = spec.settings.concurrency
        self._follow()

    def observe_worker(self, worker: Worker) -> None:
        self._consumers.observe(worker)

    def observe_reading(self, rule: str, reading: Reading) -> None:
        if rule not in self._rules:  # A reader may answer while the pool is being configured.
            return
        before = self._demand_inputs()
        self._readings[rule] = reading
        self._fresh.add(rule)
        if self.estimate() or self._demand_inputs() != before:
            self._context.changed(DEFAULT_GROUP)

    def estimate(self) -> bool:
        """Uses the readings, once each readable rule has a new one. True if anything changed."""
        every = {name: _flow_of(reading) for name, reading in self._readings.items()}
        flows = {name: flow for name, flow in every.items() if isinstance(flow, Flow)}
        is_complete = flows.keys() <= self._fresh and all(f is not UNREAD for f in every.values())
        if not (self.knows_workers and flows and is_complete):
            return False
        self._fresh.clear()
        if has_changed := flows.keys() != self._estimated:
            # The tasks of a queue that comes into view, or leaves it, have not arrived or ended.
            self._estimated, self._estimator = set(flows), QueueEstimator(self._lessons)
        return self._observe(merged(list(flows.values()))) or has_changed

    def demand(self, now: float) -> Demand:
        failed = self._failed()
        if self._flow is None or self._estimated.issubset(failed):
            return self._blind_demand(failed)
        demand = self._planned_demand(self._flow, now)
        if not failed and self._estimated == self._rules.keys():
            return demand
        # A queue that cannot be read keeps the pool from shrinking, but not from growing.
        blind = self._blind_demand(failed)
        if (demand.replicas or 0) <= (blind.replicas or 0):
            return replace(blind, valid_until=demand.valid_until)
        reason = f"{demand.reason}; {blind.reason}" if failed else demand.reason
        return replace(demand, reason=reason, is_partial=not blind.is_known, lingering=0)

    def report(self) -> KindReport:
        problems = [
            StatusProblem(
                ProblemType.FAILING_RULE,
                f"Rule {name} cannot be used for target_wait: {reading.flow.cause}.",
            )
            for name, reading in self._readings.items()
            if isinstance(reading, Value) and isinstance(reading.flow, Unavailable)
        ]
        waiting, running, longest = self._backlog[:3]
        present = {"waiting": waiting, "in_flight": running, "longest_wait": round(longest, 3)}
        details = dict.fromkeys(present) if self._failed() or not self._flow else present
        return KindReport(
            {**details, "concurrency": self._slots, **self._learning.details()}, problems
        )

    def close(self) -> None:
        self._save()
        self._learning.close()
        self.history.write()

    @property
    def _slots(self) -> int:
        return self._concurrency or self._estimator.capacity.slots

    @property
    def _interval(self) -> float:
        return max(rule.poll_interval() or 0 for rule in self._rules.values())

    def _observe(self, flow: Flow) -> bool:
        """Tells the policy what has happened since the last reading. False if nothing has."""
        clock, consumers = self._context.clock, self._consumers
        now = clock.now()
        if self._flow and now > self._estimated_at + self._interval + _LONGEST_GAP:
            self._estimator = QueueEstimator(self._lessons)
            self._learning.resume(DEFAULT_GROUP)
        counts = consumers.count(flow.consumers, self._concurrency)
        estimate = self._estimator.observe(flow, counts, self._goal.wait, now, clock.wall())
        self._flow, self._backlog, self._estimated_at = flow, estimate.backlog, now
        self._follow()
        consumers.set_outside(self._estimator.capacity.outside // self._slots)
        has_joined = consumers.admit(counts, estimate)
        self._learning.observe(DEFAULT_GROUP, estimate.tally)
        self.history.add(estimate.history)
        if estimate.tally.finished and now >= self._save_at:
            self._save_at = now + SAVE_INTERVAL
            self._save()
        return has_joined or any(estimate.tally)

    def _follow(self) -> None:
        lag = self._interval + (self._flow.lag if self._flow else 0)
        goal = self._goal._replace(slots=self._slots, lag=lag)
        # Times that were measured with too few slots are too short, so outweigh them quickly.
        self._learning.follow(DEFAULT_GROUP, goal, f"{self._revision} {self._lessons.shown}")

    def _demand_inputs(self) -> object:
        """What the demand depends on, apart from tallies and the time."""
        limits = self._flow and (self._flow.most_workers, self._needs_a_consumer())
        blindness = (failed := self._failed()) and (failed, self._has_work())
        return self._backlog, blindness, self._slots, self._consumers.outside, limits

    def _has_work(self) -> bool:
        return any(isinstance(each, Value) and each.value for each in self._readings.values())

    def _failed(self) -> list[str]:
        readings = self._readings.items()
        return [name for name, each in readings if isinstance(_flow_of(each), Unavailable)]

    def _needs_a_consumer(self) -> bool:
        """A rule may count what is no task yet, such as a due job that a worker has to enqueue."""
        return self._estimator.abandoned > 0 or any(
            each.value > 0 and not (each.flow.waiting or each.flow.taken)
            for each in self._readings.values()
            if isinstance(each, Value) and isinstance(each.flow, Flow)
        )

    def _planned_demand(self, flow: Flow, now: float) -> Demand:
        demand = self._learning.demand(DEFAULT_GROUP, self._backlog, now)
        count, reason = demand.replicas or 0, demand.reason
        if count and (outside := min(self._consumers.outside, count)):
            count -= outside
            reason += f"; consumers outside the pool do the work of {plural(outside, 'worker')}"
        if (most := flow.most_workers) is not None and count > most:
            count = most
            reason += f"; the broker can give work to only {plural(most, 'worker')}"
        if not count and self._needs_a_consumer():
            count, reason = 1, f"no {TASKS} are known to wait, but the queue needs a consumer"
        learnt = demand.learnt
        if learnt and self._slots > 1 and not self._concurrency:
            learnt += f"; a worker runs {plural(self._slots, 'task')} at once"
        lingering = min(demand.lingering, count)
        return replace(demand, replicas=count, reason=reason, learnt=learnt, lingering=lingering)

    def _blind_demand(self, failed: list[str]) -> Demand:
        """A failed reading is never taken for an empty queue."""
        failed = [name for name in failed if _flow_of(self._readings[name]) is not UNREAD]
        if not failed:
            return Demand(TASKS, None, "the queue has not been read yet")
        reason = f"the queue of rule {listing(failed)} cannot be seen"
        fallbacks = [each for name in failed if (each := self._rules[name].fallback) is not None]
        fallback = max(fallbacks) if len(fallbacks) == len(failed) else None
        count = len(self._context.workers(DEFAULT_GROUP)) if fallback is None else fallback
        if not count and self._has_work():
            return Demand(TASKS, 1, f"{reason}, but the pool has work", is_partial=fallback is None)
        if fallback is not None:
            return Demand(TASKS, fallback, f"{reason}, so its fallback applies")
        return Demand(TASKS, None, reason)

    def _save(self) -> None:
        lessons = _LESSONS.dump_python(self._lessons, mode="json")
        if (record := {"revision": self._revision, "lessons": lessons}) != self._saved:
            self._saved = record
            self._context.records.save({_KEY: record})


def _flow_of(reading: Reading) -> Flow | Unavailable:
    if isinstance(reading, Unavailable):
        return reading
    # A reader that other pools share may have begun this read before the flow was asked for.
    return reading.flow or UNREAD
