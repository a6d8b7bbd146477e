"""What the dask kind adds to the controller: routes for programs, workers and the scheduler."""

from typing import TYPE_CHECKING, Any

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.plugin import KindPlugin, PluginContext
from ebbtide.api.routes import Call, Reply, Routes
from ebbtide.kinds.dask.messages import (
    Admission,
    Applicant,
    Known,
    SchedulerInstructions,
    SchedulerReport,
)
from ebbtide.kinds.dask.settings import SCHEDULER_GROUP
from ebbtide.kinds.engines.plugin import EnginePlugin, pool_of_caller, token_key
from ebbtide.model.errors import BadInput
from ebbtide.model.kind import KindContext

if TYPE_CHECKING:  # The kind's module imports Dask, which may not be installed.
    from ebbtide.kinds.dask.kind import Dask

_Context = PluginContext["Dask"]
_routes = Routes[_Context]()


@_routes.add(
    "POST", "/v1/pools/{pool}/dask", needs=Permission.SUBMIT, touches=Owner.POOL, needs_store=True
)
async def connect_to_dask(context: _Context, call: Call[Applicant]) -> Admission:
    """The scheduler's address, and a certificate with which a program can run any code there."""
    return await context.pool(call.path["pool"]).admit_program(
        call.input.public_key, token_key(call)
    )


@_routes.add("POST", "/v1/dask/admission", needs=Permission.WORK, touches=Owner.CALLER)
async def admit_to_dask(context: _Context, call: Call[Applicant]) -> Admission:
    """Internal: a worker or scheduler gets its certificate."""
    is_scheduler = call.worker.group.name == SCHEDULER_GROUP
    return await pool_of_caller(context, call).admit(
        call.input.public_key, call.worker.name, is_scheduler=is_scheduler
    )


@_routes.add("POST", "/v1/dask/instructions", needs=Permission.WORK, touches=Owner.CALLER)
async def instruct_dask(context: _Context, call: Call[Known]) -> SchedulerInstructions:
    """Internal: a scheduler waits for new instructions about its workers."""
    return await _pool_of_scheduler(context, call).instructions(call.input.version)


@_routes.add("POST", "/v1/dask/report", needs=Permission.WORK, touches=Owner.CALLER)
async def report_dask(context: _Context, call: Call[SchedulerReport]) -> Reply:
    """Internal: a scheduler reports its demand and its holds."""
    _pool_of_scheduler(context, call).on_report(call.input)
    return Reply()


def _pool_of_scheduler(context: _Context, call: Call[Any]) -> "Dask":
    if call.worker.group.name != SCHEDULER_GROUP:
        raise BadInput("only the scheduler of a dask pool may ask this")
    return pool_of_caller(context, call)


class DaskPlugin(EnginePlugin["Dask"]):
    routes = Routes[KindPlugin["Dask"]]().include(_routes, lambda plugin: plugin.context)

    def open(self, context: KindContext) -> "Dask":
        from ebbtide.kinds.dask.kind import Dask  # Only a pool of this kind needs the extra.

        return Dask(context)
