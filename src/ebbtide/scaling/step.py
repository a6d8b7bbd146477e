"""One step of a group: its state, a snapshot and the time in; new state and orders out.

Every rule about holds, grace periods and the count that is published is applied here. A step stops
early whenever it has changed something that the snapshot depends on: a kind must hear of a drain
before it can say that the worker is idle, and the allocator must answer a new claim.
"""

from dataclasses import replace

from ebbtide.model.budget import cost_of, is_device
from ebbtide.model.decision import Bounds, Decision, Limit, Override
from ebbtide.model.worker import Worker, WorkerState
from ebbtide.scaling.acting import OrderPlanner
from ebbtide.scaling.allocation import Claim
from ebbtide.scaling.backoff import Backoff
from ebbtide.scaling.claims import assumed_usage, bid_for, undelayed, usage_of
from ebbtide.scaling.decide import Inputs, Memory, decide
from ebbtide.scaling.giving_way import is_fixed, needed_now
from ebbtide.scaling.holds import grace_until, holds_of
from ebbtide.scaling.judging import judged
from ebbtide.scaling.lifecycle import sync
from ebbtide.scaling.state import Evidence, GroupState, Phase, Plan, Snapshot, Wants
from ebbtide.scaling.symptoms import with_symptoms

_STUCK_FOR = 60.0
"""For this long, a group that could not start a worker leaves its share to the others."""


def step(state: GroupState, snapshot: Snapshot, now: float) -> Plan:
    synced = with_symptoms(state.workers, sync(state, snapshot, now), snapshot, now)
    if synced.events or synced.state.workers != state.workers:
        return synced
    state = _with_usage(synced.state, snapshot)
    if snapshot.wants is None or (memory := state.memory) is None:
        return Plan(state, is_final=True)

    state = _with_time_passed(state, snapshot, now)
    wish, memory = _decide(memory, snapshot, snapshot.wants, now)
    state = _with_work_counted(state, snapshot, wish, now)
    claim = _claim(state, snapshot, wish, now)
    if claim != snapshot.grant.claim:
        return Plan(replace(state, claim=claim))
    state, decision = _within_share(replace(state, claim=claim), snapshot, wish, memory, now)
    if snapshot.may_act and state.view.synced:
        if (trial := judged(state, snapshot, now)) is not state.trial:
            state = replace(state, trial=trial)
        return OrderPlanner(state, snapshot, decision, now).plan()
    return Plan(state, is_final=True, wake_at=decision.wake_at)


def after_new_version(state: GroupState) -> GroupState:
    """A new version may be the repair, so earlier failures no longer hold it back."""
    return replace(state, backoff=Backoff(), stuck_until=GroupState().stuck_until)


def after_saving_stops(state: GroupState, saved: list[Worker]) -> GroupState:
    uids = {worker.instance.uid for worker in saved}
    ours = (w for w in state.workers.values() if w.instance.uid in uids)
    marked = {w.name: replace(w, stop_is_saved=True) for w in ours if w.stop_ordered_at is not None}
    return replace(state, workers={**state.workers, **marked})


def after_orders(state: GroupState, now: float) -> GroupState:
    """Orders can fail or be slow, so a recall's delay begins only once they are carried out."""
    return replace(state, recall=state.recall.published(now))


def _with_usage(state: GroupState, snapshot: Snapshot) -> GroupState:
    """A group whose backend is out of reach counts as it was last seen."""
    if snapshot.spec.supporting:
        return state
    usage = state.claim.usage
    if state.memory is None:
        usage = assumed_usage(state, snapshot)
    elif state.view.synced and (snapshot.may_act or not state.has_reserved):
        usage = usage_of(state, snapshot)
    headcount = max(len(state.workers), state.ordered)
    return replace(state, claim=state.claim._replace(usage=usage, headcount=headcount))


def _with_time_passed(state: GroupState, snapshot: Snapshot, now: float) -> GroupState:
    backoff, stuck_until = state.backoff, state.stuck_until
    for worker in state.workers.values() if backoff.failures else ():
        if worker.state is WorkerState.READY:
            backoff = backoff.after_running(worker.instance.started_at, now - worker.since)
    is_short = state.decision is not None and len(state.workers) < state.decision.desired
    if is_short and not snapshot.is_default and (snapshot.has_failed or state.view.problems):
        stuck_until = now + _STUCK_FOR
    return replace(state, backoff=backoff, stuck_until=stuck_until)


