"""Telling the page and KEDA's streams that a pool's counts may have changed."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator


class PoolChanges:
    """Owns the listeners and watchers that wait for a pool to change."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[str], None]] = []
        """Callbacks that are told of changes to every pool."""
        self._watchers: dict[str, set[asyncio.Event]] = {}

    def announce(self, pool: str) -> None:
        for listener in self.listeners:
            listener(pool)
        for changed in self._watchers.get(pool, ()):
            changed.set()

    @contextlib.contextmanager
    def watching(self, pool: str, changed: asyncio.Event) -> Iterator[None]:
        watchers = self._watchers.setdefault(pool, set())
        watchers.add(changed)
        try:
            yield
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._watchers[pool]
