"""The cluster's nodes, as one pool sees them."""

from collections.abc import Callable, Mapping

from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.objects import condition
from ebbtide.kube.resources import NODES, Json
from ebbtide.kube.selector import Selector
from ebbtide.model.nodes import Node

_CORDON = "node.kubernetes.io/unschedulable"
# Karpenter and the cluster autoscaler taint the nodes that they empty, and do not cordon them.
_DRAIN_TAINTS = {
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "ToBeDeletedByClusterAutoscaler",
}


def cordons_on(node: Json) -> frozenset[str]:
    """The keys of the taints which say that the node is being emptied."""
    cordon = [_CORDON] if node.get("spec", {}).get("unschedulable") else []
    return frozenset(cordon).union(_DRAIN_TAINTS & _taint_keys(node))


def is_unreachable(node: Json) -> bool:
    is_silent = condition(node, "Ready").get("status") == "Unknown"
    return is_silent or "node.kubernetes.io/unreachable" in _taint_keys(node)


def _taint_keys(node: Json) -> set[str]:
    return {taint["key"] for taint in node.get("spec", {}).get("taints", ())}


class Nodes:
    """Owns the watch on a cluster's nodes, and whether each can take the pool's workers."""

    def __init__(self, cluster: KubeCluster, pod_spec: Json, changed: Callable[[], None]) -> None:
        self.nodes: Mapping[str, Node] = {}
        self.is_settled = False
        self.problem: str | None = None
        self._spec = pod_spec
        self._changed = changed
        self._selection = cluster.select(NODES, None, Selector(), self._follow)
        self._follow()

    def close(self) -> None:
        self._selection.close()

    def _follow(self) -> None:
        selection, before = self._selection, (self.nodes, self.is_settled, self.problem)
        if selection.in_sync:
            self.nodes = {name: self._node(each) for name, each in selection.items.items()}
        self.problem = selection.problem
        self.is_settled |= selection.in_sync or bool(selection.problem)
        if (self.nodes, self.is_settled, self.problem) != before:
            self._changed()

    def _node(self, node: Json) -> Node:
        spec, labels = node.get("spec", {}), node["metadata"].get("labels") or {}
        ready = condition(node, "Ready").get("status")
        taints = [each for each in spec.get("taints", ()) if each["effect"] != "PreferNoSchedule"]
        selected = (self._spec.get("nodeSelector") or {}).items() <= labels.items()
        cordoned = bool(cordons_on(node))
        suits = selected and all(map(self._tolerates, taints))
        return Node(
            name=node["metadata"]["name"],
            labels=labels,
            takes_workers=ready == "True" and suits and not cordoned,
            is_cordoned=cordoned,
            is_unreachable=is_unreachable(node),
        )

    def _tolerates(self, taint: Json) -> bool:
        return any(
            each.get("key", taint["key"]) == taint["key"]
            and each.get("effect", taint["effect"]) == taint["effect"]
            and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
            for each in self._spec.get("tolerations") or ()
        )
