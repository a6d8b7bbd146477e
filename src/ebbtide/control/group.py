"""The I/O around one group's pure step: it takes snapshots, and carries out the plans."""

import contextlib
import logging
from collections.abc import Collection
from typing import Protocol

from ebbtide.control.context import Context
from ebbtide.control.cost.charging import occupations, tariff_of
from ebbtide.control.dispatcher import Dispatcher
from ebbtide.control.holds import HoldSources
from ebbtide.control.journal import GroupJournal
from ebbtide.control.polled import PolledHolds
from ebbtide.control.restarts import Restarts
from ebbtide.control.versions import Versions
from ebbtide.model.abilities import CountsOutcomes
from ebbtide.model.backend import Backend, Orders
from ebbtide.model.budget import NO_BUDGET, amounts_of, with_devices
from ebbtide.model.decision import Bounds, Decision, Override, Proposal
from ebbtide.model.errors import NotReady
from ebbtide.model.kind import GroupSpec, Kind, PoolSpec
from ebbtide.model.worker import (
    DEFAULT_GROUP,
    DrainCause,
    GroupId,
    Instance,
    Worker,
    WorkerId,
    WorkerState,
)
from ebbtide.scaling.holds import is_unwatched
from ebbtide.scaling.in_progress import InProgress, in_progress
from ebbtide.scaling.lifecycle import drained, with_moves
from ebbtide.scaling.published import published_count
from ebbtide.scaling.reasons import overdue
from ebbtide.scaling.state import (
    Adopted,
    Ended,
    Evidence,
    GroupState,
    Moved,
    Overdue,
    Phase,
    Plan,
    Snapshot,
    Vanished,
    Wants,
)
from ebbtide.scaling.step import after_new_version, after_orders, after_saving_stops, step
from ebbtide.scaling.trial import Trial, TrialTerms, UpdateStage
from ebbtide.store.state import SavedGroup, SavedHold
from ebbtide.support.waker import Waker, earliest

log = logging.getLogger(__name__)

_CLOSE_TIMEOUT = 10.0
_MAX_STEPS = 100


class _Parent(Protocol):
    """What a group needs of its pool."""

    spec: PoolSpec
    kind: Kind
    override: Override | None
    versions: Versions

    @property
    def trial_terms(self) -> TrialTerms: ...

    def reconsider(self) -> None:
        """Judges the pool's update again, since a group has a new finding about its version."""

    def bounds(self) -> Bounds: ...

    def proposals(self, work: InProgress, count: int) -> list[Proposal]: ...

    def backlog(self) -> float: ...

    def worker_finished(self) -> None:
        """A worker that nobody asked to stop has exited with 0."""

    def redact_output(self, text: str) -> str: ...

    def shrank(self, name: str) -> None:
        """A group has lost workers, or is gone."""


