"""Workloads that can only be given a count, so that the platform picks the workers that go.

| backend      | its count is set by                                               |
| `steered`    | the real `Steering`, as for a Deployment                          |
| `autoscaled` | an outside autoscaler, from what the real `KedaSteering` publishes |
| `guarded`    | the real `Steering`, and every removal is put to the real guard   |
"""

import asyncio
import contextlib
import math
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

from ebbtide.backends.keda.steering import KedaSteering
from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.guard.removals import Removal, Removals
from ebbtide.backends.kubernetes.marks import LOWEST_COST, ROLLED_OUT_COST
from ebbtide.backends.kubernetes.steering import CountedPods, Steering
from ebbtide.model.backend import Traits
from ebbtide.model.errors import EbbtideError, NotReady
from ebbtide.model.worker import DrainCause
from tests.simulation import backend, invariants
from tests.simulation.host import request
from tests.simulation.kinds.base import Peer

COST_LAG = 0.8
"""The platform sees a deletion cost this late at most. `Steering` allows it a second."""
WRITE_LAG = 2.0
"""The autoscaler sets a count this long after reading it at most. A recall allows it 3 s."""


class Basis(NamedTuple):
    """What a count was worked out from."""

    host: object
    revision: str
    readiness: dict
    """By worker."""
    protected: set
    """The workers that had work which no signal may meet."""


class Workload(backend.Site):
    """A ReplicaSet for the present version. Older workers are stopped by name, and not replaced."""

    is_counted = has_readiness = True

    def __init__(self, *args):
        super().__init__(*args)
        self.cheap_from = {}
        """By worker, from when the platform sees that it has the lowest deletion cost."""

    @property
    def staying(self):
        return [w for w in super().staying if w.template.revision == self.revision]

    @property
    def revision(self):
        return self.template and self.template.revision

    def delete(self):
        staying, self.template, self.count = self.staying, None, 0
        for worker in staying:
            invariants.check_signal(worker, "SIGTERM")
            worker.terminate()

    def surplus(self):
        """The workers that the platform would remove to meet its count."""

        def rank(worker):
            is_cheap = self.cheap_from.get(worker, math.inf) <= self.world.loop.now
            return worker.ready, not is_cheap, self.world.dice.random()

        return sorted(self.staying, key=rank)[: max(0, len(self.staying) - self.count)]

    def set_count(self, count, basis):
        world, staying = self.world, self.staying
        world.note(f"the count of {'/'.join(self.group)} goes from {self.count} to {count}")
        # "A held pod that turns unready just after the HPA has read the value is removed."
        is_as_seen = basis.readiness == {worker: worker.ready for worker in staying}
        self.count = count
        for victim in self.surplus():
            if is_as_seen and basis.host is world.host:
                invariants.check_arrival(victim)
                if victim in basis.protected and victim not in self.cheap_from:
                    invariants.check_signal(victim, "SIGTERM")
            victim.terminate()
        self.replenish()


