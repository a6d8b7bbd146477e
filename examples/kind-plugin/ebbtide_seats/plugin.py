import math
from importlib.resources import files

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.metrics import gauge
from ebbtide.api.plugin import KindPlugin
from ebbtide.api.routes import Call, Input, Routes
from ebbtide.kinds.workers import Workers
from ebbtide.model.decision import Demand
from ebbtide.model.units import Count
from ebbtide.model.worker import DEFAULT_GROUP


class Seats(Workers):
    """Owns one pool's booking, which is stored so that it outlasts a restart."""

    def __init__(self, context):
        super().__init__()
        self.context = context
        self.booked = None

    async def configure(self, spec):
        await super().configure(spec)
        self.per_worker = spec.settings.seats_per_worker
        if self.booked is None:
            self.booked = (await self.context.records.load()).get("booked", 0)

    def demand(self, group, now):
        workers = math.ceil(self.booked / self.per_worker)
        return Demand("seats", workers, f"{self.booked} seats are booked")

    async def book(self, seats):
        await self.context.records.save({"booked": seats})
        self.booked = seats
        self.context.changed(DEFAULT_GROUP)


class Booking(Input):
    seats: Count


class SeatsPlugin(KindPlugin[Seats]):
    routes = Routes()
    page_module = files(__package__) / "page.js"

    def open(self, context):
        return Seats(context)

    @routes.add(
        "PUT",
        "/v1/pools/{pool}/seats",
        needs=Permission.MANAGE,
        touches=Owner.POOL,
        needs_store=True,
    )
    async def book_seats(self, call: Call[Booking]) -> Booking:
        """Sets how many seats are booked."""
        await self.context.pool(call.path["pool"]).book(call.input.seats)
        return call.input

    def metrics(self):
        total = gauge("booked_seats", "The seats that are booked in all pools.")
        pools = map(self.context.pool, self.context.pool_names())
        total.add_metric([], sum(pool.booked for pool in pools))
        return [total]

    def page_data(self, kind):
        return {"booked": kind.booked}
