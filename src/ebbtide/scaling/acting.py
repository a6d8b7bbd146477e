"""The last part of a step: from a decision to moves, stops and orders."""

from dataclasses import replace

from ebbtide.model.backend import Orders, StopTerms
from ebbtide.model.decision import Decision, Limit
from ebbtide.model.worker import DrainCause, Worker, WorkerState
from ebbtide.scaling.allocation import Claim, total
from ebbtide.scaling.backoff import STABLE_AFTER
from ebbtide.scaling.claims import usage_of
from ebbtide.scaling.expiry import expiry, work_times
from ebbtide.scaling.holds import SETTLING, grace_until, holds_of, may_be_busy
from ebbtide.scaling.lifecycle import drained, revived, with_moves
from ebbtide.scaling.resize import Allowance, Moves, Situation, resize
from ebbtide.scaling.state import Evidence, GroupState, Moved, Overdue, Phase, Plan, Snapshot
from ebbtide.scaling.stopping import Stops, stop_terms, stops_due
from ebbtide.scaling.trial import Symptom, UpdateStage
from ebbtide.support.waker import earliest


class OrderPlanner:
    """Owns the draft of the next state while a decision is turned into orders."""

    def __init__(
        self, state: GroupState, snapshot: Snapshot, decision: Decision, now: float
    ) -> None:
        self._state = state
        self._snapshot = snapshot
        self._decision = decision
        self._now = now
        self._workers = list(state.workers.values())
        self._grace_until = grace_until(state, snapshot)
        self._holds = {
            worker.name: holds_of(worker, self._evidence(worker), snapshot.traits, now)
            for worker in self._workers
        }
        stored = state.view.longest_work
        times = work_times(state.work_times, stored, self._workers, self._holds, now)
        if times != state.work_times:
            self._state = replace(state, work_times=times)
        self._expiry = expiry(self._workers, times, now)

    def plan(self) -> Plan:
        if self._snapshot.phase is Phase.KILLING:
            return self._kill_everyone()
        safe_at = self._state.recall.safe_at
        if safe_at is not None and safe_at <= self._now:
            return self._take_back()
        moves = self._resize()
        if moves.revive or moves.drain:
            return self._move(moves)
        stops = self._stops()
        first = [w for w in self._workers if w.name in stops.stop and w.stop_ordered_at is None]
        if first:
            ordered = {worker.name: replace(worker, stop_ordered_at=self._now) for worker in first}
            state = replace(self._state, workers={**self._state.workers, **ordered})
            return Plan(state, unsaved_stops=list(ordered.values()))
        return self._give_orders(moves, stops)

    def _evidence(self, worker: Worker) -> Evidence:
        return self._snapshot.evidence.get(worker.instance.uid, Evidence())

    def _kill_everyone(self) -> Plan:
        now, alive = self._now, [worker for worker in self._workers if not worker.kill_ordered]
        forced = (replace(drained(w, DrainCause.FORCED, now), kill_ordered=True) for w in alive)
        plan = with_moves(self._state, [Moved(worker) for worker in forced])
        orders = Orders(self._decision, size=0, kill=frozenset(self._state.workers))
        return plan._replace(is_final=True, orders=orders)

    def _take_back(self) -> Plan:
        recall = self._state.recall
        back = [
            Moved(revived(worker, self._now), was_revived=True)
            for worker in self._workers
            if worker.instance.uid in recall.recalled
            if worker.cause is DrainCause.SCALE_IN and not worker.instance.stopping
        ]
        return with_moves(replace(self._state, recall=recall.completed()), back)

    def _resize(self) -> Moves:
        state, snapshot, now = self._state, self._snapshot, self._now
        # The floor keeps workers that the outside autoscaler would not remove. It starts none.
        floor = min(state.recall.floor, sum(not w.instance.stopping for w in self._workers))
        settings, desired = snapshot.settings, max(self._decision.desired, floor)
        if snapshot.spec.supporting or not snapshot.traits.surges:
            settings = settings.model_copy(update={"max_surge": 0})
        if state.view.pinned:  # A worker that cannot be removed should keep working.
            unsignalled = (w for w in self._workers if w.stop_ordered_at is None)
            usable = (w for w in unsignalled if w.cause in (None, DrainCause.SCALE_IN))
            desired = max(desired, sum(not worker.instance.stopping for worker in usable))
        situation = Situation(
            workers=self._workers,
            held={
                worker.name
                for worker in self._workers
                if any(worker.instance.displaced or not h.movable for h in self._holds[worker.name])
            },
            consuming={
                name
                for name, holds in self._holds.items()
                if any(hold.inferred and not hold.assumed for hold in holds)
            },
            seen_idle={
                worker.name
                for worker in self._workers
                if self._evidence(worker).is_polled and not self._holds[worker.name]
            },
            desired=desired,
            ceiling=self._ceiling(),
            revision=state.view.revision,
            traits=snapshot.traits,
            failing=now < state.backoff.failing_until,
            may_start=now >= state.backoff.until,
            may_drain=snapshot.is_primed and now >= self._grace_until,
            allowance=self._allowance(),
            expiring=self._expiry.expiring,
            expired=self._expiry.expired,
        )
        return resize(settings, self._during_trial(situation, settings.max_surge), now)

    def _during_trial(self, situation: Situation, surge: int) -> Situation:
        trial = self._state.trial
        if trial.terms.stage is not UpdateStage.CHECK:
            return replace(situation, holds_roll=True) if trial.holds_roll else situation
        # Another group is checking the last good version, so this group replaces nobody.
        if trial.checks is None:
            return replace(situation, revision=None)
        situation = replace(situation, holds_roll=True, old_are_suspect=True)
        workers, desired, revision = self._workers, situation.desired, situation.revision
        active = (w for w in workers if w.state is not WorkerState.DRAINING)
        earlier = [w for w in active if w.instance.started_at < trial.began_at]
        is_full = 0 < desired <= sum(not worker.is_outdated(revision) for worker in earlier)
        if trial.checks is Symptom.ERRORS or not is_full:
            return situation
        # Only a worker that starts now can show whether the good version still starts.
        may_surge = surge > 0 and not situation.traits.removes_highest_ordinal
        extra = may_surge and not any(worker.is_outdated(revision) for worker in workers)
        return replace(situation, desired=desired + 1, ceiling=situation.ceiling + extra)

    def _ceiling(self) -> int:
        snapshot, decision = self._snapshot, self._decision
        if snapshot.spec.supporting:
            return 1
        # An operator's count beats the maximums.
        in_all = max(snapshot.bounds.maximum, snapshot.pool_maximum, decision.desired)
        return min(max(decision.bounds.maximum, decision.desired), in_all - snapshot.grant.others)

    def _allowance(self) -> Allowance | None:
        snapshot, usage = self._snapshot, self._state.claim.usage
        if not snapshot.is_budgeted:
            return None
        as_new = total([(snapshot.amounts, usage.workers)])
        is_larger = any(usage.amounts.get(n, 0) > as_new.get(n, 0) for n in snapshot.capacity)
        starts = snapshot.grant.room + usage.workers - len(self._workers)
        return Allowance(starts, is_larger, may_grow=not snapshot.grant.is_open)

    def _move(self, moves: Moves) -> Plan:
        state, now, backoff = self._state, self._now, self._state.backoff
        workers, events = dict(state.workers), []
        for name in moves.revive:
            workers[name] = revived(workers[name], now)
            events.append(Moved(workers[name], was_revived=True))
        for name, cause in moves.drain.items():
            workers[name] = drained(workers[name], cause, now)
            events.append(Moved(workers[name]))
            if cause is DrainCause.UNHEALTHY and not self._snapshot.traits.restarts_workers:
                backoff = backoff.after_failure(workers[name].instance.started_at, now)
        return Plan(replace(state, workers=workers, backoff=backoff), events)

    def _stops(self) -> Stops:
        snapshot, workers = self._snapshot, self._workers
        if not any(worker.state is WorkerState.DRAINING for worker in workers):
            return Stops()
        timeout = snapshot.spec.template.stop_timeout
        unsure = {w.name for w in workers if may_be_busy(w, self._evidence(w), timeout)}
        settings, traits = snapshot.settings, snapshot.traits
        stops = stops_due(settings, workers, self._holds, traits, self._now, unsure)
        if self._now < self._grace_until:
            forced = {worker.name for worker in workers if worker.cause is DrainCause.FORCED}
            for names in (stops.stop, stops.kill, stops.free):
                names &= forced
        return stops

    def _give_orders(self, moves: Moves, stops: Stops) -> Plan:
        state, decision, workers = self._state, self._decision, self._workers
        staying = [w for w in workers if not w.instance.stopping and w.name not in stops.stop]
        state = self._with_recall(stops, staying, moves.start)
        draining = frozenset(w.name for w in workers if w.state is WorkerState.DRAINING)
        # downscale_delay keeps the workers that run, but is no reason to start a run-once one.
        delayed = (s.before for s in decision.adjustments if s.limit is Limit.DOWNSCALE_DELAY)
        size = len(staying) + moves.start
        orders = Orders(
            decision=decision,
            size=size,
            needed=min(size, min(delayed, default=decision.desired) + len(draining - stops.stop)),
            stop=frozenset(stops.stop),
            kill=frozenset(stops.kill),
            held=frozenset(name for name, holds in self._holds.items() if holds),
            busy=frozenset(
                n for n, holds in self._holds.items() if any(h.may_block for h in holds)
            ),
            draining=draining,
            causes={worker.name: worker.cause for worker in workers if worker.cause},
            waiting_on={name: self._holds[name] for name in draining},
            terms={name: self._terms(state.workers[name]) for name in stops.stop},
            usual_terms=stop_terms(
                self._snapshot.settings, finishes=self._snapshot.new_workers_finish
            ),
            recalled=frozenset(w.name for w in workers if w.instance.uid in state.recall.recalled),
            longest_work=state.work_times.longest,
        )
        events = [Overdue(w.name) for w in workers if w.name in stops.overdue and not w.is_overdue]
        state = replace(
            state,
            workers={worker.name: self._stamped(worker, stops) for worker in workers},
            claim=self._reserving(moves),
            ordered=len(workers) + moves.start if moves.start else 0,
            has_reserved=moves.start > 0,
        )
        wake_at = earliest(decision.wake_at, moves.wake_at, stops.wake_at, self._next_timer(state))
        return Plan(state, events, is_final=True, orders=orders, wake_at=wake_at)

    def _terms(self, worker: Worker) -> StopTerms:
        evidence, is_forced = self._evidence(worker), worker.cause is DrainCause.FORCED
        finishes, drained_for = evidence.finishes_tasks and not is_forced, self._now - worker.since
        terms = stop_terms(self._snapshot.settings, finishes=finishes, drained_for=drained_for)
        is_settled = is_forced or finishes or evidence.asks_first or self._holds[worker.name]
        return terms._replace(is_only_seen_idle=evidence.has_probe and not is_settled)

    def _with_recall(self, stops: Stops, staying: list[Worker], starting: int) -> GroupState:
        state, desired = self._state, self._decision.desired
        if (replicas := state.view.outside_count) is None:
            return state
        # An outside autoscaler scales one workload. Without ordinals, each version has its own.
        revision = None if self._snapshot.traits.removes_highest_ordinal else state.view.revision
        its = [w for w in self._workers if not w.instance.stopping and not w.is_outdated(revision)]
        others = sum(worker.is_outdated(revision) for worker in staying)
        size = max(len(staying) + starting - others, min(desired - others, replicas))
        is_done = max(len(its), replicas) <= (max(size, replicas) if state.view.pinned else size)
        leaving = [worker for worker in its if worker.name in stops.stop]
        recall = state.recall.following(
            leaving, self._now, replicas=replicas, desired=desired, is_done=is_done
        )
        return replace(state, recall=recall)

    def _stamped(self, worker: Worker, stops: Stops) -> Worker:
        if worker.state is not WorkerState.DRAINING:
            return worker
        free_since = self._now if worker.free_since is None else worker.free_since
        return replace(
            worker,
            free_since=free_since if worker.name in stops.free else None,
            stop_is_saved=worker.stop_is_saved and not worker.instance.stopping,
            is_overdue=worker.name in stops.overdue,
            kill_ordered=worker.kill_ordered or worker.name in stops.kill,
        )

    def _reserving(self, moves: Moves) -> Claim:
        state, revision = self._state, self._state.view.revision
        if self._snapshot.spec.supporting:
            return state.claim
        # Workers that drain, or are of an old version, still need successors.
        active = (worker for worker in self._workers if worker.state is not WorkerState.DRAINING)
        return state.claim._replace(
            usage=usage_of(state, self._snapshot, moves.start)
            if moves.start
            else state.claim.usage,
            headcount=len(self._workers) + moves.start,
            is_short=self._decision.desired > sum(not w.is_outdated(revision) for w in active),
            wants_room=moves.wants_room,
        )

    def _next_timer(self, state: GroupState) -> float | None:
        backoff = state.backoff
        times = [backoff.until, backoff.failing_until, state.stuck_until, *state.recall.times]
        times += [state.giving_way.wake_at or 0, state.trial.wake_at or 0]
        times += [wants.changes_at or 0] if (wants := self._snapshot.wants) else []
        times += [self._grace_until, self._expiry.wake_at or 0] if self._workers else []
        for worker in self._workers:
            if worker.state is WorkerState.DRAINING:
                times.append(self._evidence(worker).task_ended_at + SETTLING)
            elif backoff.failures and worker.state is WorkerState.READY:
                times.append(worker.since + STABLE_AFTER)
        # The recall's floor held this step's moves back and has just lapsed, so step again now.
        is_freed = self._state.recall.floor > state.recall.floor and not state.recall.recalled
        return self._now if is_freed else earliest(*(t for t in times if t and t > self._now))
