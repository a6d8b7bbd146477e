"""Programs' calls that need workers, such as `scatter`. Dask expects workers to exist already."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from dask.typing import Key
from distributed.exceptions import WorkerStartTimeoutError

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import LaneLedger
from ebbtide.kinds.dask.messages import SCALE, WAIT
from ebbtide.kinds.engines.lanes import DEFAULT_LANE
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput
from ebbtide.support.text import duration

_DIRECT_SCATTER_TIMEOUT = 300.0
"""How long workers are kept for a program that began to send them data and was not heard again."""


class Requests:
    """Owns the worker counts that programs have asked for, and the calls that are using workers."""

    def __init__(
        self,
        ledger: LaneLedger,
        clock: Clock,
        wake: Callable[[], None],
        next_review: Callable[[], Awaitable[None]],
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler = ledger.scheduler
        self._clock = clock
        self._wake = wake
        self._next_review = next_review
        self._bounds: dict[str, tuple[int, int | None]] = {}
        """By client, the arguments of `scale` or `adapt`."""
        self._awaited: list[int] = []
        """The counts for which calls are waiting now."""
        self._kept: dict[str, int] = {}
        """By client, the count that it has waited for. Those workers stay until work arrives."""
        self._calls = 0
        self.waiting = 0
        """How many calls wait for a first default worker."""
        self._direct_scatters: deque[float] = deque()
        """When each direct scatter that is under way began."""
        internals.serve(scheduler, SCALE, self._scale)
        internals.serve(scheduler, WAIT, self._wait_for_workers)
        internals.on_restart(scheduler, self._restart_workers)
        internals.serve(scheduler, "scatter", self._scatter)
        internals.serve(scheduler, "replicate", self._replicate)
        internals.serve(scheduler, "ncores_running", self._begin_direct_scatter)
        internals.serve(scheduler, "update_data", self._end_direct_scatter)

    def minimum(self) -> int:
        scaled = (least for least, _ in self._bounds.values())
        return max((*scaled, *self._awaited, *self._kept.values()), default=0)

    def maximum(self) -> int | None:
        """One program cannot limit the others, so there is a maximum only if each has set one."""
        limits = [most for _, most in self._bounds.values() if most is not None]
        if not limits or len(limits) < len(internals.programs(self._scheduler)):
            return None
        # Drop the zero of `scale(0)` while a call waits for workers, or its count becomes a cap.
        return max(*limits, self.minimum()) if any(limits) or not self.minimum() else None

    def are_using_workers(self, now: float) -> bool:
        """Whether data or a call may be on its way to a worker, unknown to the scheduler."""
        while self._direct_scatters and now > self._direct_scatters[0] + _DIRECT_SCATTER_TIMEOUT:
            self._direct_scatters.popleft()
        return bool(self._calls or self._direct_scatters)

    def work_arrived(self) -> None:
        self._kept.clear()
        self._bounds = {client: each for client, each in self._bounds.items() if each[1] != 0}

    def forget(self, client: str) -> None:
        self._bounds.pop(client, None)
        self._kept.pop(client, None)

    @contextlib.asynccontextmanager
    async def using(self, workers: list[str] | None) -> AsyncIterator[list[str]]:
        """Yields `workers`, or else the default workers, waiting for one to start if need be.

        No worker is let go until the block ends.
        """
        # Count the call only after the wait. Workers must be free to leave until then, or a full
        # pool could never make room.
        workers = workers or await self._default_workers()
        self._calls += 1
        try:
            yield workers
        finally:
            self._calls -= 1
            self._wake()

    async def _default_workers(self) -> list[str]:
        self.waiting += 1
        try:
            while not (workers := self._ledger.serving(DEFAULT_LANE)):
                await self._wait_unless_refused()
        finally:
            self.waiting -= 1
        return [worker.address for worker in workers]

    async def _wait_unless_refused(self) -> None:
        await self._next_review()
        if refusal := self._ledger.supply(DEFAULT_LANE).refusal:
            raise BadInput(refusal)

    async def _scale(self, client: str, minimum: int, maximum: int | None) -> None:
        self._check(minimum)
        self._bounds[client] = minimum, maximum
        self._kept.pop(client, None)
        self._wake()

    async def _wait_for_workers(self, client: str, count: int, timeout: float | None) -> None:
        if count > len(self._ledger.lasting()):
            self._check(count)
        await self._until_there_are(count, timeout, client)
        if client in self._scheduler.clients:
            self._kept[client] = count

    def _check(self, count: int) -> None:
        most, own = self._ledger.instructions.max_replicas, self._ledger.instructions.max_default
        if count > (limit := most if own is None else min(most, own)):
            raise BadInput(f"there cannot be {count} workers, since max_replicas is {limit}")

    async def _until_there_are(
        self, count: int, timeout: float | None, client: str | None = None
    ) -> None:
        began = self._clock.now()
        self._awaited.append(count)
        try:
            while (present := len(self._ledger.lasting())) < count:
                if client and client not in self._scheduler.clients:
                    return  # Nobody is waiting any more, so the workers must not be kept.
                if timeout and self._clock.now() > began + timeout:
                    raise WorkerStartTimeoutError(present, count, timeout)
                await self._wait_unless_refused()
        finally:
            self._awaited.remove(count)
            self._wake()

    async def _restart_workers(self, timeout: float, wait_for_workers: bool, **_: Any) -> None:
        """Has the controller replace the workers. It would treat their own exit as a failure."""
        ledger, deadline = self._ledger, self._clock.now() + timeout
        ledger.restarting |= {str(worker.name) for worker in self._scheduler.workers.values()}
        while ledger.restarting:
            if self._clock.now() > deadline:
                raise TimeoutError(f"the workers have not stopped within {duration(timeout)}")
            await self._next_review()
        if wait_for_workers:
            # Dask would wait for as many as there were, but without work none come back.
            await self._until_there_are(self.minimum(), timeout)

    async def _scatter(self, workers: list[str] | None = None, **arguments: Any) -> list[Key]:
        """Scatters to default workers. Dask would use any profile, and fail in an empty pool."""
        async with self.using(workers) as targets:
            return await self._scheduler.scatter(workers=targets, **arguments)

    async def _replicate(self, **arguments: Any) -> None:
        """A direct scatter with `broadcast` ends here. Dask fails if all workers are retiring."""
        async with self.using([worker.address for worker in self._scheduler.running]):
            await self._scheduler.replicate(**arguments)

    async def _begin_direct_scatter(self, workers: list[str] | None = None) -> dict[str, int]:
        """A client asks this only to choose the workers to which it sends data itself."""
        async with self.using(workers) as targets:
            if threads := self._scheduler.get_ncores_running(targets):
                self._direct_scatters.append(self._clock.now())
            return threads

    async def _end_direct_scatter(self, **arguments: Any) -> None:
        if self._direct_scatters:
            self._direct_scatters.popleft()
        self._scheduler.update_data(**arguments)
        self._wake()
