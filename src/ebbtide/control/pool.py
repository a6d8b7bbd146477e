"""A pool: its kind, its rules, and the groups that they call for."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ebbtide.control.context import Context
from ebbtide.control.group import Group
from ebbtide.control.one_way import OneWayRules
from ebbtide.control.readings import Subscription, note_finished
from ebbtide.control.updates import Updates
from ebbtide.control.versions import Versions
from ebbtide.model.abilities import FindsProcesses, FollowsQueues, KeepsLogs, Resumable
from ebbtide.model.backend import Backend, LogChunk
from ebbtide.model.decision import Bounds, Limit, Override, Proposal
from ebbtide.model.errors import BadInput, NotFound, NotReady
from ebbtide.model.kind import GroupSpec, KindContext, PoolPhase, PoolSpec
from ebbtide.model.reading import Value
from ebbtide.model.signal import PoolWorkers
from ebbtide.model.worker import DEFAULT_GROUP, DrainCause, Worker, WorkerState
from ebbtide.scaling.in_progress import InProgress
from ebbtide.scaling.schedule import bounds_at
from ebbtide.scaling.trial import TrialTerms, UpdateStage
from ebbtide.store.state import SavedGroup, SavedPool
from ebbtide.support.secrets import Redactor
from ebbtide.support.text import quoted, suggest

log = logging.getLogger(__name__)


class Pool:
    """Owns one pool's kind, groups, subscriptions to readings, and operator's override."""

    def __init__(
        self,
        context: Context,
        spec: PoolSpec,
        backend: Backend,
        saved: SavedPool,
        versions: Versions,
        updates: Updates,
        shrank: Callable[["Pool"], None],
        reconsider: Callable[["Pool"], None],
    ) -> None:
        if spec.namespace:
            own = context.readings.confined_to(spec.namespace)
            context = replace(context, readings=own, credentials=own.credentials, redact=own.redact)
        self.redact = Redactor(wider=context.redact)
        context = replace(context, redact=self.redact)
        self.written = spec
        """The settings as their source gives them."""
        self.spec = spec
        """The settings in force. After a rollback, they have the last good version's workers."""
        self.updates = updates
        self.reconsider = partial(reconsider, self)
        self.groups: dict[str, Group] = {}
        self.subscriptions: Sequence[Subscription] = ()
        self.override = _override(saved.override) if saved.paused else None
        self.removed = False
        self.left_workers = False
        """Whether a group was released while someone else's workers ran in it."""
        self._one_way_rules = OneWayRules(context.store.records(f"pool/{spec.name}/rules"))
        self.versions = versions
        records = context.store.records(f"pool/{spec.name}/kind")
        self.kind = context.open_kind(
            spec,
            KindContext(
                clock=context.clock,
                records=records,
                changed=self._kind_changed,
                workers=self._workers,
                group_names=self.groups.keys,
                shared=context.shared,
                obstacle=self._obstacle,
                sources=context.readings,
                redact=context.redact,
                replace=self._replace,
                may_grow=self._may_grow,
                is_cut_off=self._is_cut_off,
                occupancy=lambda name, worker: self.groups[name].occupancy(worker),
                owner=self._owner,
                fence=context.fence,
            ),
        )
        self._context = context
        self._backend = backend
        self._saved = dict(saved.groups)
        self._stored_source = saved.source
        self._shrank = shrank
        self._configured = False
        self._shutting_down = False
        self._bounds: tuple[float, Bounds] | None = None

    @property
    def trial_terms(self) -> TrialTerms:
        return self.updates.terms

    @property
    def owns_template(self) -> bool:
        """False if the workers are made from somebody else's template, such as a Deployment's."""
        views = (group.state.view for group in self.groups.values())
        return not any(view.synced and view.revision is None for view in views)

    async def configure(self, written: PoolSpec, *, removed: bool = False) -> None:
        """A removed pool keeps its last settings, by which it is drained."""
        if removed != self.removed and self._configured:
            self.kind.expect(PoolPhase.REMOVED if removed else PoolPhase.RUNNING)
        self.removed = removed
        upcoming = self.updates.next_version(written, self.groups.values())
        spec = upcoming.spec
        self._context.readings.redact.add(spec.secrets)
        if spec == self.spec and self._configured:
            if upcoming.terms != self.trial_terms:
                self._wake()
            self.written, self.spec = written, spec
            self.updates.follow(upcoming, written)
            self._save_source()
            self._sync()
            return
        if spec is not written:
            await self._backend.prepare(spec.backend_settings)
        await self._one_way_rules.configure(spec.rules)
        await self.kind.configure(spec)
        if removed and not self._configured:
            self.kind.expect(PoolPhase.REMOVED)
        self.written, self.spec, self._bounds, self._configured = written, spec, None, True
        self.updates.follow(upcoming, written)
        self._save_source()
        # Subscribe before unsubscribing, so that a reader which old and new rules share keeps its
        # reading.
        readings, outdated = self._context.readings, self.subscriptions
        followers = {}
        if isinstance(self.kind, FollowsQueues):
            followers = {rule.name: self.kind.observe_queue for rule in spec.queue_rules}
        self.subscriptions = readings.subscribe_all(
            spec.name,
            spec.rules,
            self._wake,
            _highest_proposal(spec),
            self._pool_workers,
            team=spec.team,
            followers=followers,
            has_workers=lambda: self.replicas() > 0,
        )
        self._sync(reconfigure=True)
        for subscription in outdated:
            await readings.unsubscribe(subscription)

    def bounds(self) -> Bounds:
        now, settings = self._context.clock.wall(), self.spec.settings
        if self._bounds:
            since, bounds = self._bounds
            if since <= now < (bounds.until or math.inf):
                return bounds
        bounds = bounds_at(settings.min_replicas, settings.max_replicas, self.spec.schedules, now)
        self._bounds = now, bounds
        return bounds

    def replicas(self) -> int:
        return sum(len(group.state.workers) for group in self.working_groups())

    def proposals(self, work: InProgress, count: int) -> list[Proposal]:
        proposals = []
        for rule, reading in ((each.rule, each.remaining()) for each in self.subscriptions):
            # Traffic keeps a worker that keeps up. It wakes no pool, since others have served it.
            keeps_up = count > 0 and isinstance(reading, Value) and reading.had_traffic
            taken = work.taken.get(rule.name, int(keeps_up))
            proposals.append(self._one_way_rules.propose(rule, reading, work.holds, taken, count))
        return proposals

    def backlog(self) -> float:
        """The sum of the rules' readings. When that falls, some work has been done."""
        readings = (each.reading for each in self.subscriptions)
        return sum(reading.value for reading in readings if isinstance(reading, Value))

    def worker_finished(self) -> None:
        # With a delay the count stays as it is, so the worker is replaced whatever the readings.
        if not self.spec.settings.downscale_delay:
            note_finished(self.subscriptions)

    def working_groups(self) -> list[Group]:
        return [group for group in self.groups.values() if not group.spec.supporting]

    def shrank(self, name: str) -> None:
        if name in self.groups and self.groups[name].gone:
            self._sync([name])
            if self.trial_terms.stage is UpdateStage.CHECK:  # The check may have been this group's.
                self.reconsider()
        self._shrank(self)

    async def roll_back(self) -> None:
        name = self.spec.name
        if not self.owns_template:
            raise BadInput(
                f"pool {name} scales a workload whose template is not Ebbtide's; "
                "go back with 'kubectl rollout undo', or with the tool that deployed it"
            )
        self.updates.roll_back()
        self.reconsider()  # If the next line fails, the order must still be carried out.
        await self.configure(self.written, removed=self.removed)
        await self.updates.flush()

    async def pause(self, replicas: int | None) -> None:
        await self._context.store.save_override(self.spec.name, replicas)
        self.override = _override(replicas)
        log.info("is paused", extra={"pool": self.spec.name})
        self._decide_now()
        if replicas is None:  # After a restart, the pause keeps the last count that was stored.
            for group in list(self.groups.values()):
                await group.journal.store_count()

    async def resume(self) -> None:
        await self._context.store.forget_override(self.spec.name)
        self.override = None
        for group in list(self.groups.values()):
            if isinstance(group.fleet, Resumable):
                await group.fleet.resume()
        log.info("is resumed", extra={"pool": self.spec.name})
        self._decide_now()

    async def drain(self, worker: str, *, force: bool) -> None:
        group = self._group_of(worker)
        if force or group.state.workers[worker].cause is not DrainCause.FORCED:
            group.drain(worker, DrainCause.FORCED if force else DrainCause.OPERATOR)
        await self._context.store.save_workers(group.id, [group.state.workers[worker]])

    def redact_output(self, text: str) -> str:
        """Hides secrets in what a worker has printed.

        A team's workers can print guesses, and would learn from `***` which of them is another's
        secret. So only their own pool's are hidden, unless they share the controller's machine.
        """
        spec, redact = self.spec, self.redact
        # A resource's redactor knows only its namespace's secrets in the first place.
        if spec.team and not (spec.namespace or spec.backend_settings.on_this_machine):
            parts = spec.settings, spec.backend_settings
            redact = redact.narrowed_to(
                " ".join(part.model_dump_json(fallback=str) for part in parts)
            )
        return redact(text)

    async def logs(self, worker: str, lines: int, cursor: str | None) -> LogChunk:
        for group in list(self.groups.values()):
            if not isinstance(group.fleet, KeepsLogs):
                raise NotFound(f"the backend of pool {self.spec.name} keeps no logs of workers")
            try:
                text, cursor = await group.fleet.logs(worker, lines, cursor)
            except NotFound:
                continue
            return LogChunk(self.redact_output(text), cursor)
        raise NotFound(f"pool {self.spec.name} has no log of a worker named {quoted(worker)}")

    def shut_down(self, *, force: bool) -> None:
        self._shutting_down = True
        groups = list(self.groups.values())
        for group in groups:
            group.shut_down(force=force)
        # Tell the kind only once, since it may look at all of its groups.
        if not self.removed and any(g.fleet.traits.ends_with_controller for g in groups):
            self.kind.expect(PoolPhase.STOPPING)

    async def close(self) -> None:
        self._configured = False
        for group in list(self.groups.values()):
            await group.close()
        subscriptions, self.subscriptions = self.subscriptions, ()
        for subscription in subscriptions:
            await self._context.readings.unsubscribe(subscription)
        await self.kind.close()

    def _save_source(self) -> None:
        """Only settings that have worked are stored, since a restart falls back on them."""
        if (source := self.spec.source) != self._stored_source:
            self._stored_source, name = source, self.spec.name
            self._context.writes.start(name, partial(self._context.store.save_pool, name, source))

    def _group_of(self, worker: str) -> Group:
        groups = {name: g for g in self.groups.values() for name in g.state.workers}
        if worker not in groups:
            advice = suggest(worker, groups)
            raise NotFound(f"pool {self.spec.name} has no worker {quoted(worker)}; {advice}")
        return groups[worker]

    def _replace(self, name: str, worker: str, cause: DrainCause) -> None:
        group = self.groups.get(name)
        if group and worker in group.state.workers and group.state.workers[worker].cause is None:
            group.drain(worker, cause)

    def _decide_now(self) -> None:
        for group in list(self.groups.values()):
            group.decide_now()

    def _wake(self) -> None:
        for group in self.groups.values():
            group.wake()

    def _pool_workers(self) -> PoolWorkers:
        group = self.groups.get(DEFAULT_GROUP)
        if group is None or not group.state.view.synced:
            raise NotReady("the backend has not said which workers run")
        ready = [w.instance for w in group.workers if w.state is WorkerState.READY]
        return PoolWorkers(group.fleet, ready, group.spec.template.profile, group.desired)

    def _workers(self, name: str) -> Mapping[str, Worker]:
        return self.groups[name].state.workers if name in self.groups else {}

    def _owner(self, name: str, host: str, pid: int) -> str | None:
        fleet = self.groups[name].fleet if name in self.groups else None
        return fleet.owner(host, pid) if isinstance(fleet, FindsProcesses) else None

    def _obstacle(self, name: str) -> str | None:
        group = self.groups.get(name)
        return group.failure if group else None

    def _may_grow(self) -> bool:
        return self.override is None and self.replicas() < self.bounds().maximum

    def _is_cut_off(self, name: str) -> bool:
        return name in self.groups and not self.groups[name].state.view.synced

    def _kind_changed(self, name: str) -> None:
        group = self.groups.get(name)
        if group:
            group.wake()
        self._sync([name])

    def _sync(self, names: Iterable[str] | None = None, *, reconfigure: bool = False) -> None:
        """Brings the groups into line with those that the kind lists."""
        if not self._configured:
            return
        listed = self.kind.groups()
        wanted = {} if self.removed else listed
        # An earlier controller's group may have workers to drain, though nobody wants it now.
        for name in names or dict.fromkeys([*self.groups, *self._saved, *wanted]):
            if (group := self.groups.get(name)) and group.gone:
                self.left_workers |= group.fleet.traits.externally_owned
                self.updates.note_gone(group.state.trial)
                del self.groups[name]
                group = None
            if group is None and name not in wanted and name not in self._saved:
                continue
            spec = listed.get(name) or (group.spec if group else GroupSpec(self.spec.template))
            if group is None:
                saved = self._saved.pop(name, None) or SavedGroup()
                trial = self.updates.left_behind.handed_on()
                group = Group(self._context, self, name, spec, self._backend, saved, trial)
                self.groups[name] = group
                group.configure(spec)
                if self._shutting_down:
                    group.shut_down(force=False)
            elif reconfigure or spec != group.spec:
                group.configure(spec)
            if group.removed != (name not in wanted):
                group.removed = name not in wanted
                group.wake()


def _highest_proposal(spec: PoolSpec) -> int:
    """The proposal above which the decision can no longer change."""
    return 1 if spec.settings.scale == "on_off" else spec.highest_maximum


def _override(replicas: int | None) -> Override:
    return Override(Limit.PAUSE) if replicas is None else Override(Limit.OVERRIDE, replicas)