class Group:
    """Owns a fleet and the state of its workers. Only `_commit` changes that state."""

    def __init__(
        self,
        context: Context,
        pool: _Parent,
        name: str,
        spec: GroupSpec,
        backend: Backend,
        saved: SavedGroup,
        trial: Trial,
    ) -> None:
        self.id = GroupId(pool.spec.name, name)
        self.spec = spec
        ordered = max(len(saved.workers), saved.desired or 0)
        self.state = GroupState(
            saved=saved.workers, saved_count=saved.desired, ordered=ordered, trial=trial
        )
        self.removed = False
        self.gone = False
        self.redact = context.redact
        self._context = context
        self._pool = pool
        self._shutdown: Phase | None = None
        self._amounts = NO_BUDGET
        self._has_hold_source = False
        self._counts_outcomes = isinstance(pool.kind, CountsOutcomes)
        self._waker = Waker(context.clock, self._reconcile)
        self.wake = self._waker.wake
        self.fleet = backend.attach(self.id, pool.spec.backend_settings, spec.template, self.wake)
        needs_lease = not pool.spec.backend_settings.on_this_machine
        self._dispatcher = Dispatcher(
            context, self.id, pool.kind, self.fleet, needs_lease=needs_lease
        )
        self.journal = GroupJournal(
            context, self.id, saved.desired, lambda: self.state.workers, pool.redact_output
        )
        self.restarts = Restarts(self._backlog)
        self._polled = PolledHolds(
            context, self.id, pool.versions, self.fleet, self.wake, self._replace
        )
        self._sources = HoldSources(
            context, self.id, pool.kind, self.fleet, self._polled, self.wake
        )
        self.evidence = self._sources.evidence
        self.holds = self._sources.holds
        self.occupancy = self._sources.occupancy
        self._meter = context.meters.of(self.id, self.fleet)
        context.allocator.join(self.id, self.wake)

    @property
    def workers(self) -> Collection[Worker]:
        return self.state.workers.values()

    @property
    def decision(self) -> Decision | None:
        """None until the backend has said what runs."""
        return self.state.decision

    @property
    def desired(self) -> int:
        return self.decision.desired if self.decision else self.state.saved_count or 0

    @property
    def holds_up_shutdown(self) -> bool:
        if self._shutdown is Phase.KILLING and self._dispatcher.is_fenced:
            return False  # Nothing can be killed, so the workers are left for the next controller.
        return self._shutdown is not None and bool(self.workers or self.desired)

    @property
    def problem(self) -> str | None:
        """Why the last orders failed."""
        return self._dispatcher.problem

    @property
    def failure(self) -> str | None:
        """Why the group's workers do not start, or do not stay up."""
        if (last := self.journal.last_failure) and self.state.backoff.failures > 1:
            return f"{last.worker.name} {last.summary}"
        return self.problem

    def published_count(self) -> int:
        """Raises `NotReady` while the count is not known."""
        snapshot = self.snapshot(may_act=not self._context.dry_run)
        now = self._context.clock.now()
        return published_count(self.state, snapshot, now, is_fenced=self._dispatcher.is_fenced)

    def snapshot(self, *, may_act: bool = False) -> Snapshot:
        """The world as it is now, with the fleet's last view. This changes nothing."""
        context, pool, state = self._context, self._pool, self.state
        evidence = {uid: Evidence(declared=context.declared.of(uid)) for uid in state.saved}
        evidence |= {w.instance.uid: self._sources.evidence(w) for w in self.workers}
        is_blind = any(is_unwatched(w, evidence[w.instance.uid]) for w in self.workers)
        has_source = self._has_hold_source and not is_blind
        devices, versions = state.view.devices, pool.versions.amounts(self.id.name)
        return Snapshot(
            id=self.id,
            spec=self.spec,
            settings=pool.spec.settings,
            view=state.view,
            traits=self.fleet.traits,
            bounds=pool.bounds(),
            override=pool.override,
            phase=self._shutdown or (Phase.REMOVED if self.removed else Phase.RUNNING),
            may_act=may_act,
            orders_pending=self._dispatcher.is_applying,
            has_failed=self.failure is not None,
            evidence=evidence,
            is_primed=self._polled.primed,
            sees_work=has_source or context.declared.were_taken_in(self.id.pool),
            new_workers_finish=self._polled.new_workers_finish,
            missed_at=context.gaps.last(),
            listening_since=context.gaps.listening_since,
            grant=context.allocator.grant(self.id),
            capacity=context.allocator.capacity,
            amounts=with_devices(self._amounts, devices),
            old_amounts={old: with_devices(each, devices) for old, each in versions.items()},
            trial=pool.trial_terms,
            counts_outcomes=self._counts_outcomes,
            refusals=self._dispatcher.refusals,
        )

    def configure(self, spec: GroupSpec) -> None:
        self.spec, revision = spec, self.state.view.revision
        self._amounts = NO_BUDGET if spec.supporting else amounts_of(spec.template.profile)
        self._has_hold_source = self._pool.spec.has_hold_source
        self._meter.configure(tariff_of(self._pool.spec, spec))
        self.fleet.configure(self._pool.spec.backend_settings, spec.template)
        self._settle()
        if self.state.view.revision != revision:
            self._dispatcher.reset_backoff()
            self._commit(Plan(after_new_version(self.state)))
        if not self._context.dry_run:  # A probe may run commands, and write.
            self._polled.configure(self._pool.spec, self.state.view.revision, self._amounts)
        self.wake()

    def decide_now(self) -> None:
        """Decides without acting, so that the reply to an operator shows what they did."""
        if self.decision and not self.gone:
            self._settle(decides=True)
        self.wake()

    def drain(self, name: str, cause: DrainCause) -> None:
        worker = drained(self.state.workers[name], cause, self._context.clock.now())
        self._commit(with_moves(self.state, [Moved(worker)]))
        self.wake()

    def find(self, caller: WorkerId) -> Worker:
        if not self._known(caller):  # A quick worker can call before the loop has seen it.
            self._settle()
            self.wake()
        if worker := self._known(caller):
            return worker
        raise NotReady(f"the controller has not seen {caller.name} yet")

    def is_draining(self, caller: WorkerId) -> bool:
        worker = self._known(caller)
        return worker is not None and worker.state is WorkerState.DRAINING

    def may_work(self, caller: WorkerId) -> bool:
        """Whether the worker is ready, and of the version that new work is meant for."""
        worker = self._known(caller)
        if worker is None or worker.state is not WorkerState.READY:
            return False
        # While a rolling update is paused, most workers are old and nothing replaces them.
        trial = self.state.trial
        is_held = trial.holds_roll or (trial.terms.stage is UpdateStage.CHECK and not trial.checks)
        return is_held or not worker.is_outdated(self.state.view.revision)

    async def take_hold(
        self, caller: WorkerId, hold: SavedHold, *, running: bool, pid_namespace: str | None
    ) -> None:
        worker = self.find(caller)
        # Store the worker first, or a restart cannot tell that its hold has ended with it.
        self.journal.store_now(worker)
        await self._sources.declare(
            caller, worker, hold, running=running, pid_namespace=pid_namespace
        )

    def shut_down(self, *, force: bool) -> None:
        if self.fleet.traits.ends_with_controller and not self._context.dry_run:
            self._shutdown = Phase.KILLING if force else Phase.SHUTTING_DOWN
            self.wake()

    async def close(self) -> None:
        await self._waker.close(_CLOSE_TIMEOUT)
        if self._shutdown is Phase.SHUTTING_DOWN:
            await self._polled.finish()
        await self._polled.close()

    async def _reconcile(self) -> float | None:
        """Runs one pass of the loop. Returns when the next is due, if nothing changes first."""
        context = self._context
        await self._polled.tidy()
        if self.removed and (context.dry_run or self.fleet.traits.externally_owned):
            self._settle()
            return await self._release()
        if not self.journal.is_stored:
            self._settle(decides=True)
            try:
                await self.journal.store_group()
            except NotReady as error:
                return self._dispatcher.fail(error)
        plan = await self._plan()
        # Await nothing between the plan and its orders, or a new hold could be missed.
        retry_at = await self._give(plan.orders) if plan.orders else None
        sweep_at = self._sources.sweep(self.workers, context.clock.now())
        # If the orders started no worker, free the reserved budget for other groups at once.
        if self.state.ordered:
            self._settle()
        if self.removed and self._is_empty():
            return await self._release()
        if self._shutdown:
            self._pool.shrank(self.id.name)
        until = self.decision.bounds.until if self.decision else None
        return earliest(
            sweep_at, plan.wake_at, retry_at, context.calendar.time_of(until, self.wake)
        )

    async def _plan(self) -> Plan:
        may_act = self.journal.is_stored and not self._context.dry_run
        while (plan := self._settle(decides=True, may_act=may_act)).unsaved_stops:
            stops = list(plan.unsaved_stops)
            # If the store is down, the next controller could repeat a signal. So the stop is not
            # marked as saved, and the step then signals only idle workers.
            with contextlib.suppress(NotReady):
                await self._context.store.save_workers(self.id, stops)
                self._commit(Plan(after_saving_stops(self.state, stops)))
        return plan

    def _settle(self, *, decides: bool = False, may_act: bool = False) -> Plan:
        """Takes steps until one is final, or needs the store."""
        for _ in range(_MAX_STEPS):
            now, view = self._context.clock.now(), self.fleet.observe()
            snapshot = self.snapshot(may_act=may_act)
            snapshot.view = view
            if decides and self.state.memory:
                snapshot.wants = self._wants(snapshot, now)
            self._commit(plan := step(self.state, snapshot, now))
            if plan.is_final or plan.unsaved_stops or view.new_exits:
                declares = self._context.declared.were_taken_in(self.id.pool)
                self._meter.follow(view, occupations(snapshot, self.workers, declares=declares))
            if plan.is_final or plan.unsaved_stops:
                self._context.allocator.notify(self.id if plan.orders else None)
                return plan
        # A kind whose demand flips with each drain must not block the event loop.
        self.wake()
        return Plan(self.state)

    def _replace(self, worker: Worker, reason: str) -> None:
        """Drains a worker so that a new one starts, but only while the group is at its full count.

        A group that cannot start workers would otherwise lose all of them.
        """
        active = [each for each in self.workers if each.state is not WorkerState.DRAINING]
        is_settled = len(active) == self.desired and all(
            each.state is WorkerState.READY and not each.is_outdated(self.state.view.revision)
            for each in active
        )
        if is_settled and any(each.name == worker.name for each in active):
            log.info("replacing %s: %s", worker.name, reason, extra={"pool": self.id.pool})
            self.drain(worker.name, DrainCause.REBALANCE)

    def _wants(self, snapshot: Snapshot, now: float) -> Wants:
        demand = self._pool.kind.demand(self.id.name, now)
        if self.id.name != DEFAULT_GROUP or not (rules := self._pool.spec.rules):
            return Wants((), demand)
        work = in_progress(self.workers, snapshot.evidence, now)
        count = self.state.memory.desired if self.state.memory else 0
        changes_at = work.changes_at if any(rule.add_holds for rule in rules) else None
        return Wants(self._pool.proposals(work, count), demand, changes_at)

    def _backlog(self) -> float:
        demand = self.decision.demand if self.decision else None
        return self._pool.backlog() + ((demand.waiting or 0) if demand else 0)

    def _commit(self, plan: Plan) -> None:
        before, self.state = self.state, plan.state
        state = plan.state
        self._context.allocator.submit(self.id, state.claim)
        if state.view.devices != before.view.devices:
            self._context.allocator.add_devices(state.view.devices)
            self.wake()
        if state.decision is not before.decision and state.decision and state.memory:
            self._context.changes.announce(self.id.pool)
            # Keep a shutdown's zero out of the store, so that a paused pool comes back at its
            # count. A zero from before the first reading must not replace the last count either.
            if not (self._shutdown or state.memory.dormant):
                self.journal.decided(state.decision, self._context.clock.now())
        now = self._context.clock.now()
        self.restarts.follow(before, state, now)
        gone = self._report_events(plan, before, now)
        if state.trial.finding is not before.trial.finding:
            self._pool.reconsider()
        if gone:
            self.journal.forget(gone)
        if state.view.synced:
            self._polled.follow(list(self.workers))
            if not state.ordered:  # A worker that is on its way may be of the last version.
                self._polled.forget_unused(list(self.workers))

    def _report_events(self, plan: Plan, before: GroupState, now: float) -> list[str]:
        """Passes the events to the kind and the journal. Returns the uids of the ended workers."""
        state, kind, gone = plan.state, self._pool.kind, []
        for event in plan.events:
            match event:
                case Moved(worker):
                    self.journal.moved(event)
                    kind.observe(self.id.name, worker)
                case Ended(worker, exit, loss):
                    if exit.code == 0 and worker.cause is None and self.id.name == DEFAULT_GROUP:
                        self._pool.worker_finished()
                    gone.append(uid := worker.instance.uid)
                    had_work = uid in before.given or self._context.declared.knows(uid)
                    self.restarts.end(event, state, now, had_work=had_work)
                    kind.observe(self.id.name, worker)
                    self.journal.end(event)
                    if loss:
                        self._sources.report(worker.instance, loss)
                case Vanished(uid, name, loss):
                    gone.append(uid)
                    if loss:
                        self._sources.report(Instance(name, uid, 0, ""), loss)
                case Overdue(name):
                    message = overdue(name, self._pool.spec.settings.stop_timeout)
                    log.warning("%s", message, extra={"pool": self.id.pool})
                case Adopted():
                    kind.adopted(self.id.name)
        return gone

    async def _give(self, orders: Orders) -> float | None:
        """Returns when to try again, if the fleet fails."""
        retry_at = await self._dispatcher.apply(orders)
        if retry_at is None and orders.recalled and self.state.recall.safe_at is None:
            self._commit(Plan(after_orders(self.state, self._context.clock.now())))
            self.wake()
        return retry_at

    def _known(self, caller: WorkerId) -> Worker | None:
        worker = self.state.workers.get(caller.name)
        return worker if worker and worker.instance.uid == caller.uid else None

    def _is_empty(self) -> bool:
        self._settle()  # Removal may have come while this pass was starting workers.
        # While a replica count is set, the platform may start workers that are not in the view yet.
        view = self.state.view
        return view.synced and not (self.workers or view.requested or self.desired)

    async def _release(self) -> float | None:
        if (retry_at := await self._dispatcher.release()) is not None:
            return retry_at
        await self._polled.finish()
        await self._polled.close()
        self._polled.forget()
        self._waker.stop()
        self._context.calendar.forget(self.wake)
        self._context.store.forget_group(self.id)
        self._meter.release()
        self.gone = True
        self._context.allocator.leave(self.id)
        self._pool.shrank(self.id.name)
        return None
