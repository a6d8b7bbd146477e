"""Judging an update: when the roll may go on, and whether the new version is worse than the old.

A failing version may be the victim of an outage. So it is only suspect, until a check has run the
last good version and found that to do better.
"""

import math
from dataclasses import replace

from ebbtide.model.worker import Worker, WorkerState
from ebbtide.scaling.backoff import STABLE_AFTER
from ebbtide.scaling.error_rate import FEWEST_FAILURES, REMEMBERED, ErrorRate
from ebbtide.scaling.resize import SETTLED_AFTER
from ebbtide.scaling.state import GroupState, Phase, Snapshot
from ebbtide.scaling.symptoms import CRASH_LOOP, crash_limit
from ebbtide.scaling.trial import CheckHistory, Finding, Suspicion, Symptom, Trial, UpdateStage
from ebbtide.support.backoff import retry_delay

CANARY_OUTCOMES = 50
CANARY_TIMEOUT = 30.0
QUIET_AFTER = 5.0
"""A canary does not wait for traffic in a pool that has had none for this long."""
STUCK_AFTER = 30.0
_IN_DOUBT = 4
"""A canary whose errors may yet be chance is watched this many times as long."""
_OUTLIVES_BY, _LEAST_LIFE = 3, 5.0
"""A worker is past the danger once it has lasted three times as long as those that crashed."""
_FIRST_PAUSE, _LONGEST_PAUSE = 60.0, 960.0
"""The time between two checks, which doubles."""
_SIDE_BY_SIDE_FOR = 600.0
"""After this long, a check stops waiting for the suspect workers to get traffic."""
_EXPECTED_FAILURES = 15
"""A check needs so many outcomes that the suspect rate would give this many failures."""
_FEWEST_ALONE, _MOST_ALONE = 10, 100
"""How many outcomes a check needs when no suspect worker runs beside the good ones."""
_AS_BAD = 0.75
"""A good version with this fraction of the suspect error rate does no better."""


def judged(state: GroupState, snapshot: Snapshot, now: float) -> Trial:
    trial, stage = state.trial, state.trial.terms.stage
    # A group that is removed because its work is done has shown that its version works.
    can_tell = snapshot.phase in (Phase.RUNNING, Phase.REMOVED) and state.view.revision is not None
    if stage is UpdateStage.SETTLED or trial.finding.ends_the_stage or not can_tell:
        return trial
    judge = _Judge(state, snapshot, now)
    if stage is not UpdateStage.CHECK:
        trial = judge.watch()
    elif trial.suspicion:
        trial = judge.check(trial.suspicion)
    return replace(trial, wake_at=judge.wake_at)


