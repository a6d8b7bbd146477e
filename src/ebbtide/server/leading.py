"""A leader's health checks, and how its API refuses requests once its term has ended."""

from aiohttp import web
from aiohttp.typedefs import Handler

from ebbtide.api.callers import Caller, Owner, Permission
from ebbtide.api.routes import Routes
from ebbtide.control.controller import Controller
from ebbtide.model.leadership import Deposed, Term
from ebbtide.server import replies

routes = Routes[Controller]()


def not_attempted(cause: str) -> web.Response:
    """Any request may be repeated after this, on a new connection that may lead elsewhere."""
    error = f"no controller leads at present: {cause}"
    return replies.closing(replies.failure(503, error, attempted=False))


def in_doubt(cause: str) -> web.Response:
    error = f"the leader was lost, and the request may have counted: {cause}"
    return replies.closing(replies.failure(502, error))


@routes.add_raw("GET", "/healthz", needs=Permission.PUBLIC, touches=Owner.CONTROLLER)
async def _alive(controller: Controller, request: web.Request, caller: Caller) -> web.Response:
    return await replies.healthy(request)


@routes.add_raw("GET", "/readyz", needs=Permission.PUBLIC, touches=Owner.CONTROLLER)
async def _ready(controller: Controller, request: web.Request, caller: Caller) -> web.Response:
    # The route is open to anyone, so it does not quote the store's error.
    term = controller.term
    if controller.context.store.database.failure is not None or (term and term.has_lapsed):
        return replies.failure(503, "the store takes no writes; 'ebbtide status' says why")
    return await replies.healthy(request)


def guard(application: web.Application, term: Term | None) -> None:
    """A controller that wakes from a pause must not answer from what it remembers."""

    @web.middleware
    async def while_leading(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not term or request.path == "/healthz":
            return await handler(request)
        if term.is_over:
            return not_attempted("this one has just stepped down")
        response = await handler(request)
        return in_doubt(str(Deposed())) if term.is_over and response.status == 503 else response

    application.middlewares.insert(0, while_leading)
