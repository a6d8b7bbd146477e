"""Which nodes are cordoned."""

from collections.abc import Callable

from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.resources import NODES
from ebbtide.kube.selector import Selector


class Cordons:
    """Owns one cluster's set of cordoned nodes, which is empty without the right to watch."""

    def __init__(self, cluster: KubeCluster) -> None:
        self.nodes: frozenset[str] = frozenset()
        self.listeners: set[Callable[[], None]] = set()
        self._selection = cluster.select(
            NODES, None, Selector(), self._changed, fields="spec.unschedulable=true"
        )

    def close(self) -> None:
        self._selection.close()

    def _changed(self) -> None:
        if (nodes := frozenset(self._selection.items)) != self.nodes:
            self.nodes = nodes
            for listener in self.listeners:
                listener()
