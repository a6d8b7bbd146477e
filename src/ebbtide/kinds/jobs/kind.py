"""One jobs pool: its groups, their demand and their holds."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from ebbtide.kinds.jobs.board import Member
from ebbtide.kinds.jobs.messages import Instructions, Report, Resource
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.routing import Offer
from ebbtide.kinds.jobs.settings import JobsSettings, slots
from ebbtide.model.decision import Demand
from ebbtide.model.job import Lessee, Project
from ebbtide.model.kind import GroupSpec, KindContext, KindReport, Outlook, PoolSpec
from ebbtide.model.profile import Profile
from ebbtide.model.text import listing, plural
from ebbtide.model.waker import Waker
from ebbtide.model.worker import DEFAULT_GROUP, GroupId, Hold, Worker, WorkerId, WorkerState

NEWS_INTERVAL = 0.08
"""The loop is woken no more often than this, however short the jobs are."""


class Jobs:
    def __init__(self, context: KindContext) -> None:
        self._context = context
        self._queue = context.shared.find(JobQueue)
        self._board = self._queue.board
        self._offer: Offer | None = None
        self._pool = ""
        self._groups: dict[str, GroupSpec] = {}
        self._removed = False
        self._news: dict[str, None] = {}
        self._waker = Waker(context.clock, self._tell)

    async def configure(self, spec: PoolSpec) -> None:
        settings = spec.settings
        assert isinstance(settings, JobsSettings)
        self._pool = spec.name
        self._offer = Offer(spec.name, settings, spec.template.profile, spec.profiles)
        lasting = {DEFAULT_GROUP: GroupSpec(spec.template, settings.max_replicas_per_group)}
        if settings.is_per_definition:
            self._groups.pop(DEFAULT_GROUP, None)
        else:
            self._groups = lasting
        self._enrol()

    def groups(self) -> Mapping[str, GroupSpec]:
        return self._groups

    def demand(self, group: str, now: float) -> Demand:
        crew = self._board.crews.get(GroupId(self._pool, group))
        due, running = (crew.due, crew.running) if crew else (0, 0)
        if not (crew and self._offer and due + running):
            return Demand("jobs", 0, "no job is due", waiting=0)
        replicas = self._offer.settings.replicas_for(due + running, self._profile(group))
        reason = f"{plural(due, 'job')} {'is' if due == 1 else 'are'} pending and {running} running"
        # Where there are several groups, each has one project's jobs.
        project = next((line.project for line in crew.lines.values()), Project(group))
        return Demand(
            "jobs", replicas, reason, weight=project.priority, party=project.name, waiting=due
        )

    def observe(self, group: str, worker: Worker) -> None:
        id = GroupId(self._pool, group)
        crew = self._board.crew(id)
        workers = crew.workers
        if worker.state is not WorkerState.DRAINING:
            crew.dismissed.discard(worker.instance.uid)
        if worker.state not in (WorkerState.STOPPED, WorkerState.FAILED):
            workers[worker.name] = worker
        elif (known := workers.get(worker.name)) and known.instance.uid == worker.instance.uid:
            del workers[worker.name]
            self._queue.dispatch.bury(id, worker.instance.uid)
        self._board.touch(id)

    def dismiss(self, group: str, worker: str) -> None:
        if crew := self._board.crews.get(GroupId(self._pool, group)):
            crew.dismiss(worker)

    def adopted(self, group: str) -> None:
        self._queue.dispatch.bury(id := GroupId(self._pool, group))
        self._board.touch(id)

    def holds(self, group: str, worker: str) -> Sequence[Hold]:
        crew = self._board.crews.get(GroupId(self._pool, group))
        return list(crew.holds(worker)) if crew else ()

    def report(self) -> KindReport:
        crews = [crew for id, crew in self._board.crews.items() if id.pool == self._pool]
        pending = sum(line.pending for crew in crews for line in crew.lines.values())
        running = sum(len(crew.leases(each)) for crew in crews for each in crew.evaluators())
        late = self._context.clock.now() - (self._offer.settings.lease if self._offer else 0)
        mute = [name for crew in crews for name in crew.unheard_of(late)]
        problem = f"worker {listing(mute)} has not asked for jobs; see its log"
        return KindReport({"pending": pending, "running": running}, [problem] if mute else [])

    def expect(self, outlook: Outlook) -> None:
        self._removed = outlook is Outlook.REMOVED
        self._enrol()

    async def close(self) -> None:
        await self._waker.close()
        self._board.enrol(self._pool, None)

    async def attend(
        self, caller: WorkerId, report: Report, may_work: Callable[[], bool]
    ) -> Instructions:
        lessee = Lessee(*caller.group, caller.name, caller.uid, report.session)
        reply = await self._queue.dispatch.attend(lessee, report, may_work)
        if not report.slots and (profile := self._profile(caller.group.name)):
            reply.slots = slots(profile)
            reply.resources = {
                name: Resource(amount=each.amount, per_job=profile.task.resources.get(name))
                for name, each in profile.executor.resources.items()
            }
        return reply

    def _profile(self, group: str) -> Profile | None:
        return self._groups[group].template.profile if group in self._groups else None

    def _enrol(self) -> None:
        if self._offer:
            member = Member(
                self._offer, not self._removed, self._changed, self._reshaped, self._context
            )
            self._board.enrol(self._pool, member)

    def _reshaped(self, group: str) -> None:
        if (offer := self._offer) and offer.settings.is_per_definition:
            [line] = self._board.crews[GroupId(self._pool, group)].lines.values()
            image = line.definition.image or offer.settings.image
            settings = offer.settings.model_copy(update={"image": image})
            template = settings.template(offer.profile_for(line.definition))
            self._groups[group] = GroupSpec(template, settings.max_replicas_per_group)
            self._context.changed(group)

    def _changed(self, group: str) -> None:
        self._news[group] = None
        self._waker.wake()

    async def _tell(self) -> None:
        news, self._news = self._news, {}
        for group in news:
            crew = self._board.crews.get(GroupId(self._pool, group))
            if group != DEFAULT_GROUP and not (crew and crew.lines):
                self._groups.pop(group, None)
        for group in news:
            self._context.changed(group)
        await asyncio.sleep(NEWS_INTERVAL)
