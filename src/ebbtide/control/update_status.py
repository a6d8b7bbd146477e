"""How a pool's update stands, as the API reports it."""

from datetime import UTC, datetime
from typing import Literal

from ebbtide.api.routes import Reply
from ebbtide.control.pool import Pool
from ebbtide.model.worker import DrainCause
from ebbtide.scaling.trial import Finding, Trial, UpdateStage
from ebbtide.support.text import duration, listing, plural


class UpdateStatus(Reply):
    state: Literal["canary", "rolling", "watching", "failing", "checking", "rolled_back", "waiting"]
    message: str
    """What is happening, in a sentence or two."""

    @property
    def is_a_problem(self) -> bool:
        return self.state in ("failing", "checking", "rolled_back")


def update_status(pool: Pool, now: float) -> UpdateStatus | None:
    return _own_update(pool, now) or _waiting_rollout(pool)


def _waiting_rollout(pool: Pool) -> UpdateStatus | None:
    """Describes somebody else's rollout, which the guard makes wait for the old pods' work."""
    names = [
        worker.name
        for group in pool.groups.values()
        for worker in group.workers
        if worker.cause is DrainCause.ROLLOUT and not worker.instance.stopping
    ]
    if not names:
        return None
    message = f"A rollout waits for the work of {plural(len(names), 'old worker')}"
    return UpdateStatus(state="waiting", message=f"{message}: {listing(names, 3)}.")


def _own_update(pool: Pool, now: float) -> UpdateStatus | None:
    updates, state = pool.updates, pool.updates.state
    if state is None or pool.removed or not pool.owns_template:
        return None
    if rollback := state.rollback:
        when = f"{datetime.fromtimestamp(rollback.at, UTC):%F %H:%M} UTC"
        message = (
            f"It was rolled back at {when}, because {rollback.reason}. "
            "It runs its last good version until its settings next change."
        )
        return UpdateStatus(state="rolled_back", message=message)
    if state.stage is UpdateStage.CHECK:
        message = (
            f"Its update may be rolled back, because {updates.suspicion}. "
            "It is running its last good version, to see whether that does better."
        )
        return UpdateStatus(state="checking", message=message)
    return _on_trial(pool, now) if state.stage is UpdateStage.TRIAL else None


def _on_trial(pool: Pool, now: float) -> UpdateStatus:
    groups, window = pool.groups.values(), pool.spec.settings.rollback_window
    trials = [group.state.trial for group in groups]
    obstacle = pool.updates.obstacle() if window else "its rollback_window is 0s"
    if obstacle and any(trial.finding is Finding.FAILING for trial in trials):
        message = f"Its new version is failing, and is not rolled back, since {obstacle}."
        return UpdateStatus(state="failing", message=message)
    if any(now < trial.doubts.no_check_until for trial in trials):
        message = "Its new version has had failures, but stays: the last good one did no better."
        return UpdateStatus(state="watching", message=message)
    old = sum(w.is_outdated(g.state.view.revision) for g in groups for w in g.workers)
    if old and (held := [trial for trial in trials if trial.holds_roll]):
        answered = (
            f", and has answered {plural(round(n), 'request')}" if (n := held[0].own.total) else ""
        )
        message = f"Its new version is on trial beside {plural(old, 'old worker')}{answered}."
        return UpdateStatus(state="canary", message=message)
    if old:
        message = f"Its update has {plural(old, 'old worker')} left to replace."
        return UpdateStatus(state="rolling", message=message)
    left = max(0.0, window - max((_watched(trial, now) for trial in trials), default=0.0))
    message = f"Its new version is watched for {duration(left)} more of running time."
    return UpdateStatus(state="watching", message=message)


def _watched(trial: Trial, now: float) -> float:
    return trial.watched_for + (0.0 if trial.watched_since is None else now - trial.watched_since)
