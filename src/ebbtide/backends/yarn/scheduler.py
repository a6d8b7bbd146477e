"""A YARN queue as a `Scheduler`. It keeps an application for as long as there are workers."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence

from ebbtide.backends.processes.logs import MAX_READ, last_lines, offset_of
from ebbtide.backends.remote.scheduler import (
    Allocation,
    AllocationPhase,
    SchedulerContext,
    WorkerRequest,
)
from ebbtide.backends.remote.submitter import cluster_of
from ebbtide.backends.yarn.application import (
    ApplicationEnded,
    MasterFails,
    MasterStarting,
    YarnApplication,
)
from ebbtide.backends.yarn.containers import YarnContainers
from ebbtide.backends.yarn.requests import ContainerRequest
from ebbtide.backends.yarn.rest import Rest
from ebbtide.backends.yarn.session import MasterSession
from ebbtide.backends.yarn.settings import YarnSettings
from ebbtide.backends.yarn.shapes import ContainerShape
from ebbtide.backends.yarn.shipping import Shipping
from ebbtide.backends.yarn.submission import LOG_FILE
from ebbtide.model.backend import LogChunk
from ebbtide.model.errors import EbbtideError, NotFound, NotReady, describe
from ebbtide.model.worker import GroupId
from ebbtide.support.backoff import retry_delay

log = logging.getLogger(__name__)

_STEADY = 60.0
"""A connection that has lasted this long ends the back-off."""
_FIRST_READ = 2**14
"""A follower of a log asks often, and seldom for more than this."""


class YarnScheduler:
    """Owns the waiting workers, and the task that keeps a connection to the master."""

    min_interval = 0.05
    parallel_submissions = 1

    def __init__(self, settings: YarnSettings, context: SchedulerContext) -> None:
        self._settings = settings.yarn
        self._cluster = cluster_of(settings)
        self._context = context
        self._clock = context.backend.clock
        self._rest = Rest(settings.yarn)
        self._shipping = Shipping(context.backend.state_directory / "yarn" / self._cluster)
        self._requests: dict[str, ContainerRequest] = {}
        self._session: MasterSession | None = None
        self._task: asyncio.Task[None] | None = None
        self._needed_at = self._clock.now()
        self._has_changed = asyncio.Event()
        self._has_state = asyncio.Event()
        self._problem: EbbtideError | None = None

    async def prepare(self, settings: YarnSettings) -> None:
        """An outage is not an error here, since the pool's workers may be running."""
        if self._task is None:
            stored = await self._context.backend.records.load()
            key, prefix = f"application/{self._cluster}", f"container/{self._cluster}/"
            self._application = YarnApplication(self._rest, self._context, key, stored.get(key))
            self._containers = YarnContainers(self._context.backend, prefix, stored)
            self._task = asyncio.create_task(self._run())
        self._rest.trust(settings.yarn)
        self._settings = settings.yarn
        # A missing file must not keep a pool from adopting its workers.
        if not (self._containers.live() or self._context.backend.dry_run):
            await self._shipping.parcels(settings.yarn)
        self._need()

    async def submit(self, request: WorkerRequest[YarnSettings]) -> str:
        yarn, name = request.settings.yarn, request.name
        shape = ContainerShape.of(request.profile, yarn.resource_types)
        parcels = await self._shipping.parcels(yarn)
        self._requests[name] = ContainerRequest(name, shape, request.ticket, yarn.python, parcels)
        self._containers.requested(name)
        self._need()
        return name

    async def survey(self) -> Mapping[str, Allocation]:
        await self._has_state.wait()
        if self._problem and not isinstance(self._problem, MasterStarting):
            raise NotReady(str(self._problem))
        found = self._containers.allocations()
        for name, request in self._requests.items():
            waiting = f"it waits for {request.shape} in the YARN queue {self._settings.queue}"
            reason = request.refusal or str(self._problem or waiting)
            found[name] = Allocation(
                name, AllocationPhase.PENDING, None, reason, bool(request.refusal)
            )
        return found

    async def cancel(self, allocations: Sequence[Allocation]) -> None:
        for allocation in allocations:
            if self._requests.pop(allocation.id, None):
                self._containers.withdrawn(allocation.id)
            else:
                self._containers.release(allocation.id)
        self._need()

    async def logs(
        self, settings: YarnSettings, group: GroupId, worker: str, lines: int, cursor: str | None
    ) -> LogChunk:
        record = self._containers.find(worker)
        # A worker's name begins with its pool's, and another pool's logs must not be shown.
        if record is None or record.id is None or worker.rpartition("-")[0] != group.pool:
            raise NotFound(f"there is no log of a worker named {worker!r}")
        seen = offset_of(cursor)
        for most in (_FIRST_READ, MAX_READ):
            data, size = await self._rest.log(record.web_address, record.id, LOG_FILE, most)
            if seen is None:
                is_enough = data.count(b"\n") > lines
                text = last_lines(data, lines)
            else:
                unseen = size - seen if seen <= size else size  # The log may have been shortened.
                is_enough, text = unseen <= most, data[max(len(data) - unseen, 0) :]
            if is_enough or size <= most:
                break
        return LogChunk(text.decode(errors="replace"), str(size))

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._session:
            await self._session.close(finish=not self._containers.live())
        await self._rest.close()

    def _need(self) -> None:
        self._needed_at = self._clock.now()
        self._has_changed.set()
        if self._session:
            self._session.wake()

    def _is_needed(self) -> bool:
        if self._requests or self._containers.live():
            self._needed_at = self._clock.now()
        return self._clock.now() < self._needed_at + self._settings.keep_application

    async def _run(self) -> None:
        if self._context.backend.dry_run:
            return await self._check_only()
        failures = 0
        while True:
            self._has_changed.clear()
            if not self._is_needed():
                self._set_problem(None)
                await self._has_changed.wait()
            began = self._clock.now()
            try:
                await self._lead()
            except MasterStarting as starting:
                self._set_problem(starting)
                await asyncio.sleep(0.25 if self._clock.now() < self._needed_at + 30 else 2)
            except Exception as error:
                if not isinstance(error, EbbtideError):
                    log.exception("the connection to YARN failed, and will be tried again")
                self._set_problem(NotReady(describe(error)))
                # Each failed application stays in the cluster's list, so those are retried seldom.
                longest = 3 if isinstance(error, NotReady) else 300
                failures = 1 if self._clock.now() > began + _STEADY else failures + 1
                with contextlib.suppress(TimeoutError):  # New settings are tried at once.
                    await asyncio.wait_for(
                        self._has_changed.wait(), retry_delay(failures, 0.25, longest)
                    )

    async def _lead(self) -> None:
        """Returns once the application has ended without any workers."""
        application, containers = self._application, self._containers
        if application.record is None:
            await application.submit(self._settings)
        try:
            link = await application.lead()
        except ApplicationEnded as error:
            was_idle = application.has_been_led and not containers.live()
            containers.lose_all(str(error))
            await application.forget()
            if was_idle:
                return
            log.warning("%s", error)
            raise
        except MasterFails:
            if not containers.live():
                await application.kill()
            raise
        # The first survey waits for the master's reports, or it would list ended workers as alive.
        self._problem = None
        self._context.changed()
        parts = self._context, self._rest, application, containers, self._requests
        self._session = session = MasterSession(link, *parts)
        try:
            await session.run(self._is_needed, self._has_state)
        except Exception:
            self._session = None
            await session.close(finish=False)
            raise
        self._session = None
        await session.close(finish=True)

    async def _check_only(self) -> None:
        try:
            await self._rest.manager("info")
        except EbbtideError as error:
            self._problem = error
        self._has_state.set()

    def _set_problem(self, problem: EbbtideError | None) -> None:
        self._problem = problem
        self._has_state.set()
        self._context.changed()