class SteeredFleet(backend.Fleet):
    """Owns the real steering, and stands in for the cluster that it talks to."""

    steering_class = Steering
    _rolled_out = frozenset()
    """The workers that the platform has asked to remove, and so no longer counts."""

    def __init__(self, site, context, template, changed):
        super().__init__(site, context, template, changed)
        self.traits = Traits(may_remove_instead="unready", restarts_workers=True, fixed_grace=True)
        self._cluster = SimpleNamespace(
            clock=self._clock, changed=changed, wake_at=self._wake_at, is_guarded=False
        )
        self._remover = SimpleNamespace(
            stop=self._delete,
            is_safe=lambda pod: True,
            is_requested=lambda pod: False,
            deleted_at=-math.inf,
        )
        self._steering = self.steering_class(self._cluster, self._remover)
        self._basis = None
        self._wake_times = set()

    def observe(self):
        view = super().observe()
        old = sum(not i.stopping and i.revision != self.site.revision for i in view.instances)
        return replace(view, requested=self.site.count + old)

    async def apply(self, orders):
        site, template = self.site, self.template
        stop, kill = self._check(orders)
        staying = {w: each.ready for w, each in self._seen.values() if not each.stopping}
        current = {w: r for w, r in staying.items() if w.template.revision == template.revision}
        kept = sum(worker not in current and worker not in stop for worker in staying)
        count = site.count if self.site.revision == template.revision else len(current)
        uncounted = [w for w in current if w.name in self._rolled_out and w not in stop]
        # A worker that is being replaced leaves a gap, which is no reason to lower the count.
        size = max(
            0, orders.size - kept - len(uncounted), min(orders.decision.desired - kept, count)
        )
        protected = {worker for worker in current if worker.protected_work("SIGTERM")}
        basis = Basis(self._host, template.revision, current, protected)
        if size != count or stop or kill:
            self._world.note(f"orders for {'/'.join(site.group)}: {size=} {stop=} {kill=}")

        self.ordering = [template] * (size - max(count, len(site.staying), len(current)))
        try:
            if self.ordering and self.site.revision == template.revision:
                invariants.check_start(site)
            await self._prepare(template, orders, [*stop, *uncounted])
            await self._signal([worker for worker in stop if worker not in current], kill)
            self._basis = basis
            workload = CountedPods(site.count, self._pods(current), self._write, self._list_pods)
            held = {worker.uid for worker in current if worker.name in orders.held}
            await self._steering.steer(workload, size, {worker.uid for worker in stop}, held)
        finally:
            self.ordering = []

    async def release(self):
        invariants.check_leader(self._world, "deletes a group")
        await self._call(self.site.delete)
        self.site.fleet = None

    async def _prepare(self, template, orders, stop):
        """Makes the present version's workload, and sets the deletion costs."""
        site, world = self.site, self._world
        marked = [w for w in site.cheap_from if w.alive and w.name in orders.draining]

        def write():
            if self.site.revision != template.revision:
                site.template = template
                site.count = len(site.staying)
            seen_at = world.loop.now + world.dice.uniform(0, COST_LAG)
            site.cheap_from = {w: site.cheap_from.get(w, seen_at) for w in (*marked, *stop)}

        if self.site.revision != template.revision or {*marked, *stop} != site.cheap_from.keys():
            await self._call(write)

    def _pods(self, readiness):
        def pod(worker, is_ready):
            cost = {labels.DELETION_COST: LOWEST_COST} if worker in self.site.cheap_from else {}
            if cost and worker.name in self._rolled_out:
                cost = {labels.DELETION_COST: ROLLED_OUT_COST}
            return SimpleNamespace(
                worker=worker,
                uid=worker.uid,
                name=worker.name,
                ready=is_ready,
                json={"metadata": {"annotations": cost}},
                controller={"kind": "ReplicaSet", "uid": "only"},
                node="only",
                phase="Running",
                hold=None,
                ordinal=None,
            )

        return [pod(*each) for each in readiness.items()]

    async def _list_pods(self):
        await self._call(lambda: None)
        readiness = {worker: worker.ready for worker in self.site.staying}
        self._basis = self._basis._replace(readiness=readiness)
        return self._pods(readiness)

    async def _write(self, count):
        def write():
            self.ordering = []
            self.site.set_count(count, self._basis)

        await self._call(write)
        self._changed()

    async def _delete(self, pods):
        await self._signal([pod.worker for pod in pods], [])

    async def _signal(self, stop, kill):
        if stop or kill:
            await self._call(signal := lambda: backend.deliver(stop, kill), signal)
        for worker in (*stop, *kill):
            self._see(worker)

    def _wake_at(self, time):
        if time not in self._wake_times:
            self._wake_times.add(time)
            self._host.later(time - self._clock.now() + 0.001, self._changed)


class AutoscaledWorkload(Workload):
    """Its autoscaler polls the published count, and sets it a little later."""

    def __init__(self, *args):
        super().__init__(*args)
        self._autoscaler = Peer(self.world, f"the autoscaler of {self.group.pool}")
        self._autoscaler.spawn(self._scale())

    async def _scale(self):
        world = self.world
        while True:
            await asyncio.sleep(world.dice.uniform(0.1, 4 if world.is_calm else 1))
            await asyncio.sleep(max(0, world.autoscalers_back_at - world.loop.now))
            with contextlib.suppress(EbbtideError):
                count, basis = await request(self._autoscaler, self._read, timeout=3)
                await asyncio.sleep(world.dice.uniform(0, world.dice.choice([0.1, WRITE_LAG])))
                # Each version has an autoscaler of its own.
                if count != self.count and basis.revision == self.revision:
                    self.set_count(count, basis)
                    if self.fleet:
                        self.fleet.notice_count()

    async def _read(self, host, is_connected):
        group = host.controller.pool(self.group.pool).groups.get(self.group.name)
        if group is None:
            raise NotReady("the group has gone")
        return group.published_count(), group.fleet.published_basis


