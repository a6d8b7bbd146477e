"""Following one worker's readiness probe."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.text import duration, plural
from ebbtide.model.worker import Instance
from ebbtide.probes.http import ask, listens

_FASTEST = 0.01
_SLOWEST = 1.0
USUAL_START = 10.0
"""Until then a closed port is no problem, or every start would be reported as one."""
_CLOSED = "nothing listens on port"


class Verdict(NamedTuple):
    ready: bool = False
    problem: str | None = None
    unhealthy: str | None = None
    """Why the worker must be replaced."""


async def check_port(probe: ReadinessProbe, worker: Instance) -> str | None:
    """Why an HTTP or TCP probe fails, or None."""
    try:
        if probe.tcp:
            return None if await listens(worker, probe.timeout) else _closed(worker)
        status, _ = await ask(probe, worker)
    except EbbtideError as error:
        return describe(error)
    return None if status == 200 else f"status {status}"


def _closed(worker: Instance) -> str:
    return f"{_CLOSED} {worker.port}"


async def follow(
    probe: ReadinessProbe,
    check: Callable[[], Awaitable[str | None]],
    report: Callable[[Verdict], None],
    urgent: Callable[[], Instance | None] = lambda: None,
) -> None:
    """Runs until the worker is unhealthy. `check` returns why the probe fails, or None.

    `urgent` gives the worker while something may be waiting for it.
    """
    time = asyncio.get_running_loop().time
    began = time()
    # Forking costs far more than a refused connection.
    fastest = _FASTEST if probe.run is None else 5 * _FASTEST
    while (problem := await check()) is not None:
        waited = time() - began
        if waited >= probe.deadline:
            unhealthy = f"not ready within {duration(probe.deadline)}: {problem}"
            report(Verdict(unhealthy=unhealthy))
            return
        is_usual = waited < USUAL_START and problem.startswith(_CLOSED)
        report(Verdict(problem=None if is_usual else f"its readiness probe fails: {problem}"))
        # The probe then adds about 2% to a start of any length.
        pause = min(max(waited / 50, fastest), _SLOWEST, probe.interval)
        if (worker := urgent()) and problem == _closed(worker):
            await _until_it_listens(worker, max(pause, _SLOWEST / 4), probe.timeout)
        else:
            await asyncio.sleep(pause)
    report(Verdict(ready=True))

    failures = 0
    while failures < probe.failures:
        await asyncio.sleep(probe.interval)
        problem = await check()
        failures = 0 if problem is None else failures + 1
    unhealthy = f"its readiness probe failed {plural(failures, 'time')} in a row: {problem}"
    report(Verdict(unhealthy=unhealthy))


async def _until_it_listens(worker: Instance, patience: float, timeout: float) -> None:
    """A refused connection costs next to nothing, and leaves no line in the worker's log."""
    for _ in range(round(patience / _FASTEST)):
        await asyncio.sleep(_FASTEST)
        if await listens(worker, timeout):
            return
