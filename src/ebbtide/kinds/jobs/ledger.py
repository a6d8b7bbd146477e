"""The counts of jobs and the running attempts: in memory, and in step with the store."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy import Connection

from ebbtide.model.clock import Clock
from ebbtide.model.job import UNFINISHED, Attempt, Definition, DefinitionId, Lessee, Project, Stage
from ebbtide.store.database import Database, StoreError
from ebbtide.store.jobs.changes import Changes

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Line:
    """The jobs of one task definition."""

    definition: Definition
    project: Project
    counts: Counter[Stage] = field(default_factory=Counter)
    claiming: int = 0
    """Claims that are not committed yet."""
    active_at: float | None = None
    """When it last had a job that was not finished."""

    @property
    def is_active(self) -> bool:
        return any(self.counts[stage] for stage in UNFINISHED)

    @property
    def due(self) -> int:
        """The jobs that could start now."""
        return 0 if self.project.paused else self.counts[Stage.PENDING]

    @property
    def pending(self) -> int:
        return self.counts[Stage.PENDING] + self.counts[Stage.DELAYED]


@dataclass(slots=True)
class News:
    lines: set[Line] = field(default_factory=set)
    redefined: set[Line] = field(default_factory=set)
    lessees: set[Lessee] = field(default_factory=set)
    """Those that have gained or lost a job."""
    entered: set[Stage] = field(default_factory=set)
    newly_in_doubt: bool = False


class Ledger:
    def __init__(self, database: Database, clock: Clock, changed: Callable[[News], None]) -> None:
        self.database = database
        self.projects: dict[str, Project] = {}
        self.lines: dict[DefinitionId, Line] = {}
        self.running: dict[int, Attempt] = {}
        self.leases: dict[Lessee, dict[int, Attempt]] = {}
        self.in_doubt = False
        """A commit broke off, so the store may know more. It must be loaded again."""
        self._clock = clock
        self._changed = changed

    def commit(
        self,
        operation: Callable[[Connection, Changes], T],
        settled: Callable[[], None] = lambda: None,
    ) -> asyncio.Future[T]:
        """Memory follows even if nobody waits. `settled` is called at that same instant."""

        def run(db: Connection) -> tuple[T, Changes]:
            changes = Changes()  # Here, since an operation may be run again.
            return operation(db, changes), changes

        def follow(done: asyncio.Future[tuple[T, Changes]]) -> None:
            settled()
            if error := done.exception():
                news = News(newly_in_doubt=isinstance(error, StoreError) and not self.in_doubt)
                self.in_doubt |= news.newly_in_doubt
                if not result.done():
                    result.set_exception(error)
                    result.exception()  # The database has logged it.
            else:
                news = self._apply(done.result()[1])
                if not result.done():
                    result.set_result(done.result()[0])
            self._changed(news)

        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.database.run(run).add_done_callback(follow)
        return result

    def _apply(self, changes: Changes) -> News:
        news, now = News(), self._clock.now()
        if self.in_doubt and not changes.from_nothing:
            return news  # It may build on what memory has missed, and the next load includes it.
        if changes.from_nothing:
            self.in_doubt = False
            for line in self.lines.values():
                line.counts.clear()
            news.lines.update(self.lines.values())
        for project in changes.projects:
            if project != self.projects.setdefault(project.name, project):
                self.projects[project.name] = project
                for line in (each for id, each in self.lines.items() if id.project == project.name):
                    line.project = project
                    news.lines.add(line)
        for definition in changes.definitions:
            line = Line(definition, self.projects[definition.id.project])
            line = self.lines.setdefault(definition.id, line)
            line.definition = definition
            news.redefined.add(line)
        for (id, stage), count in changes.counts.items():
            line = self.lines[id]
            line.counts[stage] += count
            line.active_at = now if stage in UNFINISHED else line.active_at
            news.lines.add(line)
            if count > 0:
                news.entered.add(stage)
        self._apply_leases(changes, news)
        for id in changes.forgotten:
            self.lines.pop(id, None)
        for name in changes.forgotten_projects:
            self.projects.pop(name, None)
        return news

    def _apply_leases(self, changes: Changes, news: News) -> None:
        for job in list(self.running) if changes.from_nothing else changes.ended:
            if attempt := self.running.pop(job, None):
                del self.leases[attempt.lessee][job]
                if not self.leases[attempt.lessee]:
                    del self.leases[attempt.lessee]
                news.lessees.add(attempt.lessee)
        for attempt in changes.started:
            self.running[attempt.job] = attempt
            self.leases.setdefault(attempt.lessee, {})[attempt.job] = attempt
            news.lessees.add(attempt.lessee)
