"""The routes by which programs, workers and the scheduler join a dask pool."""

from typing import TYPE_CHECKING, Any, cast

from ebbtide.control.pool import Pool
from ebbtide.control.status import Reply
from ebbtide.kinds.dask.messages import Admission, Applicant, Instructions, Known, Report
from ebbtide.kinds.dask.settings import SCHEDULER_GROUP, DaskSettings
from ebbtide.model.errors import BadInput
from ebbtide.server.routes.table import Call, route

if TYPE_CHECKING:  # It needs the extra.
    from ebbtide.kinds.dask.kind import Dask


@route("POST", "/v1/pools/{pool}/dask")
async def connect_to_dask(call: Call[Applicant]) -> Admission:
    """The scheduler's address, and a certificate with which a program can run any code there."""
    call.refuse_in_a_dry_run()
    return await _kind(call.pool).admit(call.input.public_key, "program")


@route("POST", "/v1/dask/admission", for_workers=True)
async def admit_to_dask(call: Call[Applicant]) -> Admission:
    """Internal: a worker or scheduler gets its certificate."""
    is_scheduler = call.worker.group.name == SCHEDULER_GROUP
    return await _own(call).admit(
        call.input.public_key, call.worker.name, is_scheduler=is_scheduler
    )


@route("POST", "/v1/dask/instructions", for_workers=True)
async def instruct_dask(call: Call[Known]) -> Instructions:
    """Internal: a scheduler waits for news of its workers."""
    return await _scheduled(call).instructions(call.input.version)


@route("POST", "/v1/dask/report", for_workers=True)
async def hear_dask(call: Call[Report]) -> Reply:
    """Internal: a scheduler reports its demand and its holds."""
    _scheduled(call).hear(call.input)
    return Reply()


def _kind(pool: Pool) -> "Dask":
    if not isinstance(pool.spec.settings, DaskSettings):
        raise BadInput(f"pool {pool.spec.name} is not of kind dask")
    return cast("Dask", pool.kind)


def _own(call: Call[Any]) -> "Dask":
    call.controller.group_of(call.worker).find(call.worker)
    return _kind(call.controller.pool(call.worker.group.pool))


def _scheduled(call: Call[Any]) -> "Dask":
    if call.worker.group.name != SCHEDULER_GROUP:
        raise BadInput("only the scheduler of a dask pool may ask this")
    return _own(call)
