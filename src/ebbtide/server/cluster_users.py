"""Callers who bring a Kubernetes token. The cluster says who they are, and what they may do."""

import asyncio
import hashlib
import logging
import re
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web

from ebbtide.api.callers import Login, Member, Permission, Role
from ebbtide.control.controller import Controller
from ebbtide.kube.resources import ACCESS_REVIEWS, TOKEN_REVIEWS, ApiResource, Json
from ebbtide.model.errors import BadInput, EbbtideError, NotReady
from ebbtide.model.team import Scope, namespace_in
from ebbtide.server.throttle import Throttle
from ebbtide.support.text import quoted

log = logging.getLogger(__name__)

REMEMBERED_FOR = 5.0
"""A deleted account or role binding counts for at most this long."""
RIGHTS = {
    Role.OPERATOR: ("patch", ""),
    Role.SUBMITTER: ("create", "jobs"),
    Role.VIEWER: ("get", ""),
}
"""The verb and the subresource of `pools` that give each role, the highest first."""
_MOST_REMEMBERED = 10_000
_AT_ONCE = 4
"""Reviews share the client's slots with the pools' writes, and must leave most of them free."""
_SERVICE_ACCOUNT = re.compile(r"system:serviceaccount:([^:]+):.+")
_CLUSTER_TOKEN = re.compile(r"[\w-]+[.~][!-~]+", re.ASCII)
"""A JWT, or a cloud's or OpenShift's token. A mistyped token of Ebbtide's is sent nowhere."""


class _Review(NamedTuple):
    asked_at: float
    status: asyncio.Task[Json]


class ClusterUsers:
    """Owns the recent reviews of tokens and rights. Identical requests share one review."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._reviews: OrderedDict[Hashable, _Review] = OrderedDict()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._strangers = Throttle("new Kubernetes tokens", rate=20, burst=200, at_once=64)
        self._failure: str | None = None

    async def identify(self, token: str) -> Member | None:
        """Returns a member who has no team and no role yet."""
        is_wanted = self._controller.roster.has_namespaces and _CLUSTER_TOKEN.fullmatch(token)
        if not (is_wanted and (user := await self._user(token))):
            return None
        name = f"Kubernetes user {user['username']}"
        return Member(name, Login(name, token))

    async def authorize(
        self, member: Member, needs: Permission, team: str | None, pool: str | None
    ) -> Member:
        """Gives the member a team, and a role in the namespaces where RBAC allows what it needs."""
        assert member.login.cluster_token
        roster, user = self._controller.roster, await self._user(member.login.cluster_token)
        if user is None:
            return member
        account = _SERVICE_ACCOUNT.fullmatch(user["username"])
        if not team and (namespace := namespace_in(pool or "")):
            team = roster.declared.of_namespace(namespace)
        team = team or member.login.team or (account and roster.declared.of_namespace(account[1]))
        if not team:
            raise BadInput(f"{member.name} must name a team, with --team or ?team=")
        # Reviews for made-up teams could never be shared, and would hold up every other team's.
        if team not in roster.names and not (account and account[1] == team):
            raise web.HTTPForbidden(text=f"there is no team {quoted(team)}; check its name")
        namespaces = roster.namespaces(team)
        found = await asyncio.gather(*(self._role(user, each) for each in namespaces))
        roles = {n: r for n, r in zip(namespaces, found, strict=True) if r and r.may(needs)}
        lowest = next((role for role in Role if role in roles.values()), None)
        scope = Scope(team, namespaces=None if roles.keys() >= {*namespaces} else frozenset(roles))
        return replace(member, login=replace(member.login, team=team), role=lowest, scope=scope)

    async def close(self) -> None:
        for review in self._reviews.values():
            review.status.cancel()

    async def _user(self, token: str) -> Json | None:
        # The review names no audience, so the token that a worker is given for Ebbtide fails it.
        key = hashlib.sha256(token.encode()).digest()
        is_known = key in self._reviews and self._outcome(key).get("authenticated")
        # Anyone can make up tokens, so only those that once passed are reviewed without limit.
        async with self._strangers.turn(None if is_known or self._is_fresh(key) else ""):
            status = await self._review(key, TOKEN_REVIEWS, {"token": token})
        return status["user"] if status.get("authenticated") else None

    async def _role(self, user: Json, namespace: str) -> Role | None:
        who: Json = {key: user[key] for key in ("uid", "groups", "extra") if key in user}
        who["user"] = user["username"]
        for role, (verb, subresource) in RIGHTS.items():
            what = {"group": "autoscaling.ebbtide", "resource": "pools", "subresource": subresource}
            spec = {**who, "resourceAttributes": {**what, "namespace": namespace, "verb": verb}}
            if (await self._review(repr(spec), ACCESS_REVIEWS, spec)).get("allowed"):
                return role
        return None

    def _is_fresh(self, key: Hashable) -> bool:
        review, now = self._reviews.get(key), self._controller.context.clock.now()
        return review is not None and now < review.asked_at + REMEMBERED_FOR

    def _outcome(self, key: Hashable) -> Json:
        task = self._reviews[key].status
        return task.result() if task.done() and not (task.cancelled() or task.exception()) else {}

    async def _review(self, key: Hashable, kind: ApiResource, spec: Json) -> Json:
        if not self._is_fresh(key):
            task = asyncio.create_task(self._ask(kind, spec))
            self._reviews[key] = _Review(self._controller.context.clock.now(), task)
            self._reviews.move_to_end(key)
            if len(self._reviews) > _MOST_REMEMBERED:
                self._reviews.popitem(last=False)
        return await asyncio.shield(self._reviews[key].status)

    async def _ask(self, kind: ApiResource, spec: Json) -> Json:
        from ebbtide.kube.cluster import Clusters

        body = {"apiVersion": kind.api_version, "kind": kind.kind, "spec": spec}
        try:
            async with self._turns:
                cluster = await self._controller.context.shared.get(Clusters).get()
                status: Json = (await cluster.api.request("POST", kind.path(), body))["status"]
        except EbbtideError as error:
            if str(error) != self._failure:
                self._failure = str(error)
                log.error("a Kubernetes token is not accepted, since its review fails: %s", error)
            # The caller may be anyone, so the cause is only in the log.
            raise NotReady("Kubernetes cannot review the token; see the controller's log") from None
        return status
