"""A pool's wait policies, one for each group, and keeping what they learn."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace

from ebbtide.model.clock import Clock
from ebbtide.model.decision import Demand
from ebbtide.model.history import Journal
from ebbtide.model.worker import DEFAULT_GROUP, Worker, WorkerState
from ebbtide.scaling.waiting import Backlog, Goal, Tally, WaitPolicy, lessons
from ebbtide.scaling.waiting.pace import ServiceTime

log = logging.getLogger(__name__)

_FIRST_SAVE = 2.0
SAVE_INTERVAL = 60.0
"""The time between two saves doubles up to this, since a new policy changes fastest."""
_MAX_IDLE_POLICIES = 200
"""The most ended groups whose policies are kept, in case those groups return."""
_OLD_VERSION_COUNTS_FOR = 10
"""After an update, all earlier durations together weigh as much as this many new ones."""
_KEY = "learnt/"


@dataclass(slots=True)
class _Learner:
    policy: WaitPolicy
    revision: str
    interval: float = _FIRST_SAVE
    timer: asyncio.TimerHandle | None = None
    planned: Demand | None = None
    explained: Demand | None = None
    """Returns the `planned` demand, with a description of what the policy had learnt by then."""


class Learning:
    """Owns the policies, and the timers that save them. Only groups that it follows learn."""

    def __init__(
        self, journal: Journal, clock: Clock, name: str, workers: Callable[[str], Iterable[Worker]]
    ) -> None:
        """`name` is what the work is called, and `workers` lists a group's present workers."""
        self._journal = journal
        self._clock = clock
        self._name = name
        self._began_at = clock.now()
        self._learners: dict[str, _Learner] = {}
        """The learner of each group, with the most recently followed last."""
        self._followed: set[str] = set()
        self._workers = workers
        self._loaded = False

    async def load(self, goal: Goal) -> None:
        """Loads the saved policies. Call this before the first `follow`."""
        if self._loaded:
            return
        records = await self._journal.load()
        ours = {key.removeprefix(_KEY): records[key] for key in records if key.startswith(_KEY)}
        for group, record in sorted(ours.items(), key=lambda item: item[1]["at"]):
            policy = WaitPolicy(goal, self._name)
            if not policy.restore(record["policy"], self._clock.wall()):
                log.warning(
                    "what was learnt about %s cannot be read; learning starts again", self._name
                )
            self._learners[group] = _Learner(policy, record["revision"])
            await asyncio.sleep(0)
        self._loaded = True

    def follow(self, group: str, goal: Goal | None, revision: str) -> None:
        """Sets a group's goal, and the version that its workers run."""
        if goal is None:
            self.leave(group)
            return
        learner = self._learners.pop(group, None) or _Learner(
            WaitPolicy(goal, self._name), revision
        )
        self._learners[group], learner.policy.goal = learner, goal
        if learner.revision != revision:
            learner.policy, learner.revision = self._aged(learner.policy), revision
            self._followed.discard(group)
            self._save_later(group)
        if group not in self._followed:
            self._followed.add(group)
            for worker in self._workers(group):
                self.observe_worker(group, worker)

    def leave(self, group: str) -> None:
        self._followed.discard(group)
        if (excess := len(self._learners) - len(self._followed) - _MAX_IDLE_POLICIES) > 0:
            oldest = [each for each in self._learners if each not in self._followed][:excess]
            for each in oldest:
                if timer := self._learners.pop(each).timer:
                    timer.cancel()
            self._journal.delete([_KEY + each for each in oldest])

    def resume(self, group: str) -> None:
        """Carries on as after a restart, so that a time that nobody watched is not learnt from."""
        learner, wall = self._learners[group], self._clock.wall()
        saved, learner.policy = (
            learner.policy.save(wall),
            WaitPolicy(learner.policy.goal, self._name),
        )
        learner.policy.restore(saved, wall)
        for worker in self._workers(group):
            self.observe_worker(group, worker)

    def follows(self, group: str) -> bool:
        return group in self._followed

    def observe(self, group: str, tally: Tally) -> None:
        if group in self._followed:
            self._learners[group].policy.observe(tally)

    def observe_worker(self, group: str, worker: Worker) -> None:
        # An adopted worker is starting until its first probe. That wait is not a start time.
        if worker.state is WorkerState.STARTING and worker.instance.started_at < self._began_at:
            worker = replace(worker, state=WorkerState.READY)
        # Tell a group that is not followed too, or it would return with workers that have gone.
        if learner := self._learners.get(group):
            learner.policy.observe_worker(worker, self._clock.now())

    def demand(self, group: str, backlog: Backlog, now: float) -> Demand:
        learner = self._learners[group]
        demand = learner.policy.demand(backlog, now, self._clock.wall())
        if learner.explained is None or demand is not learner.planned:
            if learner.planned:  # The policy learns as it plans, except in its first plan.
                self._save_later(group)
            learner.planned = learner.explained = demand
            if learnt := "; ".join(learner.policy.learnt()):
                learner.explained = replace(demand, learnt=learnt)
        return learner.explained

    def details(self) -> dict[str, str | float | None]:
        """Returns the busiest group's figures, with its name if the pool may have several."""
        every = {group: learner.policy.figures() for group, learner in self._learners.items()}
        if not every:
            return {}
        group = max(
            every, key=lambda each: (each in self._followed, every[each]["arrival_rate"] or 0)
        )
        named = {} if group == DEFAULT_GROUP else {"busiest_group": group}
        return named | {key: each and float(f"{each:.3g}") for key, each in every[group].items()}

    def close(self) -> None:
        for group, learner in self._learners.items():
            if learner.timer or group in self._followed:
                self._save(group)
        self._followed.clear()

    def _aged(self, policy: WaitPolicy) -> WaitPolicy:
        """Copies a policy for a new version, whose run and start times may differ."""
        wall, fresh = self._clock.wall(), WaitPolicy(policy.goal, self._name)
        if known := lessons.load(policy.save(wall), wall):
            weight = _OLD_VERSION_COUNTS_FOR / max(known.service.finished, _OLD_VERSION_COUNTS_FOR)
            known.service = ServiceTime(*(weight * each for each in astuple(known.service)))
            known.start.recent = known.start.recent[-1:]
            fresh.restore(lessons.dump(known), wall)
        return fresh

    def _save_later(self, group: str) -> None:
        if (learner := self._learners[group]).timer is None:
            learner.timer = asyncio.get_running_loop().call_later(
                learner.interval, self._save, group
            )
            learner.interval = min(2 * learner.interval, SAVE_INTERVAL)

    def _save(self, group: str) -> None:
        learner, wall = self._learners[group], self._clock.wall()
        if learner.timer:
            learner.timer.cancel()
            learner.timer = None
        record = {"at": wall, "revision": learner.revision, "policy": learner.policy.save(wall)}
        self._journal.save({_KEY + group: record})
