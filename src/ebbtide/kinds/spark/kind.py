"""The controller's side of a spark pool: what its master and workers report, and are told."""

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence

from ebbtide.kinds.engines.admissions import Admissions
from ebbtide.kinds.engines.groups import Groups
from ebbtide.kinds.engines.holds import Reason
from ebbtide.kinds.engines.link import LONG_POLL
from ebbtide.kinds.session import LongPoll
from ebbtide.kinds.spark.census import Census, SparkWorker
from ebbtide.kinds.spark.closing import Closing
from ebbtide.kinds.spark.ending import LastJobs
from ebbtide.kinds.spark.messages import (
    MasterAccess,
    MasterOrders,
    MasterReport,
    SparkProgram,
    SparkWorkerOrders,
    SparkWorkerStatus,
)
from ebbtide.kinds.spark.plan import Plan
from ebbtide.kinds.spark.settings import MASTER_GROUP, SparkSettings
from ebbtide.kinds.spark.shapes import home_of, rank
from ebbtide.kinds.spark.stalls import Stalls
from ebbtide.model.decision import Demand
from ebbtide.model.errors import NotReady
from ebbtide.model.kind import GroupSpec, KindContext, KindReport, PoolPhase, PoolSpec
from ebbtide.model.problem import ProblemType, StatusProblem
from ebbtide.model.profile import Executor
from ebbtide.model.worker import DrainCause, Hold, Worker, WorkerState
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_WORKER_POLL = 1.0
_SAFE_REPORT_AGE = 1.0
"""For how long the master's report is good enough to close a worker on."""
_REPLAN_INTERVAL = 0.1
"""When many workers change at once, a plan for each change would hold up the controller."""
_JVM_START = 5.0
"""About how long Spark's worker takes to register, once its machine is there."""


