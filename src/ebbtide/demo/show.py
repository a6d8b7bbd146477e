"""Running the demo: its controller, its rounds and its end."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable, Coroutine
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from ebbtide import app
from ebbtide.client import Client
from ebbtide.control.controller import Controller
from ebbtide.demo.loads import DemoLoads, DemoSummary
from ebbtide.model.errors import EbbtideError
from ebbtide.support.tasks import background, unless

_ROUND_TIMEOUT = 180.0
"""The longest that a single round may take."""
_WATCHED_PACE = 2.5
_REST = 8.0
"""The pause between rounds, in which the viewer sees the pools shrink."""

log = logging.getLogger(__name__)

_Round = Callable[[], Awaitable[None]]


def has_dask() -> bool:
    return all(map(find_spec, ("distributed", "cryptography")))


async def run(
    watch: Callable[[Controller], Coroutine[Any, Any, None]], seconds: float | None, *, dask: bool
) -> DemoSummary:
    """Repeats the rounds for `seconds`, which may be infinite. None runs one quick round."""
    # The demo must not reach the user's own controller, or use its token.
    for name in ("EBBTIDE_URL", "EBBTIDE_TOKEN", "EBBTIDE_STATE"):
        os.environ.pop(name, None)
    os.environ["EBBTIDE_DEMO_PYTHON"] = sys.executable
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)

    with tempfile.TemporaryDirectory(prefix="ebbtide-demo-") as name:
        (home := Path(name, "project")).mkdir()
        # The workers are killed at the end, and cannot remove their own temporary files.
        os.environ["DASK_TEMPORARY_DIRECTORY"] = os.environ["EBBTIDE_DEMO_TEMPORARY"] = name
        options = app.Options(
            _prepare(home, dask),
            state=Path(name, "state"),
            listen="127.0.0.1:0",
            on_terminal=sys.stdout.isatty(),
        )
        async with app.running(options) as system:
            if seconds is not None:
                log.info("for another link, run: ebbtide page --state %s", options.state)
            pace = 1.0 if seconds is None else _WATCHED_PACE
            loads = DemoLoads(system.controller, Client(state=options.state), home, pace)
            rounds: list[_Round] = [loads.tasks, loads.requests, loads.jobs, loads.tenants]
            rounds += [loads.stages] * dask
            try:
                async with background(watch(system.controller)):
                    ended = await unless(stopped, _play(rounds, seconds))
            finally:
                await loads.aclose()
                # The work is made up, so stop it at once and hide the warnings about that.
                logging.getLogger("ebbtide").setLevel(logging.ERROR)
                system.controller.shut_down(force=True)
                await system.controller.drained()
    if seconds is None and not ended:
        raise EbbtideError("the demo was interrupted")
    return loads.summary


async def _play(rounds: list[_Round], seconds: float | None) -> bool:
    async def repeat(round: _Round) -> None:
        await round()
        while seconds is not None:
            await asyncio.sleep(_REST)
            await round()

    async with contextlib.AsyncExitStack() as stack:
        tasks = [await stack.enter_async_context(background(repeat(each))) for each in rounds]
        limit = _ROUND_TIMEOUT if seconds is None else min(seconds, 1e9)
        done, left = await asyncio.wait(tasks, timeout=limit, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()
        if left and seconds is None:
            raise EbbtideError("the demo's work was not done in time; is a pool paused?")
    return True


def _prepare(home: Path, dask: bool) -> Path:
    for folder in ("waiting", "running", "done"):
        (home / folder).mkdir()
    (home / "solve.sh").write_text(_resource("solve.sh"))
    content, stages = (yaml.safe_load(_resource(name)) for name in ("ebbtide.yaml", "stages.yaml"))
    for section in stages if dask else ():
        content[section] |= stages[section]
    (file := home / "ebbtide.yaml").write_text(json.dumps(content))
    return file


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
