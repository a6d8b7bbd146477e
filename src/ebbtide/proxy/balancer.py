"""Which worker gets a request, and the queue of those that none can take yet."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Protocol

from ebbtide.proxy.affinity import rank
from ebbtide.proxy.messages import SlotGrant
from ebbtide.proxy.target import Target

_COOL_OFF = 0.25
"""How long a worker that refused a connection is passed over."""
_MAX_CONNECTING = 4
"""The most connection attempts to one worker at once. More would overflow its listen queue."""
_CONNECTS_WITHIN = 0.05
"""How long a request waits for those attempts before it gives up its affinity."""
_LOAD_FACTOR, _LOAD_MARGIN = 1.25, 4
"""Affinity passes over a worker whose load is the mean times this factor, plus this margin."""


class _Waiter(Protocol):
    arrived_at: float
    failed_at: Target | None
    may_reuse: bool
    affinity_key: int | None

    def begin(self, target: Target) -> None: ...


class Balancer:
    """Owns the workers' slots, and the queue of requests that wait for one."""

    def __init__(self, slot_returned: Callable[[], None]) -> None:
        """`slot_returned` is called when a slot that was taken away is free at last."""
        self.targets: list[Target] = []
        self.leaving: set[Target] = set()
        """The workers that are no longer assigned, but still have requests in flight."""
        self.waiting: OrderedDict[_Waiter, None] = OrderedDict()
        self.round_robin = False
        self._slot_returned = slot_returned
        self._turn = 0
        self._second_look: asyncio.TimerHandle | None = None

    def assign(self, grants: Mapping[str, SlotGrant]) -> None:
        known = {
            (each.name, each.host, each.port, each.speaks_http2): each
            for each in (*self.leaving, *self.targets)
        }
        self.targets = []
        for name, grant in grants.items():
            key = name, grant.host, grant.port, grant.protocol == "http2"
            target = known.pop(key, None) or Target(*key)
            target.slots = grant.slots
            self.targets.append(target)
        for target in known.values():
            target.slots = 0
            target.close_idle()  # Some servers wait for these connections before they exit.
        self.leaving = {target for target in known.values() if target.load}
        self.dispatch()

    def take(self, waiter: _Waiter, *, limit_connecting: bool = True) -> Target | None:
        """Takes a free slot, if there is one. Workers with equal load take turns."""
        avoid = waiter.failed_at
        if waiter.affinity_key is not None and avoid is None and limit_connecting:
            return self._take_by_key(waiter, waiter.affinity_key)
        targets, best, chosen = self.targets, None, 0
        count = len(targets)
        for index in range(self._turn, self._turn + count):
            target = targets[index % count]
            if target.load >= target.slots or target.cooling:
                continue
            is_crowded = target.connecting >= _MAX_CONNECTING and limit_connecting
            if is_crowded and not (target.idle and waiter.may_reuse):
                continue
            if best is None or best is avoid or (target.load < best.load and target is not avoid):
                best, chosen = target, index
                if (self.round_robin or not target.load) and target is not avoid:
                    break
        if best is not None:
            self._turn = (chosen + 1) % count
            best.load += 1
        return best

    def release(self, target: Target) -> None:
        target.load -= 1
        if target.load >= target.slots:
            if not target.load and target in self.leaving:
                self.leaving.remove(target)
                target.close_idle()
            self._slot_returned()
        elif self.waiting:
            self.dispatch()

    def enqueue(self, waiter: _Waiter, *, first: bool = False) -> None:
        self.waiting[waiter] = None
        if first:
            self.waiting.move_to_end(waiter, last=False)

    def cool(self, target: Target) -> None:
        def warm() -> None:
            target.cooling = False
            self.dispatch()

        if not target.cooling:
            target.cooling = True
            asyncio.get_running_loop().call_later(_COOL_OFF, warm)

    def dispatch(self) -> None:
        while self.waiting:
            waiter = next(iter(self.waiting))
            if (target := self.take(waiter)) is None:
                return
            del self.waiting[waiter]
            waiter.begin(target)

    def _take_by_key(self, waiter: _Waiter, key: int) -> Target | None:
        """Rendezvous hashing: each key ranks the workers, and takes the first that has room.

        A worker that comes or goes changes no other's rank, so only its own keys move.
        """
        targets, loop = self.targets, asyncio.get_running_loop()
        mean = sum(each.load for each in targets) / max(len(targets), 1)
        bound = mean * _LOAD_FACTOR + _LOAD_MARGIN
        free = [each for each in targets if each.load < each.slots and not each.cooling]
        free.sort(key=lambda each: (each.load >= bound, rank(key, each.seed)))
        for target in free:
            if target.connecting < _MAX_CONNECTING or (target.idle and waiter.may_reuse):
                target.load += 1
                return target
            if loop.time() < target.dialled_at + _CONNECTS_WITHIN:
                self._second_look = self._second_look or loop.call_later(
                    _CONNECTS_WITHIN, self._look_again
                )
                break
        return None

    def _look_again(self) -> None:
        self._second_look = None
        self.dispatch()
