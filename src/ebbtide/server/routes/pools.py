"""The routes for pools and holds."""

from typing import Annotated, Any

from pydantic import Field, StrictBool

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.control import status
from ebbtide.control.controller import Controller
from ebbtide.control.status import Explanation, Overview, PoolStatus
from ebbtide.model.errors import BadInput
from ebbtide.model.units import MAX_COUNT
from ebbtide.model.worker import WorkerId

routes = Routes[Controller]()

MAX_HOLD_NAME = 200


@routes.add("GET", "/v1/pools", needs=Permission.READ, touches=Owner.POOLS)
async def list_pools(controller: Controller, call: Call[Input]) -> Overview:
    """All the pools that the caller may see."""
    return await status.overview(controller, call.scope)


@routes.add("GET", "/v1/pools/{pool}", needs=Permission.READ, touches=Owner.POOL)
async def get_pool(controller: Controller, call: Call[Input]) -> PoolStatus:
    """One pool."""
    return status.pool_status(controller, controller.pool(call.path["pool"]))


@routes.add("GET", "/v1/pools/{pool}/explain", needs=Permission.READ, touches=Owner.POOL)
async def explain_pool(controller: Controller, call: Call[Input]) -> Explanation:
    """Why the pool has this many workers, and what it is waiting for."""
    return await status.explanation(controller, controller.pool(call.path["pool"]), call.scope)


class Pause(Input):
    replicas: Annotated[int, Field(strict=True, ge=0, le=MAX_COUNT)] | None = None
    """The pool keeps this many workers. The default is its present count."""


@routes.add("POST", "/v1/pools/{pool}/pause", needs=Permission.OPERATE, touches=Owner.POOL)
async def pause_pool(controller: Controller, call: Call[Pause]) -> PoolStatus:
    """Fixes the pool's count until it is resumed."""
    pool = controller.pool(call.path["pool"])
    await pool.pause(call.input.replicas)
    return status.pool_status(controller, pool)


@routes.add("POST", "/v1/pools/{pool}/resume", needs=Permission.OPERATE, touches=Owner.POOL)
async def resume_pool(controller: Controller, call: Call[Input]) -> PoolStatus:
    """Lets the rules decide again."""
    pool = controller.pool(call.path["pool"])
    await pool.resume()
    return status.pool_status(controller, pool)


@routes.add("POST", "/v1/pools/{pool}/rollback", needs=Permission.MANAGE, touches=Owner.POOL)
async def roll_back_pool(controller: Controller, call: Call[Input]) -> PoolStatus:
    """Goes back to the last good version, until the pool's settings next change."""
    pool = controller.pool(call.path["pool"])
    await controller.pool_set.roll_back(pool)
    return status.pool_status(controller, pool)


@routes.add(
    "POST", "/v1/pools/{pool}/forget", needs=Permission.ADMINISTER, touches=Owner.CONTROLLER
)
async def forget_pool(controller: Controller, call: Call[Input]) -> Reply:
    """Deletes what is kept of a pool that has been removed."""
    await controller.pool_set.forget(call.path["pool"])
    return Reply()


class Drain(Input):
    force: StrictBool = False
    """Disregard the worker's holds."""


@routes.add(
    "POST", "/v1/pools/{pool}/workers/{worker}/drain", needs=Permission.MANAGE, touches=Owner.POOL
)
async def drain_worker(controller: Controller, call: Call[Drain]) -> PoolStatus:
    """Stops one worker once its holds are gone. It is replaced if it is still needed."""
    pool = controller.pool(call.path["pool"])
    await pool.drain(call.path["worker"], force=call.input.force)
    return status.pool_status(controller, pool)


class Tail(Input):
    lines: Annotated[int, Field(ge=0, le=MAX_COUNT)] = 100
    """The reply has at most this many lines, and at most 1 MiB."""
    cursor: Annotated[str, Field(max_length=100)] | None = None
    """The `cursor` of an earlier reply, to get what was written since."""


class Log(Reply):
    text: str
    """The lines of output."""
    cursor: str
    """Pass this as `cursor` to get what is written next."""


@routes.add(
    "GET", "/v1/pools/{pool}/workers/{worker}/logs", needs=Permission.READ, touches=Owner.POOL
)
async def get_logs(controller: Controller, call: Call[Tail]) -> Log:
    """The last lines of a worker's output."""
    pool = controller.pool(call.path["pool"])
    chunk = await pool.logs(call.path["worker"], call.input.lines, call.input.cursor)
    return Log(text=chunk.text, cursor=chunk.cursor)


class Drop(Input):
    holder: Annotated[str, Field(pattern=r"^[\w.:-]{0,64}$")] = ""
    """Distinguishes holds that have the same name. Use each value for one hold, and never again."""


class Take(Drop):
    pid: Annotated[int, Field(strict=True, gt=0, lt=2**31)] | None = None
    """The hold is dropped when this process dies, if the controller can see the process."""
    pid_namespace: Annotated[str, Field(max_length=64)] | None = None
    """The target of /proc/self/ns/pid. Without it, the process must be in the worker's session."""
    running: StrictBool = False
    """The work has already been taken, as in a framework's task. Such a hold is never refused."""


@routes.add("PUT", "/v1/holds/{name}", needs=Permission.WORK, touches=Owner.CALLER)
async def take_hold(controller: Controller, call: Call[Take]) -> Reply:
    """Takes a hold. Answers 409 once the worker is draining."""
    caller, name = _hold(call)
    take = call.input
    await controller.take_hold(
        caller, name, take.holder, take.pid, running=take.running, pid_namespace=take.pid_namespace
    )
    return Reply()


class Dropped(Reply):
    draining: bool
    """The worker is being stopped, so it must take no more work unless it is granted a hold."""


@routes.add("DELETE", "/v1/holds/{name}", needs=Permission.WORK, touches=Owner.CALLER)
async def drop_hold(controller: Controller, call: Call[Drop]) -> Dropped:
    """Drops a hold. Succeeds if there is none."""
    caller, name = _hold(call)
    return Dropped(draining=await controller.drop_hold(caller, name, call.input.holder))


def _hold(call: Call[Any]) -> tuple[WorkerId, str]:
    name = call.path["name"]
    if len(name) > MAX_HOLD_NAME or not name.isprintable():
        raise BadInput(f"a hold's name must be 1 to {MAX_HOLD_NAME} printable characters")
    return call.worker, name
