"""What pools, groups, teams and projects have cost, as the API reports it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from ebbtide.api.routes import Reply
from ebbtide.control.controller import Controller
from ebbtide.model.cost import Account, Spending, WorkerTime
from ebbtide.model.errors import BadInput
from ebbtide.model.team import Scope
from ebbtide.store import cost
from ebbtide.support.pacing import paced

Breakdown = Literal["pool", "group", "team", "project"]

_NAMES: dict[Breakdown, Callable[[Account], tuple[str, str]]] = {
    "pool": lambda account: (account.pool, account.team),
    "group": lambda account: (f"{account.pool}/{account.group}", account.team),
    "team": lambda account: (account.team, account.team),
    "project": lambda account: (account.project, account.team),
}
"""The name and the team of the row to which an account belongs."""


class CostFigures(Reply):
    worker_seconds: float
    """The time for which workers ran, summed over the workers."""
    busy_seconds: float
    """The worker-seconds in which a worker had a hold."""
    idle_seconds: float
    """The worker-seconds in which a worker was known to have no work."""
    unknown_seconds: float
    """The worker-seconds in which nothing showed whether a worker had work."""
    estimated_seconds: float
    """The part of `unknown_seconds` that is an estimate, since workers ended at unknown times."""
    cost: float | None
    """Null if none of the time had a price."""
    unpriced_seconds: float
    """The worker-seconds that had no price, and that `cost` therefore leaves out."""
    peak: int | None
    """The most workers that a pool had at once. Null for anything but one pool."""
    fixed_worker_seconds: float | None
    """What the pools would have used, had each always kept its peak. Null for a part of a pool."""
    fixed_cost: float | None
    """What `fixed_worker_seconds` would have cost."""


class CostRow(CostFigures):
    name: str | None
    """Null for the time that belongs to no team, or to no project."""
    team: str | None


class CostReport(Reply):
    since: float
    """Where the figures begin. It is the time that was asked for, rounded down."""
    until: float
    """The time at which the figures end."""
    rows: list[CostRow]
    """The dearest comes first."""
    total: CostFigures


class _Sum:
    """Owns the parts that add up to one row."""

    def __init__(self) -> None:
        self.used: list[WorkerTime] = []
        self.fixed: list[WorkerTime] = []
        self.peaks: list[int] = []
        self.estimated = 0.0

    def add(self, account: Account, spending: Spending) -> None:
        self.used.append(spending.time)
        self.estimated += spending.time.seconds if account.is_estimated else 0

    def add_fixed_pool(self, spending: Spending, span: float) -> None:
        self.fixed.append(spending.time.on_fixed_pool(spending.peak, span))
        self.peaks.append(spending.peak)

    def figures(self, *, is_one_pool: bool) -> CostFigures:
        used, fixed = WorkerTime.total(self.used), WorkerTime.total(self.fixed)
        return CostFigures(
            worker_seconds=round(used.seconds, 3),
            busy_seconds=round(used.busy, 3),
            idle_seconds=round(used.idle, 3),
            unknown_seconds=round(used.unknown, 3),
            estimated_seconds=round(self.estimated, 3),
            cost=round(used.cost, 9) if used.priced else None,
            unpriced_seconds=abs(round(used.seconds - used.priced, 3)),
            peak=max(self.peaks, default=0) if is_one_pool else None,
            fixed_worker_seconds=round(fixed.seconds, 3) if self.fixed else None,
            fixed_cost=round(fixed.cost, 9) if fixed.priced else None,
        )


async def report(
    controller: Controller, scope: Scope, since: float, by: Breakdown, pool: str | None = None
) -> CostReport:
    """Time belongs to the team that had the pool when the time was spent."""
    context, now = controller.context, controller.context.clock.wall()
    if since > now:
        raise BadInput("since: that time is in the future")
    await context.meters.write_all()
    team = None if scope.is_everything else scope.team
    read = partial(cost.read, since=since, now=now, pool=pool, team=team)
    statement = await context.store.database.read(read)

    by_pool: dict[tuple[str, str], list[Spending]] = defaultdict(list)
    rows: dict[tuple[str, str], _Sum] = defaultdict(_Sum)
    total, until = _Sum(), max(context.meters.stored_until, statement.since)
    async for account, spending in paced(statement.spent.items(), 1000):
        if scope.has_pool(account.pool, account.team or None):
            by_pool[account.pool, account.team].append(spending)
            rows[_NAMES[by](account)].add(account, spending)
            total.add(account, spending)
    if pool and not any(scope.has_pool(name, team or None) for name, team in statement.began_at):
        controller.pool(pool, scope)  # This raises the usual error for a name that is unknown.

    async for (name, owner), parts in paced(by_pool.items(), 200):
        whole, present = Spending.total(parts), controller.pools.get(name)
        still_exists = present is not None and (present.spec.team or "") == owner
        end = max(whole.last_at, until) if still_exists else whole.last_at
        span = end - max(statement.began_at[name, owner], statement.since)
        total.add_fixed_pool(whole, span)
        if by in ("pool", "team"):
            rows[_NAMES[by](Account(name, owner, "", ""))].add_fixed_pool(whole, span)

    listed = [
        CostRow(
            name=name or None, team=owner or None, **dict(row.figures(is_one_pool=by == "pool"))
        )
        async for (name, owner), row in paced(rows.items(), 100)
    ]
    began_at = min((statement.began_at[each] for each in by_pool), default=now)
    return CostReport(
        since=statement.since if since else began_at,
        until=until,
        rows=_dearest_first(listed),
        total=total.figures(is_one_pool=pool is not None),
    )


def _dearest_first(rows: Sequence[CostRow]) -> list[CostRow]:
    return sorted(rows, key=lambda row: (-(row.cost or 0), -row.worker_seconds, row.name or ""))
