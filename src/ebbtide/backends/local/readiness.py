"""Following one worker's readiness probe."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.text import duration, plural

FASTEST = 0.01
SLOWEST = 1.0


class Report(Protocol):
    def __call__(
        self, *, ready: bool, problem: str | None, unhealthy: str | None = None
    ) -> None: ...


async def follow(
    probe: ReadinessProbe, check: Callable[[], Awaitable[str | None]], report: Report
) -> None:
    """Runs until the worker is unhealthy. `check` returns why the probe fails, or None."""
    time = asyncio.get_running_loop().time
    began = time()
    # Forking costs far more than a refused connection.
    fastest = FASTEST if probe.run is None else 5 * FASTEST
    while (problem := await check()) is not None:
        waited = time() - began
        if waited >= probe.deadline:
            unhealthy = f"not ready within {duration(probe.deadline)}: {problem}"
            report(ready=False, problem=None, unhealthy=unhealthy)
            return
        report(ready=False, problem=f"its readiness probe fails: {problem}")
        # The probe then adds about 2% to a start of any length.
        await asyncio.sleep(min(max(waited / 50, fastest), SLOWEST, probe.interval))
    report(ready=True, problem=None)

    failures = 0
    while failures < probe.failures:
        await asyncio.sleep(probe.interval)
        problem = await check()
        failures = 0 if problem is None else failures + 1
    unhealthy = f"its readiness probe failed {plural(failures, 'time')} in a row: {problem}"
    report(ready=False, problem=None, unhealthy=unhealthy)
