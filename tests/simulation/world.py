"""One run: the controller, all that is around it, and the faults of one seed."""

import asyncio
import itertools
import random

from ebbtide.model.errors import EbbtideError
from ebbtide.server.routes import pools
from tests.simulation.convergence import converge
from tests.simulation.host import Host, ask
from tests.simulation.invariants import Limits
from tests.simulation.kinds import MODELS
from tests.simulation.kinds.base import Peer
from tests.simulation.loop import Loop, Process
from tests.simulation.pauses import Operator
from tests.simulation.schedule import HOUR, RESUME, schedule_for
from tests.simulation.store import Disk
from tests.simulation.updates import update_in_trouble
from tests.support.virtual import MONDAY


class World(Process):
    def __init__(self, seed, seconds):
        super().__init__(Loop(), "the world")
        self.loop.world = self
        self.dice = random.Random(f"world {seed}")
        self.schedule = schedule_for(seed, seconds)
        self.file = self.schedule.file
        self.history = []
        self.numbers, self.versions = itertools.count(1), itertools.count(1)
        self.sites, self.models = {}, {}
        self.operators = {pool.name: Operator(self, pool.name) for pool in self.schedule.pools}
        self.autoscalers_back_at = 0.0
        self.host = None
        self.is_calm = False
        self.specs = {}
        """By their source, for a controller that finds one in the store."""
        self.disk = Disk(self)
        self.limits = Limits(self)
        self._until = {}
        self._slowest = self.dice.choice([0.02, 0.25])
        # Near the full hour, where the schedules change.
        self._epoch = MONDAY + HOUR * self.dice.randint(1, 2) - self.dice.uniform(0, 2 * seconds)

    def run(self):
        """Returns the first thing that went wrong, if any."""
        self.loop.run(self._play())
        return self.loop.failure

    def wall(self):
        return self._epoch + self.loop.now

    def note(self, text):
        if not self.loop.failure:
            self.history.append((self.loop.now, text))

    def suffers(self, fault, chance=1.0):
        return self.loop.now < self._until.get(fault, 0.0) and self.dice.random() < chance

    def latency(self):
        """Of one message."""
        return self.dice.uniform(0, self._slowest)

    def duration(self):
        """Of a piece of work. Once the faults have ended, a long one would only cost time."""
        return self.dice.uniform(0.2, 1 if self.is_calm else self.dice.choice([3, 20]))

    def start_controller(self):
        self.note("the controller starts")
        for site in self.sites.values():
            site.fleet = None
        self.host = Host(self)

    def reload(self, file):
        self.note(f"the file becomes: {file}")
        self.file = file
        for name, model in self.models.items():
            model.was_removed |= name not in file.pools
        self.host.notice_edit()

    async def _play(self):
        self.note(f"the file is: {self.file}")
        self.start_controller()
        for pool in self.schedule.pools:
            self.models[pool.name] = model = MODELS[pool.kind](self, pool)
            model.demand()
        for at, what, argument in self.schedule.events:
            await asyncio.sleep(at - self.loop.now)
            if what == "reload":
                self.reload(argument)
            elif what == "demand":
                self.models[argument].demand()
            elif what == "pause":
                self._command(*argument)
            else:
                self.inflict(what, argument)
        await asyncio.sleep(self.schedule.seconds - self.loop.now)
        self.note("the faults end")
        self.is_calm, self._until, self.host.fuse = True, {}, None
        # The work of the other kinds could not be finished while they are paused.
        self._resume(pool for pool in self.schedule.pools if pool.kind != "workers")
        await converge(self)
        if self._resume(self.schedule.pools):
            await converge(self)
        if self.schedule.update:
            await update_in_trouble(self, *self.schedule.update)
        self.note("it has converged")

    def _command(self, pool, command):
        self.note(f"the operator of {pool} orders: {command}")
        self.operators[pool].order(command)

    def _resume(self, pools):
        paused = [pool.name for pool in pools if self.operators[pool.name].command != RESUME]
        for name in paused:
            self._command(name, RESUME)
        return paused

    def inflict(self, fault, seconds):
        dice, host = self.dice, self.host
        workers = [worker for site in self.sites.values() for worker in site.workers.values()]
        peers = [*workers, *(peer for model in self.models.values() for peer in model.peers)]
        victim = None
        match fault:
            case "crash_worker" if workers:
                (victim := dice.choice(workers)).end(dice.choice([1, -9, 0]))
            case "hang_worker" if workers:
                (victim := dice.choice(workers)).hang(seconds)
            case "evict_worker" if named := [w for w in workers if not w.site.is_counted]:
                (victim := dice.choice(named)).evict()
            case "delete_pod" if guarded := [w for w in workers if w.site.backend == "guarded"]:
                (victim := dice.choice(guarded)).site.delete_once(victim)
            case "drain_worker" if workers:
                self._drain(victim := dice.choice(workers), force=dice.random() < 0.3)
            case "cut_off_peer" if peers:
                (victim := dice.choice(peers)).cut_off(seconds)
            case "crash_controller":
                host.fuse, host.down_for = dice.randint(1, dice.choice([10, 100])), seconds
            case "freeze_controller":
                self.limits.are_about_to_change()
                host.freeze(seconds)
            case "cut_off_leader":
                host.cut_off(seconds)
            case "autoscaler_outage":
                self.autoscalers_back_at = self.loop.now + seconds
            case "jump_clock":
                self.limits.are_about_to_change()
                seconds = dice.choice([-1, 1]) * dice.choice([2, 45, HOUR, 25 * HOUR])
                self._epoch += seconds
            case _:
                self._until[fault] = self.loop.now + seconds
        for site in self.sites.values() if fault == "backend_outage" else ():
            if site.fleet:
                site.fleet.break_watch()
        self.note(f"FAULT {fault.replace('_', ' ')} {victim or ''} ({seconds}s)")

    def _drain(self, worker, *, force):
        async def drain():
            path = {"pool": worker.group.pool, "worker": worker.name}
            try:
                await ask(operator, pools.drain_worker, pools.Drain(force=force), timeout=5, **path)
            except EbbtideError as error:
                self.note(f"the drain of {worker} fails: {error}")

        # By name, so it may meet a successor.
        self.models[worker.group.pool].forced |= {worker.name} if force else set()
        operator = Peer(self, "an operator")
        operator.spawn(drain())
        self.models[worker.group.pool].demand()  # For work to arrive just as the drain begins.
