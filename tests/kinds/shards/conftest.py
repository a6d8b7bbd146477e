"""Workers that follow their assignments, on virtual time."""

import asyncio
import contextlib
from collections import Counter

import pytest

from ebbtide.kinds.shards.messages import Progress
from ebbtide.kinds.shards.tenant import TenantSettings
from ebbtide.model.errors import NotReady
from ebbtide.model.worker import WorkerId


class Stage:
    """Checks the promises at every change of what a worker runs."""

    def __init__(self, world):
        self.world, self.exclusive = world, False
        self.running, self.tasks, self.epochs = {}, {}, {}
        self.cut_off, self.stuck = set(), set()
        self.starts, self.gaps, self.faults = 0, 0, []
        self.delay = lambda: 0.01

    def file(self, keys):
        keys = {"capacity": 4, "max_replicas": 12, "zones": "[a, b, c]", **keys}
        self.exclusive, self.capacity = keys.get("handoff") == "exclusive", keys["capacity"]
        text = ", ".join(f"{key}: {value}" for key, value in keys.items())
        return self.world.specs(
            f"pools: {{p: {{kind: shards, {'run: x, ' * ('run' not in keys)}{text}}}}}"
        )

    async def up(self, **keys):
        await self.world.up(*self.file(keys))
        self.tasks[""] = self.tasks.get("") or asyncio.create_task(self._supervise())

    @property
    def kind(self):
        return self.world.pool.kind

    async def put(self, name, vreplicas=None, wait=5, **keys):
        await self.kind.tenants.put(name, TenantSettings(vreplicas=vreplicas, **keys))
        await self.world.wait(wait)

    def layout(self, tenant):
        counts = {w: sum(t == tenant for t, _ in each) for w, each in self.running.items()}
        return {worker: count for worker, count in counts.items() if count}

    def numbers(self, tenant):
        return sorted(n for each in self.running.values() for t, n in each if t == tenant)

    def zones(self, tenant):
        zones = Counter()
        for worker, count in self.layout(tenant).items():
            zones[self.world.fleet.instances[worker].ordinal % 3] += count
        return sorted(zones.values())

    def kill(self, name):
        self._run(name, {}, asked=False)
        self.tasks.pop(name).cancel()
        self.world.fleet.end(name, -9)

    async def _supervise(self):
        while True:
            instances = self.world.fleet.instances
            for name in sorted(instances.keys() - self.tasks.keys()):
                self.tasks[name] = asyncio.create_task(self._work(name))
            for name in sorted(self.tasks.keys() - instances.keys() - {""}):
                self.tasks.pop(name).cancel()
                if self.running.pop(name, None) and name not in self.cut_off:
                    self.faults.append(f"{name} was stopped while it had vreplicas")
            await asyncio.sleep(0.1)

    async def _work(self, name):
        caller, version, ends_at = WorkerId(self.world.fleet.group, name, name), 0, None
        has = None
        while True:
            sent_at = self.world.clock.now()
            if ends_at and sent_at > ends_at - 5:
                self._run(name, {}, asked=False)
                has = None
            with contextlib.suppress(NotReady):
                if name not in self.cut_off and self.world.controller:
                    worker = self.world.controller.group_of(caller).find(caller)
                    progress = Progress(acknowledged=version, wait_after=has)
                    reply = await self.kind.membership.poll(worker, progress)
                    ends_at, is_news = reply.lease and sent_at + reply.lease, reply.version != has
                    has = reply.version
                    if name not in self.stuck:
                        await asyncio.sleep(self.delay() if is_news else 0)
                        shares = reply.tenants.items()
                        self._run(
                            name, {(t, n): e for t, s in shares for n, e in s.vreplicas.items()}
                        )
                        version = has
                    continue
            await asyncio.sleep(0.5)

    def _run(self, name, vreplicas, asked=True):
        before = self.running.pop(name, {})
        elsewhere = {each for others in self.running.values() for each in others}
        for vreplica in vreplicas.keys() - before.keys():
            self.starts += 1
            if self.exclusive and vreplica in elsewhere:
                self.faults.append(f"{vreplica} has two owners")
            if self.exclusive and vreplicas[vreplica] < self.epochs.get(vreplica, 0):
                self.faults.append(f"the epoch of {vreplica} fell")
            self.epochs[vreplica] = vreplicas[vreplica]
        if asked:
            self.gaps += len(before.keys() - vreplicas.keys() - elsewhere)
        if len(vreplicas) > max(self.capacity, len(before)):
            self.faults.append(f"{name} is over capacity")
        self.running[name] = vreplicas


@pytest.fixture
async def stage(world):
    yield (stage := Stage(world))
    for task in stage.tasks.values():
        assert not task.done(), task.exception()
        task.cancel()
    assert stage.faults == []
