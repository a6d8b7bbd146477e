"""Serving the routes: who is calling, what they sent, and what went wrong."""

import asyncio
import json
import logging
import re
from functools import partial
from operator import methodcaller
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from ebbtide.api.callers import Caller, Owner, Permission
from ebbtide.api.metrics import CONTENT_TYPE, render
from ebbtide.api.plugin import KindPlugin, installed_plugins
from ebbtide.api.routes import Call, JsonRoute, Route, Routes, checking
from ebbtide.control.controller import Controller
from ebbtide.model.errors import BadInput, Draining, EbbtideError, NotFound, NotReady
from ebbtide.model.team import Scope
from ebbtide.server import audit, bodies, connections, events, leading, metrics, openapi, replies
from ebbtide.server.access import Access
from ebbtide.server.page import files
from ebbtide.server.page.charts import Charts
from ebbtide.server.page.dashboards import Dashboards
from ebbtide.server.page.replays import Replays
from ebbtide.server.page.sign_in import SignIn
from ebbtide.server.routes import (
    cost,
    history,
    launchers,
    page_overview,
    page_pool,
    page_replay,
    pools,
)
from ebbtide.server.tokens import Tokens
from ebbtide.support.coalescing import Coalesced
from ebbtide.support.secrets import Redactor

log = logging.getLogger(__name__)

_STATUS = {NotFound: 404, BadInput: 400, Draining: 409, NotReady: 503, EbbtideError: 500}
_routes = Routes["ApiServer"]()


def table() -> Routes["ApiServer"]:
    """Every route: the server's own, and then those of the installed kinds."""
    routes = Routes["ApiServer"]().include(_routes, lambda api: api)
    for of_controller in (
        leading.routes,
        events.routes,
        pools.routes,
        history.routes,
        cost.routes,
        launchers.routes,
    ):
        routes.include(of_controller, lambda api: api.controller)
    for of_charts in (page_overview.routes, page_pool.routes):
        routes.include(of_charts, lambda api: api.charts)
    routes.include(
        page_replay.routes, lambda api: page_replay.Replaying(api.controller, api.replays)
    )
    routes.include(SignIn.routes, lambda api: api.sign_in)
    routes.include(Dashboards.routes, lambda api: api.dashboards)
    routes.include(Tokens.routes, lambda api: api.tokens)
    routes.include(files.routes, lambda api: api.files)
    for plugin, kind in {plugin: kind for kind, plugin in installed_plugins().items()}.items():
        routes.include(plugin.routes, methodcaller("plugin", kind))
    return routes


