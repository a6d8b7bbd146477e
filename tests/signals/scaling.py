"""The real controller in this process, with one pool of real, cheap workers.

async with scaled(tmp_path, f"{{type: http, url: {url}, target: 5}}") as pool:
    await pool.reaches(2)
    server.stop()
    await pool.keeps(2, "cannot connect")
    server.start()
    await pool.reaches(3)
"""

import asyncio
import contextlib
import json

from ebbtide import app
from ebbtide.control import status
from ebbtide.model.worker import WorkerState
from tests.support.waiting import TIMEOUT, eventually


class RunningPool:
    def __init__(self, controller, name):
        self.controller = controller
        self._name = name

    def status(self):
        return status.pool_status(self.controller, self.controller.pool(self._name))

    async def until(self, condition):
        """Waits for a status that meets the condition."""
        try:
            await eventually(lambda: condition(self.status()))
        except AssertionError:
            raise AssertionError(f"still {self.status()!r}") from None

    async def reaches(self, count):
        """Every rule has a value, and exactly that many workers run."""
        await self.until(
            lambda now: (
                now.desired == count
                and [worker.state for worker in now.workers] == [WorkerState.READY] * count
                and not any(rule.unavailable for rule in now.rules)
            )
        )

    async def keeps(self, count, cause):
        """The pool has decided on an unavailable reading, says why, and has stopped nobody."""
        await self.until(
            lambda now: (
                any(cause in (rule.unavailable or "") for rule in now.rules)
                and any(cause in sentence for sentence in (*now.reasons, *now.problems))
            )
        )
        now = self.status()
        assert now.desired == count, now
        assert [worker.state for worker in now.workers] == [WorkerState.READY] * count, now


@contextlib.asynccontextmanager
async def running(directory, text):
    """Runs a whole file, and gives its first pool. The workers are killed at the end."""
    options = app.Options(
        directory / "ebbtide.yaml", directory / "state", "127.0.0.1:0", content=text.encode()
    )
    async with app.running(options) as system:
        try:
            yield RunningPool(system.controller, next(iter(system.controller.pools)))
        finally:
            system.controller.shut_down(force=True)
            await asyncio.wait_for(system.controller.drained(), TIMEOUT)


def scaled(directory, *rules, **keys):
    """A rule is a line of YAML, or a dict. `keys` are the pool's."""
    pool = {"run": ["sleep", "600"], "max_replicas": 5, "downscale_delay": 0, **keys}
    lines = [f"{key}: {json.dumps(value)}" for key, value in pool.items()]
    lines += ["rules:", *(f"- {r if isinstance(r, str) else json.dumps(r)}" for r in rules)]
    return running(directory, "\n    ".join(["version: 1\npools:\n  work:", *lines]))
