"""A pool that has a count to serve, and no pods that Ebbtide knows of."""

from ebbtide.model.backend import (
    BackendSettings,
    Completed,
    FleetView,
    LogChunk,
    Orders,
    Records,
    Traits,
)
from ebbtide.model.errors import NotFound
from ebbtide.model.settings import Command
from ebbtide.model.template import Template


class DetachedFleet:
    """Remembers the count, so that a restart does not cut `downscale_delay` short."""

    traits = Traits(borrowed=True)

    def __init__(self, records: Records, key: str, last: int) -> None:
        self._records = records
        self._key = key
        self._count = last

    def configure(self, settings: BackendSettings, template: Template) -> None:
        """Nothing is started."""

    def observe(self) -> FleetView:
        return FleetView((), None, requested=self._count)

    async def apply(self, orders: Orders) -> None:
        if orders.size != self._count:
            await self._records.save({self._key: orders.size})
            self._count = orders.size

    def owner(self, hostname: str | None, pid: int) -> None:
        return None

    def is_alive(self, pid: int, namespace: str | None = None) -> None:
        return None

    async def execute(self, worker: str, command: Command, timeout: float) -> Completed:
        raise NotFound(f"there is no pod {worker!r}")

    async def logs(self, worker: str, lines: int, cursor: str | None) -> LogChunk:
        raise NotFound(f"there is no pod {worker!r}")

    async def resume(self) -> None:
        """It sees no other writer of the count, so there is nothing to resume."""

    async def release(self) -> None:
        await self._records.delete([self._key])
