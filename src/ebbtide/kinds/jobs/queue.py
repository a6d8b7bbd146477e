"""The queue that all jobs pools share, and what users can do with it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

from ebbtide.kinds.jobs.dispatch import Dispatch
from ebbtide.kinds.jobs.files import Files
from ebbtide.kinds.jobs.ledger import DefinitionQueue, Ledger, LedgerUpdate
from ebbtide.kinds.jobs.lookahead import Lookahead
from ebbtide.kinds.jobs.outcomes import LONGEST_DELAY
from ebbtide.kinds.jobs.queries import (
    adding,
    definitions,
    dependencies,
    managing,
    outputs,
    running,
    sweeps,
)
from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.queries.managing import Period, Which
from ebbtide.kinds.jobs.router import Router
from ebbtide.kinds.jobs.settings import KEEP_FINISHED
from ebbtide.kinds.jobs.values import UNFINISHED, DefinitionId, NewJob, Project, Stage
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, NotFound, NotReady
from ebbtide.model.profile import Profile
from ebbtide.model.team import EVERYTHING, Scope, name_in, team_in
from ebbtide.store.database import Database
from ebbtide.store.statements import AnyRow
from ebbtide.support.secrets import Redactor
from ebbtide.support.text import quoted, suggest
from ebbtide.support.waker import Waker

_RETRY_INTERVAL = 1.0
_LONGEST_SLEEP = 60.0
"""Timers wake at least this often, since the wall clock or `keep_finished` may change."""


class JobQueue:
    """Owns the jobs' ledger, routing and dispatch, and the timers for delays and pruning."""

    def __init__(self, database: Database, clock: Clock, redact: Redactor) -> None:
        self.clock = clock
        self.redact = redact
        self.ledger = Ledger(database, clock, self._on_update)
        self.router = Router(self.ledger)
        self.dispatch = Dispatch(self.ledger, self.router, clock)
        self.lookahead = Lookahead(self.ledger, self.router, clock)
        self.files = Files(self.ledger, clock)
        self._delays = Waker(clock, self._end_delays)
        self._pruning: Waker | None = None
        self._kept: Callable[[], Sequence[Period]] = list
        self._has_finished_jobs = True
        self._spared: list[Period] = []
        """The periods with old jobs that other jobs need. Pruning rechecks them once a minute."""
        self._spared_at = 0.0

    async def load(self) -> None:
        await self.ledger.commit(running.load)

    def start_pruning(self, kept: Callable[[], Sequence[Period]]) -> None:
        """Call this once the pools have said how long to keep jobs.

        `kept` gives the periods whose jobs must stay, for pools that do not run at present.
        """
        self._kept = kept
        self._pruning = Waker(self.clock, self._prune)
        self._pruning.wake()

    async def close(self) -> None:
        for part in (self._delays, self._pruning, self.dispatch, self.lookahead, self.files):
            if part:
                await part.close()

    def project(self, name: str, scope: Scope = EVERYTHING) -> Project:
        if (key := scope.key(name)) not in (projects := self.ledger.projects):
            raise NotFound(f"there is no project {quoted(name)}; {scope.advice(name, projects)}")
        return projects[key]

    def projects(self, scope: Scope) -> list[str]:
        return [key for key in self.ledger.projects if scope.has(team_in(key))]

    def queue_of(self, id: DefinitionId) -> DefinitionQueue:
        if id not in (queues := self.ledger.queues):
            project = self.project(name_in(id.project), Scope(id.team)).name
            advice = suggest(id.name, [each.name for each in queues if each.project == project])
            raise NotFound(f"there is no task definition {quoted(str(id))}; {advice}")
        return queues[id]

    def definitions_of(self, pool: str, scope: Scope) -> list[DefinitionId] | None:
        """Returns the task definitions that belong to a pool, or None if all in the scope do."""
        visible = [each for id, each in self.ledger.queues.items() if scope.has(id.team)]
        own = [q.definition.id for q in visible if self.router.belongs_to(q.definition, pool)]
        return own if len(own) < len(visible) else None

    def obstacle(self, id: DefinitionId) -> str | None:
        """Returns what keeps the task definition's jobs from starting, if anything."""
        if isinstance(route := self.router.routes.get(id), str):
            return route
        if (project := self.ledger.projects.get(id.project)) and project.paused:
            return "its project is paused"
        if (queue := self.ledger.queues.get(id)) and queue.lack_of_room:
            return queue.lack_of_room
        pool = self.router.pools.get(route.pool) if route else None
        failure = pool.context.obstacle(route.name) if pool and route else None
        return failure and f"its evaluators fail to start: {failure}"

    async def submit(self, jobs: Sequence[NewJob]) -> adding.Added:
        self._check_profiles({(job.definition.id.team, job.definition.profile) for job in jobs})
        add = partial(adding.submit, new=jobs, lacks_room=self.ledger.lacks_room)
        return await self.ledger.commit(partial(add, now=self.clock.wall()))

    async def check(self, jobs: Sequence[NewJob]) -> None:
        """Raises what submitting the jobs would, and stores nothing."""
        self._check_profiles({(job.definition.id.team, job.definition.profile) for job in jobs})

        def dry_run(db: Connection) -> None:
            with db.begin_nested() as savepoint:
                adding.submit(db, Changes(), jobs, self.clock.wall(), self.ledger.lacks_room)
                savepoint.rollback()

        await self.ledger.database.run(dry_run)

    async def record_sweep(self, id: DefinitionId, sweep: sweeps.Sweep) -> int:
        """Returns the number of earlier jobs whose rows the sweep's file has now lost."""
        self.queue_of(id)
        return await self.ledger.database.run(lambda db: sweeps.record(db, id, sweep))

    async def set_project(self, name: str, priority: int | None, paused: bool | None) -> None:
        await self.ledger.commit(
            partial(definitions.set_project, name=name, priority=priority, paused=paused)
        )

    async def define(self, id: DefinitionId, **fields: Any) -> None:
        """Declares a task definition, and changes only the given fields."""
        self._check_profiles([(id.team, fields.get("profile"))])
        await self.ledger.commit(partial(definitions.declare, id=id, fields=fields))

    async def undefine(self, id: DefinitionId) -> None:
        await self.ledger.commit(partial(definitions.remove, id=self.queue_of(id).definition.id))

    async def page(
        self, which: Which, after: int, limit: int, newest_first: bool = False
    ) -> Sequence[AnyRow]:
        return await self.ledger.database.read(
            lambda db: managing.page(db, which, after, limit, newest_first)
        )

    async def job(self, id: int, scope: Scope = EVERYTHING) -> AnyRow:
        """Raises the same error for another team's job as for one that does not exist."""
        for row in await self.page(Which([id]), 0, 1):
            if scope.has(team_in(row.project)):
                return row
        raise _unknown(id)

    async def require(self, ids: Collection[int], scope: Scope) -> None:
        known = {row.id for row in await self.stages(ids) if scope.has(team_in(row.project))}
        if missing := set(ids) - known:
            raise _unknown(min(missing))

    async def stages(self, ids: Collection[int]) -> Sequence[AnyRow]:
        return await self.ledger.database.read(lambda db: managing.stages(db, ids))

    async def prerequisites(self, ids: Collection[int]) -> dict[int, tuple[list[int], int]]:
        return await self.ledger.database.read(lambda db: dependencies.prerequisites(db, ids))

    async def output(self, id: int, start: int | None = None) -> list[outputs.Piece]:
        """Returns a few pieces of a job's output: from offset `start` on, or else the last."""
        live = self.dispatch.live_tail(id)
        return await self.ledger.database.read(lambda db: outputs.read(db, id, start, live))

    async def cancel(self, which: Which, *, spare_running: bool = False) -> int:
        """Cancels blocked jobs too, or the retry of a prerequisite would bring them back."""
        stages = {*UNFINISHED, Stage.BLOCKED} - ({Stage.RUNNING} if spare_running else set())
        return await self._in_batches(managing.cancel, which._replace(stages=stages))

    async def retry(self, which: Which) -> int:
        """Retries failed and cancelled jobs, or only those of the `stages` that are given."""
        stages = which.stages or (Stage.FAILED, Stage.CANCELLED)
        return await self._in_batches(managing.retry, which._replace(stages=stages))

    async def _in_batches(self, operation: Callable[..., int], which: Which) -> int:
        # Choose the jobs once, or those that fail quickly would be retried for ever.
        ids, total = await self.ledger.database.read(lambda db: managing.ids_of(db, which)), 0
        for start in range(0, len(ids), managing.BATCH):
            some = Which(ids[start : start + managing.BATCH], stages=which.stages)
            total += await self.ledger.commit(partial(operation, which=some, now=self.clock.wall()))
        return total

    def _check_profiles(self, wanted: Collection[tuple[str | None, str | Profile | None]]) -> None:
        """Checks each profile that is a name against the pools of the team that wants it."""
        for team, name in wanted:
            if not isinstance(name, str):
                continue
            offers = [p.offer for p in self.router.pools.values() if p.offer.settings.team == team]
            if offers and not any(name in offer.profiles for offer in offers):
                known = {each for offer in offers for each in offer.profiles}
                raise BadInput(f"there is no profile {quoted(name)}; {suggest(name, known)}")

    def _on_update(self, update: LedgerUpdate) -> None:
        self.dispatch.on_update(update)
        self.router.on_update(update)
        self.lookahead.on_update(update)
        if update.newly_in_doubt or Stage.DELAYED in update.entered:
            self._delays.wake()
        if not self._has_finished_jobs and update.entered.difference(UNFINISHED) and self._pruning:
            self._has_finished_jobs = True
            self._pruning.wake()

    async def _end_delays(self) -> float | None:
        try:
            if self.ledger.in_doubt:
                await self.load()
            end = partial(managing.end_delays, now=self.clock.wall(), longest=LONGEST_DELAY)
            time = await self.ledger.commit(end)
        except NotReady:
            return self.clock.now() + _RETRY_INTERVAL
        return self._at(time)

    async def _prune(self) -> float | None:
        settings = [pool.offer.settings for pool in self.router.pools.values()]
        keep = max((each.keep_finished for each in settings), default=KEEP_FINISHED)
        if self.clock.now() >= self._spared_at + _LONGEST_SLEEP:
            self._spared, self._spared_at = [], self.clock.now()
        self._has_finished_jobs, kept = False, [*self._kept(), *self._spared]
        try:
            before = self.clock.wall() - keep
            prune = partial(managing.prune, finished_before=before, kept=kept)
            oldest, spared = await self.ledger.commit(prune)
        except NotReady:
            return self.clock.now() + _LONGEST_SLEEP
        self.files.sweep()
        self._spared += [spared] if spared else []
        if oldest is None:
            return self.clock.now() + _LONGEST_SLEEP if kept or spared else None
        self._has_finished_jobs = True
        return self._at(oldest + keep + (0 if oldest < before else _RETRY_INTERVAL))

    def _at(self, wall: float | None) -> float | None:
        if wall is None:
            return None
        return self.clock.now() + min(wall - self.clock.wall(), _LONGEST_SLEEP)


def _unknown(id: int) -> NotFound:
    return NotFound(f"there is no job {id}; a finished one is pruned after keep_finished")
