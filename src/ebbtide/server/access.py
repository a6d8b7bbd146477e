"""The one place that finds out who is calling, and checks that against what the route needs."""

from aiohttp import web

from ebbtide.api.callers import (
    Administrator,
    Anonymous,
    Caller,
    Permission,
    Proxy,
    SignInLink,
    WorkerCaller,
)
from ebbtide.control.controller import Controller
from ebbtide.server import connections, senders
from ebbtide.server.page.sign_in import SignIn
from ebbtide.support.webhooks import same


class Access:
    """Owns the administrator's and the proxies' tokens, and knows whom to ask about any other."""

    def __init__(
        self, controller: Controller, sign_in: SignIn, token: str, proxy_token: str | None
    ) -> None:
        self._controller = controller
        self._sign_in = sign_in
        self._token = token
        self._proxy_token = proxy_token

    async def admit(self, request: web.Request, needs: Permission) -> Caller:
        """Answers 401 to an unknown caller, and 403 to a known one without the permission."""
        if needs is Permission.PUBLIC:
            return Anonymous()
        caller = await self.authenticate(request, needs)
        if not caller.may(needs):
            raise web.HTTPForbidden(text=caller.refusal)
        if isinstance(caller, SignInLink):
            await self._sign_in.end(connections.bearer_token(request))  # A link signs in once.
        return caller

    async def authenticate(self, request: web.Request, needs: Permission) -> Caller:
        # The credentials of an event or a proxy mean nothing on any other route.
        token = connections.bearer_token(request)
        if needs is Permission.PUSH_EVENT:
            caller = await senders.identify(self._controller, request, lambda: self._owner(token))
        elif needs is Permission.PROXY and self._proxy_token and same(token, self._proxy_token):
            caller = Proxy()
        else:
            caller = await self._owner(token)
        if isinstance(caller, Anonymous):
            raise web.HTTPUnauthorized(text=caller.problem)
        connections.trust(request)
        return caller

    async def _owner(self, token: str) -> Caller:
        if not token:
            return Anonymous()
        if same(token, self._token):
            return Administrator()
        if visitor := await self._sign_in.identify(token):
            return visitor
        if worker := await self._controller.identify(token):
            return WorkerCaller(worker)
        return Anonymous("this controller does not know the token")
