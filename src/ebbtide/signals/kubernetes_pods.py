"""The `kubernetes_pods` rule: the pods that match a selector."""

from collections.abc import Mapping
from typing import ClassVar, Self

from ebbtide.kube.names import Namespace
from ebbtide.kube.resources import PODS, Json
from ebbtide.model.backend import BackendSettings
from ebbtide.model.signal import Signal, SignalContext, TargetRule
from ebbtide.model.trigger import Trigger, Unsupported
from ebbtide.signals._common.kubernetes import (
    ClusterRule,
    CountingSignal,
    LabelSelector,
    namespace_of,
)


class PodsRule(ClusterRule, TargetRule):
    """Reads the number of matching pods that have not finished."""

    keda_triggers: ClassVar[tuple[str, ...]] = ("kubernetes-workload",)
    connects = False
    safe_keys = "selector"

    selector: LabelSelector
    """The pods that match this label selector count, such as app=web,tier in (a,b)."""
    namespace: Namespace | None = None
    """The pods are in this namespace. The default is the pool's."""

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        if trigger.flag("groupByNode"):
            raise Unsupported("'groupByNode' counts the pods' nodes, which no rule does")
        return {
            "selector": trigger.required("podSelector"),
            "target": trigger.target("value"),
            "activation": trigger.activation("activationValue"),
        }

    def on(self, backend: BackendSettings) -> Self:
        namespace = self.namespace or namespace_of(backend)
        return super().on(backend).model_copy(update={"namespace": namespace})

    def open(self, context: SignalContext) -> Signal:
        return CountingSignal(
            context,
            PODS,
            _is_unfinished,
            context=self.context,
            selector=self.selector,
            namespace=self.namespace,
        )


def _is_unfinished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
