"""A controller that does not lead: it forwards requests, and is ready to take over."""

import asyncio
import contextlib
import importlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from aiohttp import web

from ebbtide import config
from ebbtide.api.plugin import installed_plugins
from ebbtide.app.own_tls import OwnTls
from ebbtide.app.process import ControllerProcess
from ebbtide.model.address import Address
from ebbtide.model.guard import CALL_TIMEOUT
from ebbtide.model.leadership import Term
from ebbtide.server import listen
from ebbtide.server.connections import ApiSite
from ebbtide.server.forwarding import Forwarder, Peer
from ebbtide.server.tunnel import Tunnel
from ebbtide.support.tasks import background

if TYPE_CHECKING:
    from ebbtide.store.election import Election
    from ebbtide.store.lease import ControllerInfo

log = logging.getLogger(__name__)


class Standby:
    """Owns a follower's forwarding API and its tunnels, and keeps them aimed at the leader."""

    def __init__(
        self, process: ControllerProcess, election: "Election", on_standby: Callable[[], None]
    ) -> None:
        self._process = process
        self._election = election
        self._on_standby = on_standby
        self._forwarder = Forwarder(lambda: election.failure)
        self._runner = web.AppRunner(
            self._forwarder.application(), access_log=None, shutdown_timeout=0.5
        )
        self._tunnel = Tunnel("the port for KEDA")
        self._guard_tunnel = Tunnel("the guard's port", leader_timeout=CALL_TIMEOUT)
        self._following: contextlib.AsyncExitStack | None = None
        self._leader: ControllerInfo | None = None

    async def campaign(self) -> Term:
        """Follows the leader until this controller wins the lease."""
        term = await self._election.win(self.follow)
        await self._stop()
        self._process.share_token()
        # The calls that are waiting for a leader go to this controller's own guard.
        self._guard_tunnel.follow(_guard(self._election.lease.card))
        self._forwarder.leads = True
        await self._forwarder.follow(self._peer(self._election.lease.card))
        return term

    async def follow(self) -> None:
        leader, me = self._election.leader, self._election.lease.card
        if me.alone:
            return
        # An earlier controller at this very address is dead, and to forward to it would be a loop.
        leader = None if leader and (leader.host, leader.port) == (me.host, me.port) else leader
        self._forwarder.leads = False
        if leader and leader.authority and isinstance(self._process.tls, OwnTls):
            self._process.tls.serve(leader.authority)
            self._process.share_authority()
        await self._forwarder.follow(self._peer(leader) if leader else None)
        self._tunnel.follow(_scaler(leader) if leader and _scaler(leader) != _scaler(me) else None)
        self._guard_tunnel.follow(
            _guard(leader) if leader and _guard(leader) != _guard(me) else None
        )
        self._process.share_token()
        following = self._following or await self._start()
        if leader and leader != self._leader:
            await following.enter_async_context(background(self._check_leader(leader)))
        self._leader = leader

    async def aclose(self) -> None:
        await self._stop()
        if self._runner.server:
            await self._runner.cleanup()
        await self._forwarder.follow(None)

    async def _start(self) -> contextlib.AsyncExitStack:
        process = self._process
        if not self._runner.server:
            await self._runner.setup()
            await asyncio.to_thread(
                _import_ahead, process.reloader.loaded, process.keda is not None
            )
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._listening())
            await stack.enter_async_context(process.reloader.watching(self._prepare))
            self._following = following = stack.pop_all()
        process.publish()
        self._on_standby()
        log.info("standing by with %s", process.summary)
        return following

    async def _stop(self) -> None:
        following, self._following, self._leader = self._following, None, None
        if following:
            await following.aclose()

    @contextlib.asynccontextmanager
    async def _listening(self) -> AsyncIterator[None]:
        process = self._process
        await (site := ApiSite(self._runner, process.listener, process.tls)).start()
        try:
            if process.options.tls_cert:
                await listen.check_certificate(process.listener, process.endpoint)
            if process.keda:
                await self._tunnel.open(listen.bind([process.keda])[0])
            if process.guard:
                await self._guard_tunnel.open(process.guard.listener.dup())
            yield
        finally:
            self._tunnel.close()
            self._guard_tunnel.close()
            await site.stop()

    async def _prepare(self, loaded: config.Config) -> None:
        await self._process.admit(loaded, leads=False)
        await asyncio.to_thread(_import_ahead, loaded, False)

    async def _check_leader(self, leader: "ControllerInfo") -> None:
        log.info("%s leads", leader.name)
        if leader.url != (url := self._process.endpoint.url):
            log.warning(
                "the leader gives workers %s and this controller would give them %s, so a takeover "
                "would cut them off and replace them; give both one --advertise and one port",
                leader.url,
                url,
            )
        if problem := await self._forwarder.check(self._process.token):
            log.warning("%s", problem)

    def _peer(self, card: "ControllerInfo") -> Peer:
        # A restarted leader serves TLS before it has shared the authority, so use our own copy.
        authority = card.authority or self._election.lease.card.authority or {}
        certificate = card.certificate or authority.get("certificate")
        return Peer(
            card.id, Address(card.host, card.port), certificate, urlsplit(card.url).hostname
        )


def _scaler(card: "ControllerInfo") -> Address | None:
    return Address(card.keda_host, card.keda_port) if card.keda_host and card.keda_port else None


def _guard(card: "ControllerInfo") -> Address | None:
    host, port = card.guard_host, card.guard_port
    return Address(host, port) if host and port else None


def _import_ahead(loaded: config.Config, serves_keda: bool) -> None:
    """Imports what would otherwise wait for its first use, and slow the takeover."""
    installed_plugins()
    modules = ["sqlalchemy.dialects.postgresql.psycopg", *["ebbtide.server.scaler"] * serves_keda]
    for spec in loaded.pools.values():
        for extra in spec.extras:
            extra.load(f"pool {spec.name}")
        modules.append(spec.backend_settings.implementation.partition(":")[0])
    for module in filter(None, dict.fromkeys(modules)):
        importlib.import_module(module)