def _decide(
    memory: Memory, snapshot: Snapshot, wants: Wants, now: float
) -> tuple[Decision, Memory]:
    inputs = Inputs(
        bounds=_bounds(snapshot),
        proposals=wants.proposals,
        demand=wants.demand,
        spare_replicas=snapshot.settings.spare_replicas if snapshot.is_default else 0,
        override=_override(snapshot),
    )
    return decide(snapshot.settings, inputs, memory, now)


def _bounds(snapshot: Snapshot) -> Bounds:
    if snapshot.spec.supporting:
        return Bounds(1, 1)
    bounds, own = snapshot.bounds, snapshot.spec.max_replicas
    if not snapshot.is_default:
        bounds = replace(bounds, minimum=0, minimum_from=None)
        if (count := snapshot.operators_count) is not None:
            bounds = replace(bounds, maximum=count, maximum_from=None)
    if own is not None and own < bounds.maximum:
        bounds = replace(bounds, maximum=own, maximum_from=None)
    return bounds


def _override(snapshot: Snapshot) -> Override | None:
    if snapshot.phase is not Phase.RUNNING:
        return Override(Limit.REMOVED if snapshot.phase is Phase.REMOVED else Limit.SHUTDOWN, 0)
    # An operator's count is the whole pool's. Groups that come and go with their work share it.
    shares_it = not snapshot.is_default and snapshot.operators_count is not None
    return None if shares_it or snapshot.spec.supporting else snapshot.override


def _with_work_counted(
    state: GroupState, snapshot: Snapshot, wish: Decision, now: float
) -> GroupState:
    """Counts the workers that do not give way: those that are needed, or may be at work."""
    if not snapshot.is_budgeted:
        return state
    may_be_held = not (state.view.synced and snapshot.is_primed and snapshot.sees_work)
    if is_fixed(wish) or may_be_held or now < grace_until(state, snapshot):
        working = wish.desired
    else:
        active = (w for w in state.workers.values() if w.state is not WorkerState.DRAINING)
        evidence = ((w, snapshot.evidence.get(w.instance.uid, Evidence())) for w in active)
        held = sum(bool(holds_of(w, each, snapshot.traits, now)) for w, each in evidence)
        working = max(needed_now(wish, undelayed(wish)), wish.bounds.lowest, held)
    return replace(state, giving_way=state.giving_way.following(working, now))


def _claim(state: GroupState, snapshot: Snapshot, wish: Decision, now: float) -> Claim:
    if snapshot.spec.supporting:
        return state.claim
    had = None
    if snapshot.is_budgeted:
        # Use the last share even if it is 0. The count includes draining workers, so the group
        # would otherwise reclaim their capacity.
        had = state.claim.usage.workers if state.budget_share is None else state.budget_share
    bid = bid_for(snapshot.id.pool, snapshot.settings, wish, snapshot.amounts, had)
    if not bid.wish:
        return state.claim._replace(bid=None, pool_maximum=0)
    if had is not None:
        bid = state.giving_way.marked(bid, undelayed(wish))
    bid = bid._replace(stuck_at=len(state.workers) if now < state.stuck_until else None)
    return state.claim._replace(bid=bid, pool_maximum=snapshot.pool_maximum)


def _within_share(
    state: GroupState, snapshot: Snapshot, wish: Decision, memory: Memory, now: float
) -> tuple[GroupState, Decision]:
    decision, share, bid = wish, snapshot.grant.share, state.claim.bid
    if not snapshot.spec.supporting and share.workers < wish.desired:
        # A bid that has been met can be below the wish only by the budget's rule about delays.
        limit = share.limit if bid and share.workers < bid.wish else Limit.BUDGET
        if limit is Limit.BUDGET:  # A pause then keeps what the group has.
            memory = replace(memory, desired=share.workers)
            scarce = cost_of(snapshot.amounts, snapshot.capacity)
            limit = Limit.DEVICES if scarce and all(map(is_device, scarce)) else limit
        decision = wish.lowered(limit, share.workers)
    budget_share, giving_way = None, state.giving_way
    if snapshot.is_budgeted:
        budget_share = share.workers
        giving_way = giving_way.answered(snapshot.grant, state.start_time, now)
    state = replace(
        state, decision=decision, memory=memory, budget_share=budget_share, giving_way=giving_way
    )
    return state, decision
