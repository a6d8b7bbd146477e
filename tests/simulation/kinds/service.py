"""Proxies of their own, which report and are given slots as `ebbtide proxy` is, and requests."""

import asyncio
from collections import Counter, deque
from dataclasses import dataclass

from ebbtide.kinds.service.kind import FORGET_AFTER
from ebbtide.kinds.service.plugin import HEARTBEAT
from ebbtide.proxy.messages import ProxyReport, RequestStats
from ebbtide.scaling.holds import GRACE_PERIOD
from tests.simulation.invariants import require
from tests.simulation.kinds.base import RETRY_INTERVAL, Model, Peer, Worker
from tests.simulation.schedule import CONCURRENCY


@dataclass(eq=False)
class _Request:
    proxy: "_Proxy"
    began: float

    def was_out_of_touch(self, seconds):
        return self.proxy.trouble_since(self.began - 2 * FORGET_AFTER) > seconds


class _Server(Worker):
    def __init__(self, *args):
        super().__init__(*args)
        self.requests = []

    def protected_work(self, signal):
        # "A proxy that is out of touch keeps its holds for 15 s", and a new controller waits 10 s.
        count = sum(not each.was_out_of_touch(GRACE_PERIOD / 2) for each in self.requests)
        return count and f"{count} requests"

    def serve(self, request):
        self.requests.append(request)
        self.note(f"takes a request from {request.proxy}")
        if self.model.style == "limited" and not any(
            proxy.trouble_since(min(r.began for r in self.requests) - 2 * FORGET_AFTER)
            for proxy in self.model.peers
        ):
            count = len(self.requests)
            require(self.world, count <= CONCURRENCY, "bounds", f"{self} has {count} requests")
        self.later(self.world.duration(), self._answer, request)

    def on_end(self):
        for request in list(self.requests):
            self._answer(request)

    def _answer(self, request):
        self.requests.remove(request)
        has_failed = not self.alive or self.trouble == "failing_version"
        request.proxy.later(0, request.proxy.finished, self.name, has_failed)


class _Connection:
    """A WebSocket: in order, until it breaks. Its far end does as `service.plugin.connect` does."""

    def __init__(self, proxy, host, service):
        self.is_open = True
        self._proxy, self._host, self._service = proxy, host, service
        self._member, self._is_attended = None, True
        self._arrives_at = {proxy: 0.0, host: 0.0}
        host.connections[self._reset] = None
        service.closed.append(self._reset)

    def report(self, report):
        self._carry(self._host, self._hear, report)

    def sever(self):
        """Neither end is told, so each finds out by its heartbeat."""
        if self.is_open:
            self.is_open = False
            self._host.later(1.5 * HEARTBEAT, self._leave)
            self._proxy.later(1.5 * HEARTBEAT, self._proxy.connect)
            self._proxy.troubled(1.5 * HEARTBEAT + RETRY_INTERVAL)

    def _reset(self):
        if self.is_open:
            self.is_open = self._is_attended = False
            self._proxy.later(RETRY_INTERVAL, self._proxy.connect)

    def _carry(self, receiver, take, message):
        if self.is_open:
            world = self._proxy.world
            delay = world.latency() + world.suffers("lossy_network", 0.3)
            self._arrives_at[receiver] = at = max(
                self._arrives_at[receiver], world.loop.now + delay
            )
            self._arrives_at[receiver] += 1e-6
            receiver.later(at - world.loop.now, lambda: self.is_open and take(message))

    def _hear(self, report):
        if self._member:
            self._service.on_report(self._member, report)
        else:
            self._member = self._service.join(self._proxy.name, self._send, report)

    def _send(self, assignment):
        self._carry(self._proxy, self._proxy.assign, assignment)

    def _leave(self):
        if self._member and self._is_attended:
            self._service.leave(self._member, for_good=False, silently=True)


class _Proxy(Peer):
    def __init__(self, model, name):
        super().__init__(model.world, name)
        self.waiting, self.in_flight = deque(), Counter()
        self._model = model
        self._version, self._grants = 0, {}
        self._connection = None
        self.later(0, self.connect)

    def connect(self):
        host = self.world.host
        pool = host.controller.pools.get(self._model.name) if host.serves else None
        if pool is None or host.parked is not None or self.loop.now < self.cut_until:
            self.later(RETRY_INTERVAL, self.connect)
            return
        self._connection = _Connection(self, host, pool.kind)
        self.advance()

    def cut_off(self, seconds):
        super().cut_off(seconds)
        if self._connection:
            self._connection.sever()

    def assign(self, assignment):
        self._version, self._grants = assignment.version, assignment.workers
        self.advance()

    def finished(self, worker, has_failed):
        self.in_flight -= Counter([worker])
        self.advance(RequestStats(outcomes={worker: (int(not has_failed), int(has_failed))}))

    def advance(self, news=None):
        listening = {w.uid: w for w in self._model.workers() if not w.stopping}
        while self.waiting:
            free = [
                name
                for name, grant in self._grants.items()
                if grant.host in listening and self.in_flight[name] < grant.slots
            ]
            if not free:
                break
            name = min(free, key=lambda name: self.in_flight[name])
            self.waiting.popleft()
            self.in_flight[name] += 1
            listening[self._grants[name].host].serve(_Request(self, self.loop.now))
        if self._connection:
            self._connection.report(self._report(news))

    def _report(self, news):
        active = len(self.waiting) + self.in_flight.total()
        return ProxyReport(
            version=self._version,
            slots={name: grant.slots for name, grant in self._grants.items()},
            in_flight=dict(self.in_flight),
            concurrency=active,
            active=active,
            running=self.in_flight.total(),
            waiting=len(self.waiting),
            longest_wait=self.loop.now - self.waiting[0] if self.waiting else 0,
            news=news,
        )


class Service(Model):
    worker_class = _Server

    def __init__(self, world, pool):
        super().__init__(world, pool)
        self.peers = [
            _Proxy(self, f"proxy-{self.name}{n}") for n in range(world.dice.randint(1, 2))
        ]
        self._coming = 0

    def demand(self):
        self._coming += 1
        self.world.spawn(self._burst())

    def unfinished(self):
        if left := self._coming + sum(len(p.waiting) + p.in_flight.total() for p in self.peers):
            yield f"pool {self.name} has {left} requests left"

    async def _burst(self):
        dice = self.world.dice
        for _ in range(dice.randint(1, 7)):
            await asyncio.sleep(dice.uniform(0, dice.choice([0.2, 0.2, 3])))
            proxy = dice.choice(self.peers)
            proxy.waiting.append(self.world.loop.now)
            proxy.advance()
        self._coming -= 1
