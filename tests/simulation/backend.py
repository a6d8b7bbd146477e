"""Where workers run, and a backend that sees and changes that imperfectly.

| backend     | its view | its workers                                               |
| `processes` | exact    | are started and stopped by name                           |
| `pods`      | lags     | are started and stopped by name, over a network           |
| `replicas`  | lags     | are kept at a count, replaced unasked, and may reuse names |

The models keep two rules that real backends must keep too. They report their view as out of date
after a call that got no answer, and they check that the controller still leads after each wait.
"""

import asyncio
import itertools
from typing import ClassVar

from ebbtide.model.backend import BackendSettings, Completed, FleetView, Traits
from ebbtide.model.errors import EbbtideError
from ebbtide.model.template import Shape
from ebbtide.model.worker import Instance
from tests.simulation import invariants


class Site:
    """The truth about one group. It outlives each controller."""

    has_readiness = False
    """A worker that hangs turns unready until it recovers."""

    def __init__(self, world, group, backend):
        self.world, self.group, self.backend = world, group, backend
        self.workers = {}
        self.template = self.fleet = None
        self.count = 0
        """For a site that is counted."""

    @property
    def is_counted(self):
        return self.backend == "replicas"

    @property
    def staying(self):
        return [worker for worker in self.workers.values() if not worker.stopping]

    @property
    def unmet(self):
        return max(0, self.count - len(self.staying))

    @property
    def reuses_names(self):
        return self.backend == "replicas" and self.template.shape is Shape.ORDINAL

    def start(self):
        taken = {w.ordinal for w in (self.staying if self.reuses_names else self.workers.values())}
        ordinal = next(each for each in itertools.count() if each not in taken)
        uid = f"{self.group.pool}{next(self.world.numbers)}"
        name = f"{self.group.pool}-{ordinal}" if self.reuses_names else uid
        if name in self.workers:
            return None
        self.workers[name] = worker = self.world.models[self.group.pool].worker(self, name, uid)
        worker.ordinal = ordinal
        self.world.note(f"{worker} starts in {'/'.join(self.group)} with {dict(worker.takes)}")
        self.changed(worker)
        return worker

    def changed(self, worker):
        if not worker.alive:
            del self.workers[worker.name]
        if self.fleet:
            self.fleet.tell(worker)
        self.replenish()

    def replenish(self):
        def fill():
            while self.unmet and self.start():
                pass

        if self.unmet:
            self.world.later(self.world.dice.uniform(0.05, 2), fill)


def deliver(stop, kill):
    for worker in stop:
        invariants.check_arrival(worker)
        worker.terminate()
    for worker in kill:
        worker.end(-9)


