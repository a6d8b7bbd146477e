"""What the service kind adds to the controller: its own proxies, and links to `ebbtide proxy`."""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

from aiohttp import WSMsgType, web
from prometheus_client import Metric
from pydantic import ValidationError

from ebbtide.api.callers import Caller, Owner, Permission
from ebbtide.api.plugin import KindPlugin, PluginContext
from ebbtide.api.routes import Routes
from ebbtide.kinds.service.gateway import Gateway
from ebbtide.kinds.service.kind import Service
from ebbtide.kinds.service.metrics import request_metrics
from ebbtide.kinds.target_wait import goal_for_page
from ebbtide.model.errors import BadInput, NotFound
from ebbtide.model.kind import KindContext
from ebbtide.proxy.messages import ProxyAssignment, ProxyReport

HEARTBEAT = 4.0
_Context = PluginContext[Service]
_routes = Routes[_Context]()


@_routes.add_raw("GET", "/v1/proxies", needs=Permission.PROXY, touches=Owner.CONTROLLER)
async def list_services(context: _Context, request: web.Request, caller: Caller) -> web.Response:
    return web.json_response({"pools": context.pool_names()})


@_routes.add_raw(
    "GET", "/v1/proxies/{pool}/{name}", needs=Permission.PROXY, touches=Owner.CONTROLLER
)
async def connect(context: _Context, request: web.Request, caller: Caller) -> web.StreamResponse:
    try:
        service, name = context.pool(request.match_info["pool"]), request.match_info["name"]
    except BadInput as error:  # To a proxy, a pool of another kind is as good as gone.
        raise NotFound(str(error)) from None
    # A number is refused, since the controller's own proxies are named by their pids.
    if not re.fullmatch(r"[\w.-]{1,64}", name) or name.isdigit():
        raise BadInput("invalid proxy name")
    socket = web.WebSocketResponse(heartbeat=HEARTBEAT, compress=False, timeout=1)
    await socket.prepare(request)
    outbox: asyncio.Queue[ProxyAssignment | None] = asyncio.Queue()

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
            report = ProxyReport.model_validate_json(message.data)
            if member:
                service.on_report(member, report)
            else:
                member = service.join(name, outbox.put_nowait, report)
    except ValidationError:
        await socket.close(message=b"invalid proxy report")
    finally:
        sender.cancel()
        service.closed.remove(hang_up)
        if member:
            silently = isinstance(socket.exception(), TimeoutError)
            service.leave(member, for_good=for_good, silently=silently)
    return socket


class ServicePlugin(KindPlugin[Service]):
    routes = Routes[KindPlugin[Service]]().include(_routes, lambda plugin: plugin.context)
    page_module = files(__package__) / "page.js"
    charted = ("qps", "failed_qps", "refused_qps", "in_flight", "waiting", "longest_wait")

    def __init__(self, context: _Context) -> None:
        super().__init__(context)
        options = context.gateway
        self._gateway = Gateway(options, context.clock, context.exists) if options else None

    def open(self, context: KindContext) -> Service:
        return Service(context, self._gateway)

    async def load(self) -> None:
        if self._gateway:
            await self._gateway.adopt()

    def start(self) -> None:
        if self._gateway:
            self._gateway.start()

    async def close(self) -> None:
        if self._gateway:
            await self._gateway.close()

    def metrics(self) -> Iterable[Metric]:
        pools = self.context.pool_names()
        return request_metrics({name: self.context.pool(name).totals for name in pools})

    def page_data(self, kind: Service) -> Mapping[str, Any]:
        return goal_for_page(kind.goal)
