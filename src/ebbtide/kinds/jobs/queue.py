"""The queue that all jobs pools share, and what users can do with it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

from ebbtide.kinds.jobs.dispatch import Dispatch
from ebbtide.kinds.jobs.ledger import DefinitionQueue, Ledger, LedgerUpdate
from ebbtide.kinds.jobs.outcomes import LONGEST_DELAY
from ebbtide.kinds.jobs.queries import adding, definitions, managing, outputs, running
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
        self._delays = Waker(clock, self._end_delays)
        self._pruning: Waker | None = None
        self._kept: Callable[[], Sequence[Period]] = list
        self._has_finished_jobs = True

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
        for part in (self._delays, self._pruning, self.dispatch):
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
        raise NotFound(f"there is no job {id}; a finished one is pruned after keep_finished")

    async def stages(self, ids: Collection[int]) -> Sequence[AnyRow]:
        return await self.ledger.database.read(lambda db: managing.stages(db, ids))

    async def output(self, id: int, start: int | None = None) -> list[outputs.Piece]:
        """Returns a few pieces of a job's output: from offset `start` on, or else the last."""
        live = self.dispatch.live_tail(id)
        return await self.ledger.database.read(lambda db: outputs.read(db, id, start, live))

    async def cancel(self, which: Which) -> int:
        return await self._in_batches(partial(managing.cancel, which=which, now=self.clock.wall()))

    async def retry(self, which: Which) -> int:
        now = self.clock.wall()
        return await self._in_batches(partial(managing.retry, which=which, finished_by=now))

    async def _in_batches(self, operation: Callable[[Connection, Changes], int]) -> int:
        total = 0
        while True:
            total += (count := await self.ledger.commit(operation))
            if count < managing.BATCH:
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
        self._has_finished_jobs, kept = False, self._kept()
        try:
            before = self.clock.wall() - keep
            prune = partial(managing.prune, finished_before=before, kept=kept)
            oldest = await self.ledger.commit(prune)
        except NotReady:
            return self.clock.now() + _LONGEST_SLEEP
        if oldest is None:
            return self.clock.now() + _LONGEST_SLEEP if kept else None
        self._has_finished_jobs = True
        return self._at(oldest + keep + (0 if oldest < before else _RETRY_INTERVAL))

    def _at(self, wall: float | None) -> float | None:
        if wall is None:
            return None
        return self.clock.now() + min(wall - self.clock.wall(), _LONGEST_SLEEP)
