"""A pool that has a count to serve, and no pods that Ebbtide knows of."""

from ebbtide.model.backend import BackendSettings, FleetView, Orders, Records, Traits
from ebbtide.model.template import Template

_UNSEEN = "its pods are not known, so they can have no holds; name them with 'workload'"


class DetachedFleet:
    """Remembers the count, so that a restart does not cut `downscale_delay` short."""

    traits = Traits(externally_owned=True)

    def __init__(self, records: Records, key: str, last: int) -> None:
        self._records = records
        self._key = key
        self._count = last

    def configure(self, settings: BackendSettings, template: Template) -> None:
        """Does nothing, since this fleet starts no pods."""

    def observe(self) -> FleetView:
        return FleetView((), None, requested=self._count, warnings=[_UNSEEN])

    async def apply(self, orders: Orders) -> None:
        if orders.size != self._count:
            await self._records.save({self._key: orders.size})
            self._count = orders.size

    async def release(self) -> None:
        await self._records.delete([self._key])
