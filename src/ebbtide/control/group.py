"""One group's pass through the loop: read, decide, act."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from ebbtide.control.actor import Actor
from ebbtide.control.context import Context
from ebbtide.control.group_budget import GroupBudget
from ebbtide.control.one_way import OneWayRules
from ebbtide.control.polled import PolledHolds
from ebbtide.control.readings import Subscription
from ebbtide.control.shares import Shares
from ebbtide.control.versions import Versions
from ebbtide.control.workforce import Workforce
from ebbtide.model.abilities import Dismissing
from ebbtide.model.backend import Backend, Orders
from ebbtide.model.budget import amounts_of
from ebbtide.model.decision import Bounds, Decision, Limit, Override
from ebbtide.model.errors import EbbtideError, NotReady
from ebbtide.model.kind import GroupSpec, Kind, PoolSpec
from ebbtide.model.text import plural
from ebbtide.model.waker import Waker, earliest
from ebbtide.model.worker import DEFAULT_GROUP, DrainCause, GroupId, WorkerState, group_prefix
from ebbtide.scaling.backoff import Backoff
from ebbtide.scaling.decide import Inputs, Memory, decide
from ebbtide.scaling.reasons import reasons
from ebbtide.store.state import PastDecision, SavedGroup

log = logging.getLogger(__name__)

_CLOSING_PATIENCE = 10.0
_STUCK_FOR = 60.0
"""For this long, a group that could not start a worker leaves its share to the others."""


class _Parent(Protocol):
    """What a group needs of its pool."""

    spec: PoolSpec
    kind: Kind
    override: Override | None
    one_way_rules: OneWayRules
    shares: Shares
    versions: Versions
    subscriptions: Sequence[Subscription]

    def bounds(self) -> Bounds: ...

    def taken_by_others(self, name: str) -> int:
        """The workers that its other groups have, or may be about to have."""

    def counted(self, name: str) -> None:
        """A group knows again how many workers it has."""

    def shrank(self, name: str) -> None:
        """A group has lost workers, or is gone."""


class Group:
    def __init__(
        self,
        context: Context,
        pool: _Parent,
        name: str,
        spec: GroupSpec,
        backend: Backend,
        saved: SavedGroup,
    ) -> None:
        self.id = GroupId(pool.spec.name, name)
        self.decision: Decision | None = None
        """None until the backend has said what runs."""
        self.removed = False
        self.gone = False
        self._context = context
        self._pool = pool
        self._spec = spec
        self._recorded = saved.desired
        self._is_stored = name == DEFAULT_GROUP or saved.desired is not None
        self._first_decision: PastDecision | None = None
        self._memory: Memory | None = None
        self._shutting_down = False
        self._forced = False
        self._replicas = 0
        self._stuck_until = -math.inf
        self._waker = Waker(context.clock, self._pass)
        self.wake = self._waker.wake
        fleet = backend.attach(self.id, pool.spec.backend_settings, spec.template, self.wake)
        polled = PolledHolds(context, self.id, pool.versions, fleet, self.wake)
        self.workforce = Workforce(context, self.id, pool.kind, fleet, saved, polled, self.wake)
        self.budget = GroupBudget(context.budget, self.workforce, pool.versions, saved, self.wake)
        self.actor = Actor(context, self.workforce, self.budget, self._dismiss)

    @property
    def spec(self) -> GroupSpec:
        return self._spec

    @property
    def desired(self) -> int:
        return self.decision.desired if self.decision else self._recorded or 0

    @property
    def is_short(self) -> bool:
        """Those that drain, or are of an old version, still need successors."""
        revision = self.workforce.view.revision
        return self.desired > sum(
            worker.state is not WorkerState.DRAINING and not worker.is_outdated(revision)
            for worker in self.workforce.workers
        )

    @property
    def holds_up_shutdown(self) -> bool:
        return self._shutting_down and (self._replicas > 0 or self.desired > 0)

    @property
    def failure(self) -> str | None:
        """Why its workers do not start, or do not stay up."""
        workforce = self.workforce
        if (last := workforce.lifecycles.last_failure) and workforce.backoff.failures > 1:
            return f"{last.worker.name} {last.summary}"
        return self.actor.problem

    def configure(self, spec: GroupSpec) -> None:
        pool, workforce = self._pool, self.workforce
        self._spec = spec
        workforce.drain_timeout = pool.spec.settings.drain_timeout
        workforce.kills_unknown = spec.template.stop_timeout is not None
        revision = workforce.view.revision
        workforce.fleet.configure(pool.spec.backend_settings, spec.template)
        workforce.absorb(self._context.clock.now())
        if workforce.view.revision != revision:
            # The new version may be the repair.
            workforce.backoff, self._stuck_until = Backoff(), -math.inf
        if not self._context.dry_run:  # A probe may run commands, and write.
            amounts = amounts_of(spec.template.profile)
            workforce.polled.configure(pool.spec, workforce.view.revision, amounts)
        self.budget.configure(spec)
        self.wake()

    def shut_down(self, *, force: bool) -> None:
        if self.workforce.fleet.traits.ends_with_controller and not self._context.dry_run:
            self._shutting_down, self._forced = True, force
            self.wake()

    async def close(self) -> None:
        await self._waker.close(_CLOSING_PATIENCE)
        if self._shutting_down and not self._forced:
            await self.workforce.polled.finish()
        await self.workforce.polled.close()

    async def _pass(self) -> float | None:
        workforce, context = self.workforce, self._context
        await workforce.polled.tidy()
        now = context.clock.now()
        self._absorb(now)
        if self.removed and (context.dry_run or workforce.fleet.traits.borrowed):
            return await self._release()
        if self._memory is None and not workforce.view.fresh:
            return None
        times = [workforce.upkeep(now)]
        decision = self.decide(now)
        context.changes.announce(self.id.pool)
        if self._first_decision:
            return await self._store_first(self._first_decision)
        times += [decision.wake_at, context.calendar.time_of(decision.bounds.until, self.wake)]

        before, self._replicas = self._replicas, len(workforce.workers)
        if workforce.view.fresh and not context.dry_run:
            times += [await self._act(decision, now), self._note_if_stuck(decision, now)]
        else:
            self.budget.report(0)
        if workforce.expected:  # At once: if the order came to nothing, others can use the room.
            self._absorb(context.clock.now())
        if self.removed and self._is_empty():
            times.append(await self._release())
        if self._replicas < before or self._shutting_down:
            self._pool.shrank(self.id.name)
        return earliest(*times)

    def _absorb(self, now: float) -> None:
        workforce = self.workforce
        workforce.absorb(now)
        if workforce.expected and workforce.view.fresh:
            workforce.expected = 0
            self._pool.counted(self.id.name)

    def decide(self, now: float) -> Decision:
        pool, workforce = self._pool, self.workforce
        memory = self._memory or self._first_memory()
        inputs = Inputs(
            bounds=self._bounds(),
            demand=pool.kind.demand(self.id.name, now),
            override=self._override(),
        )
        if self.id.name == DEFAULT_GROUP:
            holds = 0
            if any(rule.add_holds for rule in pool.spec.rules):
                # An assumed hold on a worker that is starting would ask for yet another worker.
                holds = sum(not h.assumed for w in workforce.workers for h in workforce.holds(w))
            inputs = replace(
                inputs,
                proposals=[
                    pool.one_way_rules.propose(each.rule, each.reading, holds, memory.desired)
                    for each in pool.subscriptions
                ],
                spare_replicas=pool.spec.settings.spare_replicas,
            )
        decision, self._memory = decide(pool.spec.settings, inputs, memory, now)
        if not self.gone and not self._spec.supporting:
            stuck_at = len(workforce.workers) if now < self._stuck_until else None
            # What the budget will not pay for is left to the pool's other groups.
            stuck_at = self.budget.cut_to if stuck_at is None else stuck_at
            decision = pool.shares.limit(self.id.name, decision, self._pool_maximum(), stuck_at)
            decision = self._within_budget(decision)
        self.decision = decision
        self._record(decision, now)
        return decision

    def _within_budget(self, decision: Decision) -> Decision:
        cut_to = self.budget.cut_to
        limited = self.budget.limit(self._pool.spec.settings, decision)
        if self.budget.cut_to != cut_to:
            self.wake()
        if self._memory and limited is not decision:  # A pause keeps what it has.
            self._memory = replace(self._memory, desired=limited.desired)
        return limited

    def _first_memory(self) -> Memory:
        workers = [worker for worker in self.workforce.workers if not worker.instance.stopping]
        requested = self.workforce.view.requested
        draining = sum(worker.state is WorkerState.DRAINING for worker in workers)
        running = max(0, (len(workers) if requested is None else requested) - draining)
        # With nothing left running, an old decision must not start workers before the first read.
        carries_on = self._recorded is not None and (running or self._pool.override)
        memory = Memory.adopting(running, self.desired if carries_on else running)
        return memory if carries_on else replace(memory, dormant=self._recorded or 0)

    def _bounds(self) -> Bounds:
        if self._spec.supporting:
            return Bounds(1, 1)
        bounds = self._pool.bounds()
        if self.id.name != DEFAULT_GROUP:
            bounds = replace(bounds, minimum=0, minimum_from=None)
            if (count := self._operators_count()) is not None:
                bounds = replace(bounds, maximum=count, maximum_from=None)
        if self._spec.max_replicas is not None and self._spec.max_replicas < bounds.maximum:
            bounds = replace(bounds, maximum=self._spec.max_replicas, maximum_from=None)
        return bounds

    def _override(self) -> Override | None:
        if self._shutting_down:
            return Override(Limit.SHUTDOWN, 0)
        if self.removed:
            return Override(Limit.REMOVED, 0)
        # A count is the whole pool's. Groups that come and go with their work share it.
        shares_it = self.id.name != DEFAULT_GROUP and self._operators_count() is not None
        return None if shares_it or self._spec.supporting else self._pool.override

    def _operators_count(self) -> int | None:
        return self._pool.override.replicas if self._pool.override else None

    def _pool_maximum(self) -> int:
        count = self._operators_count()
        return self._pool.bounds().maximum if count is None else count

    def _record(self, decision: Decision, now: float) -> None:
        # Not a shutdown's zero: a paused pool comes back at the count at which it was paused.
        # Nor a zero from before the first reading, which may show that the last count must stay.
        is_waiting = self._memory is not None and self._memory.dormant > 0
        if decision.desired == self._recorded or self._shutting_down or is_waiting:
            return
        sentences = reasons(decision, now)
        self._recorded = decision.desired
        past = PastDecision(self.id.name, self._context.clock.wall(), decision.desired, sentences)
        if self._is_stored:
            self._context.store.add_decision(self.id.pool, past)
        else:
            self._first_decision = past
        group = group_prefix(self.id.name)
        about = {"pool": self.id.pool, "desired": decision.desired}
        wants = plural(decision.desired, "worker")
        log.info("%swants %s. %s", group, wants, " ".join(sentences), extra=about)

    async def _store_first(self, past: PastDecision) -> float | None:
        """Before it has workers. A later controller finds a group that nobody lists only so."""
        try:
            await self._context.store.add_decision(self.id.pool, past)
        except NotReady as error:
            return self.actor.fail(error)
        if self._first_decision is past:
            self._is_stored, self._first_decision = True, None
        self.wake()
        return None

    async def _act(self, decision: Decision, now: float) -> float | None:
        if self._forced:
            lifecycles = self.workforce.lifecycles
            everyone = frozenset(lifecycles.workers)
            for name in everyone - self.workforce.killed:
                lifecycles.drain(name, DrainCause.FORCED, now)
            return await self.actor.give(Orders(decision, size=0, kill=everyone))
        if self._spec.supporting:
            alone = self._pool.spec.settings.model_copy(update={"max_surge": 0})
            return await self.actor.act(alone, decision, 1, now)
        # Counting looks at every group, and most of a crowded pool's have nothing to start.
        elsewhere = self._pool.taken_by_others(self.id.name) if decision.desired else 0
        # An operator's count beats the maximums.
        in_all = max(self._pool.bounds().maximum, self._pool_maximum(), decision.desired)
        ceiling = min(max(decision.bounds.maximum, decision.desired), in_all - elsewhere)
        return await self.actor.act(self._pool.spec.settings, decision, ceiling, now)

    def _note_if_stuck(self, decision: Decision, now: float) -> float | None:
        if self.id.name == DEFAULT_GROUP:
            return None
        is_short = len(self.workforce.workers) < decision.desired
        if is_short and (self.failure or self.workforce.view.problems):
            if now >= self._stuck_until:
                self.wake()
            self._stuck_until = now + _STUCK_FOR
        return self._stuck_until if now < self._stuck_until else None

    def _dismiss(self, worker: str) -> None:
        if isinstance(kind := self._pool.kind, Dismissing):
            kind.dismiss(self.id.name, worker)

    def _is_empty(self) -> bool:
        # Removal may have come while this pass was starting workers.
        self.workforce.absorb(self._context.clock.now())
        return self.workforce.view.fresh and not self.workforce.workers and self.desired == 0

    async def _release(self) -> float | None:
        try:
            await self.workforce.fleet.release()
        except EbbtideError as error:
            return self.actor.fail(error)
        await self.workforce.polled.finish()
        await self.workforce.polled.close()
        self.workforce.polled.forget()
        self._waker.stop()
        self._context.calendar.forget(self.wake)
        self._context.store.forget_group(self.id)
        self.gone = True
        self.budget.close()
        self._pool.shares.forget(self.id.name)
        self._pool.shrank(self.id.name)
        return None
