"""An embedded controller's process. One line of input starts it, and a second stops it."""

import asyncio
import contextlib
import json
import logging
import shutil
import sys
from pathlib import Path

from ebbtide import app, config
from ebbtide.control.controller import Controller
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.source import Listing

GRACE = 5.0
"""How long to wait for tasks that are still running when the program ends."""
STOP_TIMEOUT = 60.0


async def run(options: app.Options) -> None:
    async with app.running(options) as system:
        print("{}", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        controller = system.controller
        await controller.configure(Listing({}))  # Unlike a shutdown, this removes pods too.
        if not await _is_empty_within(controller, GRACE):
            for pool in controller.pools.values():
                for group in pool.groups.values():
                    for worker in group.workers:
                        with contextlib.suppress(EbbtideError):  # The worker has just ended.
                            await pool.drain(worker.name, force=True)
            controller.shut_down(force=True)
            await _is_empty_within(controller, STOP_TIMEOUT)


async def _is_empty_within(controller: Controller, seconds: float) -> bool:
    deadline = controller.context.clock.now() + seconds
    while controller.pools and controller.context.clock.now() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return not controller.pools


def main() -> None:
    order = json.loads(sys.stdin.readline())
    options = app.Options(
        file=Path("Cluster()"),
        content=order["content"].encode(),
        state=Path(order["state"]),
        listen=order["listen"],
        advertise=order["advertise"],
    )

    class Redacting(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return options.redact(f"ebbtide: {super().format(record)}")

    handler = logging.StreamHandler()
    handler.setFormatter(Redacting())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    try:
        asyncio.run(run(options))
    except EbbtideError as error:
        problems = error.problems if isinstance(error, config.ConfigError) else ()
        text = "; ".join(problem.message for problem in problems) or str(error)
        print(json.dumps({"error": text, "bad_input": isinstance(error, BadInput)}), flush=True)
    finally:
        shutil.rmtree(order["state"], ignore_errors=True)


if __name__ == "__main__":
    main()
