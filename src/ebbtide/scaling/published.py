"""The count that an outside autoscaler, such as KEDA, is told to give a group."""

from ebbtide.model.decision import Decision, Limit
from ebbtide.model.errors import NotReady
from ebbtide.model.reading import UNREAD
from ebbtide.scaling.holds import grace_until, holds_of
from ebbtide.scaling.state import Evidence, GroupState, Snapshot


def published_count(
    state: GroupState, snapshot: Snapshot, now: float, *, is_fenced: bool = False
) -> int:
    """Raises `NotReady` in place of a guess, on which workers would be removed."""
    decision, view, pool = state.decision, state.view, snapshot.id.pool
    count = None
    if snapshot.traits.counted_elsewhere and snapshot.may_act and not is_fenced:
        count = view.published
    elif decision and view.synced:
        # The budget may have promised the group capacity that another pool has yet to give up.
        paid_for = view.requested if state.claim.wants_room else None
        count = decision.desired if paid_for is None else min(decision.desired, paid_for)
        count = max(count, _held_count(state, snapshot, now))
        if snapshot.traits.counted_elsewhere and is_fenced:
            # The fleet gets no orders, so it cannot steer a scale-in away from held workers.
            count = max(count, view.requested or 0)
    if decision is None or count is None:
        raise NotReady(f"the workers of pool {pool} are not known yet")
    if doubt := _doubt(decision, count):
        raise NotReady(f"the count of pool {pool} is not known: {doubt}")
    return count


def _held_count(state: GroupState, snapshot: Snapshot, now: float) -> int:
    held = [
        worker
        for worker in state.workers.values()
        if now < grace_until(state, snapshot)
        or holds_of(
            worker, snapshot.evidence.get(worker.instance.uid, Evidence()), snapshot.traits, now
        )
    ]
    if snapshot.traits.removes_highest_ordinal:
        return max(((worker.instance.ordinal or 0) + 1 for worker in held), default=0)
    return len(held)


def _doubt(decision: Decision, count: int) -> str | None:
    limits = {step.limit for step in decision.adjustments}
    if Limit.SHUTDOWN in limits:
        return "the controller is stopping"
    if any(limit.outlasts_controller for limit in limits) or decision.bounds.maximum == 0:
        return None
    # Later failures keep the last count, so only a zero is then in doubt.
    for proposal in decision.proposals:
        if proposal.reading is UNREAD:
            return f"rule {proposal.rule} has not been read yet"
        if proposal.replicas is None and count == 0:
            return f"rule {proposal.rule} is unavailable"
    if decision.demand and not decision.demand.is_known and count == 0:
        return decision.demand.reason
    return None
