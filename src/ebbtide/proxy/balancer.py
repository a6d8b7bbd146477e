"""Which worker gets a request, and the queue of those that none can take yet."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Protocol

from ebbtide.proxy.messages import SlotGrant
from ebbtide.proxy.upstream import Target

_COOL_OFF = 0.25
"""How long a worker that refused a connection is passed over."""
_MAX_CONNECTING = 4
"""The most connection attempts to one worker at once. More would overflow its listen queue."""


class _Waiter(Protocol):
    arrived_at: float
    failed_at: Target | None
    may_reuse: bool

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

    def assign(self, grants: Mapping[str, SlotGrant]) -> None:
        known = {(each.name, each.host, each.port): each for each in (*self.leaving, *self.targets)}
        self.targets = []
        for name, grant in grants.items():
            key = name, grant.host, grant.port
            target = known.pop(key, None) or Target(*key)
            target.slots = grant.slots
            self.targets.append(target)
        for target in known.values():
            target.slots = 0
            for upstream in list(target.idle):  # Some servers wait for these before they exit.
                upstream.close()
        self.leaving = {target for target in known.values() if target.load}
        self.dispatch()

    def take(self, waiter: _Waiter, *, limit_connecting: bool = True) -> Target | None:
        """Takes a free slot, if there is one. Workers with equal load take turns."""
        avoid = waiter.failed_at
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
            if not target.load:
                self.leaving.discard(target)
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
