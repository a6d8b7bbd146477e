"""Replays arrivals against a pool, or against a model of another autoscaler."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from ebbtide.model.errors import BadInput
from ebbtide.model.kind import PoolSpec
from ebbtide.simulate.baselines.fixed import Fixed
from ebbtide.simulate.baselines.hpa import Hpa
from ebbtide.simulate.baselines.knative import Knative
from ebbtide.simulate.baselines.skypilot import SkyPilot
from ebbtide.simulate.fleet import SimulatedFleet
from ebbtide.simulate.loop import Loop
from ebbtide.simulate.pool import simulated
from ebbtide.simulate.queue import Queue
from ebbtide.simulate.result import Floats, ReplayResult, series, worker_seconds
from ebbtide.support.text import duration, quoted, suggest

MODELS = ("hpa", "knative", "skypilot", "fixed")
_DEFAULT_WAIT_BOUND = 5.0
_MAX_SECONDS = 5 * 366 * 86400.0
_MAX_DURATION = 31 * 86400.0
_YEAR_9000 = 2.2e11
_GIVE_UP_AFTER = 8 * 86400.0
"""How long unserved work may wait after the last activity. Any weekly cron rule fires in time."""
_REPORTS = 200


def replay(
    spec: PoolSpec,
    arrivals: Floats,
    durations: Floats,
    *,
    start_delay: float,
    warmup: float = 0.0,
    wait_bound: float | None = None,
    model: str | None = None,
    progress: Callable[[float], None] | None = None,
    start: float | None = None,
    end: float | None = None,
) -> ReplayResult:
    """Raises `BadInput` for a pool or a trace that cannot be replayed.

    `arrivals` are sorted epoch seconds. The replay runs from `start`, by default the first of
    them, until the last request has ended, or until `end` if that is later. `wait_bound` only
    scores it; by default it is the pool's `target_wait`, or else 5 s. `model` is
    one of `MODELS`. `progress` is told the share that is done, from 0 to 1, now and then.
    """
    pool = simulated(spec)
    if model is not None:
        check_model(model)
    _check_trace(arrivals, durations)
    start = float(arrivals[0]) if start is None else min(start, float(arrivals[0]))
    times = arrivals - start
    least = max(float(times[-1]), 0.0 if end is None else end - start)
    _check_times(start_delay, warmup, float(times[-1]), least)
    goal = pool.goal
    if wait_bound is None:
        wait_bound = goal.wait if goal else _DEFAULT_WAIT_BOUND

    queue = Queue(times, durations, pool.capacity, goal.wait if goal else wait_bound)
    fleet = SimulatedFleet(spec.settings, queue, start_delay)
    scalers: dict[str | None, Callable[[], SimulatedScaler]] = {
        None: lambda: Loop(pool, queue, fleet, start),
        "hpa": lambda: Hpa(pool, queue, fleet),
        "knative": lambda: Knative(pool, queue, fleet),
        "skypilot": lambda: SkyPilot(pool, queue, fleet, float(durations.mean())),
        "fixed": lambda: Fixed(pool, times, durations, warmup, wait_bound),
    }
    scaler, progress = scalers[model](), progress or (lambda share: None)
    seconds = max(run(queue, fleet, scaler, least, progress), 0.001)
    progress(1.0)

    timeline = [change for change in fleet.timeline if change[0] <= seconds]
    waits, served = np.array(queue.waits), np.ones(len(times), dtype=bool)
    served[queue.unserved] = False
    scored = times >= warmup
    sizes = [size for time, size in timeline if time > warmup]
    work = durations / (pool.capacity.slots or 1)
    return ReplayResult(
        model=model,
        label=f"{model} (model)" if model else "ebbtide",
        setup=scaler.setup,
        start=start,
        seconds=seconds,
        warmup=warmup,
        wait_bound=wait_bound,
        requests=int(scored.sum()),
        unserved=int((scored & ~served).sum()),
        work_seconds=float(durations[scored].sum()),
        worker_seconds=float(worker_seconds(timeline, np.array([warmup, seconds]))[0]),
        on_time_share=float((served & (waits <= wait_bound))[scored].mean()),
        wait_p50=float(np.quantile(waits[scored], 0.5)),
        wait_p99=float(np.quantile(waits[scored], 0.99)),
        peak_replicas=max([timeline[-len(sizes) - 1][1], *sizes]),
        timeline=timeline,
        series=series(times, work, waits, served, timeline, seconds),
    )


def check_model(name: str) -> None:
    if name not in MODELS:
        raise BadInput(f"there is no model {quoted(name)}; {suggest(name, MODELS)}")


def _check_trace(arrivals: Floats, durations: Floats) -> None:
    if not len(arrivals):
        raise BadInput("the trace has no requests")
    if len(arrivals) != len(durations):
        raise BadInput("the trace needs one duration for each arrival")
    if not (np.all(np.diff(arrivals) >= 0) and 0 <= arrivals[0] <= arrivals[-1] < _YEAR_9000):
        raise BadInput("the trace's times must be seconds since 1970, and in order")
    if not np.all((durations >= 0) & (durations <= _MAX_DURATION)):
        raise BadInput(f"the trace's durations must be from 0 to {duration(_MAX_DURATION)}")


def _check_times(start_delay: float, warmup: float, last_arrival: float, least: float) -> None:
    if not least <= _MAX_SECONDS:
        raise BadInput("the trace spans more than five years; check its times, or replay a part")
    if not 0 <= start_delay <= _MAX_DURATION:
        raise BadInput(f"the start delay must be from 0 to {duration(_MAX_DURATION)}")
    if not 0 <= warmup <= last_arrival:
        raise BadInput(
            "no request arrives after the warm-up; make it shorter than the trace, "
            f"which spans {duration(last_arrival)}"
        )


class SimulatedScaler(Protocol):
    setup: str
    """The scaler's settings in words."""
    initial: int
    """The workers that are ready when the replay begins."""
    is_woken: bool
    """Whether the scaler steps at once when work begins to wait, or a worker becomes ready."""

    def step(self, now: float) -> float:
        """Scales the fleet, and returns when to come again, which may be never."""


def run(
    queue: Queue,
    fleet: SimulatedFleet,
    scaler: SimulatedScaler,
    least: float,
    progress: Callable[[float], None],
) -> float:
    """Runs virtual time: the queue goes on until the scaler, or a starting worker, is due.

    Returns when the replay ended: with the last request, but not before `least`, which is no
    earlier than the last arrival.
    """
    fleet.begin_with(scaler.initial)
    total, report_at = len(queue.waits), 0
    due = 0.0
    while True:
        until = min(due, fleet.next_ready)
        if (arrived := queue.arrived) < total:
            if until == math.inf:
                until = queue.next_arrival
            if arrived >= report_at:
                progress(arrived / total)
                report_at = arrived + 1 + total // _REPORTS
        elif queue.running:
            until = min(until, queue.next_change)
        elif not queue.waiting:
            if until >= least:
                return max(least, queue.ended_at)
        elif min(until, queue.next_change) > max(least, queue.ended_at) + _GIVE_UP_AFTER:
            queue.give_up()
            return queue.now
        else:
            until = min(until, queue.next_change)

        began_to_wait = queue.advance(until, stop_for_queue=scaler.is_woken)
        now = queue.now
        if joined := fleet.next_ready <= now:
            fleet.admit(now)
        if now >= due or began_to_wait or (joined and scaler.is_woken):
            due = scaler.step(now)
