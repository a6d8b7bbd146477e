"""The values that are pushed to the controller."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, NotFound, NotReady
from ebbtide.model.signal import Event
from ebbtide.model.text import quoted, suggest
from ebbtide.store.state import Store


class _Listener(NamedTuple):
    ttl: float
    changed: Callable[[], None]


class PushedEvents:
    def __init__(self, clock: Clock, store: Store) -> None:
        self._clock = clock
        self._store = store
        self._latest: dict[str, Event] = {}
        self._listeners: dict[str, list[_Listener]] = {}

    async def load(self) -> None:
        self._latest = await self._store.load_events()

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

    async def push(self, name: str, amount: float, *, add: bool = False) -> float:
        """Returns the new value once it is stored."""
        if name not in self._listeners:
            advice = suggest(name, self._listeners)
            raise NotFound(f"no event rule is named {quoted(name)}; {advice}")
        now = self._clock.wall()
        before = self._latest.get(name, Event(0.0, now))
        if add and before.at + max(listener.ttl for listener in self._listeners[name]) > now:
            amount += before.value
        if not math.isfinite(amount):
            raise BadInput("the sum is too large")

        # The loop does not wait for the disk. Only the reply does.
        event = Event(max(0.0, amount), now)
        self._set(name, event)
        try:
            await self._store.save_event(name, event)
        except NotReady:
            # The sender will try again, and an `add` must not count twice.
            undone = Event(max(0.0, self._latest[name].value - event.value + before.value), now)
            if add or self._latest[name] is event:
                self._set(name, before if self._latest[name] is event else undone)
            raise
        return event.value

    def _set(self, name: str, event: Event) -> None:
        self._latest[name] = event
        for listener in self._listeners.get(name, ()):
            listener.changed()
