"""Recognising a caller who has a credential of one of an event's rules."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from ebbtide.api.callers import Anonymous, Caller, Permission
from ebbtide.api.routes import MAX_BODY
from ebbtide.control.controller import Controller
from ebbtide.model.credentials import Reference
from ebbtide.model.errors import EbbtideError, NotReady
from ebbtide.model.team import NO_TEAM, Scope
from ebbtide.server import bodies, connections
from ebbtide.signals.event import EventRule, checked_secrets
from ebbtide.support import webhooks


@dataclass(frozen=True, slots=True)
class EventSender(Caller):
    permissions = frozenset({Permission.PUSH_EVENT})

    rules: Sequence[EventRule]
    """The rules whose credential the sender has."""
    body: bytes
    """The body is read early, since a signature covers it."""
    signed: str | None = None
    """The identity of a signed delivery."""
    scope: Scope = NO_TEAM


async def identify(
    controller: Controller, request: web.Request, otherwise: Callable[[], Awaitable[Caller]]
) -> Caller:
    """A refusal is the same whether or not the event exists."""
    scope = Scope(request.query.get("team") or None)
    check = _Check(controller, request, _rules(controller, request, scope), scope)
    caller = await check.sender() or await otherwise()
    if not isinstance(caller, Anonymous):
        return caller
    # A Secret may have changed since it was last fetched.
    if sender := await check.sender(suspect=True):
        return sender
    if check.is_in_doubt:
        raise NotReady("the event's credentials cannot be read at the moment")
    if webhooks.is_signed(request.headers):
        return Anonymous("the signature is not valid for this event")
    if "access_token" in request.query:
        return Anonymous("access_token is not this event's token")
    return caller


async def as_sender(controller: Controller, request: web.Request, caller: Caller) -> EventSender:
    """A caller who may push any event speaks for all of this one's rules."""
    if isinstance(caller, EventSender):
        return caller
    body = await bodies.read(request, MAX_BODY)
    return EventSender(_rules(controller, request, caller.scope), body)


def _rules(controller: Controller, request: web.Request, scope: Scope) -> list[EventRule]:
    named = controller.rules_named(request.match_info["name"], scope.team)
    return [rule for rule in named if isinstance(rule, EventRule)]


class _Check:
    """Checks one request against the credentials of the event's rules, and keeps its body."""

    def __init__(
        self, controller: Controller, request: web.Request, rules: Sequence[EventRule], scope: Scope
    ) -> None:
        self.is_in_doubt = False
        """Whether a credential could not be read. The cause is shown in the rule's status."""
        self._context = controller.context
        self._request = request
        self._rules = rules
        self._scope = scope
        self._body: bytes | None = None

    async def sender(self, *, suspect: bool = False) -> EventSender | None:
        request, self.is_in_doubt = self._request, False
        token = connections.bearer_token(request) or request.query.get("access_token", "")
        # Check the signature first, so that a replay is recognised even if it also has the token.
        if webhooks.is_signed(request.headers):
            body = await self.body()
            for rule in self._rules:
                secrets = await self._secrets(rule.signing_secret, suspect)
                now = self._context.clock.wall()
                verify = partial(webhooks.verify, secrets, request.headers, body, now)
                if secrets and (identity := await bodies.off_loop_if_large(len(body), verify)):
                    return EventSender([rule], body, identity, self._scope)
        for rule in self._rules if token else ():
            if any(webhooks.same(token, each) for each in await self._secrets(rule.token, suspect)):
                connections.trust(request)
                return EventSender([rule], await self.body(), scope=self._scope)
        return None

    async def body(self) -> bytes:
        if self._body is None:
            self._body = await bodies.read(self._request, MAX_BODY)
        return self._body

    async def _secrets(self, credential: str | None, suspect: bool) -> list[str]:
        try:
            if isinstance(credential, Reference):
                credential = await self._context.credentials.text(
                    credential.secret_ref, suspect=suspect
                )
            return checked_secrets(credential) if credential else []
        except (EbbtideError, ValueError):
            self.is_in_doubt = True
            return []
