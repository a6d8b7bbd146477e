"""The real loop on virtual time, with a backend and signals that a test steers."""

import asyncio
import itertools
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ebbtide import config
from ebbtide.control import status
from ebbtide.control.controller import Controller, ControllerOptions
from ebbtide.model.backend import BackendSettings, FleetView, Traits
from ebbtide.model.budget import NO_BUDGET
from ebbtide.model.clock import Clock
from ebbtide.model.reading import Value
from ebbtide.model.signal import PolledRule
from ebbtide.model.source import Listing
from ebbtide.model.team import NO_TEAMS
from ebbtide.model.template import Shape
from ebbtide.model.worker import Exit, Instance, WorkerId
from ebbtide.store.database import Database
from ebbtide.store.state import Store

MONDAY = datetime.fromisoformat("2030-01-07T00:00+00:00").timestamp()


class VirtualClock(Clock):
    jump = 0.0

    def wall(self):
        return MONDAY + asyncio.get_running_loop().time() + self.jump

    async def offload(self, work):
        return work()


class Fleet:
    """Its workers outlive a controller, as real ones do."""

    def __init__(self, world, group):
        self.traits = Traits(ends_with_controller=True)
        self.world, self.group = world, group
        self.instances, self.ended = {}, []
        self.signals = []
        self.started = self.applied = 0
        self.synced, self.released = True, False
        self.failure, self.view = None, {}
        self.changed = lambda: None

    def configure(self, settings, template):
        self.template = template

    def observe(self):
        ended, self.ended = self.ended, []
        instances, revision = list(self.instances.values()), self.template.revision
        return FleetView(instances, revision, ended, self.synced, **self.view)

    async def apply(self, orders):
        self.applied += 1
        if self.failure:
            raise self.failure
        for name in sorted(orders.stop):
            self.signals.append(("TERM", name))
            self.update(name, stopping=True)
            if self.template.run != "stubborn":
                self.end(name, 0)
        for name in sorted(orders.kill):
            self.signals.append(("KILL", name))
            self.end(name, -9)
        for _ in range(orders.size - sum(not i.stopping for i in self.instances.values())):
            self._start()

    def owner(self, hostname, pid):
        return self.world.processes.get(pid)

    def is_alive(self, pid, namespace=None):
        return pid in self.world.processes

    async def release(self):
        self.released = True

    def update(self, name, **changes):
        if name in self.instances:
            self.instances[name] = replace(self.instances[name], **changes)
            self.changed()

    def end(self, name, code, output=""):
        if name in self.instances:
            self.ended.append((self.instances.pop(name), Exit(code, output)))
            self.changed()

    def _start(self):
        name, loop = f"w{next(self.world.numbers)}", asyncio.get_running_loop()
        self.started += 1
        self.world.on_start(self, name)
        ordinal = self.started
        if self.template.shape is Shape.ORDINAL:
            taken = {instance.ordinal for instance in self.instances.values()}
            ordinal = next(each for each in itertools.count() if each not in taken)
        now, node = self.world.clock.now(), self.world.choose_node()
        self.instances[name] = Instance(
            name, name, now, self.template.revision, ordinal=ordinal, node=node
        )
        self.changed()
        if self.template.run == "crash":
            loop.call_later(0.1, self.end, name, 3, "boom")
        else:
            loop.call_later(self.world.start_delay, lambda: self.update(name, ready=True))


class Steered(BackendSettings):
    world: Any

    def open(self, context):
        self.world.context = context
        return self.world


class Dial(PolledRule):
    """Reads `world.dials[key]`: a number, an exception, or "hang". Its probe reads `world.busy`."""

    world: Any
    key: str
    probe: bool = False
    graceful: bool = False

    def source(self):
        return self.key

    def open(self, context):
        return _DialReader(self)

    def open_probe(self):
        return _DialReader(self) if self.probe else None


class _DialReader:
    def __init__(self, rule):
        self.world, self.key, self.source = rule.world, rule.key, rule.key
        self.name, self.interval, self.timeout = rule.name, rule.interval, rule.timeout
        self.finishes_on_sigterm = rule.graceful

    async def read(self):
        self.world.reads.append(self.key)
        return Value(await _answer(self.world.dials.get(self.key, 0)))

    async def poll(self, workers, fleet):
        busy = set(await _answer(self.world.busy))
        await asyncio.sleep(self.world.poll_time)
        return {worker.name: "a task" if worker.name in busy else None for worker in workers}

    async def close(self):
        pass


