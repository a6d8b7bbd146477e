"""The routes for pools and holds."""

from typing import Annotated, Any

from pydantic import Field, StrictBool

from ebbtide.control import status
from ebbtide.control.status import Explanation, Overview, PoolStatus, Reply
from ebbtide.model.errors import BadInput
from ebbtide.model.units import MAX_COUNT
from ebbtide.model.worker import WorkerId
from ebbtide.server.routes.table import Call, Input, route

MAX_HOLD_NAME = 200


@route("GET", "/v1/pools")
async def list_pools(call: Call[Input]) -> Overview:
    """All pools."""
    return await status.overview(call.controller)


@route("GET", "/v1/pools/{pool}")
async def get_pool(call: Call[Input]) -> PoolStatus:
    """One pool."""
    return status.pool_status(call.controller, call.pool)


@route("GET", "/v1/pools/{pool}/explain")
async def explain_pool(call: Call[Input]) -> Explanation:
    """Why the pool has this many workers, and what it is waiting for."""
    return await status.explanation(call.controller, call.pool)


class Pause(Input):
    replicas: Annotated[int, Field(strict=True, ge=0, le=MAX_COUNT)] | None = None
    """The count to keep. By default the present one."""


@route("POST", "/v1/pools/{pool}/pause")
async def pause_pool(call: Call[Pause]) -> PoolStatus:
    """Fixes the pool's count until it is resumed."""
    await (pool := call.pool).pause(call.input.replicas)
    return status.pool_status(call.controller, pool)


@route("POST", "/v1/pools/{pool}/resume")
async def resume_pool(call: Call[Input]) -> PoolStatus:
    """Lets the rules decide again."""
    await (pool := call.pool).resume()
    return status.pool_status(call.controller, pool)


@route("POST", "/v1/pools/{pool}/forget")
async def forget_pool(call: Call[Input]) -> Reply:
    """Deletes what is kept of a pool that has been removed."""
    await call.controller.pool_set.forget(call.path["pool"])
    return Reply()


class Drain(Input):
    force: StrictBool = False
    """Disregard the worker's holds."""


@route("POST", "/v1/pools/{pool}/workers/{worker}/drain")
async def drain_worker(call: Call[Drain]) -> PoolStatus:
    """Stops one worker once its holds are gone. It is replaced if it is still needed."""
    await (pool := call.pool).drain(call.path["worker"], force=call.input.force)
    return status.pool_status(call.controller, pool)


class Tail(Input):
    lines: Annotated[int, Field(ge=0, le=MAX_COUNT)] = 100
    cursor: Annotated[str, Field(max_length=100)] | None = None
    """From an earlier reply, to get what was written since."""


class Log(Reply):
    text: str
    cursor: str


@route("GET", "/v1/pools/{pool}/workers/{worker}/logs")
async def get_logs(call: Call[Tail]) -> Log:
    """The last lines of a worker's output."""
    chunk = await call.pool.logs(call.path["worker"], call.input.lines, call.input.cursor)
    return Log(text=chunk.text, cursor=chunk.cursor)


class Drop(Input):
    holder: Annotated[str, Field(pattern=r"^[\w.:-]{0,64}$")] = ""
    """Tells apart holds that have one name. Use each value for one hold, and never again."""


class Take(Drop):
    pid: Annotated[int, Field(strict=True, gt=0, lt=2**31)] | None = None
    """The process whose death drops the hold, where the controller can see it."""
    pid_namespace: Annotated[str, Field(max_length=64)] | None = None
    """What /proc/self/ns/pid links to. Without it, the process must be in the worker's session."""
    running: StrictBool = False
    """The work has already been taken, as in a framework's task. Such a hold is never refused."""


@route("PUT", "/v1/holds/{name}", for_workers=True)
async def take_hold(call: Call[Take]) -> Reply:
    """Takes a hold. Answers 409 once the worker is draining."""
    caller, name = _hold(call)
    take = call.input
    await call.controller.take_hold(
        caller, name, take.holder, take.pid, running=take.running, pid_namespace=take.pid_namespace
    )
    return Reply()


@route("DELETE", "/v1/holds/{name}", for_workers=True)
async def drop_hold(call: Call[Drop]) -> Reply:
    """Drops a hold. Succeeds if there is none."""
    caller, name = _hold(call)
    await call.controller.drop_hold(caller, name, call.input.holder)
    return Reply()


def _hold(call: Call[Any]) -> tuple[WorkerId, str]:
    name = call.path["name"]
    if len(name) > MAX_HOLD_NAME or not name.isprintable():
        raise BadInput(f"a hold's name must be 1 to {MAX_HOLD_NAME} printable characters")
    return call.worker, name
