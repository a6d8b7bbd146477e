"""The counts of jobs and the running attempts: in memory, and in step with the store."""

import asyncio
import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy import Connection

from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.values import (
    UNFINISHED,
    Attempt,
    Definition,
    DefinitionId,
    LeaseHolder,
    Project,
    Stage,
)
from ebbtide.model.clock import Clock
from ebbtide.model.history import Second
from ebbtide.model.team import Teams
from ebbtide.scaling.waiting import Tally
from ebbtide.store.database import Database, StoreError

T = TypeVar("T")

_HANDED_IN_WITHIN = 5.0
"""A result that arrives this soon after a restart may be old, so its duration is not learnt."""


def moving_average(before: float | None, latest: float) -> float:
    return latest if before is None else 0.75 * before + 0.25 * latest


@dataclass(slots=True)
class Flow:
    """What one commit did to one task definition, for the wait policy and the history.

    Each attempt counts as a job of its own.
    """

    arrived: list[tuple[float, int]] = field(default_factory=list)
    """Pairs of the time when jobs became due, and their number."""
    waits: list[tuple[float, int]] = field(default_factory=list)
    """Pairs of how long jobs waited until they began or were cancelled, and their number."""
    finished: list[tuple[float, float]] = field(default_factory=list)
    """For each finished job, when it became due and how long it ran."""
    is_paused: bool = False

    def tally(self, target_wait: float | None) -> Tally:
        bound = target_wait or math.inf
        return Tally(
            arrived=0 if self.is_paused else sum(count for _, count in self.arrived),
            started=sum(count for _, count in self.waits),
            late=sum(count for wait, count in self.waits if wait > bound),
            finished=len(self.finished),
            work=sum(work for _, work in self.finished),
            work_squared=sum(work * work for _, work in self.finished),
        )

    def seconds(self) -> list[Second]:
        arrivals = [Second(int(at), arrived=count) for at, count in self.arrived]
        return arrivals + [Second(int(at), finished=1, work=work) for at, work in self.finished]


@dataclass(eq=False, slots=True)
class DefinitionQueue:
    """Owns the counts of one task definition's jobs, which wait for the same evaluators."""

    definition: Definition
    project: Project
    counts: Counter[Stage] = field(default_factory=Counter)
    claiming: int = 0
    """Claims that are not committed yet."""
    active_at: float | None = None
    """When the queue last had an unfinished job."""
    due_since: OrderedDict[float, int] = field(default_factory=OrderedDict)
    """The number of pending jobs by the wall time at which they became due, oldest first."""
    resumed_at: float = 0.0
    lack_of_room: str | None = None
    """Why the store has no room for the output of more of the team's jobs."""
    run_time: float | None = None
    """A moving average of how long the attempts have run, since the controller started."""

    def wait(self, due_at: float, wall: float) -> float:
        """Returns how long a job has waited. Time while its project was paused does not count."""
        return 0.0 if self.project.paused else max(wall - max(due_at, self.resumed_at), 0.0)

    @property
    def is_active(self) -> bool:
        return any(self.counts[stage] for stage in UNFINISHED)

    @property
    def may_start(self) -> bool:
        return not (self.project.paused or self.lack_of_room)

    @property
    def due(self) -> int:
        """The jobs that could start now."""
        return self.counts[Stage.PENDING] if self.may_start else 0

    @property
    def pending(self) -> int:
        return self.counts[Stage.PENDING] + self.counts[Stage.DELAYED]


@dataclass(slots=True)
class LedgerUpdate:
    """What one commit has changed in the ledger."""

    queues: set[DefinitionQueue] = field(default_factory=set)
    redefined: set[DefinitionQueue] = field(default_factory=set)
    holders: set[LeaseHolder] = field(default_factory=set)
    """The evaluators that have gained or lost a job."""
    entered: set[Stage] = field(default_factory=set)
    flows: dict[DefinitionQueue, Flow] = field(default_factory=lambda: defaultdict(Flow))
    newly_in_doubt: bool = False


