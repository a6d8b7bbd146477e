"""A controller at work: its store, its loop and its servers."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from ebbtide import config
from ebbtide.app.file_source import FileSource
from ebbtide.app.guarding import guarding
from ebbtide.app.process import ControllerProcess
from ebbtide.control.controller import Controller, ControllerOptions
from ebbtide.model.address import Address
from ebbtide.model.budget import Amounts
from ebbtide.model.clock import Clock
from ebbtide.model.gateway import GatewayOptions
from ebbtide.model.kind import PoolSpec
from ebbtide.model.leadership import Term
from ebbtide.model.scaler import Scaler, ServedScaler
from ebbtide.model.source import Listing, PoolSource, merged
from ebbtide.model.team import Teams
from ebbtide.server import leading, listen
from ebbtide.server.api import ApiServer
from ebbtide.server.connections import ApiSite
from ebbtide.store.database import Database
from ebbtide.store.directory import PROXIES
from ebbtide.store.state import Store
from ebbtide.support.tasks import background

log = logging.getLogger(__name__)

_GRACE = 1.0
_GRACE_BEFORE_A_HANDOVER = 0.1
"""The time for requests under way. Workers' polls use all of it, and aiohttp grants it twice."""


@dataclass(frozen=True, slots=True)
class System:
    controller: Controller
    url: str
    stop_serving: Callable[[], Awaitable[None]]
    """Closes the servers and frees their ports, before the rest shuts down."""


@contextlib.asynccontextmanager
async def open_system(process: ControllerProcess, term: Term | None) -> AsyncIterator[System]:
    """Opens the store, the controller and its servers. Leaving does not stop the workers."""
    options = process.options
    async with contextlib.AsyncExitStack() as stack:
        database = await stack.enter_async_context(_database(process, term))
        controller = Controller(Clock(), Store(database), _controller_options(process, term))
        stack.push_async_callback(controller.close)
        if term:
            _tie_to_term(controller, term)
        # Load the certificate before the API opens, since running workers are calling already.
        await process.open_tls(controller.context.store.records("tls"), controller.context.shared)

        api = ApiServer(
            controller, process.token, os.environ.get("EBBTIDE_PROXY_TOKEN", "").strip()
        )
        stack.push_async_callback(api.close)
        servers = await stack.enter_async_context(contextlib.AsyncExitStack())
        if process.keda:
            await servers.enter_async_context(
                _scaler(process, process.keda, controller, api.started)
            )
        await servers.enter_async_context(_api(process, api, term))
        servers.callback(controller.context.gaps.stop_listening)
        process.publish()

        file = FileSource(process, controller)
        sources: list[PoolSource] = [file, *options.sources]
        if options.watch_pools:
            from ebbtide.app.resource_source import ResourceSource

            sources.append(await stack.enter_async_context(ResourceSource.open(file, controller)))

        async def apply(change: Callable[[Listing, Amounts, Teams], Awaitable[None]]) -> None:
            top = file.loaded.controller
            await change(merged(s.listing() for s in sources), top.capacity, top.all_teams)
            for plugin in controller.kinds.all:
                plugin.configure(file.loaded.controller)

        await api.tokens.load()  # Tokens must work later, even if the store then fails.
        await servers.enter_async_context(
            guarding(process, controller, partial(apply, controller.start))
        )
        api.started.set()
        for source in sources:
            await stack.enter_async_context(source.watching(partial(apply, controller.configure)))
        await stack.enter_async_context(background(controller.context.gaps.beat()))
        dry_run = "; this is a dry run, so nothing is started or stopped" * options.dry_run
        invitation = await api.sign_in.invitation(
            process.endpoint.url, is_private=options.on_terminal
        )
        log.info("running %s%s", process.summary, dry_run)
        log.info("%s", invitation)
        yield System(controller, process.endpoint.url, servers.aclose)


def _controller_options(process: ControllerProcess, term: Term | None) -> ControllerOptions:
    options, state, endpoint = process.options, process.state, process.endpoint
    variables = {"EBBTIDE_URL": endpoint.url, "EBBTIDE_ENDPOINT_FILE": str(state.endpoint_file)}
    if endpoint.ca_file:
        variables["EBBTIDE_CA_FILE"] = endpoint.ca_file

    def recall(source: str) -> PoolSpec:
        earlier = config.recall(source, options.file)
        options.redact.add(earlier.secrets)
        return next(iter(earlier.pools.values()))

    def may_outlive() -> bool:
        # A leader elsewhere would not know of these proxies, and would stop workers under them.
        return options.keeps_proxies and not (term and (term.has_rivals or term.is_over))

    gateway = GatewayOptions(state.path / PROXIES, options.proxies, may_outlive)
    return ControllerOptions(
        process.reloader.loaded.directory,
        state.path,
        recall,
        variables,
        options.redact,
        options.dry_run,
        None if options.dry_run else gateway,
    )


def _tie_to_term(controller: Controller, term: Term) -> None:
    """Makes the controller act only while its term lasts."""
    from ebbtide.kube.cluster import Clusters

    def resume() -> None:
        for pool in controller.pools.values():
            for group in pool.groups.values():
                group.wake()

    controller.term, term.resumed = term, resume
    controller.context.shared.provide(Clusters(term.check))
    controller.context.gaps.term = term


@contextlib.asynccontextmanager
async def _database(process: ControllerProcess, term: Term | None) -> AsyncIterator[Database]:
    location = process.reloader.loaded.controller.store or process.state.database
    fence = partial(process.election.lease.fence, term.epoch) if process.election and term else None
    database = await Database.open(None if process.options.dry_run else location, fence=fence)

    async def abandon_at_the_end() -> None:
        if term:
            await term.ended.wait()
            database.abandon()

    async with background(abandon_at_the_end()):
        try:
            yield database
        finally:
            await database.close()


@contextlib.asynccontextmanager
async def _api(
    process: ControllerProcess, api: ApiServer, term: Term | None
) -> AsyncIterator[None]:
    application = api.application()
    leading.guard(application, term)
    grace = (
        _GRACE_BEFORE_A_HANDOVER
        if process.election and not process.election.lease.card.alone
        else _GRACE
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=grace)
    await runner.setup()
    try:
        await ApiSite(runner, process.listener, process.tls).start()
        if process.options.tls_cert:
            await listen.check_certificate(process.listener, process.endpoint)
        yield
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def _scaler(
    process: ControllerProcess, address: Address, controller: Controller, started: asyncio.Event
) -> AsyncIterator[None]:
    from ebbtide.server.scaler import ScalerServer, ScalerTls

    options, tls = process.options, None
    if options.keda_tls_cert:
        tls = ScalerTls(options.keda_tls_cert, options.keda_tls_key, options.keda_client_ca)
    elif options.tls_cert:
        tls = ScalerTls(options.tls_cert, options.tls_key, options.keda_client_ca)
    async with contextlib.AsyncExitStack() as stack:
        server = ScalerServer(controller, started)
        stack.push_async_callback(server.close)
        here = await server.start(address, tls)
        address = Address(options.advertise or here.host, here.port)
        controller.context.shared.get(ServedScaler).scaler = Scaler(address, tls is not None)
        log.info("serving KEDA at %s%s", address, " with TLS" if tls else "")
        yield
