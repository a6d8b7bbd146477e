"""The one place that finds out who is calling, and checks that against what the route declares."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace

from aiohttp import web

from ebbtide.api.callers import (
    Administrator,
    Anonymous,
    Caller,
    Login,
    Member,
    Owner,
    PageSession,
    Permission,
    Proxy,
    Role,
    SignInLink,
    WorkerCaller,
)
from ebbtide.api.routes import Route
from ebbtide.control.controller import Controller
from ebbtide.model.errors import NotFound
from ebbtide.model.team import Scope
from ebbtide.server import connections, senders
from ebbtide.server.cluster_users import RIGHTS, ClusterUsers
from ebbtide.server.page.passes import Passes
from ebbtide.server.page.sign_in import SignIn
from ebbtide.server.senders import EventSender
from ebbtide.server.throttle import Throttle
from ebbtide.server.tokens import Tokens
from ebbtide.support.text import quoted, suggest
from ebbtide.support.webhooks import same

TOKEN_RATE, TOKEN_BURST, TOKEN_AT_ONCE = 100, 300, 64
TOKENS_OF_A_TEAM = 3
"""A team's rate limit is this many times one token's. Limits by token alone would not do, since a
team on a cluster can make any number of service accounts."""


_ROUTE = web.RequestKey("route", Route)


class Access:
    """Owns the administrator's and proxies' tokens, the passes, and the limits on teams' requests.

    It knows whom to ask about any other token.
    """

    def __init__(
        self,
        controller: Controller,
        sign_in: SignIn,
        tokens: Tokens,
        token: str,
        proxy_token: str | None,
    ) -> None:
        self.passes = Passes(controller.context.clock)
        self._controller = controller
        self._sign_in = sign_in
        self._tokens = tokens
        self._cluster = ClusterUsers(controller)
        self._token = token
        self._proxy_token = proxy_token
        self._by_token, self._by_team = (
            Throttle(who, rate=n * TOKEN_RATE, burst=n * TOKEN_BURST, at_once=n * TOKEN_AT_ONCE)
            for who, n in (("a token", 1), ("a team", TOKENS_OF_A_TEAM))
        )

    async def serve(
        self,
        request: web.Request,
        route: Route,
        handle: Callable[[Caller], Awaitable[web.StreamResponse]],
    ) -> web.StreamResponse:
        """Answers 401 to an unknown caller, 429 to a flood, and 403 to one without the right."""
        needs = self._needs(request, route)
        if needs is Permission.PUBLIC:
            return await handle(Anonymous())
        request[_ROUTE] = route
        caller = await self.authenticate(request, needs)
        key = _throttled_as(caller, request)
        async with self._by_token.turn(key) as charge_token:
            caller = await self._admit(caller, request, route, needs)
            # Charge the team only now, or an outsider could use up its requests.
            async with self._by_team.turn(key and caller.scope.team) as charge_team:
                size = 0
                try:
                    response = await handle(caller)
                    size = response.content_length or 0
                    return response
                finally:
                    for charge in (charge_token, charge_team):
                        charge(size + request.content.total_bytes)

    def check_pool(self, caller: Caller, route: Route, request: web.Request) -> None:
        """Call this with no wait before the handler, since a pool can change its team."""
        if route.touches is Owner.POOL:
            self._controller.check_scope(request.match_info["pool"], caller.scope)

    async def check_again(self, request: web.Request) -> None:
        """Raises if a request that is still being served would now be refused."""
        route = request[_ROUTE]
        caller = await self.authenticate(request, route.needs)
        self.check_pool(await self._admit(caller, request, route, route.needs), route, request)

    def until_revoked(self, caller: Caller) -> contextlib.AbstractAsyncContextManager[None]:
        if isinstance(caller, Member):
            return self._tokens.until_revoked(caller.login.key)
        return contextlib.nullcontext()

    async def authenticate(self, request: web.Request, needs: Permission) -> Caller:
        # The credentials of an event or a proxy mean nothing on any other route.
        token = connections.bearer_token(request)
        if not token and (secret := request.match_info.get("pass")):
            token = self.passes.token_behind(secret, request.match_info["pool"])
            if not token:
                raise web.HTTPUnauthorized(text="this address has lapsed; open the pool's page")
        if needs is Permission.PUSH_EVENT:
            caller = await senders.identify(
                self._controller, request, lambda: self._holder(token, needs)
            )
        elif needs is Permission.PROXY and self._proxy_token and same(token, self._proxy_token):
            caller = Proxy()
        else:
            caller = await self._holder(token, needs)
        if isinstance(caller, Anonymous):
            raise web.HTTPUnauthorized(text=caller.problem)
        connections.trust(request)
        return caller

    async def close(self) -> None:
        await self._cluster.close()

    def _needs(self, request: web.Request, route: Route) -> Permission:
        """A public route lists only the pools of no team, unless the request brings a token."""
        is_open_list = route.needs is Permission.PUBLIC and route.touches is Owner.POOLS
        if is_open_list and self._controller.roster.names and connections.bearer_token(request):
            return Permission.READ
        return route.needs

    async def _holder(self, token: str, needs: Permission) -> Caller:
        if not token:
            return Anonymous()
        if same(token, self._token):
            return Administrator()
        if visit := await self._sign_in.identify(token):
            return await self._visitor(visit.login, visit.caller) if visit.login else visit.caller
        if member := await self._tokens.identify(token):
            return member
        # A pod that is a worker stays only a worker, whatever rights its service account has.
        if worker := await self._controller.identify(token):
            return WorkerCaller(worker)
        if needs is not Permission.WORK and (user := await self._cluster.identify(token)):
            return user
        return Anonymous("this controller does not know the token")

    async def _visitor(self, login: Login, through: Caller) -> Caller:
        """A member's session or link is good only for as long as the member's own token."""
        if login.cluster_token:
            member: Caller | None = await self._cluster.identify(login.cluster_token)
        else:
            member = await self._tokens.holder(login.key)
        if isinstance(member, Member):
            return replace(member, login=login, through=through)
        return Anonymous("the token that signed in has been revoked, or has expired")

    async def _admit(
        self, caller: Caller, request: web.Request, route: Route, needs: Permission
    ) -> Caller:
        """Returns the caller, with the scope that this request has."""
        team = request.query.get("team") or None
        if isinstance(caller, Member):
            if route.touches in (None, Owner.CONTROLLER) or not Role.OPERATOR.may(needs):
                raise web.HTTPForbidden(text="no team's token is good for this route")
            if caller.login.cluster_token:
                pool = request.match_info.get("pool")
                caller = await self._cluster.authorize(caller, needs, team, pool)
            elif (own := caller.scope.team) and own not in self._controller.roster.names:
                raise web.HTTPForbidden(text=f"{caller.name} is for team {own}, which is gone")
            if refusal := _refusal(caller, route, needs, team):
                raise web.HTTPForbidden(text=refusal)
        elif not caller.may(needs):
            raise web.HTTPForbidden(text=caller.refusal)
        if team and isinstance(caller, Administrator | PageSession | Member):
            caller = replace(caller, scope=self._narrowed(caller.scope, team))
        is_link = isinstance(caller.through if isinstance(caller, Member) else caller, SignInLink)
        # A link signs in once, also if a second request came while the cluster was being asked.
        if is_link and not await self._sign_in.end(connections.bearer_token(request)):
            raise web.HTTPUnauthorized(text="the link has been used")
        return caller

    def _narrowed(self, scope: Scope, team: str) -> Scope:
        if not scope.is_everything:
            return scope
        if team not in (names := self._controller.roster.names):
            raise NotFound(f"there is no team {quoted(team)}; {suggest(team, names)}")
        return Scope(team)


def _refusal(member: Member, route: Route, needs: Permission, team: str | None) -> str | None:
    scope, least = member.scope, next(role for role in Role if role.may(needs))
    if member.through and not member.through.may(needs):
        return member.through.refusal
    if team and not scope.is_everything and team != scope.team:
        return f"{member.name} is for team {scope.team} alone"
    if member.may(needs) and (route.touches is not Owner.TEAM or scope.has(scope.team)):
        return None
    if not member.login.cluster_token:
        return f"{member.name} has the role {member.role}, and this needs {least}"
    verb, subresource = RIGHTS[least]
    return (
        f"{member.name} needs the right to {verb} {'/'.join(filter(None, ('pools', subresource)))} "
        f"in {'every' if route.touches is Owner.TEAM else 'a'} namespace of team {scope.team}"
    )


def _throttled_as(caller: Caller, request: web.Request) -> str | None:
    """Workers are never limited, since a refused hold could lose work."""
    if isinstance(caller, EventSender) and caller.scope.team:
        return caller.scope.key(request.match_info["name"])
    return caller.login.key if isinstance(caller, Member) else None
