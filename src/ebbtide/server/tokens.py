"""The tokens that the administrator gives to teams."""

import asyncio
import contextlib
import hashlib
import secrets
from collections.abc import AsyncIterator
from functools import partial
from typing import Self

from aiohttp import web
from pydantic import model_validator

from ebbtide.api.callers import (
    Anonymous,
    Caller,
    LiveTokens,
    Login,
    Member,
    Owner,
    Permission,
    Role,
)
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.control.controller import Controller
from ebbtide.model.errors import BadInput, NotFound
from ebbtide.model.team import EVERYTHING, Scope
from ebbtide.model.units import Name
from ebbtide.support.secrets import TEAM_TOKEN_PREFIX
from ebbtide.support.text import quoted, suggest

MAX_TOKENS = 10_000
_REVOKED = "the token has been revoked"


class NewToken(Input):
    name: Name
    role: Role
    all_teams: bool = False
    """The token sees every team, as Prometheus needs to. Leave `team` out of the query."""

    @model_validator(mode="after")
    def _only_a_viewer_has_all_teams(self) -> Self:
        if self.all_teams and self.role is not Role.VIEWER:
            raise ValueError("a token for all teams can only be a viewer")
        return self


class TokenStatus(Reply):
    name: str
    team: str | None
    """Null for a token that sees all teams."""
    role: Role
    created_at: float
    """When the token was made."""


class CreatedToken(TokenStatus):
    token: str
    """The secret, which cannot be read again."""


class TokenList(Reply):
    tokens: list[TokenStatus]


class Tokens:
    """Owns the tokens, which are stored by their digests, and the requests that each has open."""

    routes = Routes["Tokens"]()

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._records = controller.context.store.records("tokens")
        self._tokens: dict[str, TokenStatus] | None = None
        self._revoking: set[str] = set()
        """The tokens that are refused although the store still has them."""
        self._requests: dict[asyncio.Timeout, str] = {}
        self._changing = asyncio.Lock()

    async def load(self) -> dict[str, TokenStatus]:
        if self._tokens is None:
            stored = await self._records.load()
            if self._tokens is None:  # Another request may have been quicker.
                self._tokens = {key: TokenStatus(**record) for key, record in stored.items()}
                self._announce()
        return self._tokens

    async def identify(self, secret: str) -> Caller | None:
        """None if the secret does not have the form of a team's token."""
        return await self.holder(_digest(secret)) if secret.startswith(TEAM_TOKEN_PREFIX) else None

    async def holder(self, key: str) -> Caller:
        if (token := (await self.load()).get(key)) is None or key in self._revoking:
            return Anonymous("the token has been revoked, or is not this controller's")
        scope = Scope(token.team) if token.team else EVERYTHING
        return Member(f"token {token.name}", Login(key), token.role, scope)

    @contextlib.asynccontextmanager
    async def until_revoked(self, key: str) -> AsyncIterator[None]:
        """Cancels the block, and answers 401, if the token is revoked meanwhile."""
        try:
            async with asyncio.timeout(None) as end:
                self._requests[end] = key
                yield
        except TimeoutError:
            if end.expired():
                raise web.HTTPUnauthorized(text=_REVOKED) from None
            raise
        finally:
            self._requests.pop(end, None)

    @routes.add(
        "POST",
        "/v1/tokens",
        needs=Permission.ADMINISTER,
        touches=Owner.CONTROLLER,
        needs_store=True,
    )
    async def create_token(self, call: Call[NewToken]) -> CreatedToken:
        """Makes a token for the team in the query. Only this reply has its secret."""
        name, role, team = call.input.name, call.input.role, call.scope.team
        if call.input.all_teams == bool(team):
            raise BadInput("a token needs either --team, or --all-teams for a viewer")
        async with self._changing:
            tokens = await self.load()
            if any(each.name == name for each in tokens.values()):
                raise BadInput(f"there is a token named {name}; revoke it, or choose another name")
            if len(tokens) >= MAX_TOKENS:
                raise BadInput(f"there are {MAX_TOKENS} tokens; revoke some")
            secret = TEAM_TOKEN_PREFIX + secrets.token_urlsafe(32)
            now = self._controller.context.clock.wall()
            token = TokenStatus(name=name, team=team, role=role, created_at=now)
            await self._records.save({_digest(secret): token.model_dump(mode="json")})
            tokens[_digest(secret)] = token
            self._announce()
        call.notes.append(f"{role} {name}")
        return CreatedToken(**dict(token), token=secret)

    @routes.add("GET", "/v1/tokens", needs=Permission.ADMINISTER, touches=Owner.CONTROLLER)
    async def list_tokens(self, call: Call[Input]) -> TokenList:
        """The tokens, without their secrets."""
        tokens = (each for each in (await self.load()).values() if call.scope.has(each.team))
        return TokenList(tokens=sorted(tokens, key=lambda each: each.name))

    @routes.add(
        "DELETE", "/v1/tokens/{name}", needs=Permission.ADMINISTER, touches=Owner.CONTROLLER
    )
    async def revoke_token(self, call: Call[Input]) -> TokenStatus:
        """Ends a token, with its open requests and its sessions of the page."""
        async with self._changing:
            name, tokens = call.path["name"], await self.load()
            keys = {each.name: key for key, each in tokens.items() if call.scope.has(each.team)}
            if (key := keys.get(name)) is None:
                raise NotFound(f"there is no token {quoted(name)}; {suggest(name, keys)}")
            # Refuse the token before the store is asked, so that this works while the store fails.
            self._revoking.add(key)
            self._announce()
            for end in [end for end, its_key in self._requests.items() if its_key == key]:
                del self._requests[end]
                end.reschedule(0)
            revoked, forget = tokens[key], partial(self._forget, key)
            # The deletion must outlast a store's failure, or a restart would bring the token back.
            self._controller.context.writes.start(("token", key), forget)
            await forget()
            return revoked

    async def _forget(self, key: str) -> None:
        await self._records.delete([key])
        self._revoking.discard(key)
        (await self.load()).pop(key, None)

    def _announce(self) -> None:
        live = self._controller.context.shared.get(LiveTokens)
        live.replace((self._tokens or {}).keys() - self._revoking)


def _digest(secret: str) -> str:
    """The secret is 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
