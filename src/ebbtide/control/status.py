"""The state of the pools, as the API reports it."""

from ebbtide.api.routes import Reply
from ebbtide.api.rules import RuleStatus, rule_status
from ebbtide.control import explain, problems
from ebbtide.control.controller import Controller
from ebbtide.control.explain import about
from ebbtide.control.group import Group
from ebbtide.control.pool import Pool
from ebbtide.control.update_status import UpdateStatus, update_status
from ebbtide.model.kind import KindReport
from ebbtide.model.team import EVERYTHING, Scope
from ebbtide.model.worker import DEFAULT_GROUP, DrainCause, Worker, WorkerState
from ebbtide.scaling.reasons import reasons
from ebbtide.scaling.state import Ended

_DECISIONS_SHOWN = 10


class WorkerStatus(Reply):
    id: str
    group: str
    state: WorkerState
    since: float
    """When the worker entered this state, in seconds since the epoch."""
    holds: list[str]
    """These are the reasons why the worker must stay."""
    drain_cause: DrainCause | None
    ordinal: int | None
    """The worker's number, in a pool whose workers are numbered."""
    host: str | None
    port: int | None
    pid: int | None
    problem: str | None
    """What keeps the worker from being ready."""


class EndedWorker(Reply):
    id: str
    group: str
    state: WorkerState
    since: float
    """When the worker ended."""
    exit_code: int | None
    """Negative for a signal. Null where it cannot be known."""
    output: str
    """The last lines of the worker's output."""


class GroupStatus(Reply):
    desired: int
    """The count that the controller has decided on for the group."""
    replicas: int
    """The group's workers that are starting, ready or draining."""


class PoolStatus(Reply):
    name: str
    team: str | None
    kind: str
    backend: str
    desired: int
    """The controller has decided on this many workers."""
    replicas: int
    """The workers that are starting, ready or draining."""
    min_replicas: int
    """The minimum in effect, which cron rules may have set."""
    max_replicas: int
    """The maximum in effect, which cron rules may have set."""
    paused: bool
    """Whether an operator has fixed the pool's count."""
    capped_at: int | None
    """An operator's count, if it is only a maximum because the pool's groups come and go."""
    update: UpdateStatus | None
    """Null unless an update is under way, is being watched, or has been rolled back."""
    reasons: list[str]
    """These sentences say why the pool wants its count."""
    problems: list[str]
    """What is wrong with the pool."""
    warnings: list[str]
    """The ways in which the pool's work is not protected."""
    details: dict[str, str | int | float | None]
    """The figures that the pool's kind measures."""
    rules: list[RuleStatus]
    groups: dict[str, GroupStatus]
    workers: list[WorkerStatus]
    ended: list[EndedWorker]
    """The last few workers that stopped or failed, newest first."""


class ResourceStatus(Reply):
    capacity: float
    """The amount that the budget allows."""
    used: float
    """The amount used by workers in any state, including those that were ordered."""


class TeamResourceStatus(Reply):
    budget: float
    """The amount that the team can always get. Whatever it uses beyond that is borrowed."""
    used: float
    """The amount that the team's workers use."""


class Leader(Reply):
    name: str
    """The leader's host and pid."""
    epoch: int
    """A number that rises with each takeover."""
    followers: list[str]
    """The other controllers, which are ready to take over."""


class Overview(Reply):
    pools: list[PoolStatus]
    budget: dict[str, ResourceStatus]
    """The budget by resource. Memory is in mebibytes."""
    teams: dict[str, dict[str, TeamResourceStatus]]
    """Each team's part of the budget, by resource."""
    problems: list[str]
    """The problems of the controller itself."""
    dry_run: bool
    """Whether the controller was started with `--dry-run`."""
    leader: Leader | None
    """Null unless the store is PostgreSQL."""


class EarlierDecision(Reply):
    group: str
    at: float
    """When the count changed."""
    desired: int
    """The new count."""
    reasons: list[str]
    """Why the group wanted that count."""


class Explanation(Reply):
    name: str
    desired: int
    """The count that the controller has decided on."""
    replicas: int
    """The workers that are starting, ready or draining."""
    reasons: list[str]
    """Why the pool wants this many workers."""
    waiting_for: list[str]
    """What the pool is waiting for before it has that many workers."""
    problems: list[str]
    """What is wrong with the pool."""
    warnings: list[str]
    """The ways in which the pool's work is not protected."""
    decisions: list[EarlierDecision]
    """The last changes of the count, newest first."""


async def overview(controller: Controller, scope: Scope = EVERYTHING) -> Overview:
    pools = [pool_status(controller, pool) async for pool in controller.in_turns(scope)]
    allocator = controller.context.allocator
    return Overview(
        budget={
            name: ResourceStatus(capacity=float(limit), used=float(allocator.used[name]))
            for name, limit in allocator.budget.items()
        },
        teams=team_budgets(controller, scope),
        pools=pools,
        problems=controller_problems(controller, scope),
        dry_run=controller.context.dry_run,
        leader=leader(controller, scope),
    )


