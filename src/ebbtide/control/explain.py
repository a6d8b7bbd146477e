"""What a group is waiting for, and how its work is at risk, in sentences."""

from collections import defaultdict
from collections.abc import Iterator

from ebbtide.control.context import Context
from ebbtide.control.group import Group
from ebbtide.control.pool import Pool
from ebbtide.model.backend import Traits
from ebbtide.model.decision import Limit
from ebbtide.model.kind import NO_HOLD_SOURCE
from ebbtide.model.worker import DEFAULT_GROUP, DrainCause, Hold, Worker, WorkerState
from ebbtide.scaling.holds import grace_until, is_unwatched, may_be_busy
from ebbtide.scaling.state import Snapshot
from ebbtide.support.text import duration, listing, plural, sentence

_DRAINS_SHOWN = 20
_CONNECTS_WITHIN = 5.0
"""The time that a new worker has to reach its broker before a warning says that it has not."""


def about(group: Group, sentence: str) -> str:
    return sentence if group.id.name == DEFAULT_GROUP else f"Group {group.id.name}: {sentence}"


def warnings(context: Context, pool: Pool) -> Iterator[str]:
    """The ways in which the pool's work is less safe than a user would expect."""
    groups = pool.groups.values()
    is_annotated = any(worker.instance.holds for group in groups for worker in group.workers)
    declares = is_annotated or context.declared.were_taken_in(pool.spec.name)
    if not (declares or pool.spec.has_hold_source or pool.spec.template.runs_hold_command):
        yield f"It has {NO_HOLD_SOURCE}. No worker has declared a hold yet."
    for group in groups:
        yield from _blind_spots(group, context.clock.now())
    yield from dict.fromkeys(sentence(text) for g in groups for text in g.state.view.warnings)


def _blind_spots(group: Group, now: float) -> Iterator[str]:
    sharing = defaultdict(list)
    for worker in group.workers:
        if worker.state is WorkerState.READY and now >= worker.since + _CONNECTS_WITHIN:
            evidence = group.evidence(worker)
            if is_unwatched(worker, evidence):
                sharing[evidence.blind_spot].append(worker.name)
    for cause, names in sharing.items():
        yield (
            f"It is not known when {listing(names, 3)} has a task, since {cause}. Such a worker "
            "may be stopped in the middle of one, unless it calls hold() or the pool has a "
            "'busy_probe' or 'finishes_on_sigterm'."
        )


def waiting_for(context: Context, group: Group) -> Iterator[str]:
    state, workers, now = group.state, group.workers, context.clock.now()
    if not state.view.synced:
        yield "The backend's view is out of date, so no worker is started or stopped."
        return
    snapshot = group.snapshot()
    draining = [worker for worker in workers if worker.state is WorkerState.DRAINING]
    active = len(workers) - len(draining)

    if (until := grace_until(state, snapshot)) > now and (draining or active > group.desired):
        wait = duration(until - now)
        yield f"The controller was away, so for another {wait} it only listens for holds."
    if starting := [worker.name for worker in workers if worker.state is WorkerState.STARTING]:
        yield f"{plural(len(starting), 'worker')} to become ready: {listing(starting)}."
    if active < group.desired:
        yield _missing(group, group.desired - active, len(draining), now)
    if state.claim.wants_room or snapshot.grant.share.limit is Limit.BUDGET:
        for shortage in context.allocator.shortages(group.id, snapshot.amounts):
            yield f"{'Room in the budget' if context.allocator.budget else 'Room'}: {shortage}."
    if old := [worker.name for worker in workers if worker.is_outdated(state.view.revision)]:
        yield f"The update, which has {plural(len(old), 'old worker')} left: {listing(old)}."
    for worker in draining[:_DRAINS_SHOWN]:
        yield _drain(worker, group.holds(worker), snapshot, now)
    if len(draining) > _DRAINS_SHOWN:
        yield f"{len(draining) - _DRAINS_SHOWN} more to drain."
    if group.decision and (time := group.decision.wake_at) is not None:
        yield f"The count, which is decided again in {duration(time - now)} at the latest."


def _missing(group: Group, count: int, draining: int, now: float) -> str:
    text = f"{plural(count, 'more worker')} to start"
    if (until := group.state.backoff.until) > now:
        return f"{text}, in {duration(until - now)}, because the last one did not stay up."
    if draining and group.decision and group.decision.bounds.maximum < group.desired + draining:
        return f"{text}: draining workers count towards max_replicas until they have gone."
    return f"{text}."


def _drain(worker: Worker, holds: list[Hold], snapshot: Snapshot, now: float) -> str:
    settings, evidence = snapshot.settings, snapshot.evidence[worker.instance.uid]
    traits, signal = snapshot.traits, settings.stop_signal
    if worker.cause is DrainCause.EXTERNAL:
        return f"{worker.name} to end: something else is removing it."
    spared = may_be_busy(worker, evidence, snapshot.spec.template.stop_timeout)
    if worker.free_since is not None and (worker.cause is DrainCause.FORCED or not spared):
        kill_in = duration(worker.free_since + settings.stop_timeout - now)
        return f"{worker.name} to exit: it has had {signal}, and gets SIGKILL in {kill_in}."
    if not holds and worker.instance.stopping:
        return f"{worker.name} to exit: it has had {signal}."
    if not holds:
        return f"{worker.name} to be stopped{_obstacle(worker, traits)}."
    held = listing((_hold(hold, now) for hold in holds), 3)
    text = f"{worker.name} to finish: it holds {held}"
    if worker.instance.stops_sidecars and evidence.finishes_tasks:
        text += ", and must be seen idle, since it cannot be signalled without its sidecars"
    if worker.instance.stopping:
        text += f", and has had {signal}"
    if settings.drain_timeout is not None:
        text += f"; drain_timeout ends in {duration(worker.since + settings.drain_timeout - now)}"
    return f"{text}."


def _obstacle(worker: Worker, traits: Traits) -> str:
    if worker.stop_ordered_at is not None:
        return ""
    if traits.removes_highest_ordinal:
        return ", after the workers with higher ordinals"
    return {
        "unready": ", once no unready worker has a hold: that one would be removed instead",
        "anyone": ", once no other worker has a hold: any of them could be removed instead",
    }.get(traits.may_remove_instead, "")


def _hold(hold: Hold, now: float) -> str:
    detail = f"{hold.detail}, " if hold.detail else ""
    return f"{hold.name} ({detail}for {duration(now - hold.since)})"
