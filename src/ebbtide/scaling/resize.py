"""From a count to moves: how many workers to start, which to drain and which to put back."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ebbtide.model.backend import Traits
from ebbtide.model.pool import PoolSettings
from ebbtide.model.worker import DrainCause, Worker, WorkerState
from ebbtide.scaling.backoff import STABLE_AFTER

SETTLED_AFTER = 2.0
"""How long a new version must have been ready before it displaces a worker of the old one."""
_RESTARTS = (DrainCause.UPDATE, DrainCause.REBALANCE, DrainCause.REQUESTED, DrainCause.ROLLOUT)


class Allowance(NamedTuple):
    """What the budget has for a group."""

    starts: int
    old_are_larger: bool = False
    """The group's old workers have capacity that more new ones could use."""
    may_grow: bool = False
    """The budget may allow more in a moment, once the file has been loaded."""


@dataclass(frozen=True, slots=True)
class Situation:
    workers: Sequence[Worker]
    held: Collection[str]
    desired: int
    ceiling: int
    """The most workers that may exist, draining ones included and surge aside."""
    revision: str | None = None
    traits: Traits = field(default_factory=Traits)
    failing: bool = False
    """New workers have been failing."""
    may_start: bool = True
    may_drain: bool = True
    allowance: Allowance | None = None
    expiring: Collection[str] = ()
    """Workers near their time limit. Each works on until another has taken its place."""
    expired: Collection[str] = ()
    """The expiring workers that can wait for that no longer."""
    holds_roll: bool = False
    """New workers run beside the old ones, and displace none."""
    old_are_suspect: bool = False
    """The update is a step back, from a version that may be broken."""
    consuming: Collection[str] = ()
    """Busy workers that a drain does not keep from taking their next task."""
    seen_idle: Collection[str] = ()
    """Workers that a probe has found idle."""


@dataclass(slots=True)
class Moves:
    start: int = 0
    drain: dict[str, DrainCause] = field(default_factory=dict)
    revive: list[str] = field(default_factory=list)
    wake_at: float | None = None
    wants_room: bool = False
    """The group would start more workers if the budget allowed them."""


def resize(settings: PoolSettings, situation: Situation, now: float) -> Moves:
    moves = _Planner(settings, situation, now).plan()
    if (allowance := situation.allowance) is None or moves.start <= allowance.starts:
        return moves
    if not allowance.may_grow:
        # In a full budget, an update would wait for ever for its surge, so drain old workers first.
        most = len(situation.workers) + allowance.starts
        surge = max(0, min(settings.max_surge, most - situation.desired))
        if allowance.old_are_larger:
            situation = replace(situation, desired=min(situation.desired, most))
        moves = _Planner(settings.model_copy(update={"max_surge": surge}), situation, now).plan()
    moves.start, moves.wants_room = min(moves.start, allowance.starts), True
    return moves


