"""When a draining worker gets its stop signal, and when SIGKILL. Holds are honoured here."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ebbtide.model.backend import StopTerms, Traits
from ebbtide.model.pool import PoolSettings
from ebbtide.model.signal import StopMoment
from ebbtide.model.worker import DrainCause, Hold, Worker, WorkerState

PREPARE_TIMEOUT = 10.0
"""How long a stop signal waits for a probe that cannot reach the worker or its broker."""


@dataclass(slots=True)
class Stops:
    stop: set[str] = field(default_factory=set)
    kill: set[str] = field(default_factory=set)
    free: set[str] = field(default_factory=set)
    """Signalled workers for which `stop_timeout` is running."""
    overdue: set[str] = field(default_factory=set)
    """Workers that have outlasted `stop_timeout`, and are spared because they may have work."""
    wake_at: float | None = None

    def wake(self, time: float) -> None:
        self.wake_at = time if self.wake_at is None else min(self.wake_at, time)


def stops_due(
    settings: PoolSettings,
    workers: Sequence[Worker],
    holds: Mapping[str, Sequence[Hold]],
    traits: Traits,
    now: float,
    maybe_busy: Collection[str] = (),
) -> Stops:
    """`maybe_busy` names the workers that could have work without having a hold."""
    due = Stops()
    for worker in workers:
        if worker.state is not WorkerState.DRAINING:
            continue
        honoured, spared = holds.get(worker.name, ()), worker.name in maybe_busy
        if worker.cause is DrainCause.EXTERNAL:
            # This may be an earlier controller's stop that was never stored, so finish it.
            if honoured or not worker.instance.stopping:
                continue
        elif worker.cause is DrainCause.FORCED:
            honoured, spared = (), False
        elif (honoured or spared) and settings.drain_timeout is not None:
            if (deadline := worker.since + settings.drain_timeout) <= now:
                honoured, spared = (), False
            else:
                due.wake(deadline)

        if not worker.instance.stopping:
            # An earlier controller's order may or may not have arrived, and to many workers a
            # second SIGTERM means "quit now". So that order is repeated only to an idle worker.
            first = worker.stop_ordered_at is None or worker.stop_is_saved or traits.signals_once
            if all(first and hold.finishes_on_sigterm for hold in honoured):
                due.stop.add(worker.name)
        elif not honoured and (worker.instance.has_extended_grace or not traits.externally_owned):
            due.free.add(worker.name)
            deadline = (
                now if worker.free_since is None else worker.free_since
            ) + settings.stop_timeout
            if deadline <= now:
                (due.overdue if spared else due.kill).add(worker.name)
            else:
                due.wake(deadline)

    if traits.removes_highest_ordinal:
        due.stop -= _beneath_others(workers, due.stop)
    if any(_at_risk(w, traits) and holds.get(w.name) and w.name not in due.stop for w in workers):
        # Give no new stop orders, so that the waiting workers can still go back to work.
        due.stop -= {
            w.name for w in workers if w.stop_ordered_at is None and w.cause is DrainCause.SCALE_IN
        }
    return due


def stop_terms(settings: PoolSettings, *, finishes: bool, drained_for: float = 0.0) -> StopTerms:
    """A `stop_timeout` that is not written leaves the platform's own grace period in force."""
    grace = settings.stop_timeout if "stop_timeout" in settings.model_fields_set else 0.0
    left = math.inf if settings.drain_timeout is None else settings.drain_timeout - drained_for
    return (
        StopTerms(grace + left, finishes_work=True) if finishes and left > 0 else StopTerms(grace)
    )


def stop_moment(said: StopMoment | None, last: StopMoment, silent_for: float) -> StopMoment:
    """When a draining worker may be signalled, given its probe's answer or the lack of one."""
    if said is not None:
        return said
    # Without this limit, a broker that is down would keep a pool from ever shutting down.
    if last is StopMoment.NOT_YET and silent_for >= PREPARE_TIMEOUT:
        return StopMoment.ANY_TIME
    return last


def _at_risk(worker: Worker, traits: Traits) -> bool:
    """Whether the fleet might remove this worker when told to stop another."""
    if traits.may_remove_instead == "nobody" or worker.instance.stopping:
        return False
    return traits.may_remove_instead == "anyone" or not worker.instance.ready


def _beneath_others(workers: Sequence[Worker], stop: set[str]) -> set[str]:
    """The workers whose removal would leave a gap, which the fleet would only fill again."""
    staying = [w for w in workers if w.name not in stop and not w.instance.stopping]
    top = max((worker.instance.ordinal or 0 for worker in staying), default=-1)
    return {
        worker.name
        for worker in workers
        if worker.cause is DrainCause.SCALE_IN and (worker.instance.ordinal or 0) < top
    }