class Fleet:
    def __init__(self, site, context, template, changed):
        self.site, self.template = site, template
        self.ordering = []
        """The templates of the workers whose start is on its way."""
        self.has_answered = False
        self._world, self._host = site.world, site.world.loop.owner
        self._clock, self._fence, self._changed = context.clock, context.fence, changed
        self._is_remote, counted = site.backend != "processes", site.is_counted
        self.traits = Traits(
            removes_highest_ordinal=template.shape is Shape.ORDINAL,
            restarts_workers=counted,
            fixed_grace=counted,
        )
        self._seen, self._ended, self._versions = {}, [], {}
        self._count = None
        self._synced = False
        self._breaks = 0
        self._last_news_at = 0.0
        if self._host.leads:
            site.fleet = self
        if self._is_remote:
            self.break_watch()
        else:
            self._list(self._breaks)

    @property
    def shown(self):
        """Some may have gone, if the view lags."""
        return [worker for worker, _ in self._seen.values()]

    def configure(self, settings, template):
        self.template = template

    def observe(self):
        ended = []
        if self._synced:
            ended, self._ended, self.has_answered = self._ended, [], True
        instances = [instance for _, instance in self._seen.values()]
        problems = ["the backend is out of reach"] * (self._is_out and not self._synced)
        revision = self.template.revision
        return FleetView(instances, revision, ended, self._synced, problems, requested=self._count)

    async def apply(self, orders):
        world, site, template = self._world, self.site, self.template
        staying = {name for name, (_, instance) in self._seen.items() if not instance.stopping}
        stop, kill = self._check(orders)
        if self._count is None:
            unseen = sum(not instance.stopping for instance, _ in self._ended)
            starts = max(0, orders.size - len(staying - orders.stop) - unseen)
        else:
            starts = max(0, orders.size - max(site.count - len(stop), len(staying - orders.stop)))
        is_recounted = self._count is not None and (orders.size, template) != (
            self._count,
            site.template,
        )
        if not (stop or kill or starts or is_recounted):
            return
        world.note(f"orders for {'/'.join(site.group)}: {starts=} {stop=} {kill=}")

        def signal():
            deliver(stop, kill)

        def recount():
            signal()
            site.template, site.count, self.ordering = template, orders.size, []
            self._count = site.count
            # A withdrawn request changes no worker, so only this tells the loop that it has room.
            # The basic seeds go without it, to keep their timings.
            if world.schedule.is_extended:
                self._changed()
            site.replenish()

        def start():
            site.template = self.ordering.pop()
            self._see(site.start())

        self.ordering = [template] * starts
        try:
            if starts:
                invariants.check_start(site)
            if self._count is not None:
                await self._call(recount, signal)
            elif stop or kill:
                await self._call(signal, signal)
            while self.ordering:
                await self._call(start)
        finally:
            self.ordering = []
        for worker in (*stop, *kill):
            self._see(worker)

    def _check(self, orders):
        """Returns the workers that are to get SIGTERM, and those that are to get SIGKILL."""
        invariants.check_leader(self._world, "gives orders")
        named = [self._seen[name] for name in sorted(self._seen)]
        stop = [w for w, instance in named if w.name in orders.stop and not instance.stopping]
        kill = [worker for worker, _ in named if worker.name in orders.kill]
        for worker in self.shown:
            if worker.drain_timer:
                worker.drain_timer.follow(orders)
        for signal, workers in (("SIGTERM", stop), ("SIGKILL", kill)):
            for worker in workers:
                invariants.check_signal(worker, signal)
        return stop, kill

    async def execute(self, worker, command, timeout):
        asked = self._seen[worker][0] if worker in self._seen else None
        if not (asked and asked.alive and self._host.leads) or self._is_out:
            raise EbbtideError("the command cannot be run")
        if asked.parked is not None or self._world.suffers("failing_signals", 0.7):
            await asyncio.sleep(timeout)
            asked.polled(None)
            raise EbbtideError("the command timed out")
        is_busy, began = asked.is_busy, self._world.loop.now
        await asyncio.sleep(self._latency("lagging_signals"))
        asked.polled(None if is_busy else began)
        return Completed(0, "busy" if is_busy else "idle", "")

    def owner(self, hostname, pid):
        return None

    def is_alive(self, pid, namespace=None):
        return None

    async def release(self):
        invariants.check_leader(self._world, "deletes a group")
        await self._call(lambda: None)
        self.site.fleet, self.site.count = None, 0

    def tell(self, worker):
        if not self._is_remote:
            self._host.later(0, self._see, worker)
            return
        now = self._world.loop.now
        self._last_news_at = max(self._last_news_at, now + self._latency("lagging_views"))
        self._host.later(self._last_news_at - now, self._see, worker, self._state(worker))

    def break_watch(self):
        if self._is_remote:
            self._synced, self._breaks = False, self._breaks + 1
            self._host.later(0, self._changed)
            self._host.later(self._latency("lagging_views"), self._list, self._breaks)

    @property
    def _is_out(self):
        return self._is_remote and self._world.suffers("backend_outage")

    def _latency(self, fault):
        return self._world.dice.uniform(0, 3 if self._world.suffers(fault) else 0.05)

    async def _call(self, effect, repeat=None):
        world = self._world
        await asyncio.sleep(world.dice.uniform(0, 0.2))
        self._fence()  # The protocol's rule: a fleet checks again after each wait.
        invariants.check_leader(world, "calls its backend")
        if self._is_out or world.suffers("failing_calls", 0.6):
            world.note(f"a call for {'/'.join(self.site.group)} fails")
            raise EbbtideError("the backend refuses")
        effect()
        if repeat and world.suffers("repeated_calls"):
            world.later(world.dice.uniform(0, 5), repeat)
        if world.suffers("unanswered_calls", 0.6):
            world.note(f"a call for {'/'.join(self.site.group)} succeeds without an answer")
            self.break_watch()  # The protocol's rule: a view that may be out of date says so.
            await asyncio.sleep(world.dice.uniform(0, 0.5))
            raise EbbtideError("the backend does not answer")

    def _list(self, breaks):
        if breaks != self._breaks:
            return
        if self._is_out:
            self._host.later(1, self._list, breaks)
            return
        self._synced = True
        self._count = self.site.count if self.site.backend == "replicas" else None
        self._seen = {name: pair for name, pair in self._seen.items() if pair[0].alive}
        for worker in self.site.workers.values():
            self._see(worker)
        self._last_news_at = 0.0
        self._changed()

    def _state(self, worker):
        # A process's record has the time of the controller that started it, right or wrong.
        age = self._world.loop.now - worker.born
        started_at = worker.started_at.setdefault(
            self._clock if self._is_remote else None, self._clock.now() - age
        )
        instance = Instance(
            worker.name,
            worker.uid,
            started_at,
            worker.template.revision,
            ordinal=worker.ordinal,
            ready=worker.ready,
            unhealthy=worker.unhealthy,
            stopping=worker.stopping,
            host=worker.uid,
            port=80,
        )
        return next(self._world.versions), instance, worker.exit

    def _see(self, worker, state=None):
        if not self._synced or self.site.fleet is not self:
            return
        version, instance, exit = state or self._state(worker)
        if version < self._versions.get(worker.name, 0):
            return
        self._versions[worker.name] = version
        if exit is None:
            self._seen[worker.name] = worker, instance
            worker.seen_by = self._host
        elif self._seen.get(worker.name, (None,))[0] is worker:
            del self._seen[worker.name]
            self._ended.append((instance, exit))
        self._changed()


class _Backend:
    def __init__(self, world, settings, context):
        self._world, self._name, self._context = world, settings.__name__.lower(), context
        self._site_class, self._fleet_class = settings.parts

    async def start(self):
        pass

    async def prepare(self, settings):
        pass

    def attach(self, group, settings, template, changed):
        sites = self._world.sites
        if group not in sites:
            sites[group] = self._site_class(self._world, group, self._name)
        return self._fleet_class(sites[group], self._context, template, changed)


class Processes(BackendSettings):
    parts: ClassVar = Site, Fleet

    @classmethod
    def open(cls, context):
        return _Backend(asyncio.get_running_loop().world, cls, context)


class Pods(Processes):
    pass


class Replicas(Processes):
    pass


BACKENDS = {each.__name__.lower(): each for each in (Processes, Pods, Replicas)}
