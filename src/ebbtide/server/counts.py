"""The count that something outside should give a pool's workers."""

from ebbtide.control.controller import Controller
from ebbtide.control.group import Group
from ebbtide.model.decision import Decision, Limit
from ebbtide.model.errors import NotFound, NotReady
from ebbtide.model.reading import UNREAD
from ebbtide.model.template import Shape
from ebbtide.model.text import quoted, suggest

_WHATEVER_THE_READINGS = (Limit.PAUSE, Limit.OVERRIDE, Limit.REMOVED)


def groups_named(controller: Controller, pool_name: str, name: str | None) -> list[Group]:
    """Without a name, all of the pool's."""
    pool = controller.pool(pool_name)
    if name is None:
        return pool.working_groups()
    if name in pool.groups:
        return [pool.groups[name]]
    if pool.spec.template.shape is Shape.RUN_TO_COMPLETION:
        return []  # Such a group exists only while it has work.
    raise NotFound(f"pool {pool_name} has no group {quoted(name)}; {suggest(name, pool.groups)}")


def count_of(group: Group, controller: Controller) -> int:
    """Raises `NotReady` in place of a guess, on which workers would be removed."""
    decision, workforce, context = group.decision, group.workforce, controller.context
    if workforce.fleet.traits.counted_elsewhere and not context.dry_run:
        count = workforce.view.published
    elif decision and workforce.view.fresh:
        # The budget may have promised it capacity that another pool has yet to give up.
        paid_for = workforce.view.requested if group.budget.is_waiting else None
        count = decision.desired if paid_for is None else min(decision.desired, paid_for)
        count = max(count, _held_count(group, context.clock.now()))
    else:
        count = None
    if decision is None or count is None:
        raise NotReady(f"the workers of pool {group.id.pool} are not known yet")
    if doubt := _doubt(decision, count):
        raise NotReady(f"the count of pool {group.id.pool} is not known: {doubt}")
    return count


def _held_count(group: Group, now: float) -> int:
    workforce = group.workforce
    unheard = now < workforce.quiet_until
    held = [worker for worker in workforce.workers if unheard or workforce.holds(worker)]
    if workforce.fleet.traits.removes_highest_ordinal:
        return max(((worker.instance.ordinal or 0) + 1 for worker in held), default=0)
    return len(held)


def _doubt(decision: Decision, count: int) -> str | None:
    limits = {step.limit for step in decision.adjustments}
    if Limit.SHUTDOWN in limits:
        return "the controller is stopping"
    if limits.intersection(_WHATEVER_THE_READINGS) or decision.bounds.maximum == 0:
        return None
    # Later failures keep the last count, so only a zero is then in doubt.
    for proposal in decision.proposals:
        if proposal.reading is UNREAD:
            return f"rule {proposal.rule} has not been read yet"
        if proposal.replicas is None and count == 0:
            return f"rule {proposal.rule} is unavailable"
    if decision.demand and decision.demand.replicas is None and count == 0:
        return decision.demand.reason
    return None