class Spark:
    """Owns the pool's groups, the last report from its master and each worker, and the plan."""

    def __init__(self, context: KindContext) -> None:
        self._context = context
        self._groups = Groups[SparkSettings](context, MASTER_GROUP)
        self._name = ""
        self._report: MasterReport | None = None
        self._reported_at = -math.inf
        self._statuses: dict[str, SparkWorkerStatus] = {}
        self._cached_plan: Plan | None = None
        self._last_jobs: LastJobs | None = None
        """None until the pool begins to end."""
        self._replanner = Waker(context.clock, self._replan_and_pause)
        self._stalls = Stalls(context, self._groups)
        self._changes = LongPoll()
        self._admissions = Admissions(context)

    async def configure(self, spec: PoolSpec[SparkSettings]) -> None:
        if not self._name:
            records = await self._context.records.load()
            self._groups.restore(records)
            self._admissions.restore(records)
        self._name = spec.name
        self._groups.configure(spec)
        self._replan()

    def groups(self) -> Mapping[str, GroupSpec]:
        return self._groups.specs

    def demand(self, group: str, now: float) -> Demand | None:
        for_tasks = (lambda group: self._plan.demand(group)) if self._report else None
        return self._groups.demand(group, for_tasks)

    def observe(self, group: str, worker: Worker) -> None:
        if worker.state.has_ended:
            self._statuses.pop(worker.name, None)
            if group == MASTER_GROUP:
                self._report = None
                self._admissions.clear()  # The next master makes a new secret.
        self._groups.observe(group, worker)
        self._replan()

    def adopted(self, group: str) -> None:
        self._groups.adopted(group)

    def holds(self, group: str, worker: str) -> Sequence[Hold]:
        reasons = (
            self._holds_of_master() if group == MASTER_GROUP else self._holds_of(group, worker)
        )
        return self._groups.hold_times.holds(worker, reasons)

    def report(self) -> KindReport:
        report, programs = self._report, self._programs.values()
        loads = [load for program in programs for load in program.loads.values()]
        running = sum(use.tasks for program in programs for use in program.executors.values())
        details = {
            "master": next(iter(self._context.workers(MASTER_GROUP)), None),
            "address": report.access.url if report else None,
            "clients": len(programs) if report else None,
            "waiting": sum(load.next_tasks for load in loads),
            "ready": max(0, sum(load.tasks for load in loads) - running),
            "running": running,
        }
        if not report:
            silence = StatusProblem(ProblemType.WORKER, "the master has not reported")
            return KindReport(details, [silence])
        stuck = [StatusProblem(ProblemType.STUCK_WORK, text) for text in self._problems()]
        return KindReport(details, stuck)

    def expect(self, phase: PoolPhase) -> None:
        self._last_jobs = None if phase is PoolPhase.RUNNING else self._last_jobs or LastJobs()
        self._replan()

    async def close(self) -> None:
        await self._replanner.close()

    async def admit_program(self, token_key: str | None) -> MasterAccess:
        await self._changes.until(lambda: self._report, LONG_POLL)
        if (report := self._report) is None:
            raise NotReady(f"the master of pool {self._name} has not started")
        if token_key:
            await self._admissions.add(token_key)
        return report.access

    def on_master_report(self, report: MasterReport) -> MasterOrders:
        known, now = set(self._problems()), self._context.clock.now()
        self._reported_at = now
        if report != self._report:
            self._report = report
            self._replan()
        self._follow_lanes()
        self._stalls.review(self._plan, report.workers, now)
        self._changes.notify()
        for problem in set(self._problems()) - known:
            log.warning("%s", problem, extra={"pool": self._name})
        # The secret cannot be taken back from a revoked token, so a new master makes another.
        if self._admissions.revoked:
            for name in self._context.workers(MASTER_GROUP):
                self._context.replace(MASTER_GROUP, name, DrainCause.OPERATOR)
        return MasterOrders(executors=self._plan.extra_executors(report.workers))

    async def on_worker_report(self, name: str, status: SparkWorkerStatus) -> SparkWorkerOrders:
        """Answers when the worker should open or close, and otherwise after a second."""
        self._groups.joined([name])
        self._set_status(name, status)
        was_open = status.state == "open"
        await self._changes.until(
            lambda: self._should_be_open(name, was_open) != was_open, _WORKER_POLL
        )
        is_open = self._should_be_open(name, was_open)
        if is_open and status.state == "closed":  # The worker may get an executor from now on.
            self._set_status(name, status.model_copy(update={"state": "open"}))
        return SparkWorkerOrders(is_open=is_open, master=self._report and self._report.access)

    @property
    def _programs(self) -> Mapping[str, SparkProgram]:
        return self._report.programs if self._report else {}

    @property
    def _plan(self) -> Plan:
        if self._cached_plan is None:
            groups = self._groups
            workers = [
                SparkWorker(
                    name,
                    group,
                    self._statuses.get(name) or SparkWorkerStatus(),
                    is_leaving=worker.state is WorkerState.DRAINING,
                    is_preempted=worker.cause is DrainCause.PREEMPTED,
                )
                for group in self._context.group_names()
                if group != MASTER_GROUP
                for name, worker in self._context.workers(group).items()
            ]
            census = Census(self._programs, workers, self._home, groups.settings.allocation_ratio)
            costs = {group: rank(group, groups.profile(group)) for group in groups.lanes}
            finishing = (
                self._last_jobs.programs_at_work(self._programs) if self._last_jobs else None
            )
            closing = Closing(census, lambda group: costs.get(group, 0), finishing)
            self._cached_plan = Plan(census, closing, lambda g: groups.starts.time(g) + _JVM_START)
        return self._cached_plan

    def _replan(self) -> None:
        self._cached_plan = None
        self._groups.wake()
        self._changes.notify()

    async def _replan_and_pause(self) -> None:
        self._replan()
        await asyncio.sleep(_REPLAN_INTERVAL)

    def _set_status(self, name: str, status: SparkWorkerStatus) -> None:
        last, self._statuses[name] = self._statuses.get(name), status
        if last is None or last.essentials() != status.essentials():
            self._replanner.wake()

    def _home(self, executor: Executor) -> tuple[str, int]:
        home = home_of(executor, self._groups.listed)
        return self._groups.name_of(home.lane), home.per_worker

    def _follow_lanes(self) -> None:
        self._cached_plan = None  # A change in the size of a worker's data makes no new plan.
        needs = [need for need in self._plan.census.needs if need.count or need.for_next_stage]
        self._groups.follow(home_of(n.load.executor, self._groups.listed).lane for n in needs)

    def _planned(self, name: str) -> SparkWorker | None:
        """The worker in the plan, unless its status has changed since the plan was made."""
        worker, status = self._plan.census.workers.get(name), self._statuses.get(name)
        is_current = worker and status and worker.status.essentials() == status.essentials()
        return worker if is_current else None

    def _should_be_open(self, name: str, was_open: bool) -> bool:
        if (worker := self._planned(name)) is None or worker.status.state == "closing":
            return was_open
        if not worker.is_open:
            return bool(self._report) and self._plan.may_open(worker)
        is_current = self._context.clock.now() - self._reported_at < _SAFE_REPORT_AGE
        may_close = is_current or not worker.status.executors
        return not (may_close and name in self._plan.closing.chosen)

    def _holds_of(self, group: str, name: str) -> dict[str, Reason]:
        planned = self._plan.census.workers.get(name) if name in self._statuses else None
        reasons = self._plan.holds(planned) if planned else {}
        worker = self._context.workers(group).get(name)
        if reasons or self._planned(name) or not (worker and worker.instance.running):
            return reasons
        return {"executors": Reason("its state is not known yet", assumed=True)}

    def _holds_of_master(self) -> dict[str, Reason]:
        if self._last_jobs is not None:
            count = len(self._groups.workers())
            return {"workers": Reason(f"{count} left")} if count else {}
        count = len(self._programs)
        return {"programs": Reason(f"{count} connected")} if count else {}

    def _problems(self) -> list[str]:
        own = [f"{each.name}: {each.problem}" for each in self._programs.values() if each.problem]
        return [*own, *self._stalls.problems]
