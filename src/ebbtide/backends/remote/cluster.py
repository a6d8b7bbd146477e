"""Polling one scheduler for its allocations. A single poll, or survey, serves all of its pools."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

from ebbtide.backends.identity import WorkerTokens
from ebbtide.backends.remote.scheduler import (
    Allocation,
    AllocationPhase,
    Scheduler,
    SchedulerContext,
)
from ebbtide.backends.remote.worker import KEY, RemoteWorker
from ebbtide.model.backend import BackendContext
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.worker import Exit, GroupId
from ebbtide.support.waker import Waker

DOUBT = 30.0
"""How long a submission that got no answer has to show in the queue."""
_TIME_TO_LEAVE = 5.0
"""How long a launcher has to exit by itself after its worker, before it is cancelled."""
_LAST_SURVEY_TIMEOUT = 10.0
_STUCK_AFTER = 30.0
"""An allocation that has no worker left stops counting after this long, as on a hung node."""


class SurveyedFleet(Protocol):
    """What a cluster needs of a fleet."""

    @property
    def survey_interval(self) -> float: ...

    def finish(self, worker: RemoteWorker, exit: Exit) -> None: ...

    def refresh(self) -> None: ...


class _Leaving(NamedTuple):
    group: GroupId
    since: float


class RemoteCluster:
    """Owns a scheduler, its workers, and the allocations that it has yet to take back."""

    def __init__(
        self,
        context: BackendContext,
        installation: str,
        tokens: WorkerTokens,
        open_scheduler: Callable[[SchedulerContext], Scheduler[Any]],
    ) -> None:
        self.context = context
        self.tokens = tokens
        self.workers: dict[str, RemoteWorker] = {}
        self.fleets: dict[GroupId, SurveyedFleet] = {}
        self.has_surveyed = False
        self.outage: str | None = None
        """Why the last survey failed."""
        self.retry_events = 0
        """Counts the ends of allocations and of outages. After each, a submission may work."""
        self.wants_surveys_until = -math.inf
        self._leaving: dict[str, _Leaving] = {}
        self._surveyed_at = -math.inf
        self._is_urgent = True
        self._waker = Waker(context.clock, self._step)
        self.scheduler = open_scheduler(SchedulerContext(context, installation, self.survey_soon))

    def survey_soon(self) -> None:
        self._is_urgent = True
        self._waker.wake()

    def save(self, *workers: RemoteWorker) -> Awaitable[None]:
        return self.context.records.save({KEY + w.record.name: asdict(w.record) for w in workers})

    def forget(self, worker: RemoteWorker, *, may_linger: bool) -> None:
        """Revokes a worker's token. Any allocation that the worker still has is then cancelled."""
        record = worker.record
        del self.workers[record.name]
        worker.link.close()
        self.tokens.revoke(record.token_digest)
        if not self.context.dry_run:
            self.context.records.delete([KEY + record.name])
        if may_linger:
            since = self.context.clock.now() - (0 if worker.is_admitted else _TIME_TO_LEAVE)
            self._leaving[record.name] = _Leaving(record.id.group, since)
            self.survey_soon()

    def lingering(self, group: GroupId) -> int:
        """How many allocations the group still has whose workers have ended."""
        return sum(each.group == group for each in self._leaving.values())

    async def close(self) -> None:
        await self._waker.close()
        # A request that was withdrawn a moment ago would otherwise stay in the queue, and then
        # occupy a node while its launcher waits for a controller.
        if self._leaving and not self.outage:
            with contextlib.suppress(EbbtideError, TimeoutError):
                async with asyncio.timeout(_LAST_SURVEY_TIMEOUT):
                    await self._cancel(await self.scheduler.survey())
        for worker in self.workers.values():
            worker.link.close()
        await self.scheduler.close()

    async def _step(self) -> float | None:
        if self._due_at() <= (began := self.context.clock.now()):
            self._is_urgent = False
            try:
                found = await self.scheduler.survey()
                self._sync(found, began)
                await self._cancel(found)
                self.retry_events += self.outage is not None
                self.outage = None
            except EbbtideError as error:
                self.outage = describe(error)
            finally:
                self.has_surveyed, self._surveyed_at = True, self.context.clock.now()
            for fleet in list(self.fleets.values()):
                fleet.refresh()
        return due_at if (due_at := self._due_at()) < math.inf else None

    def _due_at(self) -> float:
        if self._is_urgent:
            return self._surveyed_at + self.scheduler.min_interval
        is_wanted = self._surveyed_at < self.wants_surveys_until
        if not (self.workers or self._leaving or self.outage or is_wanted):
            return math.inf
        interval = min((each.survey_interval for each in self.fleets.values()), default=math.inf)
        if self._leaving or self.outage:
            interval = min(interval, _TIME_TO_LEAVE)
        return self._surveyed_at + max(interval, self.scheduler.min_interval)

    def _sync(self, found: Mapping[str, Allocation], began: float) -> None:
        clock, url = self.context.clock, self.context.variables.get("EBBTIDE_URL", "")
        for name, leaving in list(self._leaving.items()):
            phase = found[name].phase if name in found else AllocationPhase.ENDED
            is_stuck = phase is AllocationPhase.RUNNING and began > leaving.since + _STUCK_AFTER
            if (phase is AllocationPhase.ENDED and leaving.since < began) or is_stuck:
                del self._leaving[name]
                self.retry_events += 1
        for name, worker in list(self.workers.items()):
            if allocation := found.get(name):
                worker.see(allocation, clock.now(), clock.wall(), url)
                if worker.record.allocation is None:
                    worker.record.allocation = allocation.id
                    if not self.context.dry_run:
                        self.save(worker)
            fleet = self.fleets.get(worker.record.id.group)
            if fleet and (exit := _exit_of(worker, allocation, began)):
                self.retry_events += 1
                fleet.finish(worker, exit)

    async def _cancel(self, found: Mapping[str, Allocation]) -> None:
        now = self.context.clock.now()

        def is_unwanted(name: str, allocation: Allocation) -> bool:
            if worker := self.workers.get(name):
                return worker.is_to_be_killed and not worker.link.is_in_touch
            if allocation.phase is AllocationPhase.PENDING:
                return True
            # A running allocation without a record may have work, as after a restored backup.
            return name in self._leaving and now >= self._leaving[name].since + _TIME_TO_LEAVE

        live = (
            (name, each) for name, each in found.items() if each.phase is not AllocationPhase.ENDED
        )
        unwanted = [each for name, each in live if is_unwanted(name, each)]
        if unwanted and not self.context.dry_run:
            self.context.fence()
            await self.scheduler.cancel(unwanted)
            self._is_urgent |= any(each.phase is AllocationPhase.PENDING for each in unwanted)


def _exit_of(worker: RemoteWorker, allocation: Allocation | None, began: float) -> Exit | None:
    """How the worker ended, if a survey that began at this time shows that it has."""
    if allocation is None:
        if began <= worker.submitted_by + (0 if worker.record.allocation else DOUBT):
            return None
        exit = Exit(None, "the scheduler no longer lists it")
    elif allocation.phase is AllocationPhase.ENDED:
        exit = allocation.exit or Exit(None)
    elif (
        allocation.phase is AllocationPhase.PENDING
        and (worker.record.admitted_at or math.inf) < began
    ):
        exit = Exit(None, "the scheduler has put it back in the queue")
    else:
        return None
    # A scheduler can lose track of a process that runs on, and may have work.
    return None if exit.code is None and worker.link.is_in_touch else exit
