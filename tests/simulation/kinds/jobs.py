"""Clients that submit jobs, and evaluators that talk as `ebbtide.evaluator` does."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass

from ebbtide.kinds.jobs.messages import Report, Result, Running
from ebbtide.kinds.jobs.outcomes import MAX_LOSSES
from ebbtide.kinds.jobs.plugin import JobsPlugin
from ebbtide.kinds.jobs.values import Definition, DefinitionId, NewJob
from ebbtide.model.errors import EbbtideError
from tests.simulation.host import ask, request
from tests.simulation.invariants import require
from tests.simulation.kinds.base import RETRY_INTERVAL, Model, Peer, Worker
from tests.simulation.schedule import LEASE

TIMEOUT = 15.0


@dataclass
class _Run:
    began: float
    code: int | None = None
    stopping: bool = False


class _Evaluator(Worker):
    def __init__(self, *args):
        super().__init__(*args)
        self._runs = {}
        self._news = None

    async def work(self):
        slots = 0
        for sequence in itertools.count(1):
            if self.stopping and not self._runs:
                return
            runs = [({"id": i, "attempt": n}, run) for (i, n), run in self._runs.items()]
            results = [Result(**key, exit_code=r.code) for key, r in runs if r.code is not None]
            report = Report(
                session=self.uid,
                sequence=sequence,
                slots=0 if self.stopping else slots,
                running=[Running(**key, stopping=r.stopping) for key, r in runs if r.code is None],
                results=results,
                wait=bool(slots and not results),
            )
            asking = asyncio.ensure_future(self._ask(report))
            self._news = self.loop.create_future()
            await asyncio.wait(
                [asking, self._news][: 1 + report.wait], return_when="FIRST_COMPLETED"
            )
            if not asking.done():
                continue  # A poll is given up for news.
            if reply := asking.result():
                slots = slots or reply.slots
                self._follow(report, reply)
            else:
                await asyncio.sleep(RETRY_INTERVAL)

    def on_sigterm(self):
        if not self._runs:
            super().on_sigterm()

    def protected_work(self, signal):
        untaken = self.world.disk.rows("SELECT id, attempts FROM jobs WHERE stage = 'running'")
        jobs = [
            key[0]
            for key, run in self._runs.items()
            if (run.code is None or key in untaken) and not self._may_have_lost(run)
        ]
        return jobs and f"jobs {jobs}"

    def _may_have_lost(self, run):
        """ "If an evaluator is silent for its lease, its jobs are run again." A third is a poll."""
        return self.trouble_since(run.began - 2 * TIMEOUT) >= LEASE / 2

    async def _ask(self, report):
        with contextlib.suppress(EbbtideError):
            return await ask(self, JobsPlugin.report_evaluator, report, timeout=TIMEOUT)

    def _follow(self, report, reply):
        for result in report.results:
            del self._runs[result.id, result.attempt]
        for each in reply.stop:
            run, text = self._runs[each.id, each.attempt], f"{self} must stop job {each.id}"
            require(
                self.world, self._may_have_lost(run), "holds", f"{text}, though it kept in touch"
            )
            run.stopping = True
            self.later(0.1, self._finish, (each.id, each.attempt), run, -15)
        for task in reply.start:
            key, dice = (task.id, task.attempt), self.world.dice
            self.note(f"begins attempt {task.attempt} of job {task.id}")
            require(self.world, key not in self.model.begun, "jobs", f"attempt {key} runs twice")
            self.model.begun.add(key)
            self._runs[key] = run = _Run(self.loop.now)
            seconds = self.world.duration()
            self.later(seconds, self._finish, key, run, int(dice.random() < 0.15))

    def _finish(self, key, run, code):
        if run.code is None:
            self.note(f"ends job {key[0]} with {code}")
            run.code = self.model.codes[key] = code
            if not self._news.done():
                self._news.set_result(None)


class Jobs(Model):
    worker_class = _Evaluator

    def __init__(self, world, pool):
        super().__init__(world, pool)
        self.begun, self.codes = set(), {}
        self._acknowledged, self._finished = {}, {}
        self._submitting = 0
        self._client = Peer(world, f"the client of {self.name}")
        world.disk.watchers.append(self._audit)

    def demand(self):
        dice = self.world.dice
        for name in dice.sample("xyz", dice.randint(1, 2)):
            definition = Definition(DefinitionId(self.name, name), (self.name,))
            keys = [f"k{next(self.world.numbers)}" for _ in range(dice.choice([1, 1, 2]))]
            self._submitting += 1
            self._client.spawn(
                self._submit([NewJob(definition, ["x"], retries=1, key=k) for k in keys])
            )

    def unfinished(self):
        if self._submitting:
            yield f"{self._client} has had no answer"
        if left := sorted(self._acknowledged.keys() - self._finished.keys()):
            yield f"jobs {left} have not finished"

    async def _submit(self, jobs):
        while True:
            with contextlib.suppress(EbbtideError):
                ids, _ = await request(
                    self._client, lambda host, _: host.queue.submit(jobs), TIMEOUT
                )
                break
            await asyncio.sleep(2 * RETRY_INTERVAL)
        self._client.note(f"is promised jobs {ids}")
        self._submitting -= 1
        self._acknowledged |= {id: job.key for id, job in zip(ids, jobs, strict=True)}
        self._audit()

    def _audit(self):
        """What is on the disk, against what clients were told and what evaluators did."""
        world, columns = self.world, 'id, "key", stage, attempts, exit_code, losses, finished_at'
        query = f"SELECT {columns} FROM jobs WHERE project = '{self.name}'"
        rows = {row[0]: row for row in world.disk.rows(query)}
        for id, key in self._acknowledged.items():
            if id not in rows or rows[id][1] != key:
                require(world, False, "jobs", f"job {id} was acknowledged, and is not stored")
        for id, row in rows.items():
            _, _, stage, attempt, code, losses, _ = row
            if id in self._finished:
                require(world, row == self._finished[id], "jobs", f"job {id} ends a second time")
            elif stage in ("succeeded", "failed"):
                self._finished[id] = row
                is_true = self.codes.get((id, attempt), "no") == code and (
                    stage == "failed"
                ) == bool(code)
                text = f"job {id} has {stage}, which is not what attempt {attempt} did"
                require(world, is_true or losses >= MAX_LOSSES, "jobs", text)
