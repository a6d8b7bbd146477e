"""The route of events. It is not in the table, since others than the administrator may use it."""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from ebbtide.control.controller import Controller
from ebbtide.control.status import Reply
from ebbtide.model.errors import NotReady
from ebbtide.server import bodies, payloads, replies
from ebbtide.server.senders import Sender

PATH = "/v1/events/{name}"

Answer = Callable[[Controller, web.Request, Sender], Awaitable[web.Response]]


class Pushed(Reply):
    name: str
    value: float
    duplicates: int
    """How many of the request's events had been counted before."""


async def receive(controller: Controller, request: web.Request, sender: Sender) -> web.Response:
    """Sets the reading of the event rules with this name, or adds to it."""
    name = request.match_info["name"]
    changes = await bodies.off_loop_if_large(
        len(sender.body), partial(payloads.changes, sender, request.headers)
    )
    if sender.rules and not controller.events.is_heard(name):
        raise NotReady("the event's rule is not open yet, since its credentials cannot be read")
    receipt = payloads.receipt(sender.signed) if sender.signed else None
    value, duplicates = await controller.events.deliver(name, changes, receipt)
    return replies.success(Pushed(name=name, value=value, duplicates=duplicates))


async def consent(controller: Controller, request: web.Request, sender: Sender) -> web.Response:
    """The handshake by which a sender of CloudEvents asks whether it is welcome."""
    if not sender.rules:
        await controller.events.deliver(request.match_info["name"], [])  # It may be unknown.
    welcome = {"WebHook-Allowed-Origin": "*", "WebHook-Allowed-Rate": "*"}
    return web.Response(headers={"Allow": "OPTIONS, POST", **welcome})
