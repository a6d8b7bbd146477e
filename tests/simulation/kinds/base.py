"""What all models share: a worker's life, and what the invariants ask of a pool."""

import asyncio
import math

from ebbtide.model.worker import Exit, WorkerId
from tests.simulation.invariants import takes
from tests.simulation.loop import Process
from tests.simulation.schedule import LAST_VERSION, PROFILES
from tests.simulation.timeouts import DrainTimer

RETRY_INTERVAL = 0.5


class Peer(Process):
    id = None

    def __init__(self, world, name):
        super().__init__(world.loop, name)
        self.world = world

    def __repr__(self):
        return self.name

    def note(self, text):
        self.world.note(f"{self} {text}")


class Worker(Peer):
    is_exact = True
    heeds_sigterm = 0.85
    """Some never leave by themselves."""

    def __init__(self, model, site, name, uid):
        super().__init__(model.world, name)
        self.model, self.site, self.uid = model, site, uid
        self.group, self.template = site.group, site.template
        self.id = WorkerId(site.group, name, uid)
        self.takes = takes(site.template) if site.template.profile else {}
        self.born, self.started_at = self.loop.now, {}
        self.ready = self.stopping = False
        self.ordinal = self.unhealthy = self.exit = self.seen_by = None
        self.drain_timer = model.drain_timeout and DrainTimer(self, model.drain_timeout)
        self.trouble = model.trouble if site.template.env["VERSION"] == str(LAST_VERSION) else None
        self.spawn(self._live())

    def __repr__(self):
        return self.name if self.name == self.uid else f"{self.name}({self.uid})"

    @property
    def is_forced(self):
        return self.name in self.model.forced

    async def work(self):
        """From when it is ready."""

    def protected_work(self, signal):
        """What it has that the manual says this signal must not meet."""
        raise NotImplementedError

    def on_sigterm(self):
        self.later(self.world.dice.uniform(0, 2), self.end, 0)

    def on_end(self):
        pass

    def terminate(self):
        if self.alive and not self.stopping:
            self.note("gets SIGTERM")
            self.stopping = True
            self.site.changed(self)
            if self.world.dice.random() < self.heeds_sigterm:
                self.later(0, self.on_sigterm)
            if self.site.is_counted and self.template.stop_timeout is not None:
                self.world.later(self.template.stop_timeout, self.end, -9)

    def evict(self):
        self.terminate()
        self.world.later(3, self.end, -9)

    def hang(self, seconds):
        def fail_probe():
            if self.alive and self.parked is not None and self.template.readiness_probe:
                self.ready, self.unhealthy = False, "it fails its probe"
                self.site.changed(self)

        def set_ready(is_ready):
            if self.alive:
                self.ready = is_ready
                self.site.changed(self)

        if self.site.has_readiness and self.ready and self.parked is None and seconds > 2:
            self.world.later(2, set_ready, False)
            self.world.later(seconds, set_ready, True)
        self.freeze(seconds)
        self.world.later(10, fail_probe)

    def end(self, code):
        if self.alive:
            self.note(f"ends with {code}")
            self.die()
            self.exit = Exit(code)
            self.on_end()
            self.site.changed(self)

    async def _live(self):
        world = self.world
        is_bad = world.suffers("bad_starts")
        await asyncio.sleep(world.dice.uniform(0.1, 25 if world.suffers("slow_starts") else 1.5))
        if is_bad or self.stopping:
            self.end(1)
            return
        self.ready = not self.unhealthy
        self.site.changed(self)
        if self.trouble == "crashing_version":
            self.later(world.dice.uniform(0, 4), self.end, 1)
        await self.work()


class Model:
    """One pool's users. They go on wanting things while it is not in the file."""

    worker_class: type[Worker]

    def __init__(self, world, pool):
        self.world, self.name, self.style = world, pool.name, pool.style
        self.drain_timeout, self.stop_timeout = pool.drain_timeout, pool.stop_timeout
        self.peers = []
        self.forced = set()
        self.was_removed = False
        self.trouble = self.rolled_back_to = None

    def worker(self, site, name, uid):
        return self.worker_class(self, site, name, uid)

    def workers(self):
        sites = (site for site in self.world.sites.values() if site.group.pool == self.name)
        return [worker for site in sites for worker in site.workers.values()]

    def demand(self):
        """Brings new work, or changes how much is wanted."""
        raise NotImplementedError

    def unfinished(self):
        return ()

    def wanted(self):
        """The workers that it takes once all that can be finished is."""
        return 0

    def room_needed(self):
        """With so many workers allowed, nothing that is left to do has to wait for room."""
        return math.inf if any(self.unfinished()) else 0

    def largest(self):
        return PROFILES[self.world.file.pools[self.name].profile]
