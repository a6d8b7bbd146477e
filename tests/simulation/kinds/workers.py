"""Workers that fetch their own tasks, and either declare holds as `hold()` does or are polled."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass

from ebbtide.model.errors import Draining, EbbtideError, NotReady
from ebbtide.model.reading import Value
from ebbtide.model.signal import PolledRule
from ebbtide.scaling.holds import GRACE_PERIOD
from ebbtide.server.routes import pools
from tests.simulation.host import ask
from tests.simulation.kinds.base import RETRY_INTERVAL, Model, Worker

TIMEOUT = 5.0
LONG_TASK = 150.0
"""It outlasts any delay that a fault could give to `drain_timeout`."""
CLEAN_UP = 380.0
"""It outlasts the default `stop_timeout`, even if that begins again after a restart."""


class Gauge(PolledRule):
    pool: str

    def source(self):
        return self.pool

    def open(self, context):
        return _Reader(asyncio.get_running_loop().world, self.pool)


class _Reader:
    def __init__(self, world, pool):
        self._world, self._pool = world, pool

    async def read(self):
        world, load = self._world, self._world.models[self._pool].load
        if world.suffers("lagging_signals"):
            await asyncio.sleep(world.dice.uniform(0, 15))
        if world.suffers("failing_signals"):
            raise OSError("the source is down")
        return Value(load)

    async def close(self):
        pass


@dataclass
class _Task:
    holder: str
    began: float
    is_granted: bool = False
    was_asked_for: bool = False
    """The hold was granted before the work began."""
    is_over: bool = False
    refused_at: float = -GRACE_PERIOD
    """By a controller that had not seen the worker yet."""


class _Fetcher(Worker):
    task = None
    _idle_polls = (None, None)

    @property
    def heeds_sigterm(self):
        """Without a `stop_timeout`, nothing would ever end one that does not."""
        return super().heeds_sigterm if self.model.stop_timeout else 1

    @property
    def is_busy(self):
        return self.task is not None

    @property
    def is_exact(self):
        return self.task is not None and self.task.was_asked_for

    def polled(self, idle_at):
        self._idle_polls = self._idle_polls[1], idle_at

    async def work(self):
        dice = self.world.dice
        for number in itertools.count():
            await asyncio.sleep(dice.uniform(0, dice.choice([1, 8])))
            # Once it is calm, no hold may wake a group that has missed some other news.
            if self.stopping or (self.world.is_calm and not self._may_be_recalled):
                return
            task = _Task(f"{self.uid}-{number}", self.loop.now)
            if self.model.style == "declared":
                try:
                    await self._take(task, running=False)
                except Draining:
                    if self._may_be_recalled:
                        continue
                    return
                except EbbtideError:
                    task.began = self.loop.now
                self.spawn(self._see_through(task, is_over := asyncio.Event()))
            self.task = task
            self.note(f"begins task {number}{', with a hold' * task.is_granted}")
            is_long = self.drain_timer and not self.world.is_calm and dice.random() < 0.5
            await asyncio.sleep(LONG_TASK if is_long else 2 * self.world.duration())
            self.task, task.is_over = None, True
            self.note(f"ends task {number}")
            if self.model.style == "declared":
                is_over.set()
            if self.stopping:
                self.end(0)

    @property
    def _may_be_recalled(self):
        until = max(self.world.schedule.seconds, self.world.autoscalers_back_at) + 5
        return self.site.backend == "autoscaled" and self.loop.now < until

    def on_sigterm(self):
        world = self.world
        if self.task and self.model.style == "graceful":
            return
        # Only early on, or an update that waits for one after another would take too long.
        is_early = self.loop.now < world.schedule.seconds + GRACE_PERIOD
        if not self.model.stop_timeout and is_early and world.dice.random() < 0.3:
            self.later(CLEAN_UP, self.end, 0)
        else:
            super().on_sigterm()

    def protected_work(self, signal):
        # "Any other, and the pool has no stop_timeout: never."
        if signal == "SIGKILL" and self.model.style == "declared" and not self.model.stop_timeout:
            return "no probe to say that it is idle"
        if (task := self.task) is None:
            return None
        if self.model.style == "declared":
            # "A hold that never reaches a running controller protects nothing."
            is_unheard = self.trouble_since(task.began - TIMEOUT) > 0
            is_unknown = self.loop.now < task.refused_at + 2 * RETRY_INTERVAL
            return None if not task.is_granted and (is_unheard or is_unknown) else "a hold"
        if self.model.style == "graceful" and signal == "SIGTERM":
            return None
        # "Work that begins between the last poll and SIGTERM is not seen."
        # The last but one too, since the last may still be waiting for other workers' answers.
        is_unseen = any(at is not None and at <= task.began for at in self._idle_polls)
        return None if is_unseen and signal == "SIGTERM" else "a task"

    async def _take(self, task, *, running):
        take = pools.Take(holder=task.holder, running=running)
        try:
            await ask(self, pools.take_hold, take, timeout=TIMEOUT, name="task")
        except NotReady:
            if self.seen_by is not self.world.host:
                task.refused_at = self.loop.now
            raise
        task.is_granted, task.was_asked_for = True, not running

    async def _see_through(self, task, is_over):
        while not (task.is_granted or task.is_over):
            await asyncio.sleep(RETRY_INTERVAL)
            with contextlib.suppress(EbbtideError):
                await self._take(task, running=True)
        await is_over.wait()
        drop = pools.Drop(holder=task.holder)
        while True:
            with contextlib.suppress(EbbtideError):
                return await ask(self, pools.drop_hold, drop, timeout=TIMEOUT, name="task")
            await asyncio.sleep(RETRY_INTERVAL)


class Workers(Model):
    worker_class = _Fetcher
    load = 0

    def demand(self):
        self.load = self.world.dice.choice([0, 0, 1, 2, 5] if self.load else [2, 3, 5])
        self.world.note(f"the load of {self.name} is {self.load}")

    def wanted(self):
        return self.load
