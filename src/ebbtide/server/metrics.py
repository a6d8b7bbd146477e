"""The Prometheus metrics. They are worked out when asked for, so they cost nothing in between."""

from collections import Counter
from collections.abc import Mapping
from copy import copy

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ebbtide.api.metrics import gauge
from ebbtide.control import problems, status
from ebbtide.control.controller import Controller
from ebbtide.model.leadership import Term
from ebbtide.model.reading import Value
from ebbtide.model.team import EVERYTHING, Scope
from ebbtide.model.worker import WorkerState
from ebbtide.server import cost_metrics
from ebbtide.support.pacing import paced

_LIVE = (WorkerState.STARTING, WorkerState.READY, WorkerState.DRAINING)


async def gather(controller: Controller, scope: Scope = EVERYTHING) -> list[Metric]:
    """A series belongs to the pool or the team in its labels, or else to no team."""

    def is_in_scope(labels: Mapping[str, str]) -> bool:
        if "pool" in labels:
            return controller.sees(labels["pool"], scope)
        return scope.has(labels.get("team"))

    metrics = []
    async for metric in paced(await _gather(controller, scope), 1):
        metrics.append(own := copy(metric))
        own.samples = [sample for sample in metric.samples if is_in_scope(sample.labels)]
    return metrics


async def _gather(controller: Controller, scope: Scope) -> list[Metric]:
    file_ok = gauge("file_ok", "0 while the file is broken, or a pool in it cannot open.")
    file_ok.add_metric([], not (controller.file_problem or controller.pool_set.failures))
    term, store_ok = controller.term, controller.context.store.database.failure is None
    return [
        file_ok,
        *leadership(True, store_ok=store_ok and not (term and term.has_lapsed)),
        *(_term(term) if term else ()),
        *await _pools(controller, scope),
        *await _groups(controller, scope),
        *await cost_metrics.gather(controller, scope),
        _losses(controller),
        *_budget(controller),
        *(_teams(controller, scope) if controller.roster.names else ()),
        *await _reports(controller, scope),
        *(metric for plugin in controller.kinds.all for metric in plugin.metrics()),
    ]


def leadership(leads: bool, *, store_ok: bool) -> list[Metric]:
    """The metrics about leadership and the store, which are all that a follower reports."""
    leader = gauge("leader", "1 on the controller that leads, and 0 on a follower.")
    leader.add_metric([], leads)
    store = gauge("store_ok", "0 while the store fails.")
    store.add_metric([], store_ok)
    return [leader, store]


def _term(term: Term) -> list[Metric]:
    epoch = gauge("leader_epoch", "Rises with each takeover.")
    epoch.add_metric([], term.epoch)
    followers = gauge("followers", "The controllers that are ready to take over.")
    followers.add_metric([], len(term.followers))
    return [epoch, followers]


async def _pools(controller: Controller, scope: Scope) -> list[Metric]:
    maximum = gauge("max_replicas", "The maximum, as cron rules set it at present.", "pool")
    paused = gauge("paused", "1 while an operator has fixed the count.", "pool")
    back = gauge("rolled_back", "1 while the pool runs its last good version instead.", "pool")
    value = gauge("rule_value", "A rule's reading. Absent while unavailable.", "pool", "rule")
    available = gauge("rule_available", "0 while a rule cannot be read.", "pool", "rule")
    async for pool in controller.in_turns(scope):
        name = pool.spec.name
        maximum.add_metric([name], pool.bounds().maximum)
        paused.add_metric([name], pool.override is not None)
        back.add_metric([name], bool(pool.updates.state and pool.updates.state.rollback))
        for each in pool.subscriptions:
            available.add_metric([name, each.rule.name], isinstance(each.reading, Value))
            if isinstance(each.reading, Value):
                value.add_metric([name, each.rule.name], each.reading.value)
    return [maximum, paused, back, value, available]


async def _groups(controller: Controller, scope: Scope) -> list[Metric]:
    labels = ("pool", "group")
    wanted = gauge("wanted_replicas", "The largest proposal, before any limit.", *labels)
    desired = gauge("desired_replicas", "The count that was decided.", *labels)
    workers = gauge("workers", "Workers by state.", *labels, "state")
    held = gauge("held_workers", "Workers that have a hold.", *labels)
    ended = CounterMetricFamily(
        "ebbtide_workers_ended", "Workers that stopped or failed.", labels=(*labels, "state")
    )
    async for group in (
        group async for pool in controller.in_turns(scope) for group in pool.groups.values()
    ):
        if group.decision:
            wanted.add_metric(group.id, group.decision.wanted)
            desired.add_metric(group.id, group.decision.desired)
        states = Counter(worker.state for worker in group.workers)
        for state in _LIVE:
            workers.add_metric([*group.id, state], states[state])
        held.add_metric(group.id, sum(bool(group.holds(w)) for w in group.workers))
        for state in (WorkerState.STOPPED, WorkerState.FAILED):
            ended.add_metric([*group.id, state], group.journal.endings[state])
    return [wanted, desired, workers, held, ended]


def _losses(controller: Controller) -> Metric:
    meaning = "Workers that ended with a hold, or by SIGKILL."
    lost = CounterMetricFamily("ebbtide_lost_holds", meaning, labels=("pool", "group", "cause"))
    for (group, cause), count in controller.context.losses.counts.items():
        lost.add_metric([*group, cause], count)
    return lost


def _budget(controller: Controller) -> list[Metric]:
    capacity = gauge("budget_capacity", "The budget. Memory is in mebibytes.", "resource")
    used = gauge("budget_used", "What the workers have of it.", "resource")
    allocator = controller.context.allocator
    for name, limit in allocator.budget.items():
        capacity.add_metric([name], float(limit))
        used.add_metric([name], float(allocator.used[name]))
    return [capacity, used]


def _teams(controller: Controller, scope: Scope) -> list[Metric]:
    budget = gauge("team_budget", "What the team can always get.", "team", "resource")
    used = gauge("team_budget_used", "What the team's workers have.", "team", "resource")
    for team, resources in status.team_budgets(controller, scope).items():
        for name, each in resources.items():
            budget.add_metric([team, name], each.budget)
            used.add_metric([team, name], each.used)
    return [budget, used]


async def _reports(controller: Controller, scope: Scope) -> list[Metric]:
    """The problems, and the figures that the kinds measure."""
    wrong = gauge("problem", "1 while 'ebbtide status' lists a problem of this type.")
    found = {
        (each.type, each.pool, each.team) for each in problems.of_controller(controller, scope)
    }
    families: dict[str, GaugeMetricFamily] = {}
    async for pool in controller.in_turns(scope):
        name, report = pool.spec.name, pool.kind.report()
        found |= {(each.type, name, None) for each in problems.of_pool(controller, pool, report)}
        for key, value in report.details.items():
            if isinstance(value, int | float):
                family = gauge(f"{pool.spec.kind}_{key}", f"The pool's {key}.", "pool")
                families.setdefault(family.name, family).add_metric([name], value)
    for values in found:
        labels = zip(("type", "pool", "team"), values, strict=True)
        wrong.add_sample(wrong.name, {label: str(text) for label, text in labels if text}, 1)
    return [wrong, *families.values()]
