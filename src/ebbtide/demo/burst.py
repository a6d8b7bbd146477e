"""Feeding the demo's pool, and keeping count."""

import asyncio
import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from ebbtide import app
from ebbtide.control import status
from ebbtide.control.controller import Controller
from ebbtide.model.errors import EbbtideError
from ebbtide.model.worker import WorkerState

log = logging.getLogger(__name__)

SHORT_TASKS, SHORT_SECONDS = 60, 0.3
LONG_TASKS, LONG_SECONDS = 4, 6.0
PATIENCE = 120.0


@dataclass(slots=True)
class Summary:
    done: int = 0
    lost: int = 0
    peak_workers: int = 0
    final_workers: int = 0
    finished_while_draining: int = 0


async def run(show: Callable[[Controller], Coroutine[Any, Any, None]]) -> Summary:
    os.environ["EBBTIDE_DEMO_PYTHON"] = sys.executable
    with tempfile.TemporaryDirectory(prefix="ebbtide-demo-") as name:
        home = Path(name)
        options = app.Options(_prepare(home), state=home / "state", listen="127.0.0.1:0")
        async with app.running(options) as system, app.background(show(system.controller)):
            burst = asyncio.create_task(_burst(system.controller, home))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, burst.cancel)
            try:
                return await burst
            except asyncio.CancelledError:
                raise EbbtideError("the demo was interrupted") from None
            finally:
                system.controller.shut_down(force=True)
                await system.controller.drained()


def _prepare(home: Path) -> Path:
    for folder in ("waiting", "running", "done"):
        (home / folder).mkdir()
    # The long ones come last, so that they still run when the pool shrinks.
    for index, seconds in enumerate([SHORT_SECONDS] * SHORT_TASKS + [LONG_SECONDS] * LONG_TASKS):
        (home / "waiting" / f"task-{index:02}").write_text(str(seconds))
    file = home / "ebbtide.yaml"
    file.write_text(files("ebbtide.demo").joinpath(file.name).read_text())
    return file


async def _burst(controller: Controller, home: Path) -> Summary:
    total, summary = SHORT_TASKS + LONG_TASKS, Summary()
    log.info("%d short tasks and %d long ones arrive", SHORT_TASKS, LONG_TASKS)
    deadline, pushed = time.monotonic() + PATIENCE, None
    drained_with: set[str] = set()
    while True:
        done = {task.name for task in (home / "done").iterdir()}
        if (outstanding := total - len(done)) != pushed:
            pushed = await controller.events.push("tasks", outstanding)
        workers = status.pool_status(controller, controller.pool("demo")).workers
        summary.peak_workers = max(summary.peak_workers, len(workers))
        drained_with |= {h for w in workers if w.state is WorkerState.DRAINING for h in w.holds}
        if (not outstanding and not workers) or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.1)
    summary.done, summary.lost, summary.final_workers = len(done), outstanding, len(workers)
    summary.finished_while_draining = len(drained_with & set(sorted(done)[SHORT_TASKS:]))
    return summary
