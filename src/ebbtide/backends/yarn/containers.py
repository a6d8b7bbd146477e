"""Which worker has which container, and how it ended."""

import logging
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ebbtide.backends.remote.scheduler import Allocation, AllocationPhase
from ebbtide.backends.yarn.rest import summary
from ebbtide.model.backend import BackendContext
from ebbtide.model.worker import Exit

log = logging.getLogger(__name__)

ENDED_KEPT = 200
"""How many ended workers are remembered, so that their logs can be found."""
_UNLISTED_SECONDS = 3600.0
_OVER_ITS_MEMORY = (-103, -104)
_ABORTED = -100
_TAKEN_AWAY = (_ABORTED, -101, -102, -106, -108)
"""Aborted as with its node, on a failed disk, preempted, or killed by a scheduler."""


@dataclass(slots=True)
class ContainerRecord:
    """What is known of a worker's container. The record is stored as JSON."""

    id: str | None = None
    """None while the worker waits for a container."""
    node: str = ""
    web_address: str = ""
    status: int | None = None
    """YARN's exit status, once it has ended."""
    diagnostics: str = ""
    is_preempted: bool = False
    is_released: bool = False
    ended_at: float | None = None
    """When the master learnt of its end, on this machine's wall clock."""


class YarnContainers:
    """Owns the record of each worker's container, from its request until well after its end."""

    def __init__(self, context: BackendContext, prefix: str, stored: Mapping[str, Any]) -> None:
        self.leaving_nodes: Collection[str] = ()
        self._context = context
        self._prefix = prefix
        self._records = {
            key.removeprefix(prefix): ContainerRecord(**value)
            for key, value in stored.items()
            if key.startswith(prefix)
        }
        self._names = {record.id: name for name, record in self._records.items() if record.id}
        self._ended = deque(n for n, each in self._records.items() if each.status is not None)
        self._unlisted: dict[str, float] = {}
        for name, record in self._records.items():
            if record.id is None and record.status is None:
                self._end(name, _ABORTED, "its request ended with the controller that made it")

    def find(self, name: str) -> ContainerRecord | None:
        return self._records.get(name)

    def live(self) -> dict[str, ContainerRecord]:
        """The records of the containers that have not ended, by container id."""
        return {each.id: each for each in self._records.values() if each.id and each.status is None}

    def requested(self, name: str) -> None:
        self._records[name] = ContainerRecord()
        self._save(name)

    def withdrawn(self, name: str) -> None:
        self._delete(name)

    def granted(self, name: str, id: str, node: str, web_address: str) -> None:
        self._records[name], self._names[id] = ContainerRecord(id, node, web_address), name
        self._save(name)

    def release(self, name: str) -> None:
        self._records[name].is_released = True

    def preempted(self, id: str) -> bool:
        """Returns whether the notice is new. It stands even if later heartbeats leave it out."""
        name = self._names.get(id)
        if name is None or self._records[name].is_preempted:
            return False
        self._records[name].is_preempted = True
        self._save(name)
        return True

    def exited(self, id: str, status: int, diagnostics: str, ended_at: float | None) -> None:
        if (name := self._names.get(id)) is None or self._records[name].status is not None:
            return
        reason = summary(diagnostics.partition("Dump of the process-tree")[0])
        if status < 0 and not self._records[name].is_released:
            # The launcher takes YARN's SIGTERM for a stop, and cannot tell anyone the reason.
            log.warning("YARN ended the container of worker %s: %s", name, reason)
        self._records[name].ended_at = ended_at
        self._end(name, status, reason)

    def lose_all(self, reason: str) -> None:
        for id in self.live():
            self._end(self._names[id], _ABORTED, reason)

    def compare(self, expected: Collection[str], listed: Collection[str]) -> list[str]:
        """Takes note of the containers that the ResourceManager leaves out.

        An exit is lost if the master or the ResourceManager restarts just then. But a node may also
        be late to come back, so a record is kept for an hour. Returns those that are given up.
        """
        now, live = self._context.clock.now(), self.live()
        missing = (id for id in expected if id not in listed and id in live)
        self._unlisted = {id: self._unlisted.get(id, now) for id in missing}
        lost = [id for id, since in self._unlisted.items() if now > since + _UNLISTED_SECONDS]
        for id in lost:
            self._end(self._names[id], _ABORTED, "YARN no longer lists it")
        return lost

    def allocations(self) -> dict[str, Allocation]:
        """Leaves out the waiting workers. Drops the oldest ends, once they have been reported."""
        found = {
            name: self._allocation(name, record)
            for name, record in self._records.items()
            if record.id or record.status is not None
        }
        while len(self._ended) > ENDED_KEPT:
            self._delete(self._ended.popleft())
        return found

    def _allocation(self, name: str, record: ContainerRecord) -> Allocation:
        node, status = record.node.rpartition(":")[0] or None, record.status
        if status is not None:
            # YARN reports a container that it takes away before the node has killed it.
            code = status if status >= 0 else -9 if status in _OVER_ITS_MEMORY else None
            is_removed = status in _TAKEN_AWAY
            words = record.diagnostics if status < 0 else ""
            exit = Exit(code, words, failed=status < 0 and not is_removed)
            return Allocation(
                name,
                AllocationPhase.ENDED,
                node,
                is_removed=is_removed,
                exit=exit,
                ended_at=record.ended_at,
            )
        if record.id in self._unlisted:
            return Allocation(
                name, AllocationPhase.ENDED, node, exit=Exit(None, "YARN no longer lists it")
            )
        reason = None
        if record.node in self.leaving_nodes:
            reason = "its node is being decommissioned"
        elif record.is_preempted:
            reason = "YARN has given notice that it will preempt it"
        return Allocation(
            name, AllocationPhase.RUNNING, node, reason, is_preempted=reason is not None
        )

    def _end(self, name: str, status: int, diagnostics: str) -> None:
        self._records[name].status, self._records[name].diagnostics = status, diagnostics
        self._ended.append(name)
        self._save(name)

    def _save(self, name: str) -> None:
        # The store keeps writes in order, so this one is committed before the worker is admitted.
        if not self._context.dry_run:
            self._context.records.save({self._prefix + name: asdict(self._records[name])})

    def _delete(self, name: str) -> None:
        self._names.pop(self._records.pop(name).id or "", None)
        if not self._context.dry_run:
            self._context.records.delete([self._prefix + name])
