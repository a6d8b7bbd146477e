"""The machines under a pool's workers, for a kind that cares where they are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ebbtide.model.shared import Shared

ZONE_LABEL = "topology.kubernetes.io/zone"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str]
    takes_workers: bool = True
    """A new worker of this pool could start here."""
    is_cordoned: bool = False
    is_unreachable: bool = False

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE_LABEL)


class Topology(Protocol):
    @property
    def nodes(self) -> Mapping[str, Node]:
        """The nodes by name, as they were last known."""

    @property
    def is_settled(self) -> bool:
        """False until the nodes are known, or are known to be out of reach."""

    @property
    def problem(self) -> str | None: ...

    def close(self) -> None: ...


@runtime_checkable
class HasNodes(Protocol):
    """The settings of a backend that has more than one machine."""

    async def topology(self, shared: Shared, changed: Callable[[], None]) -> Topology: ...
