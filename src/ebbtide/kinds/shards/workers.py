"""The pool's workers as the planner should see them. Pure."""

from collections.abc import Callable, Iterable

from ebbtide import placement
from ebbtide.kinds.shards.membership import Member
from ebbtide.model.nodes import Node
from ebbtide.model.worker import DrainCause, Instance, Worker, WorkerState
from ebbtide.placement import Availability

JOIN_WINDOW = 3.0
"""A new worker waits this long for those that started with it, or it would get their share too."""


def for_planner(
    members: Iterable[Member], node_of: Callable[[Instance], Node | None], capacity: int, now: float
) -> dict[Member, placement.Worker]:
    """Describes the workers, leaving out those being scaled in, which no longer count."""
    staying = [
        (m, m.worker) for m in members if m.worker and m.worker.cause is not DrainCause.SCALE_IN
    ]
    staying.sort(key=lambda pair: (pair[1].instance.started_at, pair[0].uid))
    states = {m: _availability(m, worker, node_of(worker.instance)) for m, worker in staying}
    others_start = Availability.STARTING in states.values()
    described = {}
    for index, (member, worker) in enumerate(staying):
        instance, state, node = worker.instance, states[member], node_of(worker.instance)
        is_new = member.joined_at is not None and now < member.joined_at + JOIN_WINDOW
        if (
            state is Availability.SCHEDULABLE
            and is_new
            and others_start
            and not member.seat.is_open
        ):
            state = Availability.STARTING
        described[member] = placement.Worker(
            name=instance.name,
            ordinal=index if instance.ordinal is None else instance.ordinal,
            capacity=capacity,
            node=node.name if node else instance.node,
            zone=node.zone if node else None,
            labels=node.labels if node else {},
            availability=state,
        )
    return described


def _availability(member: Member, worker: Worker, node: Node | None) -> Availability:
    in_trouble = node is not None and (node.is_cordoned or node.is_unreachable)
    if worker.state is WorkerState.DRAINING or member.seat.is_silent or in_trouble:
        return Availability.UNSCHEDULABLE
    if worker.state is WorkerState.READY and member.joined_at is not None:
        return Availability.SCHEDULABLE
    return Availability.CLOSED if member.seat.granted else Availability.STARTING
