"""The route that says what has been spent."""

from typing import Annotated

from pydantic import Field

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.routes import Call, Input, Routes
from ebbtide.control.controller import Controller
from ebbtide.control.cost.report import Breakdown, CostReport, report
from ebbtide.model.units import Name

routes = Routes[Controller]()


class CostQuery(Input):
    since: Annotated[float, Field(ge=0, le=2**36)] = 0
    """The figures start at this time. By default they cover all time."""
    by: Breakdown = "pool"
    """What each row stands for. The default is a pool."""
    pool: Name | None = None
    """Counts only this pool, which may have been removed."""


@routes.add("GET", "/v1/cost", needs=Permission.READ, touches=Owner.POOLS)
async def get_cost(controller: Controller, call: Call[CostQuery]) -> CostReport:
    """Workers' time and its cost, beside those of fixed pools with the same peaks."""
    query = call.input
    return await report(controller, call.scope, query.since, query.by, query.pool)