class Ledger:
    """Owns the counts and the leases in memory, which only a commit may change."""

    def __init__(
        self, database: Database, clock: Clock, changed: Callable[[LedgerUpdate], None]
    ) -> None:
        self.database = database
        self.projects: dict[str, Project] = {}
        self.queues: dict[DefinitionId, DefinitionQueue] = {}
        self.running: dict[int, Attempt] = {}
        self.leases: dict[LeaseHolder, dict[int, Attempt]] = {}
        self.in_doubt = False
        """Whether a commit broke off, so that the ledger must be loaded from the store again."""
        self._clock = clock
        self._changed = changed
        self._loaded_at = 0.0
        self._teams: Teams | None = None
        self._stored: dict[str, int] = {}
        """By team, the bytes that its jobs take up."""

    def limit_storage(self, teams: Teams) -> None:
        if teams != self._teams:
            self._teams, update = teams, LedgerUpdate()
            self._check_room(self.queues.values(), update)
            self._changed(update)

    def lacks_room(self, team: str, size: int) -> str | None:
        """Returns the refusal, if the team's jobs may not take up this many bytes."""
        if self._teams is None or size <= (limit := self._teams.settings_of(team).storage) << 20:
            return None
        return (
            f"team {team} has no room left in its 'storage' of {limit} MiB; raise that in the "
            "controller's file, or wait until its finished jobs are pruned"
        )

    def commit(
        self,
        operation: Callable[[Connection, Changes], T],
        settled: Callable[[], None] = lambda: None,
    ) -> asyncio.Future[T]:
        """Commits, then calls `settled` and updates memory, even if nobody awaits the result."""

        def run(db: Connection) -> tuple[T, Changes]:
            changes = Changes()  # Start afresh, since an operation may be run again.
            return operation(db, changes), changes

        def follow(done: asyncio.Future[tuple[T, Changes]]) -> None:
            settled()
            if error := done.exception():
                update = LedgerUpdate(
                    newly_in_doubt=isinstance(error, StoreError) and not self.in_doubt
                )
                self.in_doubt |= update.newly_in_doubt
                if not result.done():
                    result.set_exception(error)
                    result.exception()  # Mark the error as seen, since the database logged it.
            else:
                update = self._apply(done.result()[1])
                if not result.done():
                    result.set_result(done.result()[0])
            self._changed(update)

        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.database.run(run).add_done_callback(follow)
        return result

    def _apply(self, changes: Changes) -> LedgerUpdate:
        update, now = LedgerUpdate(), self._clock.now()
        if self.in_doubt and not changes.is_full_state:
            # These changes may build on a commit that memory missed. The next load includes them.
            return update
        if changes.is_full_state:
            self.in_doubt, self._loaded_at = False, self._clock.wall()
            for queue in self.queues.values():
                queue.counts.clear()
                queue.due_since.clear()
            update.queues.update(self.queues.values())
        for project in changes.projects:
            if project != self.projects.setdefault(project.name, project):
                self.projects[project.name] = project
                for queue in (
                    each for id, each in self.queues.items() if id.project == project.name
                ):
                    if queue.project.paused:
                        queue.resumed_at = self._clock.wall()
                    queue.project = project
                    update.queues.add(queue)
        for definition in changes.definitions:
            queue = DefinitionQueue(definition, self.projects[definition.id.project])
            queue = self.queues.setdefault(definition.id, queue)
            queue.definition = definition
            update.redefined.add(queue)
        for (id, stage), count in changes.counts.items():
            queue = self.queues[id]
            queue.counts[stage] += count
            queue.active_at = now if stage in UNFINISHED else queue.active_at
            update.queues.add(queue)
            if count > 0:
                update.entered.add(stage)
        self._apply_storage(changes, update)
        self._apply_waits(changes, update)
        self._apply_leases(changes, update)
        if changes.is_full_state:
            # Loaded jobs did not just arrive, so the wait policy must not learn from them.
            update.flows.clear()
        for id in changes.forgotten:
            self.queues.pop(id, None)
        for name in changes.forgotten_projects:
            self.projects.pop(name, None)
        return update

    def _apply_storage(self, changes: Changes, update: LedgerUpdate) -> None:
        has_crossed = any(
            self.lacks_room(team, size) != self.lacks_room(team, self._stored.get(team, 0))
            for team, size in changes.stored.items()
        )
        self._stored |= changes.stored
        self._check_room(self.queues.values() if has_crossed else update.redefined, update)

    def _check_room(self, queues: Iterable[DefinitionQueue], update: LedgerUpdate) -> None:
        for queue in queues:
            team = queue.definition.id.team
            lack = self.lacks_room(team, self._stored.get(team, 0)) if team else None
            if lack != queue.lack_of_room:
                queue.lack_of_room = lack
                update.queues.add(queue)

    def _apply_waits(self, changes: Changes, update: LedgerUpdate) -> None:
        wall = self._clock.wall()
        for (id, due_at), count in changes.due.items():
            queue = self.queues[id]
            if left := queue.due_since.get(due_at, 0) + count:
                queue.due_since[due_at] = left
            else:
                queue.due_since.pop(due_at, None)
            flow = update.flows[queue]
            flow.is_paused = queue.project.paused
            if count > 0:
                flow.arrived.append((due_at, count))
            elif not flow.is_paused:
                flow.waits.append((queue.wait(due_at, wall), -count))

    def _apply_leases(self, changes: Changes, update: LedgerUpdate) -> None:
        wall = self._clock.wall()
        for job in list(self.running) if changes.is_full_state else changes.ended:
            if attempt := self.running.pop(job, None):
                del self.leases[attempt.holder][job]
                if not self.leases[attempt.holder]:
                    del self.leases[attempt.holder]
                update.holders.add(attempt.holder)
                is_inherited = attempt.started_at < self._loaded_at
                is_timely = not is_inherited or wall > self._loaded_at + _HANDED_IN_WITHIN
                if is_timely and job not in changes.returned:
                    leased = max(wall - attempt.started_at, 0.0)
                    queue, ran = self.queues[attempt.definition], changes.seconds.get(job, leased)
                    queue.run_time = moving_average(queue.run_time, ran)
                    # A job has its slot for all of its lease, unless a batch shares that slot.
                    work = ran if attempt.in_batch else leased
                    update.flows[queue].finished.append((attempt.due_at, work))
        for attempt in changes.started:
            self.running[attempt.job] = attempt
            self.leases.setdefault(attempt.holder, {})[attempt.job] = attempt
            update.holders.add(attempt.holder)
