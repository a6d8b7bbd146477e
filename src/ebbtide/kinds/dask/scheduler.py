"""The scheduler's process. Without a controller it carries on with the workers that it has."""

import asyncio
import itertools
import os
import secrets
import signal
import threading
from typing import cast

import dask
from distributed import Scheduler

from ebbtide.kinds.dask import dashboard, internals, link
from ebbtide.kinds.dask.messages import Known, SchedulerInstructions, SchedulerReport
from ebbtide.kinds.dask.plugin import PoolPlugin
from ebbtide.kinds.engines.link import Link, own_address
from ebbtide.model.address import LOOPBACK

_CONFIG: dict[str, object] = {
    "distributed.scheduler.work-stealing": False,  # Dask would steal across profiles.
    "distributed.scheduler.no-workers-timeout": None,  # Every ready task waits in `no-worker`.
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.http.routes": dashboard.ROUTES,
}


class _Reporter:
    """Owns the latest report, and sends it to the controller from a thread of its own."""

    def __init__(self, dashboard_port: int | None) -> None:
        self._dashboard_port = dashboard_port
        self._report: SchedulerReport | None = None
        self._due = threading.Event()

    def notify(self, report: SchedulerReport) -> None:
        if report != self._report:
            self._report = report
            self._due.set()

    def repeat(self) -> None:
        self._due.set()

    def run(self) -> None:
        connection, session, numbers = Link("dask"), secrets.token_hex(8), itertools.count(1)

        def latest() -> SchedulerReport:
            order = {"session": session, "sequence": next(numbers)}
            update = {**order, "dashboard_port": self._dashboard_port}
            return cast(SchedulerReport, self._report).model_copy(update=update)

        while self._due.wait():
            self._due.clear()
            if self._report:
                connection.send("report", latest)


async def run() -> None:
    dask.config.set(_CONFIG)
    internals.keep_shuffle_outputs_apart()
    _, security = link.join()
    connection, host, loop = Link("dask"), own_address(), asyncio.get_running_loop()

    def fetch(version: str) -> SchedulerInstructions:
        return SchedulerInstructions.model_validate(
            connection.send("instructions", lambda: Known(version=version))
        )

    def follow(instructions: SchedulerInstructions) -> None:
        while True:
            loop.call_soon_threadsafe(plugin.instruct, instructions)
            loop.call_soon_threadsafe(refuse, instructions.revoked)
            if instructions.wants_report:
                reporter.repeat()
            instructions = fetch(instructions.version)

    scheduler = Scheduler(
        # Listen on loopback too, which is where a port-forward arrives.
        host=list(dict.fromkeys([host, LOOPBACK])),  # type: ignore[arg-type]
        port=int(os.environ["PORT"]),
        protocol="tls",
        security=security,
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
    )
    reporter = _Reporter(dashboard.serve(scheduler, security, host))
    first, refuse = fetch(""), internals.refuse_peers(scheduler)
    refuse(first.revoked)
    plugin = PoolPlugin(scheduler, first, reporter.notify)
    scheduler.add_plugin(plugin)
    await scheduler
    threading.Thread(target=reporter.run, daemon=True).start()
    threading.Thread(target=follow, args=[first], daemon=True).start()
    loop.add_signal_handler(signal.SIGTERM, lambda: loop.create_task(scheduler.close()))
    await scheduler.finished()  # type: ignore[no-untyped-call]
