"""Tenants, and workers that follow their assignments and leases as `assignments()` does."""

import asyncio
import contextlib
import math
from collections import Counter

from ebbtide.kinds.shards.messages import Progress
from ebbtide.kinds.shards.routes import get_assignment
from ebbtide.kinds.shards.tenant import TenantSettings
from ebbtide.model.errors import EbbtideError
from tests.simulation.host import ask, request
from tests.simulation.invariants import require
from tests.simulation.kinds.base import RETRY_INTERVAL, Model, Peer, Worker
from tests.simulation.schedule import CAPACITY, LEASE

TIMEOUT = 10.0
NOTICE = 0.25


class _Consumer(Worker):
    def __init__(self, *args):
        super().__init__(*args)
        self.running = {}
        self._latest, self._acknowledged = None, 0
        self._stop_at = self._ends_at = math.inf
        self._news, self._timer = asyncio.Event(), None
        self._thawed_at = -1.0

    @property
    def is_frozen(self):
        return self.parked is not None or self.loop.now <= self._thawed_at

    def hang(self, seconds):
        if self.parked is None:
            self._thawed_at = self.loop.now + seconds
        super().hang(seconds)

    async def work(self):
        self.spawn(self._follow())
        has = None
        while True:
            sent_at = self.loop.now
            if (reply := await self._ask(has)) is None:
                has = None
                await asyncio.sleep(RETRY_INTERVAL)
                continue
            self._keep_to_the_lease()  # What has run out cannot be renewed.
            has, self._latest = reply.version, reply
            if reply.lease:
                self._ends_at = sent_at + reply.lease
                self._stop_at = self._ends_at - reply.lease * NOTICE
                if self._timer:
                    self._timer.cancel()
                self._timer = self.later(self._stop_at - self.loop.now + 1e-6, self._give_notice)
            self._news.set()

    def protected_work(self, signal):
        # "A silent worker works on, while others take over after the lease."
        was_silent = self.trouble_since(self.loop.now - 4 * LEASE) >= LEASE / 2
        return self.running and not was_silent and f"vreplicas {list(self.running)}"

    async def _ask(self, has):
        progress = Progress(acknowledged=self._acknowledged, wait_after=has)
        with contextlib.suppress(EbbtideError):
            return await ask(self, get_assignment, progress, timeout=TIMEOUT)

    def _give_notice(self):
        self._news.set()
        self.later(self._ends_at - self.loop.now + 1e-6, self._keep_to_the_lease)

    def _keep_to_the_lease(self):
        if self.running and self.loop.now >= self._ends_at:
            self.end(75)

    async def _follow(self):
        while True:
            await self._news.wait()
            self._news.clear()
            latest = self._latest if self.loop.now < self._stop_at else None
            if (version := latest.version if latest else 0) == self._acknowledged:
                continue
            shares = latest.tenants.items() if latest else ()
            given = {(t, n): epoch for t, share in shares for n, epoch in share.vreplicas.items()}
            if self.running.keys() - given.keys():
                await asyncio.sleep(self.world.dice.uniform(0, 1.5))  # Stopping takes time.
            if self.loop.now >= self._ends_at:  # It was frozen meanwhile.
                self._keep_to_the_lease()
                given, version = {}, 0
            if self.alive:
                self._run(given)
            self._acknowledged = version
            if version:
                self.spawn(self._ask(None))

    def _run(self, given):
        world, model = self.world, self.model
        if given != self.running:
            self.note(f"runs {list(given)}")
        require(world, len(given) <= CAPACITY, "bounds", f"{self} has {len(given)} vreplicas")
        for other in model.workers() if model.style == "exclusive" else ():
            for vreplica in given.keys() & other.running.keys() if other is not self else ():
                # "A frozen process cannot keep to its lease." Then the epoch must fence it.
                is_fenced = other.is_frozen and given[vreplica] > other.running[vreplica]
                require(world, is_fenced, "exclusive", f"{self} and {other} both run {vreplica}")
        self.running = given


class Shards(Model):
    worker_class = _Consumer

    def __init__(self, world, pool):
        super().__init__(world, pool)
        self._tenants, self._unsent = {}, {}
        self._news = asyncio.Event()
        self._client = Peer(world, f"the client of {self.name}")
        self._client.spawn(self._send())

    def demand(self):
        dice = self.world.dice
        name, count = dice.choice("xy"), dice.choice([0, 1, 2, 4, 5] if self._tenants else [4, 5])
        self.world.note(f"tenant {name} of {self.name} wants {count}")
        self._tenants[name] = self._unsent[name] = count
        self._news.set()

    def unfinished(self):
        if self.was_removed:  # Its tenants may have gone with it.
            self.was_removed, self._unsent = False, dict(self._tenants)
            self._news.set()
        running = Counter(vreplica for worker in self.workers() for vreplica in worker.running)
        wanted = Counter((t, n) for t, count in self._tenants.items() for n in range(count))
        if running != wanted or self._unsent:
            lacks, extra = list(wanted - running), list(running - wanted)
            yield f"pool {self.name} lacks the vreplicas {lacks}, and still runs {extra}"

    def wanted(self):
        return math.ceil(sum(self._tenants.values()) / CAPACITY)

    def room_needed(self):
        # "A draining worker keeps the vreplicas for which there is no room elsewhere."
        return self.wanted() and self.wanted() + 1

    async def _send(self):
        async def put(host, is_connected):
            if is_connected():  # Or a late one would undo its successor, as with any PUT.
                tenants = host.controller.pool(self.name).kind.tenants
                await tenants.put(name, TenantSettings(vreplicas=count))

        while True:
            while not self._unsent:
                self._news.clear()
                await self._news.wait()
            name, count = next(iter(self._unsent.items()))
            try:
                await request(self._client, put, TIMEOUT)
            except EbbtideError:
                await asyncio.sleep(4 * RETRY_INTERVAL)
            else:
                if self._unsent[name] == count:
                    del self._unsent[name]
