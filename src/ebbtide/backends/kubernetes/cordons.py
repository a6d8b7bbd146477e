"""Which nodes are being emptied, and which are lost."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ebbtide.backends.kubernetes.nodes import cordons_on, is_unreachable
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.resources import NODES
from ebbtide.kube.selector import Selector


class _NodeStates(NamedTuple):
    cordons: Mapping[str, frozenset[str]]
    """By node, the taints that say that it is being emptied."""
    lost: frozenset[str]


class Cordons:
    """Owns what is known of one cluster's nodes, which is nothing without the right to watch."""

    def __init__(self, cluster: KubeCluster) -> None:
        self.listeners: set[Callable[[], None]] = set()
        self._states = _NodeStates({}, frozenset())
        self._selection = cluster.select(NODES, None, Selector(), self._changed)

    def displaces(self, pod: Pod) -> bool:
        """A pod that tolerates the cordon is left alone, since its successor could land there."""
        taints = self._states.cordons.get(pod.node or "", ())
        return not all(map(pod.tolerates, taints))

    def has_lost(self, pod: Pod) -> bool:
        return pod.node in self._states.lost

    def close(self) -> None:
        self._selection.close()

    def _changed(self) -> None:
        nodes = self._selection.items
        states = _NodeStates(
            {name: taints for name, node in nodes.items() if (taints := cordons_on(node))},
            frozenset(name for name, node in nodes.items() if is_unreachable(node)),
        )
        if states != self._states:
            self._states = states
            for listener in self.listeners:
                listener()
