"""One jobs pool: its groups, their demand and their holds."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ebbtide.kinds.history import History
from ebbtide.kinds.jobs.group import JobGroup
from ebbtide.kinds.jobs.ledger import Flow, moving_average
from ebbtide.kinds.jobs.messages import Instructions, Report, Resource
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.router import JobsPool, Offer
from ebbtide.kinds.jobs.settings import JobsSettings, slots
from ebbtide.kinds.jobs.spares import Spares
from ebbtide.kinds.jobs.values import LeaseHolder, Project
from ebbtide.kinds.learning import Learning
from ebbtide.model.decision import Demand
from ebbtide.model.kind import GroupSpec, KindContext, KindReport, PoolPhase, PoolSpec
from ebbtide.model.problem import ProblemType, StatusProblem
from ebbtide.model.profile import Profile
from ebbtide.model.team import name_in
from ebbtide.model.worker import DEFAULT_GROUP, GroupId, Hold, Worker, WorkerId, WorkerState
from ebbtide.scaling.waiting import Backlog, Goal
from ebbtide.support.text import listing, plural
from ebbtide.support.waker import Waker

_NOTIFY_INTERVAL = 0.08
"""The loop is woken no more often than this, however short the jobs are."""
_GUESSED_START_TIME = 5.0


class Jobs:
    """Owns the pool's groups and wait policies. The jobs belong to the shared queue."""

    def __init__(self, context: KindContext, queue: JobQueue) -> None:
        self.goal: Goal | None = None
        journal = context.records
        self.history = History(journal, context.clock)
        self._learning = Learning(journal, context.clock, "jobs", self._workers_to_learn_from)
        self._spares = Spares()
        self._kept: set[str] = set()
        """The groups of a task definition that stay without jobs, since more are expected."""
        self._context = context
        self._queue = queue
        self._router = self._queue.router
        self._offer: Offer | None = None
        self._pool = ""
        self._groups: dict[str, GroupSpec] = {}
        self._removed = False
        self._opened_at = context.clock.now()
        self._start_time: float | None = None
        self._changes: dict[str, None] = {}
        self._waker = Waker(context.clock, self._notify)

    async def configure(self, spec: PoolSpec[JobsSettings]) -> None:
        settings = spec.settings
        if goal := settings.goal(spec.template.profile):
            await self._learning.load(goal)
        self._pool, self.goal = spec.name, goal
        self._offer = Offer(spec.name, settings, spec.template.profile, spec.profiles)
        lasting = {DEFAULT_GROUP: GroupSpec(spec.template, settings.max_replicas_per_group)}
        if settings.is_per_definition:
            self._groups.pop(DEFAULT_GROUP, None)
        else:
            self._groups = lasting
        for group in self._groups:
            self._follow(group)
            self._changed(group)
        self._register()

    def groups(self) -> Mapping[str, GroupSpec]:
        return self._groups

    def demand(self, group: str, now: float) -> Demand:
        job_group = self._job_group(group)
        due, running = (job_group.due, job_group.running) if job_group else (0, 0)
        if self._learning.follows(group):
            longest = job_group.longest_wait(self._context.clock.wall()) if job_group else 0.0
            demand = self._learnt_demand(group, Backlog(due, running, longest), now)
        elif self._offer and due + running:
            replicas = self._offer.settings.replicas_for(due + running, self._profile(group))
            pending = f"{plural(due, 'job')} {'is' if due == 1 else 'are'} pending"
            demand = Demand("jobs", replicas, f"{pending} and {running} running")
        else:
            demand = Demand("jobs", 0, "no job is due", waiting=0)
        if upcoming := self._queue.lookahead.upcoming[GroupId(self._pool, group)]:
            demand = self._with_upcoming(upcoming, group, due + running, demand)
        elif not (due + running or self._learning.follows(group)):
            return demand
        # Where there are several groups, each has one project's jobs.
        queues = job_group.queues.values() if job_group else ()
        project = next((queue.project for queue in queues), Project(group))
        return replace(demand, weight=project.priority, party=project.name, waiting=due)

    def observe(self, group: str, worker: Worker) -> None:
        id, uid = GroupId(self._pool, group), worker.instance.uid
        if worker.state is not WorkerState.DRAINING:
            self._router.group(id).dismissed.discard(uid)
        if worker.state.has_ended:
            self._queue.dispatch.free_jobs_of_ended_workers(id, uid)
        self._learning.observe_worker(group, self._for_learning(group, worker))
        self._router.touch(id)

    def dismiss(self, group: str, worker: str) -> None:
        if job_group := self._job_group(group):
            job_group.dismiss(worker)

    def adopted(self, group: str) -> None:
        self._queue.dispatch.free_jobs_of_ended_workers(id := GroupId(self._pool, group))
        self._router.touch(id)

    def holds(self, group: str, worker: str) -> Sequence[Hold]:
        job_group = self._job_group(group)
        return list(job_group.holds(worker)) if job_group else ()

    def report(self) -> KindReport:
        job_groups = [
            job_group for id, job_group in self._router.groups.items() if id.pool == self._pool
        ]
        pending = sum(queue.pending for each in job_groups for queue in each.queues.values())
        running = sum(
            len(job_group.leases(each))
            for job_group in job_groups
            for each in job_group.evaluators()
        )
        late = self._context.clock.now() - (self._offer.settings.lease if self._offer else 0)
        silent = [name for job_group in job_groups for name in job_group.never_reported(late)]
        problem = f"worker {listing(silent)} has not asked for jobs; see its log"
        learnt = (
            self._learning.details() if self._offer and self._offer.settings.target_wait else {}
        )
        details = {"pending": pending, "running": running, **learnt}
        return KindReport(details, [StatusProblem(ProblemType.WORKER, problem)] if silent else [])

    def expect(self, phase: PoolPhase) -> None:
        self._removed = phase is PoolPhase.REMOVED
        self._register()

    async def close(self) -> None:
        await self._waker.close()
        self._router.set_pool(self._pool, None)
        self._learning.close()
        self.history.write()

    async def poll(
        self, caller: WorkerId, report: Report, may_work: Callable[[], bool]
    ) -> Instructions:
        holder = LeaseHolder(*caller.group, caller.name, caller.uid, report.session)
        group = caller.group.name
        if report.slots and not self._has_slots(group, caller.uid):
            worker = self._context.workers(group)[caller.name]
            self._learning.observe_worker(group, worker)
            # An adopted worker may have asked an earlier controller for jobs long ago.
            if (started_at := worker.instance.started_at) >= self._opened_at:
                took = self._context.clock.now() - started_at
                self._start_time = moving_average(self._start_time, took)
        reply = await self._queue.dispatch.poll(holder, report, may_work)
        if not report.slots and (profile := self._profile(group)):
            reply.slots = slots(profile)
            reply.resources = {
                name: Resource(amount=each.amount, per_job=profile.task.resources.get(name))
                for name, each in profile.executor.resources.items()
            }
        return reply

    def _job_group(self, group: str) -> JobGroup | None:
        return self._router.groups.get(GroupId(self._pool, group))

    def _has_slots(self, group: str, uid: str) -> bool:
        job_group = self._job_group(group)
        return job_group is not None and any(each.slots for each in job_group.evaluators(uid))

    def _for_learning(self, group: str, worker: Worker) -> Worker:
        """To the wait policy, a worker's start is over only when it can take a job."""
        if worker.state is WorkerState.READY and not self._has_slots(group, worker.instance.uid):
            return replace(worker, state=WorkerState.STARTING)
        return worker

    def _workers_to_learn_from(self, group: str) -> Iterator[Worker]:
        return (self._for_learning(group, each) for each in self._context.workers(group).values())

    def _profile(self, group: str) -> Profile | None:
        return self._groups[group].template.profile if group in self._groups else None

    def _follow(self, group: str) -> None:
        assert self._offer
        template = self._groups[group].template
        self._learning.follow(group, self._offer.settings.goal(template.profile), template.revision)

    def _learnt_demand(self, group: str, backlog: Backlog, now: float) -> Demand:
        assert self._offer
        settings, demand = self._offer.settings, self._learning.demand(group, backlog, now)
        if not settings.is_per_definition:
            return demand
        wanted = min(demand.replicas or 0, settings.max_replicas_per_group or settings.max_replicas)
        needed = settings.replicas_for(backlog.waiting + backlog.running, self._profile(group))
        if (allowed := self._spares.limit(group, wanted, needed, settings.max_replicas)) < wanted:
            reason = f"{demand.reason}, but other groups' jobs come before idle evaluators"
            demand = replace(demand, replicas=allowed, reason=reason)
        if demand.replicas:
            self._kept.add(group)
        elif group in self._kept:
            self._kept.remove(group)
            self._changed(group)
        return demand

    def _with_upcoming(self, upcoming: int, group: str, present: int, demand: Demand) -> Demand:
        """Adds evaluators for the jobs that will be due soon. Any work that is due goes first."""
        assert self._offer
        replicas = self._offer.settings.replicas_for(present + upcoming, self._profile(group))
        if (ahead := replicas - (demand.replicas or 0)) <= 0:
            return demand
        return replace(
            demand,
            replicas=replicas,
            reason=f"{demand.reason}, and {plural(upcoming, 'waiting job')} will be due soon",
            optional=demand.optional + ahead,
            lingering=demand.lingering + ahead,
        )

    def _record_flow(self, group: str, flow: Flow) -> None:
        self.history.add(flow.seconds())
        if self._offer and self._learning.follows(group):
            self._learning.observe(group, flow.tally(self._offer.settings.target_wait))

    def _register(self) -> None:
        if self._offer:
            pool = JobsPool(
                self._offer,
                not self._removed,
                self._changed,
                self._update_template,
                self._record_flow,
                lambda: self._start_time or _GUESSED_START_TIME,
                self._context,
            )
            self._router.set_pool(self._pool, pool)

    def _update_template(self, group: str) -> None:
        if (offer := self._offer) and offer.settings.is_per_definition:
            [queue] = self._router.groups[GroupId(self._pool, group)].queues.values()
            image = queue.definition.image or offer.settings.image
            settings = offer.settings.model_copy(update={"image": image})
            template = settings.template(offer.profile_for(queue.definition))
            profile = queue.definition.profile
            self._groups[group] = GroupSpec(
                template,
                settings.max_replicas_per_group,
                profile_name=profile if isinstance(profile, str) else None,
                project=name_in(queue.definition.id.project),
            )
            self._follow(group)
            self._context.changed(group)

    def _changed(self, group: str) -> None:
        self._changes[group] = None
        self._waker.wake()

    async def _notify(self) -> None:
        changes, self._changes = self._changes, {}
        for group in changes:
            job_group = self._job_group(group)
            is_kept = group in self._kept and self._learning.follows(group)
            if group != DEFAULT_GROUP and not (is_kept or (job_group and job_group.queues)):
                self._groups.pop(group, None)
                self._kept.discard(group)
                self._spares.forget(group)
                self._learning.leave(group)
        for group in changes:
            self._context.changed(group)
        await asyncio.sleep(_NOTIFY_INTERVAL)
