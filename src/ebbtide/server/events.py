"""The routes that receive events. They read the body themselves, as it has many formats."""

from functools import partial

from aiohttp import web

from ebbtide.api.callers import Caller, Owner, Permission
from ebbtide.api.routes import Reply, Routes
from ebbtide.control.controller import Controller
from ebbtide.model.errors import NotReady
from ebbtide.server import bodies, payloads, replies
from ebbtide.server.senders import as_sender

PATH = "/v1/events/{name}"

routes = Routes[Controller]()


class Pushed(Reply):
    name: str
    value: float
    """The reading after this request."""
    duplicates: int
    """How many of the request's events had been counted before."""


@routes.add_raw("POST", PATH, needs=Permission.PUSH_EVENT, touches=Owner.TEAM)
async def receive(controller: Controller, request: web.Request, caller: Caller) -> web.Response:
    """Sets the reading of the event rules with this name, or adds to it."""
    sender = await as_sender(controller, request, caller)
    name = request.match_info["name"]
    changes = await bodies.off_loop_if_large(
        len(sender.body), partial(payloads.changes, sender, request.headers)
    )
    if sender.rules and not controller.events.is_heard(caller.scope.key(name)):
        raise NotReady("the event's rule is not open yet, since its credentials cannot be read")
    receipt = payloads.receipt(sender.signed) if sender.signed else None
    value, duplicates = await controller.events.deliver(name, changes, receipt, caller.scope)
    if payloads.wants_no_body(request.headers):
        return web.Response(status=202)
    return replies.success(Pushed(name=name, value=value, duplicates=duplicates))


@routes.add_raw("OPTIONS", PATH, needs=Permission.PUSH_EVENT, touches=Owner.TEAM)
async def consent(controller: Controller, request: web.Request, caller: Caller) -> web.Response:
    """Answers the handshake by which a sender of CloudEvents asks for permission to deliver."""
    sender = await as_sender(controller, request, caller)
    if not sender.rules:
        # Check that the event exists.
        await controller.events.deliver(request.match_info["name"], [], scope=caller.scope)
    welcome = {"WebHook-Allowed-Origin": "*", "WebHook-Allowed-Rate": "*"}
    return web.Response(headers={"Allow": "OPTIONS, POST", **welcome})
