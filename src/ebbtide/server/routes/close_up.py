"""The page's view of one pool."""

from ebbtide.control import status, windows
from ebbtide.control.pool import Pool
from ebbtide.control.status import Explanation, PoolStatus, Reply
from ebbtide.control.timeline import COUNTS, DETAILS, Timeline, counts
from ebbtide.control.windows import Window
from ebbtide.kinds.shards.kind import Shards
from ebbtide.kinds.shards.settings import ShardsSettings
from ebbtide.kinds.target_wait import WaitSettings
from ebbtide.model.budget import amounts_of
from ebbtide.model.worker import DEFAULT_GROUP, Worker
from ebbtide.server.routes.overview import CHART_STEPS, SPARK_STEPS, Charted, Series, Span, chart
from ebbtide.server.routes.table import Call, route

WORKERS_PER_SECOND = 200
"""One open page makes the controller describe no more than these."""
HOLDS_SHOWN = 5


class HoldNote(Reply):
    name: str
    since: float
    detail: str


class WorkerNote(Reply):
    holds: list[HoldNote]
    """The first few."""
    zone: str | None


class RuleNote(Reply):
    target: float | None
    proposes: int | None
    wins: bool
    chart: Series


class GroupNote(Reply):
    name: str
    amounts: dict[str, float]
    """What each of its workers has. Memory is in mebibytes."""
    counts: dict[str, int]
    chart: dict[str, Series]


class CloseUp(Charted):
    pool: PoolStatus
    explanation: Explanation
    counts: dict[str, int]
    override: int | None
    target_wait: float | None
    on_time: float | None
    capacity: int | None
    """Of a worker, in vreplicas."""
    details: dict[str, Series]
    rules: dict[str, RuleNote]
    workers: dict[str, WorkerNote]
    groups: list[GroupNote]
    windows: list[Window]
    dry_run: bool


@route("GET", "/v1/page/pools/{pool}")
async def look_at_pool(call: Call[Span]) -> CloseUp:
    """Internal: the page's view of one pool."""
    controller, pool, name = call.controller, call.pool, call.pool.spec.name
    coming = await windows.coming(pool)
    explanation = await status.explanation(controller, pool)
    timeline, settings = controller.context.shared.find(Timeline), pool.spec.settings
    axis, small = (timeline.axis(call.input.span, steps) for steps in (CHART_STEPS, SPARK_STEPS))
    present, groups = status.pool_status(controller, pool), pool.working_groups()
    goal = settings.goal(pool.spec.template.profile) if isinstance(settings, WaitSettings) else None
    decision = pool.groups[DEFAULT_GROUP].decision if DEFAULT_GROUP in pool.groups else None
    redact, whole = controller.context.redact, counts(groups)

    def group_note(group_name: str) -> GroupNote:
        group = pool.groups.get(group_name)
        own = counts([group] if group else [])
        amounts = amounts_of(group.spec.template.profile) if group else {}
        return GroupNote(
            name=group_name,
            amounts={resource: float(amount) for resource, amount in amounts.items()},
            counts={count: own[count] for count in COUNTS},
            chart=chart(timeline, name, axis, "group", group_name),
        )

    return CloseUp(
        now=controller.context.clock.now(),
        refresh=max(present.replicas / WORKERS_PER_SECOND, 1),
        start=axis.start,
        step=axis.step,
        chart=chart(timeline, name, axis),
        pool=present,
        explanation=explanation,
        counts={count: whole[count] for count in COUNTS},
        override=pool.override.replicas if pool.override else None,
        target_wait=goal.wait if goal else None,
        on_time=goal.on_time if goal else None,
        capacity=settings.capacity if isinstance(settings, ShardsSettings) else None,
        details={
            key: timeline.read(name, ("detail", key), axis)
            for key in DETAILS
            if key in present.details
        },
        rules={
            each.rule: RuleNote(
                target=each.target,
                proposes=each.replicas,
                wins=bool(each.replicas) and each.rule == decision.winner,
                chart=timeline.read(name, ("rule", each.rule), small),
            )
            for each in decision.proposals
        }
        if decision
        else {},
        workers={
            worker.name: WorkerNote(
                holds=[
                    HoldNote(name=hold.name, since=hold.since, detail=redact(hold.detail))
                    for hold in group.workforce.holds(worker)[:HOLDS_SHOWN]
                ],
                zone=_zone(pool, worker),
            )
            for group in groups
            for worker in group.workforce.workers
        },
        groups=[group_note(each) for each in sorted(timeline.groups(name))],
        windows=coming,
        dry_run=controller.context.dry_run,
    )


def _zone(pool: Pool, worker: Worker) -> str | None:
    kind = pool.kind
    node = kind.surroundings.node_of(worker.instance) if isinstance(kind, Shards) else None
    return node.zone if node else None