class AutoscaledFleet(SteeredFleet):
    steering_class = KedaSteering
    published_basis = None

    def __init__(self, *args):
        super().__init__(*args)
        self.traits = replace(self.traits, counted_elsewhere=True)

    def observe(self):
        view, steering = super().observe(), self._steering
        if not view.synced:
            return view
        self.published_basis = self._basis
        return replace(view, published=steering.value, outside_count=steering.replicas)

    async def apply(self, orders):
        if self.site.revision != self.template.revision:
            self._steering.withdraw()
        self._steering.follow(orders)
        await super().apply(orders)

    def notice_count(self):
        self._host.later(0, self._changed)


class GuardedWorkload(Workload):
    """Its ReplicaSet, and anybody else, removes a worker only if the guard allows it."""

    def __init__(self, *args):
        super().__init__(*args)
        self._api_server = Peer(self.world, f"the API server of {self.group.pool}")
        self._is_shrinking = False

    def set_count(self, count, basis):
        self.world.note(f"the count of {'/'.join(self.group)} goes from {self.count} to {count}")
        self.count = count
        self.replenish()
        if not self._is_shrinking:
            self._is_shrinking = True
            self._api_server.spawn(self._shrink())

    def delete_once(self, worker):
        self._api_server.spawn(self._remove(worker, is_by_owner=False))

    async def _shrink(self):
        delay = 0.05
        while surplus := self.surplus():
            for worker in surplus:
                await self._remove(worker, is_by_owner=True)
            await asyncio.sleep(delay := min(2 * delay, 20))
        self._is_shrinking = False

    async def _remove(self, worker, *, is_by_owner):
        """A call that fails removes nothing, as for a pod with the label of held pods."""

        async def review(host, is_connected):
            if (fleet := self.fleet) is None:
                raise NotReady("the pool is not open")
            refusal = await fleet.removals.review(Removal(_asked(worker), is_by_owner=is_by_owner))
            self.world.note(f"the removal of {worker} is {refusal or 'allowed'}")
            if refusal is None and is_connected():
                invariants.check_arrival(worker)
                worker.terminate()

        with contextlib.suppress(EbbtideError):
            await request(self._api_server, review, timeout=9)


def _asked(worker):
    """The worker as the pod in an admission request."""
    return SimpleNamespace(
        uid=worker.uid,
        name=worker.name,
        node="only",
        terminating=False,
        finished=False,
        is_released=False,
        has_sidecars=False,
        json={"metadata": {"labels": {labels.HELD: "key"}}},
    )


class GuardedFleet(SteeredFleet):
    """Also owns the guard's real answers to the requests to remove its workers."""

    def __init__(self, *args):
        super().__init__(*args)
        self.traits = replace(self.traits, may_remove_instead="nobody")
        self._cluster.is_guarded, self._cluster.watch = True, lambda *args: None
        self._remover.is_safe = lambda pod, grace=None: True
        self._remover.leave_to_another = self._remover.take_back = lambda pod: None
        nodes = SimpleNamespace(has_lost=lambda pod: False)
        self.removals = Removals(self._cluster, self._remover, nodes, lambda name: None)

    def observe(self):
        view = super().observe()
        if view.problems:
            self.removals.lose_track()
        instances = [replace(i, removal=self.removals.cause(i.uid)) for i in view.instances]
        return replace(view, instances=instances)

    async def apply(self, orders):
        requested = orders.draining_for(DrainCause.REQUESTED, DrainCause.ROLLOUT)
        self._remover.is_requested = lambda pod: pod.name in requested
        self._rolled_out = orders.draining_for(DrainCause.ROLLOUT)
        stopped = {worker.uid for worker in self.shown if worker.name in orders.stop}
        self.removals.follow(orders, list(map(_asked, self.shown)), stopped)
        await super().apply(orders)


class Guarded(backend.Processes):
    parts = GuardedWorkload, GuardedFleet


class Steered(backend.Processes):
    parts = Workload, SteeredFleet


class Autoscaled(backend.Processes):
    parts = AutoscaledWorkload, AutoscaledFleet


BACKENDS = {"steered": Steered, "autoscaled": Autoscaled, "guarded": Guarded}