class _Judge:
    """Owns the next time at which its finding could change without any news."""

    def __init__(self, state: GroupState, snapshot: Snapshot, now: float) -> None:
        self.wake_at: float | None = None
        self._state = state
        self._trial = state.trial
        self._snapshot = snapshot
        self._now = now
        self._revision = state.view.revision or ""
        active = [w for w in state.workers.values() if w.state is not WorkerState.DRAINING]
        self._own = [worker for worker in active if not worker.is_outdated(self._revision)]
        self._others = [worker for worker in active if worker.is_outdated(self._revision)]

    def watch(self) -> Trial:
        trial, settings = self._with_recovery(self._trial), self._snapshot.settings
        symptom = self._symptom(trial)
        if symptom and trial.terms.may_go_back and settings.rollback_window:
            if self._is_past(trial.doubts.no_check_until):
                return self._suspecting(symptom)
            # What went wrong during an outage must not count once the pause is over.
            trial = replace(trial, own=ErrorRate(), others=ErrorRate(), began_at=self._now)
            trial = replace(trial, crashes=trial.crashes._replace(in_a_row=0), is_proven=False)
        trial = replace(trial, is_proven=trial.is_proven or (not symptom and self._is_proven()))
        trial = self._with_time_watched(trial)

        is_troubled = symptom or trial.crashes.in_a_row > trial.is_proven
        finding = Finding.WORKS if trial.is_proven else Finding.OPEN
        finding = Finding.FAILING if is_troubled else finding
        if not symptom and self._has_passed(trial):
            finding = Finding.PASSED
        has_canary = self._snapshot.counts_outcomes or settings.canary_time or trial.doubts.life
        is_awaited = bool(has_canary) and not trial.is_proven
        holds = trial.terms.stage is UpdateStage.TRIAL and (is_awaited or symptom is Symptom.ERRORS)
        return replace(trial, finding=finding, holds_roll=holds)

    def check(self, suspicion: Suspicion) -> Trial:
        """The group's own workers are now of the last good version, and the others are suspect."""
        trial = self._trial
        lately = [worker for worker in self._own if worker.instance.started_at >= trial.began_at]
        keeps_crashing = trial.crashes.total >= max(1, len(lately)) and not trial.has_finished
        if keeps_crashing or self._cannot_start() or suspicion.revision == self._revision:
            return self._acquitting()
        if suspicion.symptom is Symptom.ERRORS:
            return self._check_errors(suspicion.errors)
        # An outage may spare running workers, and fail only those that start. So the workers from
        # before the check count only where no other can be started.
        needed = max(_LEAST_LIFE, _OUTLIVES_BY * suspicion.life)
        workers = lately or ([] if self._snapshot.refusals else self._own)
        if trial.has_finished or self._is_past(self._ready_since(workers) + needed):
            return self._after_good_one_worked(suspicion.life)
        return trial

    def _with_recovery(self, trial: Trial) -> Trial:
        """A run of crashes is over once a worker that started after the last one has stayed up."""
        crashes = trial.crashes
        if not crashes.in_a_row:
            return trial
        began = ((w, w.instance.restarted_at or w.instance.started_at) for w in self._own)
        later = [worker for worker, time in began if time >= crashes.last_at]
        needed = max(STABLE_AFTER, _OUTLIVES_BY * crashes.longest_life)
        is_over = self._is_past(self._ready_since(later) + needed)
        return replace(trial, crashes=crashes._replace(in_a_row=0)) if is_over else trial

    def _symptom(self, trial: Trial) -> Symptom | None:
        if self._cannot_start():
            return Symptom.CANNOT_START
        if trial.crashes.in_a_row >= crash_limit(trial):
            return Symptom.CRASHES
        return Symptom.ERRORS if trial.own.is_worse_than(self._expected()) else None

    def _cannot_start(self) -> bool:
        stuck = (worker.instance.launched_at for worker in self._own if worker.instance.is_stuck)
        is_stuck = self._is_past(min(stuck, default=math.inf) + STUCK_AFTER)
        return is_stuck or self._snapshot.refusals >= CRASH_LOOP

    def _expected(self) -> ErrorRate:
        """The errors that the old version has now, or else had before."""
        trial = self._trial
        is_beside = any(worker.state is WorkerState.READY for worker in self._others)
        is_current = trial.others.total and (is_beside or not trial.usual.total)
        return (trial.others if is_current else trial.usual).as_usual()

    def _suspecting(self, symptom: Symptom) -> Trial:
        trial = self._trial
        suspicion = Suspicion(self._revision, symptom, trial.own, trial.crashes.longest_life)
        return replace(trial, finding=Finding.SUSPECT, suspicion=suspicion, holds_roll=True)

    def _is_proven(self) -> bool:
        trial, snapshot = self._trial, self._snapshot
        since, written = self._ready_since(self._own), snapshot.settings.canary_time
        if trial.has_finished and not written:
            return True
        least = max(SETTLED_AFTER, written or 0, _OUTLIVES_BY * trial.doubts.life)
        if not self._is_past(since + least):
            return False
        if written is not None or not snapshot.counts_outcomes:
            return True
        if trial.others.is_worse_than(trial.own):  # The update is a repair, so do not delay it.
            return True
        factor = _IN_DOUBT if trial.own.exceeds(self._expected()) else 1
        if trial.own.total >= factor * CANARY_OUTCOMES:
            return True
        is_at_work = any(snapshot.evidence[worker.instance.uid].given for worker in self._own)
        heard_at = max(trial.last_outcome_at, self._state.adopted_at or -math.inf)
        is_quiet = not is_at_work and self._is_past(heard_at + factor * QUIET_AFTER)
        return is_quiet or self._is_past(since + factor * CANARY_TIMEOUT)

    def _with_time_watched(self, trial: Trial) -> Trial:
        """Only time at work counts, so a pool at zero is still watched when it next starts."""
        runs_alone = not self._others and self._ready_since(self._own) < math.inf
        watched = self._now - trial.watched_since if trial.watched_since is not None else 0.0
        since = self._now if runs_alone else None
        return replace(trial, watched_for=trial.watched_for + watched, watched_since=since)

    def _has_passed(self, trial: Trial) -> bool:
        if not trial.is_proven or trial.watched_since is None:
            return False
        left = self._snapshot.settings.rollback_window - trial.watched_for
        # Allow for rounding, or the timer could be set to the present again and again.
        is_over = left < 0.001 or self._is_past(self._now + left)
        return is_over and self._is_past(self._state.backoff.failing_until)

    def _check_errors(self, suspected: ErrorRate) -> Trial:
        trial = self._trial
        good, suspect = trial.own, trial.others
        if good.failed >= FEWEST_FAILURES and good.share >= _AS_BAD * suspected.share:
            return self._acquitting()
        enough = min(_EXPECTED_FAILURES / suspected.share, 0.9 * REMEMBERED)
        is_beside = any(worker.state is WorkerState.READY for worker in self._others)
        if is_beside and not self._is_past(trial.began_at + _SIDE_BY_SIDE_FOR):
            if suspect.is_worse_than(good):
                return replace(trial, finding=Finding.WORSE)
            is_clear = good.total >= enough or not suspect.exceeds(good)
            return self._acquitting() if is_clear and suspect.total >= enough else trial
        if good.total >= _FEWEST_ALONE and suspected.is_worse_than(good):
            return self._after_good_one_worked(0.0)
        return self._acquitting() if good.total >= max(enough, _MOST_ALONE) else trial

    def _after_good_one_worked(self, life: float) -> Trial:
        """The versions ran one after the other, so the new one gets a second chance."""
        trial = self._trial
        if trial.doubts.good_one_worked:
            return replace(trial, finding=Finding.WORSE)
        doubts = CheckHistory(good_one_worked=True, life=life, acquittals=trial.doubts.acquittals)
        return replace(trial, finding=Finding.UNCLEAR, doubts=doubts)

    def _acquitting(self) -> Trial:
        count = self._trial.doubts.acquittals + 1
        until = self._now + retry_delay(count, _FIRST_PAUSE, _LONGEST_PAUSE)
        doubts = CheckHistory(acquittals=count, no_check_until=until)
        return replace(self._trial, finding=Finding.UNCLEAR, doubts=doubts)

    def _ready_since(self, workers: list[Worker]) -> float:
        """Since when one of the workers has been ready in this stage. Infinite if none is."""
        ready = (worker for worker in workers if worker.state is WorkerState.READY)
        times = (max(worker.since, worker.instance.restarted_at or 0) for worker in ready)
        return max(min(times, default=math.inf), self._trial.began_at)

    def _is_past(self, time: float) -> bool:
        if self._now < time < (self.wake_at or math.inf):
            self.wake_at = time
        return time <= self._now
