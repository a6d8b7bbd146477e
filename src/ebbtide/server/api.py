"""Serving the routes: who is calling, what they sent, and what went wrong."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from ebbtide.control.controller import Controller
from ebbtide.model.errors import BadInput, Draining, EbbtideError, NotFound, NotReady
from ebbtide.model.secrets import Redactor
from ebbtide.model.webhooks import same
from ebbtide.model.worker import WorkerId
from ebbtide.server import bodies, connections, events, metrics, openapi, proxies, replies, senders
from ebbtide.server.coalescing import Coalesced
from ebbtide.server.page import files
from ebbtide.server.page.charts import Charts
from ebbtide.server.page.sign_in import SignIn
from ebbtide.server.routes import ROUTES, Call, Route

log = logging.getLogger(__name__)

_ONLY_ITS_OWN = "a worker's token is good only for its own holds, jobs and assignment"
_STATUS = {NotFound: 404, BadInput: 400, Draining: 409, NotReady: 503, EbbtideError: 500}


class Api:
    def __init__(self, controller: Controller, token: str, proxy_token: str | None = None) -> None:
        self.started = asyncio.Event()
        """Requests wait for this, so that none sees the pools before they are adopted."""
        self.sign_in = SignIn(controller.context, token)
        controller.context.shared.provide(self.sign_in)
        controller.context.shared.provide(Charts(controller))
        self._controller = controller
        self._token = token
        self._proxy_token = proxy_token
        self._document: bytes | None = None
        self._description = Coalesced(self._describe)
        self._scrape = Coalesced(self._measure)

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            await self.started.wait()
            return await self._guard(request, handler)

        application = connections.application()
        application.middlewares.append(guard)
        files.add_to(application.router)
        application.router.add_get("/healthz", replies.healthy)
        application.router.add_get("/metrics", self._metrics)
        application.router.add_get("/openapi.json", self._openapi)
        for path, handler in (
            ("/v1/proxies", proxies.list_services),
            ("/v1/proxies/{pool}/{name}", proxies.connect),
        ):
            application.router.add_get(path, partial(self._serve_proxy, handler))
        for method, answer in (("POST", events.receive), ("OPTIONS", events.consent)):
            application.router.add_route(method, events.PATH, partial(self._serve_event, answer))
        for route in ROUTES:
            # aiohttp's own pattern refuses braces, which a hold's name may have.
            path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path)
            application.router.add_route(route.method, path, partial(self._serve, route))
        return application

    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.match_info.http_exception and request.path.startswith("/v1"):
                await self._caller(request)
            return await handler(request)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            return replies.failure(error.status, "there is no such route; /openapi.json lists them")
        except web.HTTPException as error:
            return replies.failure(error.status, error.text or error.reason)
        except (web.RequestPayloadError, ConnectionError):
            return replies.broken_body()
        except EbbtideError as error:
            status = next(status for kind, status in _STATUS.items() if isinstance(error, kind))
            # A refusal quotes the request and names, which a secret from elsewhere must not alter.
            redact = Redactor() if isinstance(error, BadInput) else self._controller.context.redact
            return replies.failure(status, redact(str(error)))
        except Exception:
            log.exception("cannot answer a %s request", request.method)
            return replies.failure(500, "the controller met a bug; its log has the details")

    async def _caller(self, request: web.Request, route: Route | None = None) -> WorkerId | None:
        caller = await self._identify(request, route)
        connections.trust(request)
        return caller

    async def _require_administrator(self, request: web.Request) -> None:
        if await self._caller(request):
            raise web.HTTPForbidden(text=_ONLY_ITS_OWN)

    async def _identify(self, request: web.Request, route: Route | None) -> WorkerId | None:
        if not (token := connections.bearer_token(request)):
            raise web.HTTPUnauthorized(text="send the header 'Authorization: Bearer TOKEN'")
        if same(token, self._token):
            return None
        if route and await self.sign_in.admits(token, route.method, route.path):
            return None
        if worker := await self._controller.identify(token):
            return worker
        raise web.HTTPUnauthorized(text="this controller does not know the token")

    async def _serve(self, route: Route, request: web.Request) -> web.Response:
        caller = await self._caller(request, route)
        if route.for_workers and not caller:
            raise web.HTTPForbidden(text="this route needs a worker's own token")
        if caller and not route.for_workers:
            raise web.HTTPForbidden(text=_ONLY_ITS_OWN)

        def is_connected() -> bool:
            return request.transport is not None and not request.transport.is_closing()

        given = await _input(route, request)
        call = Call(self._controller, request.match_info, given, caller, is_connected)
        return replies.success(await route.handler(call))

    async def _serve_event(self, answer: events.Answer, request: web.Request) -> web.Response:
        require_administrator = partial(self._require_administrator, request)
        sender = await senders.admit(self._controller, request, require_administrator)
        connections.trust(request)
        return await answer(self._controller, request, sender)

    async def _serve_proxy(
        self,
        handler: Callable[[Controller, web.Request], Awaitable[web.StreamResponse]],
        request: web.Request,
    ) -> web.StreamResponse:
        # A proxy faces the world, so it can be given a token that is good for nothing else.
        if not (self._proxy_token and same(connections.bearer_token(request), self._proxy_token)):
            await self._require_administrator(request)
        connections.trust(request)
        return await handler(self._controller, request)

    async def _metrics(self, request: web.Request) -> web.Response:
        body = await self._scrape.result()
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _measure(self) -> bytes:
        # Gathered here, where no pool changes while it is looked at. Formatting is the slow part.
        return await asyncio.to_thread(metrics.render, await metrics.gather(self._controller))

    async def _openapi(self, request: web.Request) -> web.Response:
        self._document = self._document or await self._description.result()
        return web.json_response(body=self._document)

    async def _describe(self) -> bytes:
        return await asyncio.to_thread(lambda: json.dumps(openapi.document()).encode())


async def _input(route: Route, request: web.Request) -> BaseModel:
    if not route.has_body:
        with bodies.checking(route.input):
            return route.input.model_validate(dict(request.query))
    body = await bodies.read(request, route.max_body)
    return await bodies.off_loop_if_large(len(body), partial(bodies.parse, route.input, body))
