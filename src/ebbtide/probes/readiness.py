"""Following one worker's readiness probe."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ebbtide.model.abilities import RunsCommands
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.worker import Instance
from ebbtide.probes.command import failure
from ebbtide.probes.grpc import check_health
from ebbtide.probes.http import PortClosed, ask, listens
from ebbtide.support.text import duration, plural

_FASTEST = 0.01
_SLOWEST = 1.0
USUAL_START = 10.0
"""A closed port is not reported for this long after a start, since every worker begins so."""
LONGEST_BUSY = 1200.0
"""A worker that misses its probe for this long is replaced even if it is busy: it may be frozen."""
BUSY = "it misses its readiness probe while it has requests, so it gets no new ones until it passes"
_REPORT_DELAY = 1.0
"""The controller learns of a request up to this long after a worker has begun it."""


class Verdict(NamedTuple):
    ready: bool = False
    problem: str | None = None
    unhealthy: str | None = None
    """Why the worker must be replaced."""


class Miss(NamedTuple):
    """Why a probe failed."""

    cause: str
    is_port_closed: bool = False
    was_answered: bool = False


async def check_port(probe: ReadinessProbe, worker: Instance) -> Miss | None:
    """Why an HTTP, gRPC or TCP probe fails, or None."""
    try:
        if probe.grpc:
            cause = await check_health(probe, worker)
            return Miss(cause, was_answered=True) if cause else None
        if not probe.tcp:
            status, _ = await ask(probe, worker)
            return None if status == 200 else Miss(f"status {status}", was_answered=True)
        if not await listens(worker, probe.timeout):
            raise PortClosed(worker)
    except EbbtideError as error:
        return Miss(describe(error), is_port_closed=isinstance(error, PortClosed))
    return None


async def check_once(probe: ReadinessProbe, worker: Instance, fleet: RunsCommands) -> Miss | None:
    """Why a probe of any sort fails, or None."""
    if probe.run is None:
        return await check_port(probe, worker)
    try:
        result = await fleet.execute(worker.name, probe.run, probe.timeout)
    except EbbtideError as error:
        return Miss(describe(error))
    return Miss(f"it {failure(result)}") if result.code else None


async def follow(
    probe: ReadinessProbe,
    check: Callable[[], Awaitable[Miss | None]],
    report: Callable[[Verdict], None],
    urgent: Callable[[], Instance | None] = lambda: None,
    busy: Callable[[], bool] = lambda: False,
) -> None:
    """Runs until the worker is unhealthy. `check` returns why the probe fails, or None.

    `urgent` returns the worker for as long as work may be waiting for it to be ready. `busy` says
    whether it has work that may keep it from answering.
    """
    time = asyncio.get_running_loop().time
    began = time()
    # Forking costs far more than a refused connection.
    fastest = _FASTEST if probe.run is None else 5 * _FASTEST
    was_busy = busy()
    while (miss := await check()) is not None:
        waited = time() - began
        # A worker that is adopted in the middle of a long request has been ready before.
        if waited >= max(probe.deadline, LONGEST_BUSY if was_busy or busy() else 0):
            unhealthy = f"not ready within {duration(probe.deadline)}: {miss.cause}"
            report(Verdict(unhealthy=unhealthy))
            return
        is_usual = waited < USUAL_START and miss.is_port_closed
        report(Verdict(problem=None if is_usual else f"its readiness probe fails: {miss.cause}"))
        # Pausing for a fiftieth of the time so far adds about 2% to a start of any length.
        pause = min(max(waited / 50, fastest), _SLOWEST, probe.interval)
        if (worker := urgent()) and miss.is_port_closed:
            await _until_it_listens(worker, max(pause, _SLOWEST / 4), probe.timeout)
        else:
            await asyncio.sleep(pause)
        was_busy = busy()
    report(Verdict(ready=True))
    report(Verdict(unhealthy=await _until_unhealthy(probe, check, report, busy)))


async def _until_unhealthy(
    probe: ReadinessProbe,
    check: Callable[[], Awaitable[Miss | None]],
    report: Callable[[Verdict], None],
    busy: Callable[[], bool],
) -> str:
    """Follows a worker that has been ready, and returns why it must be replaced.

    From outside, a server that is blocked by a request looks like one that is frozen. Both stop
    getting new requests, and only the probes that fail once it has none tell them apart.
    """
    time = asyncio.get_running_loop().time
    failures = unexcused = 0
    failing_since = 0.0
    while True:
        is_ready = failures < probe.failures
        await asyncio.sleep(probe.interval if is_ready else min(probe.interval, _SLOWEST))
        asked_at, was_busy = time(), busy()
        if (miss := await check()) is None:
            failures = unexcused = 0
            if not is_ready:
                report(Verdict(ready=True))
            continue
        failing_since = failing_since if failures else asked_at
        failures += 1
        if failures == probe.failures:
            await asyncio.sleep(failing_since + _REPORT_DELAY - time())
        # A server that answers with an error was not too busy to answer.
        is_excused = (was_busy or busy()) and not miss.was_answered
        unexcused = 0 if is_excused else unexcused + 1
        if failures < probe.failures:
            continue
        if unexcused >= probe.failures or time() >= failing_since + LONGEST_BUSY:
            return f"its readiness probe failed {plural(failures, 'time')} in a row: {miss.cause}"
        report(Verdict(problem=f"{BUSY} ({miss.cause})"))


async def _until_it_listens(worker: Instance, max_wait: float, timeout: float) -> None:
    """Polls the port for up to `max_wait`. That is cheap, and leaves the worker's log alone."""
    for _ in range(round(max_wait / _FASTEST)):
        await asyncio.sleep(_FASTEST)
        if await listens(worker, timeout):
            return
