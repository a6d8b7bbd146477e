"""The work that the demo gives each pool. Each method is one round of it."""

import asyncio
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from ebbtide.client import Client
from ebbtide.control import status
from ebbtide.control.controller import Controller
from ebbtide.control.status import PoolStatus
from ebbtide.model.errors import EbbtideError
from ebbtide.model.worker import WorkerState

_SHORT_TASKS, _SHORT_SECONDS = 60, 0.3
_LONG_TASKS, _LONG_SECONDS = 4, 6.0
_WAVE_SECONDS, _PEAK_RATE = 6, 20
_STAGE_TASK_SECONDS = 1.0


@dataclass(slots=True)
class DemoSummary:
    done: int = 0
    lost: int = 0
    peak_workers: int = 0
    final_workers: int = 0
    finished_while_draining: int = 0
    requests_answered: int = 0
    requests_failed: int = 0
    jobs_succeeded: int = 0
    jobs_failed: int = 0
    """One job in each round fails on purpose, so that there is something to retry."""
    peak_vreplicas: int = 0
    pipelines: int = 0


class DemoLoads:
    """Owns the demo's running totals and its Dask process."""

    def __init__(self, controller: Controller, client: Client, home: Path, pace: float) -> None:
        """`pace` makes the rounds longer, so that a viewer can follow them."""
        self.summary = DemoSummary()
        self._controller = controller
        self._client = client
        self._home = home
        self._pace = pace
        self._pipeline: asyncio.subprocess.Process | None = None

    async def tasks(self) -> None:
        """Fills a queue, which is a directory, and reports its length until the pool is empty."""
        # The long tasks come last, so that they are still running when the queue reads 0.
        lengths = [_SHORT_SECONDS] * _SHORT_TASKS + [_LONG_SECONDS] * _LONG_TASKS
        names = [f"task-{index:02}" for index in range(len(lengths))]
        await asyncio.to_thread(self._enqueue, dict(zip(names, lengths, strict=True)))
        summary, pushed = self.summary, None
        done_before, finished_before = summary.done, summary.finished_while_draining
        drained_with: set[str] = set()
        while True:
            if (waiting := len(self._tasks("waiting"))) != pushed:
                pushed = await self._controller.events.push("waiting", waiting)
            workers, done = self._pool("thumbnails").workers, self._tasks("done")
            summary.done, summary.final_workers = done_before + len(done), len(workers)
            summary.peak_workers = max(summary.peak_workers, len(workers))
            drained_with |= {h for w in workers if w.state is WorkerState.DRAINING for h in w.holds}
            finished = (drained_with & done).intersection(names[_SHORT_TASKS:])
            summary.finished_while_draining = finished_before + len(finished)
            if not waiting and not workers:
                break
            await asyncio.sleep(0.1)
        summary.lost += len(names) - len(done)

    async def requests(self) -> None:
        """Sends the service a wave of requests that rises and falls."""
        while not (url := self._pool("api").details["url"]):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

        async def ask(session: aiohttp.ClientSession) -> None:
            try:
                async with session.get(str(url)) as reply:
                    is_answered = reply.ok
            except (aiohttp.ClientError, TimeoutError):
                is_answered = False
            self.summary.requests_answered += is_answered
            self.summary.requests_failed += not is_answered

        length, time = _WAVE_SECONDS * self._pace**2, 0.0
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as asking:
            while time < length:
                asking.create_task(ask(session))
                time += (gap := 1 / (2 + _PEAK_RATE * math.sin(math.pi * time / length) ** 4))
                await asyncio.sleep(gap)

    async def jobs(self) -> None:
        step = f"{0.15 * self._pace**2:.2g}"
        jobs = [
            {"project": project, "task_definition": task, "command": ["sh", "solve.sh", mesh, step]}
            for project, task, count in (("wing", "flow", 10), ("bridge", "stress", 6))
            for mesh in (f"{project}-{case}.mesh" for case in range(count))
        ]
        # Poll, because a thread in `Client.wait` could not be cancelled.
        for id in await asyncio.to_thread(self._client.submit, jobs):
            while (state := await self._state(id)) in ("pending", "running"):  # noqa: ASYNC110
                await asyncio.sleep(0.3)
            self.summary.jobs_succeeded += state == "succeeded"
            self.summary.jobs_failed += state == "failed"

    async def tenants(self) -> None:
        """Makes two tenants fall behind, and then catch up."""
        for orders, clicks, vreplicas in ((500, 300, 14), (1100, 700, 24), (0, 0, 9)):
            await self._controller.events.push("orders-lag", orders)
            await self._controller.events.push("clicks-lag", clicks)
            placed = None
            while placed != vreplicas:
                await asyncio.sleep(0.2)
                placed = int(self._pool("consumers").details["vreplicas"] or 0)
                self.summary.peak_vreplicas = max(self.summary.peak_vreplicas, placed)
            await asyncio.sleep(self._pace**2)

    async def stages(self) -> None:
        """Runs the Dask program in a child process, since Dask would block the event loop."""
        with (log := self._home / "pipeline.log").open("a") as errors:
            self._pipeline = pipeline = self._pipeline or await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "ebbtide.demo.pipeline"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                cwd=self._home,
                env={**os.environ, "EBBTIDE_STATE": str(self._client._finder.state)},
                start_new_session=True,  # Ctrl-C must reach only the demo.
            )
        assert pipeline.stdin and pipeline.stdout
        pipeline.stdin.write(b"%f\n" % (_STAGE_TASK_SECONDS * self._pace / 2))
        if not await pipeline.stdout.readline():
            cause = "".join(log.read_text().splitlines()[-1:])
            raise EbbtideError(f"the demo's Dask program failed; try --no-dask. {cause}")
        self.summary.pipelines += 1

    async def aclose(self) -> None:
        if self._pipeline and self._pipeline.returncode is None:
            self._pipeline.kill()
            await self._pipeline.wait()

    def _enqueue(self, tasks: dict[str, float]) -> None:
        for task in (*(self._home / "done").iterdir(), *(self._home / "running").iterdir()):
            task.unlink()
        for name, seconds in tasks.items():
            (draft := self._home / name).write_text(str(seconds * self._pace))
            draft.rename(self._home / "waiting" / name)

    def _tasks(self, folder: str) -> set[str]:
        return {task.name for task in (self._home / folder).iterdir()}

    async def _state(self, job: int) -> str:
        return str((await asyncio.to_thread(self._client.job, job))["state"])

    def _pool(self, name: str) -> PoolStatus:
        return status.pool_status(self._controller, self._controller.pool(name))
