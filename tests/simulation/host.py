"""One life of the real controller, assembled as `app.running` does it, and the way to reach it."""

import asyncio
from pathlib import Path

from ebbtide.api.callers import Administrator, WorkerCaller
from ebbtide.api.routes import Call
from ebbtide.config.checking import Checker
from ebbtide.config.document import read_document
from ebbtide.config.problems import START, Problems
from ebbtide.config.tree import Items, Map, MapEntry, Scalar
from ebbtide.config.variables import Variables
from ebbtide.control.controller import Controller, ControllerOptions
from ebbtide.model.clock import Clock
from ebbtide.model.errors import EbbtideError
from ebbtide.model.source import Listing
from ebbtide.store.database import Database
from ebbtide.store.state import Store
from tests.simulation.leader import Lease
from tests.simulation.loop import Process
from tests.support.routes import ROUTES

_ROUTES = {route.name: route for route in ROUTES}


class Unreachable(EbbtideError):
    pass


def _node(value):
    if isinstance(value, dict):
        return Map(START, {key: MapEntry(START, _node(each)) for key, each in value.items()})
    if isinstance(value, list):
        return Items(START, [_node(each) for each in value])
    return Scalar(START, None if value is None else str(value), unquoted=True)


def _load(file):
    """The real checks, without the YAML parser, which would take a fifth of the time."""
    problems = Problems(Path("ebbtide.yaml"))
    variables, checker = Variables({}, problems, ()), Checker(Path("/"), problems)
    settings, pools, _ = read_document(_node(file.tree()), variables, checker)
    problems.raise_any()
    return pools, settings


class _Clock(Clock):
    def __init__(self, world):
        self._world = world
        super().__init__()

    def wall(self):
        return self._world.wall()

    async def offload(self, work):
        return await self._loop.run_in_executor(lambda: self._world.dice.uniform(0, 0.02), work)


class Host(Process):
    def __init__(self, world):
        super().__init__(world.loop, "the controller")
        self.world = world
        self.controller = self.queue = None
        self.serves = False
        self.down_for = 1.0
        self.connections = {}
        """What to call when it dies, as the kernel closes its sockets."""
        self._edited = asyncio.Event()
        self.lease = Lease(self) if world.schedule.has_standby else None
        self.spawn(self._run())

    @property
    def leads(self):
        return self is self.world.host

    def die(self):
        super().die()
        if self.leads:
            self.world.note(f"the controller is gone for {self.down_for}s")
            self.stop_serving()
            self.world.later(self.down_for, self.world.start_controller)

    def stop_serving(self):
        self.serves = False
        for reset in list(self.connections):
            reset()

    def plugin(self, kind):
        return self.controller.kinds.plugins[kind]

    def notice_edit(self):
        self._edited.set()

    def _load(self, file):
        pools, settings = _load(file)
        self.world.specs |= {spec.source: spec for spec in pools.values()}
        return Listing(pools), settings.capacity, settings.all_teams

    async def _run(self):
        world, file = self.world, self.world.file
        if not self.leads:
            return None
        world.limits.restart(file)
        clock = _Clock(world)
        database = Database(world.disk.engine, world.disk.latency, self.lease and self.lease.fence)
        options = ControllerOptions(Path(), Path(), world.specs.__getitem__)
        self.controller = controller = Controller(clock, Store(database), options)
        self.queue = self.plugin("jobs").queue
        controller.term = controller.context.gaps.term = self.lease and self.lease.term
        loaded = self._load(file)
        try:
            await controller.start(*loaded)
        except EbbtideError as error:
            world.note(f"the controller cannot start: {error}")
            return self.die()
        self.serves = True
        world.note("the controller serves")
        self.spawn(controller.context.gaps.beat())
        while True:
            while file is world.file:
                self._edited.clear()
                await self._edited.wait()
            loaded = self._load(file := world.file)
            if self.leads:
                world.limits.begin_reload(file)
            try:
                await controller.configure(*loaded)
            except EbbtideError as error:  # As in the real one, only an edit brings another try.
                world.note(f"the reload fails: {error}")
            else:
                if self.leads:
                    world.limits.end_reload(file)


async def ask(peer, handler, body, *, timeout, **path):
    """Calls the handler of a real route."""
    route = _ROUTES[handler.__name__]
    caller = WorkerCaller(peer.id) if peer.id else Administrator()
    assert caller.may(route.needs)

    async def serve(host, is_connected):
        return await route.handler(host, Call(caller, path, body, is_connected))

    return await request(peer, serve, timeout)


async def request(peer, serve, timeout):
    """Either way may lose it. One that is held up can arrive after its sender has given up."""
    world = peer.world
    host, dice, reply = world.host, world.dice, world.loop.create_future()

    def settle(outcome):
        if not reply.done():
            (reply.set_exception if isinstance(outcome, Exception) else reply.set_result)(outcome)

    def reset():
        settle(Unreachable("the connection was reset"))

    def is_lost():
        lost = world.loop.now < peer.cut_until or world.suffers("lossy_network", 0.2)
        if lost:
            peer.troubled(timeout)
        return lost

    async def answer():
        if host.lease and host.lease.term.is_over:  # The real API has a guard for this.
            reset()
            return
        try:
            outcome = await serve(host, lambda: peer.alive and not reply.done())
        except EbbtideError as error:
            outcome = error
        if not is_lost():
            peer.later(world.latency(), settle, outcome)

    if not host.serves:
        raise Unreachable("the connection was refused")
    if not is_lost():
        host.later(world.latency(), lambda: host.spawn(answer()))
    elif world.loop.now >= peer.cut_until:
        host.later(dice.uniform(0, 1.5 * timeout), lambda: host.spawn(answer()))
    timer = peer.later(timeout, settle, Unreachable("there was no answer"))
    host.connections[reset] = None
    try:
        return await reply
    finally:
        timer.cancel()
        del host.connections[reset]
