"""The interface of a placement plugin. It is provisional.

A plugin is never asked about one vreplica. It answers for all workers at once, or declares data.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar

from ebbtide.model.plugins import Registry
from ebbtide.model.settings import Settings

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ebbtide.placement.table import WorkerTable


class Role(StrEnum):
    PREDICATE = "scheduler predicate"
    PRIORITY = "scheduler priority"
    REMOVAL_PREDICATE = "descheduler predicate"
    REMOVAL_PRIORITY = "descheduler priority"


class Domain(StrEnum):
    """What tenants are spread over, widest first. Each domain lies within a wider one."""

    ZONE = "zone"
    NODE = "node"
    WORKER = "worker"


@dataclass(frozen=True, slots=True)
class Spread:
    """Add where the tenant has fewest, and remove where it has most."""

    over: Domain
    max_skew: int | None = None
    """A tenant whose counts differ by more is evened out. With None, nothing is moved."""


@dataclass(frozen=True, slots=True)
class Limits:
    """Bounds on one tenant's layout."""

    workers: int | None = None
    worker_skew: int | None = None
    """How far one worker may get ahead of another that has room."""


@dataclass(frozen=True, slots=True)
class TenantClass:
    """What the tenants that share one answer have in common."""

    node_selector: Mapping[str, str]


class Plugin(Settings):
    """A plugin's fields are its `args`. Register it in the entry point group `ebbtide.placement`.

    `mask` and `cost` are called again whenever a worker is added or altered. They must depend on
    their arguments alone, and judge each worker on its own.
    """

    roles: ClassVar[frozenset[Role]] = frozenset()
    """The lists of a policy in which the plugin may be named."""

    def mask(self, workers: "WorkerTable", tenants: TenantClass) -> "ArrayLike | None":
        """As a predicate: true for each worker that may hold, or give up, a vreplica."""
        return None

    def limits(self) -> Limits:
        """As a scheduler's predicate: the bounds that it puts on each tenant's layout."""
        return Limits()

    def cost(self, workers: "WorkerTable", tenants: TenantClass) -> "ArrayLike | None":
        """As a priority: a finite number for each worker, on any scale. The lowest is chosen."""
        return None

    def spread(self) -> Spread | None:
        """As a priority: the domain over which it spreads each tenant, if any."""
        return None


PLUGINS = Registry("ebbtide.placement", Plugin)
