"""The controller's side of a dask pool: what its scheduler reports, and what it is told."""

import secrets
import ssl
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from ebbtide.kinds.dask import link
from ebbtide.kinds.dask.messages import (
    Admission,
    LaneLoad,
    SchedulerInstructions,
    SchedulerReport,
    Supply,
    WorkerUsage,
)
from ebbtide.kinds.dask.processes import Processes
from ebbtide.kinds.dask.settings import SCHEDULER_GROUP, DaskSettings
from ebbtide.kinds.dask.waits import Wait, WaitTimes
from ebbtide.kinds.engines.admissions import Admissions
from ebbtide.kinds.engines.groups import Groups
from ebbtide.kinds.engines.link import LONG_POLL
from ebbtide.kinds.session import LongPoll
from ebbtide.model.abilities import Dashboard
from ebbtide.model.address import Address
from ebbtide.model.decision import Demand
from ebbtide.model.errors import NotFound, NotReady
from ebbtide.model.kind import GroupSpec, KindContext, KindReport, PoolPhase, PoolSpec
from ebbtide.model.problem import ProblemType, StatusProblem
from ebbtide.model.team import qualified
from ebbtide.model.worker import DEFAULT_GROUP, DrainCause, Hold, Worker
from ebbtide.support.certificates import Authority, Key
from ebbtide.support.text import duration, plural
from ebbtide.support.waker import Waker

_RECHECK = 0.5
"""How often to check a group that has tasks and no worker."""