def team_budgets(controller: Controller, scope: Scope) -> dict[str, dict[str, TeamResourceStatus]]:
    allocator, roster = controller.context.allocator, controller.roster
    return {
        team: {
            name: TeamResourceStatus(
                budget=float(roster.guarantee(team).get(name, 0)),
                used=float(allocator.used_by_team.get((team, name), 0)),
            )
            for name in allocator.budget
        }
        for team in sorted(filter(scope.has, roster.names))
    }


def pool_status(controller: Controller, pool: Pool) -> PoolStatus:
    now, groups = controller.context.clock.now(), pool.working_groups()
    every = pool.groups.values()
    ended = [_ended(group, each) for group in every for each in group.journal.ended]
    report, is_fixed = pool.kind.report(), DEFAULT_GROUP in pool.kind.groups()
    return PoolStatus(
        name=pool.spec.name,
        team=pool.spec.team,
        kind=pool.spec.kind,
        backend=pool.spec.backend,
        desired=sum(group.desired for group in groups),
        replicas=pool.replicas(),
        min_replicas=pool.bounds().lowest,
        max_replicas=pool.bounds().maximum,
        paused=pool.override is not None,
        capped_at=pool.override.replicas if pool.override and not is_fixed else None,
        update=update_status(pool, now),
        reasons=[about(group, text) for group in groups for text in _reasons(group, now)],
        problems=pool_problems(controller, pool, report),
        warnings=list(explain.warnings(controller.context, pool)),
        details=dict(report.details),
        rules=[rule_status(subscription) for subscription in pool.subscriptions],
        groups={
            group.id.name: GroupStatus(desired=group.desired, replicas=len(group.workers))
            for group in groups
        },
        workers=[_worker(pool, group, worker) for group in groups for worker in group.workers],
        ended=sorted(ended, key=lambda worker: -worker.since),
    )


async def explanation(controller: Controller, pool: Pool, scope: Scope = EVERYTHING) -> Explanation:
    context = controller.context
    # A store that is down must not silence the one command that would say so.
    decisions = []
    if not context.store.database.failure:
        decisions = await context.store.decisions(pool.spec.name, _DECISIONS_SHOWN)
    status = pool_status(controller, pool)
    waiting_for = [
        pool.redact(about(group, text))
        for group in pool.groups.values()
        for text in explain.waiting_for(context, group)
    ]
    # While an update is rolling, each group's own sentences already name its old workers.
    if status.update and not status.update.is_a_problem and status.update.state != "rolling":
        waiting_for.append(status.update.message)
    shared = [
        each.text
        for each in problems.of_controller(controller, scope)
        if each.pool in (None, status.name) and each.team in (None, status.team)
    ]
    return Explanation(
        name=status.name,
        desired=status.desired,
        replicas=status.replicas,
        reasons=status.reasons,
        waiting_for=["This is a dry run, so nothing is done."] if context.dry_run else waiting_for,
        problems=[*shared, *status.problems],
        warnings=status.warnings,
        decisions=[EarlierDecision(**decision._asdict()) for decision in decisions],
    )


def pool_problems(controller: Controller, pool: Pool, report: KindReport) -> list[str]:
    return [each.text for each in problems.of_pool(controller, pool, report)]


def leader(controller: Controller, scope: Scope) -> Leader | None:
    if (term := controller.term) is None or not scope.is_everything:
        return None
    return Leader(name=term.name, epoch=term.epoch, followers=[*term.followers])


def controller_problems(controller: Controller, scope: Scope = EVERYTHING) -> list[str]:
    return [each.text for each in problems.of_controller(controller, scope)]


def _reasons(group: Group, now: float) -> list[str]:
    if group.decision is None:
        return ["Nothing is decided until the backend has said what runs."]
    return reasons(group.decision, now)


def _worker(pool: Pool, group: Group, worker: Worker) -> WorkerStatus:
    instance = worker.instance
    problem = instance.unhealthy or instance.problem
    return WorkerStatus(
        id=worker.name,
        group=group.id.name,
        state=worker.state,
        since=worker.since,
        holds=[hold.name for hold in group.holds(worker)],
        drain_cause=worker.cause,
        ordinal=instance.ordinal,
        host=instance.host,
        port=instance.port,
        pid=instance.pid,
        problem=pool.redact(problem) if problem else None,
    )


def _ended(group: Group, ended: Ended) -> EndedWorker:
    return EndedWorker(
        id=ended.worker.name,
        group=group.id.name,
        state=ended.worker.state,
        since=ended.worker.since,
        exit_code=ended.exit.code,
        output=ended.exit.output,
    )
