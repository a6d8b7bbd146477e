"""The controller's end of the connections from `ebbtide proxy`. Internal to Ebbtide."""

import asyncio
import contextlib
import re

from aiohttp import WSMsgType, web
from pydantic import ValidationError

from ebbtide.control.controller import Controller
from ebbtide.kinds.service.kind import BUILT_IN, Service
from ebbtide.kinds.service.messages import Assignment, Report
from ebbtide.model.errors import BadInput, NotFound

HEARTBEAT = 4.0


async def list_services(controller: Controller, request: web.Request) -> web.StreamResponse:
    names = [name for name, pool in controller.pools.items() if isinstance(pool.kind, Service)]
    return web.json_response({"pools": names})


async def connect(controller: Controller, request: web.Request) -> web.StreamResponse:
    service, name = controller.pool(request.match_info["pool"]).kind, request.match_info["name"]
    if not isinstance(service, Service):
        raise NotFound("that pool is not a service")
    if not re.fullmatch(r"[\w.-]{1,64}", name) or name == BUILT_IN:
        raise BadInput("that is no name for a proxy")
    socket = web.WebSocketResponse(heartbeat=HEARTBEAT, compress=False, timeout=1)
    await socket.prepare(request)
    outbox: asyncio.Queue[Assignment | None] = asyncio.Queue()

    async def send() -> None:
        with contextlib.suppress(OSError):
            while assignment := await outbox.get():
                await socket.send_str(assignment.model_dump_json(exclude_defaults=True))
            await socket.close()

    def hang_up() -> None:
        outbox.put_nowait(None)

    sender, member, for_good = asyncio.create_task(send()), None, False
    service.closed.append(hang_up)
    try:
        async for message in socket:
            for_good = message.data == "goodbye"
            if for_good or message.type is not WSMsgType.TEXT:
                break
            report = Report.model_validate_json(message.data)
            if member:
                service.hear(member, report)
            else:
                member = service.join(name, outbox.put_nowait, report)
    except ValidationError:
        await socket.close(message=b"that is no report")
    finally:
        sender.cancel()
        service.closed.remove(hang_up)
        if member:
            silently = isinstance(socket.exception(), TimeoutError)
            service.leave(member, for_good=for_good, silently=silently)
    return socket
