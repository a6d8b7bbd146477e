"""A scheduler that talks as Ebbtide's plugin does, its workers, and tasks in two lanes."""

import asyncio
import contextlib
import itertools
from collections import Counter

from ebbtide.kinds.dask.controller_plugin import instruct_dask, report_dask
from ebbtide.kinds.dask.messages import Known, LaneLoad, SchedulerReport, WorkerUsage
from ebbtide.kinds.dask.settings import SCHEDULER_GROUP
from ebbtide.kinds.engines.lanes import DEFAULT_LANE, encode
from ebbtide.kinds.engines.link import LONG_POLL
from ebbtide.model.errors import EbbtideError
from ebbtide.model.profile import Profile
from ebbtide.scaling.holds import GRACE_PERIOD
from tests.simulation.host import ask
from tests.simulation.kinds.base import RETRY_INTERVAL, Model, Worker

SPECIAL = {"cores": 2, "gpu": 1}
_SPECIAL_LANE = encode(Profile.model_validate({"executor": {"cores": 2, "resources": {"gpu": 1}}}))


class _Computer(Worker):
    def __init__(self, *args):
        super().__init__(*args)
        self.lane = DEFAULT_LANE if self.group.name == DEFAULT_LANE else _SPECIAL_LANE
        self.scheduler = None
        self.running = self.results = 0

    async def work(self):
        while not (scheduler := self.model.scheduler):
            await asyncio.sleep(2 * RETRY_INTERVAL)
        self.scheduler = scheduler
        scheduler.joined[self.name] = self
        scheduler.wake()

    def protected_work(self, signal):
        if not (self.scheduler and self.scheduler.alive) or self.scheduler.stopping:
            return None
        # "The whole pool is stopping, so only running tasks are waited for."
        results = self.results and not self.model.was_removed
        return (self.running and "a task") or (results and "the only copy of a result")

    def on_end(self):
        if self.scheduler and self.scheduler.alive:
            self.scheduler.later(0, self.scheduler.lose, self)


class _Scheduler(Worker):
    is_exact = False
    heeds_sigterm = 1  # It is Ebbtide's own program.

    def __init__(self, *args):
        super().__init__(*args)
        self.joined, self.tasks = {}, Counter()
        self.instructions = self.connected_at = None
        self._report, self._due, self._is_woken = None, asyncio.Event(), False
        self._programs = 0

    async def work(self):
        self.spawn(self._tell())
        while True:
            known = Known(version=self.instructions.version if self.instructions else "")
            try:
                self.instructions = await ask(self, instruct_dask, known, timeout=2 * LONG_POLL)
            except EbbtideError:
                await asyncio.sleep(RETRY_INTERVAL)
                continue
            if self.instructions.wants_report:
                self._due.set()
            self.wake()

    def protected_work(self, signal):
        if self.connected_at is None or self.model.was_removed:
            return None
        # It is not asked whether it may go, so a program is safe once it has been reported.
        is_unheard = self.trouble_since(self.connected_at - 2 * LONG_POLL) > GRACE_PERIOD / 100
        is_new = self.loop.now < self.connected_at + 2 * RETRY_INTERVAL
        return not (is_unheard or is_new or signal == "SIGKILL") and "a program"

    def on_end(self):
        for worker in self.joined.values():
            self.world.later(1, worker.end, 1)

    def connect(self, tasks):
        self.connected_at = self.connected_at or self.loop.now
        self.tasks += tasks
        self.note(f"is given {tasks.total()} tasks")
        self.wake()

    def lose(self, worker):
        del self.joined[worker.name]
        self.tasks[worker.lane] += worker.running
        self.wake()

    def wake(self):
        if not self._is_woken:
            self._is_woken = True
            self.later(0.02, self._review)

    def _review(self):
        self._is_woken = False
        tickets, ending = self.instructions.draining, self.instructions.ending
        staying = [w for w in self.joined.values() if not (w.name in tickets or w.stopping)]
        for worker in staying:
            if self.tasks[worker.lane] and not worker.running and worker.alive:
                self.tasks[worker.lane] -= 1
                worker.running = 1
                worker.note("begins a task")
                worker.later(self.world.duration(), self._finish, worker)
        heirs = [w for w in staying if w.lane == DEFAULT_LANE] or staying
        for worker in self.joined.values():
            if heirs and worker not in staying and worker.results and not worker.running:
                worker.note(f"hands its results to {heirs[0]}")
                heirs[0].results, worker.results = heirs[0].results + worker.results, 0
        running = Counter(w.lane for w in self.joined.values() if w.running)
        if self.connected_at and not (self.tasks.total() or running):
            self.note("has lost its program, which is done")
            self.connected_at = None
            for worker in self.joined.values():
                worker.results = 0
        occupied = {n for n, w in self.joined.items() if w.running or (w.results and not ending)}
        report = SchedulerReport.model_construct(
            address=self.uid,
            lanes={
                lane: LaneLoad(ready=self.tasks[lane], running=running[lane])
                for lane in self.tasks + running
            },
            workers={
                n: WorkerUsage(running=w.running, results=w.results) for n, w in self.joined.items()
            },
            released={name: ticket for name, ticket in tickets.items() if name not in occupied},
            keepers=int(any(worker.results for worker in self.joined.values())),
            clients=int(self.connected_at is not None),
        )
        if report != self._report:
            self._report = report
            self._due.set()

    def _finish(self, worker):
        worker.running, worker.results = 0, worker.results + 1
        self.wake()

    async def _tell(self):
        numbers = itertools.count(1)
        while await self._due.wait():
            self._due.clear()
            with contextlib.suppress(EbbtideError):
                if self._report:
                    report = self._report.model_copy(update={"sequence": next(numbers)})
                    await ask(self, report_dask, report, timeout=2 * LONG_POLL)
                continue
            self._due.set()
            await asyncio.sleep(RETRY_INTERVAL)


class Dask(Model):
    _connecting = 0

    @property
    def scheduler(self):
        running = (w for w in self.workers() if w.group.name == SCHEDULER_GROUP and w.instructions)
        return next((each for each in running if not each.stopping), None)

    def worker(self, site, name, uid):
        role = _Scheduler if site.group.name == SCHEDULER_GROUP else _Computer
        return role(self, site, name, uid)

    def demand(self):
        self._connecting += 1
        self.world.spawn(self._program())

    def unfinished(self):
        if not self.scheduler:
            yield f"pool {self.name} has no scheduler"
        elif self._connecting or self.scheduler.connected_at:
            yield f"pool {self.name} has {self.scheduler.tasks.total()} tasks waiting"

    def largest(self):
        return SPECIAL

    async def _program(self):
        dice = self.world.dice
        while not self.scheduler:
            await asyncio.sleep(2)
        special = dice.choice([0, 0, 1, 2])
        self.scheduler.connect(Counter({DEFAULT_LANE: dice.randint(1, 4), _SPECIAL_LANE: special}))
        self._connecting -= 1
