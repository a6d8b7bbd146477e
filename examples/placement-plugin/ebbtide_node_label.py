"""Keeps vreplicas off the nodes that have a label, such as spot instances."""

from typing import TYPE_CHECKING

from ebbtide.placement import Plugin, Role, TenantClass

if TYPE_CHECKING:
    from ebbtide.placement.table import Mask, WorkerTable


class AvoidNodeLabel(Plugin):
    """As a predicate it forbids those nodes, and as a priority it leaves them for last."""

    roles = frozenset({Role.PREDICATE, Role.PRIORITY})

    label: str
    value: str

    def mask(self, workers: "WorkerTable", tenants: TenantClass) -> "Mask":
        return ~self.cost(workers, tenants)

    def cost(self, workers: "WorkerTable", tenants: TenantClass) -> "Mask":
        # A tenant whose node selector asks for such a node is welcome to it.
        is_avoided = tenants.node_selector.get(self.label) != self.value
        return (workers.label(self.label) == self.value) & is_avoided
