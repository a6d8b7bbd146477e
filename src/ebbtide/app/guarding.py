"""The guard, for one term as the leader."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from ebbtide.app.process import ControllerProcess
from ebbtide.control.controller import Controller
from ebbtide.server.connections import ApiSite
from ebbtide.server.guard import application
from ebbtide.support.tasks import background

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def guarding(
    process: ControllerProcess, controller: Controller, open_pools: Callable[[], Awaitable[None]]
) -> AsyncIterator[None]:
    """The guard must exist before the pools that join it, and answer only once they all have."""
    context, port = controller.context, process.guard
    records = context.store.records("guard")
    if port is None and not await records.load():
        await open_pools()
        yield
        return

    from ebbtide.backends.kubernetes.guard.guard import Guard
    from ebbtide.kube.cluster import Clusters

    guard = context.shared.get(Guard)
    identity = await guard.open(records, context.clock, port.address) if port else None
    await open_pools()
    async with contextlib.AsyncExitStack() as stack:
        if port and identity:
            runner = web.AppRunner(
                application(guard.responders), access_log=None, shutdown_timeout=0.1
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await ApiSite(runner, port.listener, identity.tls).start()
            guard.start()
            log.info("guarding pods at %s, with the webhooks %s", port.address.host, guard.name)
        withdrawal = guard.withdraw_earlier(records, context.shared.get(Clusters))
        await stack.enter_async_context(background(withdrawal))
        yield
