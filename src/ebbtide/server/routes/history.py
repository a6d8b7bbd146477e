"""The route by which a pool's history is exported."""

from typing import Annotated

from pydantic import Field

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.control.controller import Controller
from ebbtide.model.abilities import Recording
from ebbtide.model.errors import BadInput

routes = Routes[Controller]()


class Since(Input):
    since: Annotated[float, Field(ge=0, le=2**36)] = 0
    """The history starts at this time. To get the next page, pass the reply's `next`."""


class Arrivals(Reply):
    timestamp: int
    """A second in which work arrived, since the epoch."""
    count: int
    """How many requests or jobs arrived in that second."""
    duration: float | None
    """The mean duration of the requests or jobs that have ended. Null if none has."""


class PoolHistory(Reply):
    seconds: list[Arrivals]
    next: int | None
    """Null on the last page."""


@routes.add("GET", "/v1/pools/{pool}/history", needs=Permission.READ, touches=Owner.POOL)
async def get_history(controller: Controller, call: Call[Since]) -> PoolHistory:
    """The requests or jobs that came to the pool, oldest first."""
    pool = controller.pool(call.path["pool"])
    if not isinstance(pool.kind, Recording) or (history := pool.kind.history) is None:
        raise BadInput(
            f"pool {pool.spec.name} is of kind {pool.spec.kind}, and only a service or jobs pool, "
            "or a workers pool with 'target_wait', sees its work arrive; 'ebbtide simulate "
            "--trace' also reads a log of your own, or a Prometheus range query's reply"
        )
    page = await history.read(call.input.since)
    seconds = [
        # An arrival may have been lost in a crash, or have come before the pool did.
        Arrivals(
            timestamp=at,
            count=max(arrived, finished),
            duration=round(work / finished, 6) if finished else None,
        )
        for at, arrived, finished, work in page.seconds
    ]
    return PoolHistory(seconds=seconds, next=page.next)
