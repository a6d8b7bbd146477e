"""The `node_based` rule: so many workers for each node."""

from fractions import Fraction
from typing import Literal

from ebbtide.kube.objects import condition, is_terminating
from ebbtide.kube.resources import NODES, Json
from ebbtide.model.reading import Value
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.units import PositiveNumber
from ebbtide.signals._common.kubernetes import ClusterRule, CountingSignal, LabelSelector


class NodeBasedRule(ClusterRule):
    """Reads the number of nodes that are Ready and schedulable."""

    replicas_per_node: PositiveNumber = 1
    """The rule proposes this many workers for each node, rounded up. It may be a fraction."""
    selector: LabelSelector = ""
    """Only the nodes that match this label selector count, such as pool=gpu."""
    scale_up_on: Literal["node_added"] | None = None
    """The proposal rises when a node is added. If only this key is set, it never falls."""
    scale_down_on: Literal["node_removed"] | None = None
    """The proposal falls when a node is removed. If only this key is set, it never rises."""

    def per_worker(self) -> Fraction | None:
        return 1 / Fraction(repr(self.replicas_per_node))

    def as_input(self) -> "NodeBasedRule":
        if "replicas_per_node" in self.model_fields_set or self.direction():
            return self
        return _Input.model_construct(self.model_fields_set, **dict(self))

    def direction(self) -> Literal["up", "down"] | None:
        if bool(self.scale_up_on) == bool(self.scale_down_on):
            return None
        return "up" if self.scale_up_on else "down"

    def source(self) -> str:
        return self.model_dump_json(include={"type", "context", "selector"})

    def open(self, context: SignalContext) -> Signal:
        return CountingSignal(
            context,
            NODES,
            _takes_pods,
            context=self.context,
            selector=self.selector,
            without_cluster=Value(1, "there is no cluster, so this machine is the one node"),
        )


class _Input(NodeBasedRule):
    def per_worker(self) -> None:
        return None


def _takes_pods(node: Json) -> bool:
    leaving = node.get("spec", {}).get("unschedulable") or is_terminating(node)
    return condition(node, "Ready").get("status") == "True" and not leaving
