"""The page's view of one pool."""

from ebbtide.control import status
from ebbtide.control.pool import Pool
from ebbtide.control.status import Explanation, PoolStatus, Reply
from ebbtide.kinds.shards.kind import Shards
from ebbtide.kinds.shards.settings import ShardsSettings
from ebbtide.kinds.target_wait import WaitSettings
from ebbtide.model.budget import amounts_of
from ebbtide.model.worker import DEFAULT_GROUP, Worker
from ebbtide.server.page import windows
from ebbtide.server.page.charts import COUNTS, DETAILS, Charts, counts
from ebbtide.server.page.windows import Window
from ebbtide.server.routes.page_overview import (
    CHART_STEPS,
    SPARK_STEPS,
    Charted,
    ChartQuery,
    Series,
    chart,
)
from ebbtide.server.routes.table import Call, route

_WORKERS_PER_SECOND = 200
"""One open page makes the controller describe no more than these."""
_HOLDS_SHOWN = 5


class HoldView(Reply):
    name: str
    since: float
    detail: str


class WorkerView(Reply):
    holds: list[HoldView]
    """The first few."""
    zone: str | None


class RuleView(Reply):
    target: float | None
    proposes: int | None
    wins: bool
    chart: Series


class GroupView(Reply):
    name: str
    amounts: dict[str, float]
    """What each of its workers has. Memory is in mebibytes."""
    counts: dict[str, int]
    chart: dict[str, Series]


class PoolPage(Charted):
    pool: PoolStatus
    explanation: Explanation
    counts: dict[str, int]
    override: int | None
    target_wait: float | None
    on_time: float | None
    capacity: int | None
    """Of a worker, in vreplicas."""
    details: dict[str, Series]
    rules: dict[str, RuleView]
    workers: dict[str, WorkerView]
    groups: list[GroupView]
    windows: list[Window]
    dry_run: bool


@route("GET", "/v1/page/pools/{pool}")
async def get_pool_page(call: Call[ChartQuery]) -> PoolPage:
    """Internal: the page's view of one pool."""
    controller, pool, name = call.controller, call.pool, call.pool.spec.name
    coming = await windows.coming(pool)
    explanation = await status.explanation(controller, pool)
    charts, settings = controller.context.shared.find(Charts), pool.spec.settings
    axis, small = (charts.axis(call.input.span, steps) for steps in (CHART_STEPS, SPARK_STEPS))
    present, groups = status.pool_status(controller, pool), pool.working_groups()
    goal = settings.goal(pool.spec.template.profile) if isinstance(settings, WaitSettings) else None
    decision = pool.groups[DEFAULT_GROUP].decision if DEFAULT_GROUP in pool.groups else None
    whole = counts(groups)

    def group_view(group_name: str) -> GroupView:
        group = pool.groups.get(group_name)
        own = counts([group] if group else [])
        amounts = amounts_of(group.spec.template.profile) if group else {}
        return GroupView(
            name=group_name,
            amounts={resource: float(amount) for resource, amount in amounts.items()},
            counts={count: own[count] for count in COUNTS},
            chart=chart(charts, name, axis, "group", group_name),
        )

    return PoolPage(
        now=controller.context.clock.now(),
        refresh=max(present.replicas / _WORKERS_PER_SECOND, 1),
        start=axis.start,
        step=axis.step,
        chart=chart(charts, name, axis),
        pool=present,
        explanation=explanation,
        counts={count: whole[count] for count in COUNTS},
        override=pool.override.replicas if pool.override else None,
        target_wait=goal.wait if goal else None,
        on_time=goal.on_time if goal else None,
        capacity=settings.capacity if isinstance(settings, ShardsSettings) else None,
        details={
            key: charts.read(name, ("detail", key), axis)
            for key in DETAILS
            if key in present.details
        },
        rules={
            each.rule: RuleView(
                target=each.target,
                proposes=each.replicas,
                wins=bool(each.replicas) and each.rule == decision.winner,
                chart=charts.read(name, ("rule", each.rule), small),
            )
            for each in decision.proposals
        }
        if decision
        else {},
        workers={
            worker.name: WorkerView(
                holds=[
                    HoldView(name=hold.name, since=hold.since, detail=hold.detail)
                    for hold in group.holds(worker)[:_HOLDS_SHOWN]
                ],
                zone=_zone(pool, worker),
            )
            for group in groups
            for worker in group.workers
        },
        groups=[group_view(each) for each in sorted(charts.groups(name))],
        windows=coming,
        dry_run=controller.context.dry_run,
    )


def _zone(pool: Pool, worker: Worker) -> str | None:
    kind = pool.kind
    node = kind.placement_inputs.node_of(worker.instance) if isinstance(kind, Shards) else None
    return node.zone if node else None