class Dask:
    """Owns the pool's groups, its certificate authority and the scheduler's instructions."""

    def __init__(self, context: KindContext) -> None:
        self._context = context
        self._spec: PoolSpec[DaskSettings]
        self._groups = Groups[DaskSettings](context, SCHEDULER_GROUP)
        self._authority: Authority
        self._processes = Processes(context, self._groups)
        self._wait_times = WaitTimes(self._processes)
        self._waits: dict[str, Wait] = {}
        self._instructions: SchedulerInstructions | None = None
        self._changes = LongPoll()
        self._ended_schedulers = 0
        self._waker = Waker(context.clock, self._instruct)
        self._admissions = Admissions(context)

    async def configure(self, spec: PoolSpec[DaskSettings]) -> None:
        if not hasattr(self, "_spec"):
            await self._load(spec.team)
            self._admissions.live_tokens.listeners.add(self._waker.wake)
        self._spec = spec
        self._groups.configure(spec)
        self._waker.wake()

    def groups(self) -> Mapping[str, GroupSpec]:
        return self._groups.specs

    def demand(self, group: str, now: float) -> Demand | None:
        for_tasks = partial(self._demand_of_tasks, now=now) if self._processes.report else None
        return self._groups.demand(group, for_tasks)

    def _demand_of_tasks(self, group: str, now: float) -> Demand:
        load, profile = self._load_of(group), self._groups.profile(group)
        ratio = self._groups.settings.allocation_ratio
        soon = f"within a worker's start time of {duration(self._groups.starts.time(group))}"
        staying = self._processes.staying(group)
        kept = min(profile.executors_for(load.expected, ratio), len(staying))
        busy = profile.executors_for(load.ready + load.running, ratio)
        paused = len(set(self._paused()).intersection(staying)) if busy else 0
        claims = [
            (busy, f"{_are(load.ready)} ready and {load.running} running"),
            (
                busy + paused,
                f"tasks are outstanding, and Dask has paused {plural(paused, 'worker')}",
            ),
            (profile.executors_for(load.due, ratio), f"{_are(load.due)} due {soon}"),
            (kept, f"{_are(load.expected)} expected {soon}"),
        ]
        for_tasks = max(count for count, _ in claims)
        claims.append((self._keepers(group), "results are still needed"))
        replicas, reason = max(claims, key=lambda claim: claim[0])
        # Results are safe where they are. A new worker for them must not take the place that
        # another group's tasks need: it might be unable to start until those tasks have run.
        optional = max(0, replicas - max(for_tasks, len(staying)))
        ceiling = None
        if group == DEFAULT_GROUP and (report := self._processes.report):
            replicas, reason = self._within_request(report, replicas, reason, now)
            ceiling = report.maximum
        return Demand("tasks", replicas, reason, optional=min(optional, replicas), ceiling=ceiling)

    def _within_request(
        self, report: SchedulerReport, replicas: int, reason: str, now: float
    ) -> tuple[int, str]:
        """Applies the bounds of `Cluster.scale`. Idle workers give way to other profiles' tasks."""
        if report.maximum and replicas > report.maximum:
            return report.maximum, f"a program has asked for at most {report.maximum}"
        if report.minimum > replicas:
            others = (each for each in self._groups.lanes if each != DEFAULT_GROUP)
            taken = sum(self._demand_of_tasks(each, now).replicas or 0 for each in others)
            least = min(report.minimum, self._groups.settings.max_replicas - taken)
            if least > replicas:
                return least, f"a program has asked for {plural(report.minimum, 'worker')}"
        return replicas, reason

    def observe(self, group: str, worker: Worker) -> None:
        self._processes.observe(group, worker)
        self._groups.observe(group, worker)
        self._ended_schedulers += group == SCHEDULER_GROUP and worker.state.has_ended
        self._waker.wake()

    def adopted(self, group: str) -> None:
        self._groups.adopted(group)

    def holds(self, group: str, worker: str) -> Sequence[Hold]:
        return self._processes.holds(group, worker)

    def report(self) -> KindReport:
        report = self._processes.report
        loads = report.lanes.values() if report else ()
        details = {
            "scheduler": next(iter(self._context.workers(SCHEDULER_GROUP)), None),
            "address": report.address if report else None,
            "clients": report.clients if report else None,
            "waiting": sum(load.waiting for load in loads),
            "ready": sum(load.ready for load in loads),
            "running": sum(load.running for load in loads),
        }
        if not report:
            silence = StatusProblem(ProblemType.WORKER, "the scheduler has not reported yet")
            return KindReport(details, [silence])
        paused = "Dask has paused {}, whose memory is nearly full; drain it if that lasts"
        problems = [StatusProblem(ProblemType.WORKER, paused.format(n)) for n in self._paused()]
        reasons = filter(None, (wait.reason for wait in self._waits.values()))
        problems += [StatusProblem(ProblemType.STUCK_WORK, reason) for reason in reasons]
        return KindReport(details, problems)

    def dashboard(self) -> Dashboard:
        # Take the host from the backend. A team's code could make the scheduler report any other.
        hosts = [each.instance.host for each in self._context.workers(SCHEDULER_GROUP).values()]
        host, report = next(filter(None, hosts), None), self._processes.report
        if not (host and report):
            raise NotFound(f"the scheduler of pool {self._spec.name} has not started")
        if report.dashboard_port is None:
            raise NotFound(
                "the scheduler has no dashboard; install this release's 'dask' extra where it "
                "runs, and replace it with 'ebbtide drain'"
            )
        return Dashboard(Address(host, report.dashboard_port), self._dashboard_tls, "status")

    def expect(self, phase: PoolPhase) -> None:
        self._processes.ending = phase is not PoolPhase.RUNNING
        self._waker.wake()

    async def close(self) -> None:
        self._admissions.live_tokens.listeners.discard(self._waker.wake)
        await self._waker.close()

    async def admit_program(self, public_key: str, token_key: str | None) -> Admission:
        """The certificate names the team's token, so that revoking it can cut the program off."""
        if token_key:
            await self._admissions.add(token_key)
            self._waker.wake()  # The token may have been revoked since it was checked.
        return await self.admit(public_key, token_key or "program")

    async def admit(self, public_key: str, name: str, *, is_scheduler: bool = False) -> Admission:
        certificate = self._authority.key.certify(public_key, name)
        address = None
        if not is_scheduler:
            ended = self._ended_schedulers  # A program should hear at once that a start has failed.
            await self._changes.until(
                lambda: self._processes.report or self._ended_schedulers > ended, LONG_POLL
            )
            if self._processes.report is None:
                raise NotReady(f"the scheduler of pool {self._spec.name} has not started")
            address = self._processes.report.address
        return Admission(
            address=address,
            authority=self._authority.certificate,
            certificate=certificate,
            default=self._groups.default,
        )

    async def instructions(self, known: str) -> SchedulerInstructions:
        """Waits for instructions newer than version `known`, or until the long poll ends."""
        await self._changes.until(
            lambda: self._instructions and self._instructions.version != known, LONG_POLL
        )
        assert self._instructions
        return self._instructions

    def on_report(self, report: SchedulerReport) -> None:
        # A report that the scheduler gave up on can still arrive, after the one that followed it.
        if (last := self._processes.report) and report.precedes(last):
            return
        self._processes.report = report
        self._groups.joined(report.workers)
        for group in self._groups.lanes:
            for name in set(report.restarting).intersection(self._processes.staying(group)):
                self._context.replace(group, name, DrainCause.OPERATOR)
        self._groups.follow(report.lanes)
        self._groups.wake()
        self._waker.wake()

    @cached_property
    def _dashboard_tls(self) -> ssl.SSLContext:
        key = Key()
        admission = Admission(
            address=None,
            authority=self._authority.certificate,
            certificate=self._authority.key.certify(key.public, link.CONTROLLER),
            default=self._groups.default,
        )
        return link.client_context(admission, key)

    async def _load(self, team: str | None) -> None:
        records = await self._context.records.load()
        self._groups.restore(records)
        self._admissions.restore(records)
        # A pool that passes to another team must not accept the old team's certificates.
        key = qualified(team, "authority")
        if stored := records.get(key):
            self._authority = Authority(*stored)
        else:
            self._authority = authority = Authority.generate()
            pair = [authority.key.private, authority.certificate]
            await self._context.records.save({key: pair})

    def _load_of(self, group: str) -> LaneLoad:
        lanes = self._processes.report.lanes if self._processes.report else {}
        return lanes.get(self._groups.lanes[group], LaneLoad())

    def _joined(self) -> Mapping[str, WorkerUsage]:
        return self._processes.report.workers if self._processes.report else {}

    def _usage(self, group: str) -> list[WorkerUsage]:
        usage = self._joined()
        return [usage[name] for name in self._context.workers(group) if name in usage]

    def _paused(self) -> list[str]:
        return [name for name, each in self._joined().items() if each.paused]

    def _keepers(self, group: str) -> int:
        """Default workers keep the results, if there can be one beside the worker that has them."""
        settings = self._groups.settings
        if settings.max_replicas < 2 or settings.cap(DEFAULT_GROUP) == 0:
            return int(any(usage.results for usage in self._usage(group)))
        report = self._processes.report
        return report.keepers if report and group == DEFAULT_GROUP else 0

    async def _instruct(self) -> float | None:
        if report := self._processes.report:
            self._groups.follow(report.lanes)
        groups, now = self._groups, self._context.clock.now()
        # Without surge, an update starts no worker until an old one has gone, even with room.
        must_make_room = self._is_full() or not groups.settings.max_surge
        self._waits = self._wait_times.review(groups, filter(self._has_work, groups.lanes), now)
        instructions = SchedulerInstructions(
            version=self._instructions.version if self._instructions else "",
            default=groups.default,
            named=groups.written,
            merge_conflicts=groups.settings.merge_conflicts,
            max_replicas=groups.settings.max_replicas,
            max_default=groups.settings.cap(DEFAULT_GROUP),
            lanes={lane: self._supply(group, now) for group, lane in groups.lanes.items()},
            draining=self._processes.to_drain(is_full=must_make_room),
            ending=self._processes.ending,
            is_full=self._is_full(),
            wants_report=self._processes.report is None,
            revoked=sorted(self._admissions.revoked),
        )
        if instructions != self._instructions:
            instructions.version = secrets.token_hex(8)
            self._instructions = instructions
        self._changes.notify()
        is_waiting = self._waits or any(map(self._is_unserved, groups.lanes))
        return now + _RECHECK if is_waiting else None

    def _is_full(self) -> bool:
        """Whether no further default worker can start."""
        settings = self._groups.settings
        cap = settings.cap(DEFAULT_GROUP)
        if cap and len(self._context.workers(DEFAULT_GROUP)) >= cap:
            return True
        return len(self._groups.workers()) >= settings.max_replicas

    def _has_work(self, group: str) -> bool:
        load = self._load_of(group)
        return bool(load.ready or load.running) or self._is_requested(group)

    def _is_requested(self, group: str) -> bool:
        report = self._processes.report
        return group == DEFAULT_GROUP and bool(report and report.minimum and not report.lanes)

    def _is_unserved(self, group: str) -> bool:
        load = self._load_of(group)
        return bool(load.ready or load.due or self._is_requested(group)) and not self._usage(group)

    def _supply(self, group: str, now: float) -> Supply:
        joined = self._joined()
        wait = self._waits.get(group, Wait())
        refusal = None if wait.stand_ins else self._refusal(group, now) or wait.refusal
        profile = self._groups.profile(group)
        return Supply(
            start_time=self._groups.starts.time(group),
            starting=sum(name not in joined for name in self._processes.staying(group)),
            refusal=refusal and f"group {group}, for {profile}, can have no worker: {refusal}",
            delay=wait.reason,
            stand_ins=list(wait.stand_ins),
        )

    def _refusal(self, group: str, now: float) -> str | None:
        settings = self._groups.settings
        if settings.cap(group) == 0:
            return "its max_replicas is 0"
        unserved = self._is_unserved(group)
        obstacle = self._groups.starts.lasting(
            group, self._obstacle(group) if unserved else None, now
        )
        if unserved and (workers := self._context.workers(group)):  # That start may yet succeed.
            return self._groups.starts.overdue(workers, settings.start_timeout, now)
        return obstacle

    def _obstacle(self, group: str) -> str | None:
        if self._spec.settings.max_replicas == 0 and not self._spec.schedules:
            return "the pool's max_replicas is 0"
        for other in self._groups.lanes if self._spec.settings.max_replicas == 1 else ():
            load = self._load_of(other)
            if self._keepers(other) and not load.ready + load.running:
                return "the pool's only worker has to keep results; raise max_replicas to 2"
        return None if self._groups.starts.crashed_at_work(group) else self._context.obstacle(group)


def _are(tasks: int) -> str:
    return f"{plural(tasks, 'task')} {'is' if tasks == 1 else 'are'}"
