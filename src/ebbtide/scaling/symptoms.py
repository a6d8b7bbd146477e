"""Counting a group's crashes and errors, by which an update is judged."""

import math
from collections.abc import Mapping
from dataclasses import replace

from ebbtide.model.worker import DrainCause, Outcomes, Worker, WorkerState
from ebbtide.scaling.state import Ended, Plan, Snapshot
from ebbtide.scaling.trial import Crashes, Trial, UpdateStage

CRASH_LOOP = 3
"""This many crashes in a row make a version suspect."""
_LONG_START = 300.0
"""A worker that is given up after so long a start counts as a whole loop, to save two more."""
_BY_CHANCE = 1e-4
"""A run of crashes that is likelier than this, at the usual rate of failure, is no symptom."""
_PRESUMED_GOOD = 10
"""So many clean exits are added to those seen, so that one early failure sets no high rate."""


def crash_limit(trial: Trial) -> int:
    """How many crashes in a row make the version suspect."""
    exits = trial.exits
    if exits.failed >= 1:  # Some of the pool's jobs fail for reasons of their own.
        usual = exits.failed / (exits.total + _PRESUMED_GOOD)
        return max(CRASH_LOOP, math.ceil(math.log(_BY_CHANCE, usual)))
    is_second_try = trial.doubts.good_one_worked and not trial.is_proven
    return 1 if is_second_try else CRASH_LOOP


def with_symptoms(
    before: Mapping[str, Worker], synced: Plan, snapshot: Snapshot, now: float
) -> Plan:
    """`before` has the workers as they were before the view was taken in."""
    state, revision = synced.state, snapshot.view.revision
    trial = _with_outcomes(state.trial.under(snapshot.trial, revision, now), before, snapshot, now)
    if synced.events or trial.terms.stage is not UpdateStage.SETTLED:
        trial = _with_crashes(trial, before, synced, snapshot, now)
    return synced if trial is state.trial else synced._replace(state=replace(state, trial=trial))


def _with_outcomes(
    trial: Trial, workers: Mapping[str, Worker], snapshot: Snapshot, now: float
) -> Trial:
    if not snapshot.counts_outcomes:
        return trial
    own = others = Outcomes()
    counted, is_beside, revision = {}, False, snapshot.view.revision
    for worker in workers.values():
        uid = worker.instance.uid
        counted[uid] = total = snapshot.evidence[uid].outcomes
        last = trial.counted.get(uid, Outcomes())
        good, failed = max(0, total.good - last.good), max(0, total.failed - last.failed)
        if worker.is_outdated(revision):
            others = Outcomes(others.good + good, others.failed + failed)
        else:
            own = Outcomes(own.good + good, own.failed + failed)
            is_beside |= worker.state is WorkerState.READY
    # Compare the versions over the same time only, or an outage would count against the newer.
    return replace(
        trial,
        counted=counted,
        own=trial.own.adding(own),
        others=trial.others.adding(others) if is_beside else trial.others,
        last_outcome_at=now if any((*own, *others)) else trial.last_outcome_at,
    )


def _with_crashes(
    trial: Trial, before: Mapping[str, Worker], synced: Plan, snapshot: Snapshot, now: float
) -> Trial:
    crashes, has_finished, revision = trial.crashes, trial.has_finished, snapshot.view.revision
    # A group that exists only for some work sends its workers away as soon as that is done.
    when_done = (None,) if snapshot.is_default else (None, DrainCause.SCALE_IN)
    for worker in synced.state.workers.values():
        was = before.get(worker.name)
        if was and was.instance.uid == worker.instance.uid and not was.is_outdated(revision):
            crashes = _after_change(crashes, was, worker, now)
    exits = trial.exits
    for event in (event for event in synced.events if isinstance(event, Ended)):
        ended = event.worker
        was = before.get(ended.name, ended)
        # An unhealthy worker has been counted already.
        if ended.is_outdated(revision) or was.instance.unhealthy:
            continue
        if ended.state is WorkerState.FAILED and ended.cause is not DrainCause.UNHEALTHY:
            crashes = crashes.adding(ended.instance.started_at, now, _ready_for(was, now))
        elif ended.cause is None and event.exit.code is None:
            continue  # A worker that vanished, as with its node, has neither crashed nor finished.
        elif ended.cause in when_done and ended.instance.ready:
            if ended.cause is None:
                exits = exits.adding(Outcomes(good=1, failed=min(crashes.in_a_row, CRASH_LOOP)))
            crashes, has_finished = Crashes(crashes.total), True
    return replace(trial, crashes=crashes, exits=exits, has_finished=has_finished)


def _after_change(crashes: Crashes, was: Worker, worker: Worker, now: float) -> Crashes:
    old, new = was.instance, worker.instance
    if was.state is WorkerState.DRAINING or new.stopping:
        return crashes
    began_at = old.restarted_at or old.started_at
    if new.restarted_at and new.restarted_at > (old.restarted_at or 0):
        # The platform's times are rounded, and the next process must not seem older than this end.
        return crashes.adding(began_at, new.restarted_at - 1, _ready_for(was, now))
    if new.unhealthy and not old.unhealthy:
        is_long = was.state is WorkerState.STARTING and now - was.since >= _LONG_START
        return crashes.adding(began_at, now, _ready_for(was, now), CRASH_LOOP if is_long else 1)
    return crashes


def _ready_for(worker: Worker, now: float) -> float:
    return now - worker.since if worker.state is WorkerState.READY else 0.0
