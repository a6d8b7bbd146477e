"""A worker's process. It needs no nanny, since the controller replaces it."""

import asyncio
import contextlib
import os
import resource
import signal

import dask

from ebbtide.kinds.dask import internals, link
from ebbtide.kinds.dask.messages import LEAVE
from ebbtide.kinds.dask.slots import Slots
from ebbtide.kinds.engines.devices import own_devices
from ebbtide.kinds.engines.link import own_address
from ebbtide.model.address import Address
from ebbtide.model.devices import share_out
from ebbtide.model.profile import Profile


async def run(lane: str, profile: Profile) -> None:
    dask.config.set({"distributed.worker.http.routes": ["distributed.http.health"]})
    slots = Slots(share_out(profile, await own_devices(profile, profile.task.resources)))
    admission, security = link.join()
    assert admission.address
    name, host = os.environ["EBBTIDE_WORKER"], own_address()
    worker = internals.PoolWorker(
        admission.address,
        name=name,
        host=host,
        protocol="tls",
        security=security,
        nthreads=profile.tasks_per_executor,
        memory_limit=_memory_limit(profile),
        dashboard=False,
        # The readiness probe connects to this port.
        dashboard_address=str(Address(host, int(os.environ["PORT"]))),
        startup_information={"lane": lambda _: lane},
        plugins=(slots,),
        death_timeout=60,
    )
    await worker

    async def leave() -> None:
        # A drained worker is let go at once. An evicted one first saves its tasks and results.
        with contextlib.suppress(OSError):
            await getattr(worker.scheduler, LEAVE)(name=name)
        internals.ignore_lost_heartbeats()
        await worker.close(executor_wait=False, reason="ebbtide-stop")

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, lambda: loop.create_task(leave()))
    await worker.finished()  # type: ignore[no-untyped-call]


def _memory_limit(profile: Profile) -> int | str:
    if profile.total_memory:
        return profile.total_memory * 2**20
    # Slurm gives a job's default memory as this limit. All of it is this worker's, but "auto"
    # would take only one core's share of it, and the worker would pause for ever.
    _, own = resource.getrlimit(resource.RLIMIT_RSS)
    return own if own > 0 else "auto"
