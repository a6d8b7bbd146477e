"""Serving Dask's dashboard from the scheduler's process, to the controller alone."""

import asyncio
import contextlib
import importlib
import ssl
from importlib.util import find_spec
from typing import Any

from distributed import Scheduler, Security
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from ebbtide.kinds.dask.link import CONTROLLER, peer_name

ROUTES = [f"distributed.http.{each}" for each in ("scheduler.info", "scheduler.json", "statics")]
"""The pages besides the plots. Dask's others can change the cluster, or reach further hosts."""
_HANDSHAKE_TIMEOUT = 60.0


class _Server(HTTPServer):
    """Owns the dashboard's port. It loads the plots on first use, since Bokeh is slow to import."""

    def initialize(self, scheduler: Scheduler, tls: ssl.SSLContext) -> None:  # type: ignore[override]
        super().initialize(scheduler.http_application, ssl_options=tls)
        self._scheduler = scheduler
        self._plots: asyncio.Task[None] | None = None

    async def handle_stream(self, stream: Any, address: Any) -> None:  # type: ignore[override]
        name = None
        with contextlib.suppress(OSError):
            await asyncio.wait_for(stream.wait_for_handshake(), _HANDSHAKE_TIMEOUT)
            name = None if stream.closed() else peer_name(stream.socket)
        # A program has a certificate of the pool too, which it keeps when its token is revoked.
        if name != CONTROLLER:
            stream.close()
            return
        self._plots = self._plots or asyncio.create_task(self._load_plots())
        try:
            await self._plots
        finally:  # The other pages work even if the plots fail to load.
            super().handle_stream(stream, address)

    async def _load_plots(self) -> None:
        plots = await asyncio.to_thread(importlib.import_module, "distributed.dashboard.scheduler")
        plots.connect(self._scheduler.http_application, self, self._scheduler)


def serve(scheduler: Scheduler, security: Security, host: str) -> int | None:
    """Returns the dashboard's port, or None without Bokeh. Call this before anything is awaited."""
    scheduler.http_server.stop()  # Dask's own server would show the same pages to anyone.
    if not find_spec("bokeh"):
        return None
    tls = security.get_listen_args("scheduler")["ssl_context"]  # type: ignore[no-untyped-call]
    sockets = bind_sockets(0, host)
    _Server(scheduler, tls).add_sockets(sockets)
    return int(sockets[0].getsockname()[1])