class ApiServer:
    """Serves the table of routes. Owns the tokens, and all that the page keeps."""

    def __init__(self, controller: Controller, token: str, proxy_token: str | None = None) -> None:
        self.started = asyncio.Event()
        """Requests wait for this, so that none sees the pools before they are adopted."""
        self.sign_in = SignIn(controller.context, token)
        self.charts = Charts(controller)
        self.replays = Replays(controller.context.clock)
        self.controller = controller
        self.tokens = Tokens(controller)
        self._access = Access(controller, self.sign_in, self.tokens, token, proxy_token)
        self.dashboards = Dashboards(controller, self._access)
        self._document: bytes | None = None
        self._description = Coalesced[bytes]()
        self._scrapes: dict[Scope, Coalesced[bytes]] = {}
        plugins = controller.kinds.plugins
        modules = {kind: each.page_module for kind, each in plugins.items() if each.page_module}
        self.files = files.Files(modules)
        self._table = table()

    def plugin(self, kind: str) -> KindPlugin[Any]:
        return self.controller.kinds.plugins[kind]

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            await self.started.wait()
            return await self._guard(request, handler)

        application = connections.application()
        application.middlewares.append(guard)
        application.on_shutdown.append(self.dashboards.close)
        for route in self._table:
            # aiohttp's own pattern refuses braces, which a hold's name may have.
            path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path)
            # The parameter `rest` matches slashes too.
            path = path.replace("{rest:[^/]+}", "{rest:.*}")
            has_head = route.method == "GET" and not isinstance(route, JsonRoute)
            for method in (route.method, "HEAD") if has_head else (route.method,):
                application.router.add_route(method, path, partial(self._serve, route))
        return application

    async def close(self) -> None:
        await self.replays.close()
        await self.charts.close()
        await self._access.close()

    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.match_info.http_exception and request.path.startswith("/v1"):
                await self._access.authenticate(request, Permission.READ)
            return await handler(request)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            return replies.failure(error.status, "there is no such route; /openapi.json lists them")
        except web.HTTPException as error:
            failure = replies.failure(error.status, error.text or error.reason)
            if "Retry-After" in error.headers:
                failure.headers["Retry-After"] = error.headers["Retry-After"]
            return failure
        except (web.RequestPayloadError, ConnectionError):
            return replies.broken_body()
        except EbbtideError as error:
            status = next(status for kind, status in _STATUS.items() if isinstance(error, kind))
            # Do not redact a refusal. It quotes only the request and names, and an unrelated secret
            # that happened to match would garble them.
            redact = Redactor() if isinstance(error, BadInput) else self.controller.context.redact
            return replies.failure(status, redact(str(error)))
        except Exception:
            log.exception("cannot answer a %s request", request.method)
            return replies.failure(500, "internal error; see the controller's log")

    async def _serve(self, route: Route, request: web.Request) -> web.StreamResponse:
        return await self._access.serve(request, route, partial(self._handle, route, request))

    async def _handle(
        self, route: Route, request: web.Request, caller: Caller
    ) -> web.StreamResponse:
        def is_connected() -> bool:
            return request.transport is not None and not request.transport.is_closing()

        async with self._access.until_revoked(caller):
            if not isinstance(route, JsonRoute):
                self._access.check_pool(caller, route, request)
                response: web.StreamResponse = await route.handler(self, request, caller)
                return response
            call = Call(caller, request.match_info, await _input(route, request), is_connected)
            if route.needs_store and self.controller.context.dry_run:
                raise NotReady("this controller is on a dry run, and stores nothing")
            self._access.check_pool(caller, route, request)
            if route.method == "GET":
                return replies.success(await route.handler(self, call))
        # A change that has begun is not cancelled, or memory could differ from the store.
        reply = await route.handler(self, call)
        if audit.is_change(route) and self.controller.roster.names:
            audit.record(request, call)
        return replies.success(reply)

    @_routes.add_raw("GET", "/metrics", needs=Permission.PUBLIC, touches=Owner.POOLS)
    async def _metrics(self, request: web.Request, caller: Caller) -> web.Response:
        scrape = self._scrapes.setdefault(caller.scope, Coalesced())
        body = await scrape.result(partial(self._measure, caller.scope))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def _measure(self, scope: Scope) -> bytes:
        # Gather on the loop, so that no pool changes meanwhile. Only the slow formatting is in a
        # thread.
        return await asyncio.to_thread(render, await metrics.gather(self.controller, scope))

    @_routes.add_raw("GET", "/openapi.json", needs=Permission.PUBLIC, touches=Owner.CONTROLLER)
    async def _openapi(self, request: web.Request, caller: Caller) -> web.Response:
        self._document = self._document or await self._description.result(self._describe)
        return web.json_response(body=self._document)

    async def _describe(self) -> bytes:
        return await asyncio.to_thread(lambda: json.dumps(openapi.document(self._table)).encode())


async def _input(route: JsonRoute, request: web.Request) -> BaseModel:
    if not route.has_body:
        with checking(route.input):
            query = {key: value for key, value in request.query.items() if key != "team"}
            return route.input.model_validate(query)
    body = await bodies.read(request, route.max_body)
    return await bodies.off_loop_if_large(len(body), partial(bodies.parse, route.input, body))