async def _answer(value):
    if isinstance(value, Exception):
        raise value
    if value == "hang":
        await asyncio.Event().wait()
    return value


class World:
    """Plays the backend, and gives a test short words for the rest."""

    def __init__(self):
        self.clock = VirtualClock()
        self.numbers = itertools.count(1)
        self.fleets, self.dials, self.processes = {}, {}, {}
        self.reads, self.busy = [], set()
        self.on_start = lambda fleet, name: None
        self.choose_node = lambda: None
        self.start_delay = self.poll_time = 0.0
        self.controller = self.database = self.store_url = self.queue = None

    async def start(self):
        pass

    async def prepare(self, settings):
        pass

    def attach(self, group, settings, template, changed):
        fleet = self.fleets.setdefault(group, Fleet(self, group))
        fleet.template, fleet.changed = template, changed
        if template.shape is Shape.ORDINAL:
            fleet.traits = replace(fleet.traits, removes_highest_ordinal=True)
        return fleet

    async def close(self):
        for fleet in self.fleets.values():
            fleet.changed = lambda: None

    def spec(self, settings="", *, name="p", run="work", dials=(), rules=""):
        """A pool with up to 10 workers, one for each unit of the event `load`."""
        limit = "" if "max_replicas" in settings else "max_replicas: 10,"
        text = (
            f"pools:\n  {name}: {{run: {run}, {limit} "
            f"rules: [{{type: event, name: load, target: 1}}, {rules}], {settings}}}"
        )
        spec = self._recall(text)
        extra = [
            Dial(**{"type": "dial", "name": each["key"], "target": 1, "world": self, **each})
            for each in dials
        ]
        return replace(spec, rules=(*spec.rules, *extra))

    def specs(self, text):
        pools = config.parse(text, Path("ebbtide.yaml")).pools
        return [replace(spec, backend_settings=Steered(world=self)) for spec in pools.values()]

    def _recall(self, source):
        [spec] = self.specs(source)
        return spec

    async def up(self, *specs, dry_run=False, budget=NO_BUDGET, teams=NO_TEAMS, **listed):
        """Starts a controller, in place of the one that runs."""
        if self.controller:
            await self.controller.close()
        self.database = self.database or await Database.open(self.store_url, threaded=False)
        options = ControllerOptions(Path(), Path(), self._recall, dry_run=dry_run)
        self.controller = Controller(self.clock, Store(self.database), options)
        self.queue = self.controller.kinds.plugins["jobs"].queue
        await self.controller.start(
            Listing({spec.name: spec for spec in specs}, **listed), budget, teams
        )
        await self.wait(0)

    async def reload(self, *specs, budget=NO_BUDGET, teams=NO_TEAMS, **listed):
        await self.controller.configure(
            Listing({spec.name: spec for spec in specs}, **listed), budget, teams
        )
        await self.wait(0)

    async def run_file(self, text, *, restart=False):
        """Starts the controller, or else has it reload."""
        top = config.parse(text, Path("ebbtide.yaml")).controller
        start = self.up if restart or not self.controller else self.reload
        await start(*self.specs(text), budget=top.capacity, teams=top.all_teams)

    async def down(self):
        if self.controller:
            await self.controller.close()
            await self.database.close()

    async def wait(self, seconds):
        await asyncio.sleep(seconds + 0.01)

    async def load(self, value):
        await self.controller.events.push("load", value)
        await self.wait(0)

    async def hold(self, worker, name="work", holder="", *, pid=None, running=False):
        caller = WorkerId(self.fleet.group, worker, worker)
        await self.controller.take_hold(caller, name, holder, pid, running=running)
        await self.wait(0)

    async def drop(self, worker, name="work", holder=""):
        caller = WorkerId(self.fleet.group, worker, worker)
        await self.controller.drop_hold(caller, name, holder)
        await self.wait(0)

    @property
    def fleet(self):
        return self.fleets["p", "default"]

    @property
    def pool(self):
        return self.controller.pool("p")

    def status(self, pool="p"):
        return status.pool_status(self.controller, self.controller.pool(pool))

    def states(self):
        return {worker.id: worker.state for worker in self.status().workers}

    async def explain(self, pool="p"):
        answer = await status.explanation(self.controller, self.controller.pool(pool))
        return " ".join([*answer.reasons, *answer.waiting_for, *answer.problems])
