"""The values that are pushed to the controller."""

import asyncio
import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, NotFound, NotReady
from ebbtide.model.signal import Event
from ebbtide.model.team import EVERYTHING, Scope
from ebbtide.store.state import Store
from ebbtide.support.text import quoted

REMEMBERED = 50_000
"""How many receipts are kept. Each event has its own, so no sender pushes out another's."""


class Change(NamedTuple):
    amount: float
    add: bool
    receipt: str | None = None
    """A digest that identifies the change. A second change with the same one does not count."""


class Delivered(NamedTuple):
    value: float
    duplicates: int


class _Listener(NamedTuple):
    ttl: float
    changed: Callable[[], None]


class PushedEvents:
    """Owns each event's latest value, its listeners, and the receipts of its deliveries.

    An event goes by its `qualified` name, so that two teams can use one name.
    """

    def __init__(self, clock: Clock, store: Store) -> None:
        self._clock = clock
        self._store = store
        self._latest: dict[str, Event] = {}
        self._listeners: dict[str, list[_Listener]] = {}
        self._receipts: dict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
        self._storing: dict[tuple[str, str], asyncio.Event] = {}

    async def load(self) -> None:
        self._latest = await self._store.load_events()
        self._receipts.update(await self._store.load_receipts())

    def listen(
        self, name: str, ttl: float | None, changed: Callable[[], None]
    ) -> Callable[[], None]:
        listener = _Listener(math.inf if ttl is None else ttl, changed)
        self._listeners.setdefault(name, []).append(listener)

        def stop() -> None:
            self._listeners[name].remove(listener)
            if not self._listeners[name]:
                del self._listeners[name]

        return stop

    def latest(self, name: str) -> Event | None:
        return self._latest.get(name)

    def is_heard(self, name: str) -> bool:
        return name in self._listeners

    async def push(self, name: str, amount: float, *, add: bool = False) -> float:
        """Returns the new value once it is stored."""
        return (await self.deliver(name, [Change(amount, add)])).value

    async def deliver(
        self,
        event_name: str,
        changes: Sequence[Change],
        receipt: str | None = None,
        scope: Scope = EVERYTHING,
    ) -> Delivered:
        """Makes all the new changes or none. `receipt` is for the delivery as a whole."""
        name = scope.key(event_name)
        # A repeated delivery must wait until the first is stored, since that write may yet fail.
        keys = [(name, key) for key in (receipt, *(each.receipt for each in changes)) if key]
        while first := next(filter(None, map(self._storing.get, keys)), None):
            await first.wait()
        if name not in self._listeners:
            advice = scope.advice(event_name, self._listeners)
            raise NotFound(f"no event rule is named {quoted(event_name)}; {advice}")

        seen, now = self._receipts[name], self._clock.wall()
        before = self._latest.get(name, Event(0.0, now))
        ttl = max(listener.ttl for listener in self._listeners[name])
        value = before.value if before.at + ttl > now else 0.0
        new, counted = dict.fromkeys([receipt] if receipt else ()), []
        for change in () if receipt in seen else changes:
            if change.receipt in seen or change.receipt in new:
                continue
            value = max(0.0, value + change.amount if change.add else change.amount)
            if not math.isfinite(value):
                raise BadInput("the sum is too large")
            counted.append(change)
            if change.receipt:
                new[change.receipt] = None
        if counted or (receipt and receipt not in seen):
            event, adds = Event(value, now) if counted else before, all(c.add for c in counted)
            await self._record(name, before, event, list(new), adds=adds)
        return Delivered(value, len(changes) - len(counted))

    async def _record(
        self, name: str, before: Event, event: Event, new: Sequence[str], *, adds: bool
    ) -> None:
        seen, done, now = self._receipts[name], asyncio.Event(), self._clock.wall()
        seen.update(dict.fromkeys(new))
        old = list(islice(seen, max(len(seen) - REMEMBERED, 0)))
        for key in old:
            del seen[key]
        self._storing.update({(name, key): done for key in new})
        # The loop does not wait for the disk. Only the reply does.
        self._set(name, event)
        try:
            await self._store.save_event(name, event, new, old)
        except NotReady:
            # The sender will try again, and an `add` must not count twice.
            latest = self._latest[name]
            undone = Event(max(0.0, latest.value - event.value + before.value), now)
            if adds or latest is event:
                self._set(name, before if latest is event else undone)
            for key in new:
                seen.pop(key, None)
            for key in reversed(old):
                seen[key] = None
                seen.move_to_end(key, last=False)
            raise
        finally:
            for key in new:
                del self._storing[name, key]
            done.set()

    def _set(self, name: str, event: Event) -> None:
        self._latest[name] = event
        for listener in self._listeners.get(name, ()):
            listener.changed()