class _Planner:
    """Owns the moves, and the list of active workers, while one resize is planned."""

    def __init__(self, settings: PoolSettings, situation: Situation, now: float) -> None:
        self._settings = settings
        self._situation = situation
        self._now = now
        self._revision = situation.revision
        self._surge = 0 if situation.traits.removes_highest_ordinal else settings.max_surge
        self._moves = Moves()
        self._updating = any(worker.is_outdated(self._revision) for worker in situation.workers)
        # Workers that are still starting count too, or each pass would order them again.
        self._active = [w for w in situation.workers if w.state is not WorkerState.DRAINING]

    def plan(self) -> Moves:
        may_drain = self._situation.may_drain
        self._drain_the_doomed()
        if may_drain:
            sick = [worker for worker in self._active if worker.instance.unhealthy]
            self._drain(sick, len(sick), DrainCause.UNHEALTHY)
            # An idle displaced worker blocks no drain, and its node may yet be kept.
            held = self._situation.held
            in_the_way = [w for w in self._active if w.instance.displaced and w.name in held]
            self._drain(in_the_way, len(in_the_way), DrainCause.DISPLACED)
        # Expiring workers do not count as active, so that their replacements are started.
        expiring = [w for w in self._active if w.name in self._situation.expiring]
        self._active = [w for w in self._active if w.name not in self._situation.expiring]
        self._revive()
        if may_drain:
            self._shrink()
            self._swap()
            self._relieve(expiring)
            self._replace_trapped()
            self._roll()
        if self._situation.may_start:
            self._moves.start = self._starts()
        return self._moves

    def _drain_the_doomed(self) -> None:
        """Drains the workers that the platform is about to end, even while holds may be unknown."""
        preempted = [worker for worker in self._active if worker.instance.is_preempted]
        self._drain(preempted, len(preempted), DrainCause.PREEMPTED)
        expired = [worker for worker in self._active if worker.name in self._situation.expired]
        self._drain(expired, len(expired), DrainCause.TIME_LIMIT)

    def _relieve(self, expiring: Sequence[Worker]) -> None:
        """Drains the expiring workers that the count can do without."""
        if expiring:
            ready = sum(worker.state is WorkerState.READY for worker in self._active)
            excess = len(expiring) + ready - self._situation.desired
            self._drain(expiring, excess, DrainCause.TIME_LIMIT)

    def _split(self) -> tuple[list[Worker], list[Worker]]:
        old = [worker for worker in self._active if worker.is_outdated(self._revision)]
        return old, [worker for worker in self._active if not worker.is_outdated(self._revision)]

    def _settled_at(self, worker: Worker) -> float:
        if worker.state is not WorkerState.READY or self._situation.holds_roll:
            return math.inf
        return worker.since + (STABLE_AFTER if self._situation.failing else SETTLED_AFTER)

    def _rank(self, worker: Worker) -> tuple[float, ...]:
        """The order of draining, in which the lowest rank goes first."""
        instance = worker.instance
        if self._situation.traits.removes_highest_ordinal:
            return (-(instance.ordinal or 0),)
        sign = -1 if self._settings.drain_order == "newest" else 1
        outdated = worker.is_outdated(self._revision)
        # The new version may be broken. Scaling in must not leave only workers that cannot work.
        unproven = self._updating and not outdated and self._settled_at(worker) > self._now
        unproven &= not self._situation.old_are_suspect
        return (
            not instance.is_queued,
            worker.name in self._situation.held,
            not instance.displaced,
            not unproven,
            not outdated,
            instance.ready,
            sign * instance.started_at,
            sign * (instance.ordinal or 0),
        )

    def _drain(self, candidates: Sequence[Worker], count: int, cause: DrainCause) -> None:
        if count > 0:
            for worker in sorted(candidates, key=self._rank)[:count]:
                self._moves.drain[worker.name] = cause
            self._active = [w for w in self._active if w.name not in self._moves.drain]

    def _revive(self) -> None:
        missing = self._situation.desired - len(self._active)
        if missing > 0:
            candidates = filter(self._revivable, self._situation.workers)
            for worker in sorted(candidates, key=self._rank, reverse=True)[:missing]:
                self._moves.revive.append(worker.name)
                self._active.append(worker)

    def _revivable(self, worker: Worker) -> bool:
        instance = worker.instance
        if worker.stop_ordered_at is not None or instance.stopping or instance.unhealthy:
            return False
        if instance.displaced or instance.is_preempted or worker.name in self._situation.expiring:
            return False
        if self._situation.old_are_suspect and worker.is_outdated(self._revision):
            return False
        if worker.cause is DrainCause.UPDATE:
            return self._situation.failing or not worker.is_outdated(self._revision)
        return worker.cause in (DrainCause.SCALE_IN, DrainCause.DISPLACED)

    def _shrink(self) -> None:
        desired = self._situation.desired
        old, new = self._split()
        # During an update, the surge that has been started is not excess.
        surge = min(self._surge, len(new), desired) if old else 0
        spared = {w.name for w in sorted(new, key=self._rank, reverse=True)[:surge]}
        others = [worker for worker in self._active if worker.name not in spared]
        self._drain(others, len(others) - desired, DrainCause.SCALE_IN)
        _, new = self._split()
        self._drain(new, len(new) - desired, DrainCause.SCALE_IN)

    def _swap(self) -> None:
        """Drains an idle worker in place of one that has taken a task since it was chosen."""
        situation = self._situation
        if not situation.consuming or situation.traits.removes_highest_ordinal:
            return
        idle = sorted((w for w in self._active if w.name in situation.seen_idle), key=self._rank)
        for worker in situation.workers:
            is_surplus = worker.cause is DrainCause.SCALE_IN and self._revivable(worker)
            is_chosen = is_surplus and worker.name not in self._moves.revive
            if is_chosen and worker.name in situation.consuming:
                alike = (w for w in idle if w.instance.revision == worker.instance.revision)
                if other := next((w for w in alike if w.state is WorkerState.READY), None):
                    idle.remove(other)
                    self._drain([other], 1, DrainCause.SCALE_IN)
                    self._moves.revive.append(worker.name)
                    self._active.append(worker)

    def _replace_trapped(self) -> None:
        """A surplus worker below a higher ordinal cannot leave. If it cannot work, replace it."""
        if not self._situation.traits.removes_highest_ordinal:
            return
        top = max((worker.instance.ordinal or 0 for worker in self._active), default=-1)
        for worker in self._situation.workers:
            instance = worker.instance
            if worker.cause is DrainCause.SCALE_IN and (instance.ordinal or 0) < top:
                if instance.unhealthy:
                    self._moves.drain[worker.name] = DrainCause.UNHEALTHY
                elif not (instance.stopping or self._revivable(worker)):
                    self._moves.drain[worker.name] = DrainCause.REBALANCE

    def _roll(self) -> None:
        """An old worker goes only once a new one has taken its place, unless it is queued."""
        if not self._situation.failing:
            queued = [worker for worker in self._split()[0] if worker.instance.is_queued]
            self._drain(queued, len(queued), DrainCause.UPDATE)
        if self._situation.old_are_suspect:
            unready = [w for w in self._split()[0] if w.state is WorkerState.STARTING]
            self._drain(unready, len(unready), DrainCause.UPDATE)
        old, new = self._split()
        if not old:
            return
        situation = self._situation
        settled_at = [self._settled_at(w) for w in new if w.state is WorkerState.READY]
        settled = sum(time <= self._now for time in settled_at)
        due = (time for time in settled_at if self._now < time < math.inf)
        self._moves.wake_at = min(due, default=None)

        excess = len(old) + settled - situation.desired
        draining = any(worker.state is WorkerState.DRAINING for worker in situation.workers)
        at_rest = settled == len(new) and not draining and not self._moves.drain
        if excess == 0 and self._surge == 0 and at_rest and not situation.failing:
            excess = 1  # Without surge, room has to be made first.
        self._drain(old, excess, DrainCause.UPDATE)

    def _is_above_the_count(self, worker: Worker) -> bool:
        """Whether the worker's ordinal is past the count, so that it fills no wanted place."""
        situation = self._situation
        ordinal = worker.instance.ordinal or 0
        return situation.traits.removes_highest_ordinal and ordinal >= situation.desired

    def _starts(self) -> int:
        situation = self._situation
        total = len(situation.workers)
        surge = self._surge if self._updating else 0
        old, new = self._split()
        # The platform will end these workers with whatever they hold. So their replacements may
        # surge, or a pool at its maximum would have nowhere to move their work.
        ending = {
            worker.name
            for worker in situation.workers
            if worker.instance.is_preempted or worker.name in situation.expiring
        }
        room = situation.ceiling + max(surge, min(self._settings.max_surge, len(ending))) - total
        # A worker that drains to restart fills its place until it has gone. An early replacement
        # would take the room, or the zone, that its successor is meant to have.
        making_room = sum(
            self._moves.drain.get(worker.name, worker.cause) in _RESTARTS
            for worker in situation.workers
            if not self._surge and worker.name not in self._moves.revive
            if not self._is_above_the_count(worker) and worker.name not in ending
        )
        missing = situation.desired - len(self._active) - making_room
        to_roll = min(situation.desired - len(new), situation.desired + surge - total) if old else 0
        return max(0, min(max(missing, to_roll), room))
