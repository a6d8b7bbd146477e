"""Whether a worker's end may have cut work short, and whose doing that was."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ebbtide.model.worker import DrainCause, Exit, Hold, Worker

_SIGKILL = (-9, 128 + 9)  # Shells and containers add 128 to the signal's number.
_SIGTERM = (-15, 128 + 15)


class LossCause(StrEnum):
    FORCED = "forced"
    DRAIN_TIMEOUT = "drain_timeout"
    STOP_TIMEOUT = "stop_timeout"
    STOP_SIGNAL = "stop_signal"
    EXTERNAL = "external"
    KILLED = "killed"
    EXITED = "exited"
    UNKNOWN = "unknown"


_PHRASES = {
    LossCause.FORCED: "was stopped by force",
    LossCause.DRAIN_TIMEOUT: "was stopped when its drain_timeout ran out",
    LossCause.STOP_TIMEOUT: "was killed when its stop_timeout ran out",
    LossCause.STOP_SIGNAL: "exited on its stop signal",
    LossCause.EXTERNAL: "was removed by something other than Ebbtide",
    LossCause.KILLED: "got SIGKILL from something other than Ebbtide",
    LossCause.EXITED: "exited",
    LossCause.UNKNOWN: "ended while no controller ran",
}


class Loss(NamedTuple):
    cause: LossCause
    holds: Sequence[str]
    """The names of the holds. Empty for a worker that was killed without one."""

    @property
    def phrase(self) -> str:
        return _PHRASES[self.cause]


class LastSeen(NamedTuple):
    """A worker just before its end was noticed."""

    worker: Worker
    holds: Sequence[Hold]
    """The holds that the worker or its kind would have ended, had the work finished."""
    sampled: Sequence[Hold] = ()
    """The holds from a probe or an annotation. Their work may have finished since."""
    had_run: bool = True
    """False for a worker that was last seen without a process, as while its image was pulled."""
    shows_its_work: bool = False
    """Any work of the worker's would have been a hold."""


def loss_of(last: LastSeen, exit: Exit, drain_timeout: float | None, now: float) -> Loss | None:
    worker = last.worker
    cut_short = [*last.holds, *(h for h in last.sampled if not _finished(h, worker, exit))]
    names = list(dict.fromkeys(hold.name for hold in cut_short if not hold.assumed))
    by_us = worker.kill_ordered and (exit.code is None or exit.code in _SIGKILL + _SIGTERM)
    was_ordered = worker.stop_ordered_at is not None
    # Kubernetes kills a process 1 that ignores SIGTERM, which is how many idle workers end.
    is_routine = was_ordered and worker.instance.stopping and last.shows_its_work
    if not (names or by_us or (last.had_run and exit.code in _SIGKILL and not is_routine)):
        return None

    if worker.cause is DrainCause.FORCED:
        cause = LossCause.FORCED
    elif (
        was_ordered and names and drain_timeout is not None and worker.since + drain_timeout <= now
    ):
        cause = LossCause.DRAIN_TIMEOUT
    elif by_us:
        cause = LossCause.STOP_TIMEOUT
    elif worker.instance.stopping and not was_ordered:
        cause = LossCause.EXTERNAL
    elif exit.code in _SIGKILL:
        cause = LossCause.KILLED
    else:
        cause = LossCause.STOP_SIGNAL if worker.instance.stopping else LossCause.EXITED
    return Loss(cause, names)


def _finished(hold: Hold, worker: Worker, exit: Exit) -> bool:
    if not worker.instance.stopping:
        return exit.code == 0
    # SIGTERM is how a wrapping shell ends, while the worker under it finishes its task.
    return hold.finishes_on_sigterm and exit.code in (0, None, *_SIGTERM)
