"""What the probes have in common that find holds by a broker's connections."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from ebbtide.model.abilities import FindsConnections
from ebbtide.model.address import Connection
from ebbtide.model.backend import Fleet
from ebbtide.model.signal import Activity, PolledRule, Unrecognised
from ebbtide.model.worker import Instance
from ebbtide.support.coalescing import Coalesced

_LINGER = 0.005
"""Pools poll a broker at the same instants, and their timers fire within this of each other."""
_STALE_AFTER = 0.1
"""An answer that is older than this, once its connections are matched, shows no worker idle."""


class _OnAConnection(Protocol):
    @property
    def connection(self) -> Connection: ...


Answer = TypeVar("Answer")
Item = TypeVar("Item", bound=_OnAConnection)


class BrokerProbe(ABC, Generic[Answer]):
    """Owns the query for a broker's connections, which all pools on that broker share.

    It also owns the workers that the present poll has found for those connections.
    """

    finishes_on_sigterm = False

    def __init__(self, rule: PolledRule, source: str) -> None:
        self.name = rule.name
        self.source = f"{rule.type} {source}"
        self.interval = rule.interval
        self.timeout = rule.timeout
        self.query = Coalesced[Answer](_LINGER)
        self._owners: Mapping[Connection, str] | None = None
        self._is_stale = False
        self._asking = asyncio.Lock()

    async def close(self) -> None:
        # The shared query outlives a cancelled poll, and would make a closed client connect again.
        async with self._asking:
            await self._close_clients()

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        self._owners = None
        activities = await self._activities(workers, fleet)
        if self._is_stale and None in activities.values():
            # An idle worker may have taken a task while new connections were being matched. Ask
            # again without matching more, since a busy broker has new connections at every poll.
            activities = await self._activities(workers, fleet)
        for worker in workers:
            if worker.stopping:
                # A consumer may fetch ahead of its work, so seeming idle is no ground for SIGKILL.
                activities[worker.name] = activities[worker.name] or Unrecognised()
        return activities

    @abstractmethod
    async def _activities(self, workers: Sequence[Instance], fleet: Fleet) -> dict[str, Activity]:
        """By name, what each of the workers is doing."""

    @abstractmethod
    async def _ask(self) -> Answer:
        """Runs the shared query."""

    @abstractmethod
    async def _close_clients(self) -> None: ...

    async def _ask_in_time(self) -> Answer:
        async with self._asking, asyncio.timeout(self.timeout):
            return await self._ask()

    async def _look(
        self, items: Callable[[Answer], Iterable[Item]], workers: Sequence[Instance], fleet: Fleet
    ) -> tuple[Answer, dict[str, list[Item]], list[Item]]:
        """Returns the broker's answer, its items by worker, and the items that are no worker's."""
        answer = await self.query.result(self._ask_in_time)
        listed = list(items(answer))
        if self._owners is None:
            began, connections = time.monotonic(), {item.connection for item in listed}
            self._owners = (
                await fleet.owners(connections) if isinstance(fleet, FindsConnections) else {}
            )
            self._is_stale = time.monotonic() > began + _STALE_AFTER
        own: dict[str, list[Item]] = {worker.name: [] for worker in workers}
        others = []
        for item in listed:
            if (owner := self._owners.get(item.connection)) is None:
                others.append(item)
            elif owner in own:
                own[owner].append(item)
        return answer, own, others
