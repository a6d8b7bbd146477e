"""What a `Pool` resource's status should say."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from ebbtide.control.controller import Controller
from ebbtide.control.explain import about
from ebbtide.control.group import Group
from ebbtide.control.pool import Pool
from ebbtide.control.problems import failing_rules
from ebbtide.control.status import pool_problems
from ebbtide.kube.objects import condition
from ebbtide.kube.resources import Json
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.kind import PoolSpec
from ebbtide.model.reading import UNREAD
from ebbtide.model.worker import WorkerState
from ebbtide.scaling.reasons import main_reason
from ebbtide.support.text import plural, sentence

RUNNING, STARTING, INVALID = "Running", "Starting", "InvalidSpec"
_LONGEST_TEXT = 2000
_MOST_PROBLEMS = 10
_FIGURE = re.compile(r"[0-9][0-9.,]*(?:ms|[smhd])?(?: ?[0-9][0-9.]*(?:ms|[smh]))*")


class ResourceVerdict(NamedTuple):
    """The pool or the error that one version of a resource's spec gives."""

    key: str
    """The resource's key in the watch."""
    spec_version: tuple[str, object]
    outcome: PoolSpec | EbbtideError | None
    """None for a resource that is being deleted."""


class _State(NamedTuple):
    """The reason and the message of the Ready condition."""

    reason: str
    message: str


def pool_of(controller: Controller, name: str) -> Pool | None:
    """A pool of the file may have a resource's name, and must not show in that resource."""
    pool = controller.pools.get(name)
    return pool if pool and pool.spec.namespace else None


def is_settled(controller: Controller, name: str, verdict: ResourceVerdict) -> bool:
    """False while the pool is still finding out its state, as it does after each restart."""
    pool, outcome = pool_of(controller, name), verdict.outcome
    if isinstance(outcome, PoolSpec) and name not in controller.pool_set.failures:
        is_applied = pool and (pool.removed or pool.written is outcome or pool.written == outcome)
        if not is_applied:
            return False
    if pool is None or any(_obstacle(group) for group in pool.groups.values()):
        return True
    is_read = all(each.reading is not UNREAD for each in pool.subscriptions)
    return is_read and all(map(_knows_its_state, pool.groups.values()))


def status_of(controller: Controller, name: str, verdict: ResourceVerdict, resource: Json) -> Json:
    context, pool = controller.context, pool_of(controller, name)
    groups = pool.working_groups() if pool else []
    workers = [(group, worker) for group in groups for worker in group.workers]
    state = _state(controller, name, verdict)
    generation = resource["metadata"]["generation"]
    redact = context.readings.confined_to(resource["metadata"]["namespace"]).redact

    def shown(text: str) -> str:
        return redact(text)[:_LONGEST_TEXT]

    def stating(kind: str, is_true: bool) -> Json:
        before, now = condition(resource, kind), datetime.fromtimestamp(context.clock.wall(), UTC)
        since = before.get("lastTransitionTime") if before.get("status") == str(is_true) else None
        return {
            "type": kind,
            "status": str(is_true),
            "reason": state.reason,
            "message": shown(state.message),
            "observedGeneration": generation,
            "lastTransitionTime": since or f"{now:%FT%TZ}",
        }

    conditions = [stating("Ready", state.reason == RUNNING)]
    if state.reason == INVALID:
        conditions.append(stating("Stalled", True))
    problems = pool_problems(controller, pool, pool.kind.report()) if pool else []
    reason = _main_reason(groups) if state.reason == RUNNING else state.message
    return {
        "observedGeneration": generation,
        "desired": sum(group.desired for group in groups),
        "replicas": len(workers),
        "ready": sum(worker.state is WorkerState.READY for _, worker in workers),
        "held": sum(any(not h.assumed for h in group.holds(worker)) for group, worker in workers),
        "reason": shown(reason).partition("\n")[0],
        "problems": [*map(shown, problems[:_MOST_PROBLEMS])],
        "conditions": conditions,
    }


def differs(status: Json, written: Json) -> bool:
    """A figure within a sentence is no change, or every reading and countdown would be a write."""

    def gist(value: object) -> object:
        if isinstance(value, dict):
            return {key: gist(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(gist, value)]
        return _FIGURE.sub("#", value) if isinstance(value, str) else value

    return status != written and gist(status) != gist(written)


def _state(controller: Controller, name: str, verdict: ResourceVerdict) -> _State:
    pool, outcome = pool_of(controller, name), verdict.outcome
    error = controller.pool_set.failures.get(name) if isinstance(outcome, PoolSpec) else outcome
    if error:
        kept = "\nThe pool keeps its last good settings." if pool and not pool.removed else ""
        return _State(INVALID, (str(error) if error is outcome else describe(error)) + kept)
    for group in pool.groups.values() if pool else ():
        if obstacle := _obstacle(group):
            return _State("CannotScale", about(group, sentence(obstacle)))
    if outcome is None or (pool and pool.removed):
        left = plural(pool.replicas() if pool else 0, "worker")
        return _State("Draining", f"The pool is draining, and has {left} left.")
    for text in failing_rules(pool) if pool else ():
        return _State("RuleUnavailable", sentence(text))
    if pool is None or not is_settled(controller, name, verdict):
        return _State(STARTING, "The pool has yet to learn its demand, or to find its workers.")
    return _State(RUNNING, "The pool is scaled by this spec.")


def _knows_its_state(group: Group) -> bool:
    if not (group.state.view.synced and group.decision and group.snapshot().is_primed):
        return False
    return group.decision.demand is None or group.decision.demand.is_known


def _obstacle(group: Group) -> str | None:
    view = group.state.view
    return group.problem or (view.problems[0] if view.problems and not view.synced else None)


def _main_reason(groups: list[Group]) -> str:
    group = max(groups, key=lambda group: group.desired, default=None)
    if group is None or group.decision is None:
        return "There is no work."
    # Leave out how long a limit lasts, since a status does not count down.
    steps = tuple(replace(step, until=None) for step in group.decision.adjustments)
    return about(group, main_reason(replace(group.decision, adjustments=steps), 0.0))
