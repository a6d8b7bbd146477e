"""Who may push an event: the administrator, or whoever has a credential of one of its rules."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from aiohttp import web

from ebbtide.control.controller import Controller
from ebbtide.model import webhooks
from ebbtide.model.credentials import Reference
from ebbtide.model.errors import EbbtideError, NotReady
from ebbtide.server import bodies, connections
from ebbtide.server.routes.table import MAX_BODY
from ebbtide.signals.event import EventRule, checked_secrets


class Sender(NamedTuple):
    rules: Sequence[EventRule]
    """Those whose credential it has."""
    body: bytes
    signed: str | None = None
    """The identity of a signed delivery."""


async def admit(
    controller: Controller,
    request: web.Request,
    require_administrator: Callable[[], Awaitable[None]],
) -> Sender:
    """A refusal is the same whether or not the event exists."""
    named = controller.rules_named(request.match_info["name"])
    rules = [rule for rule in named if isinstance(rule, EventRule)]
    check = _Check(controller, request, rules)
    if sender := await check.sender():
        return sender
    try:
        await require_administrator()
    except web.HTTPUnauthorized:
        # A Secret may have changed since it was last fetched.
        if sender := await check.sender(suspect=True):
            return sender
        if check.is_in_doubt:
            raise NotReady("the event's credentials cannot be read at the moment") from None
        if webhooks.is_signed(request.headers):
            raise web.HTTPUnauthorized(text="the signature is not valid for this event") from None
        if "access_token" in request.query:
            raise web.HTTPUnauthorized(text="access_token is not this event's token") from None
        raise
    return Sender(rules, await check.body())


class _Check:
    """Of one request, against the credentials of the event's rules."""

    def __init__(
        self, controller: Controller, request: web.Request, rules: Sequence[EventRule]
    ) -> None:
        self.is_in_doubt = False
        """A credential could not be read. The rule's reading says why, to those who may know."""
        self._context = controller.context
        self._request = request
        self._rules = rules
        self._body: bytes | None = None

    async def sender(self, *, suspect: bool = False) -> Sender | None:
        request, self.is_in_doubt = self._request, False
        token = connections.bearer_token(request) or request.query.get("access_token", "")
        # A signature first: with it, a replay is known as one even if it also has the token.
        if webhooks.is_signed(request.headers):
            body = await self.body()
            for rule in self._rules:
                secrets = await self._secrets(rule.signing_secret, suspect)
                now = self._context.clock.wall()
                verify = partial(webhooks.verify, secrets, request.headers, body, now)
                if secrets and (identity := await bodies.off_loop_if_large(len(body), verify)):
                    return Sender([rule], body, identity)
        for rule in self._rules if token else ():
            if any(webhooks.same(token, each) for each in await self._secrets(rule.token, suspect)):
                connections.trust(request)
                return Sender([rule], await self.body())
        return None

    async def body(self) -> bytes:
        if self._body is None:
            self._body = await bodies.read(self._request, MAX_BODY)
        return self._body

    async def _secrets(self, credential: str | None, suspect: bool) -> list[str]:
        try:
            if isinstance(credential, Reference):
                credential = await self._context.vault.text(credential.whereabouts, suspect=suspect)
            return checked_secrets(credential) if credential else []
        except (EbbtideError, ValueError):
            self.is_in_doubt = True
            return []
