"""Where the loop, the backends and the external scaler meet."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ebbtide.model.address import Address

METRIC = "replicas"
USUAL_PORT = 7313


class Scaler(NamedTuple):
    """The external scaler, as KEDA reaches it."""

    address: Address
    tls: bool = False


class Bulletin:
    def __init__(self) -> None:
        self.scaler: Scaler | None = None
        """None if none is served."""
        self.listeners: list[Callable[[str], None]] = []
        """They hear of every pool."""
        self._readers: dict[str, set[asyncio.Event]] = {}

    def post(self, pool: str) -> None:
        """The pool's counts may have changed."""
        for listener in self.listeners:
            listener(pool)
        for news in self._readers.get(pool, ()):
            news.set()

    @contextlib.contextmanager
    def following(self, pool: str, news: asyncio.Event) -> Iterator[None]:
        readers = self._readers.setdefault(pool, set())
        readers.add(news)
        try:
            yield
        finally:
            readers.remove(news)
            if not readers:
                del self._readers[pool]

    async def close(self) -> None:
        """Nothing is open."""
