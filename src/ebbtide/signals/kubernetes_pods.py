"""The `kubernetes_pods` rule: the pods that match a selector."""

from ebbtide.kube.names import Namespace
from ebbtide.kube.resources import PODS, Json
from ebbtide.model.signal import Signal, SignalContext, TargetRule
from ebbtide.signals._kubernetes import ClusterRule, Counter, LabelSelector


class PodsRule(ClusterRule, TargetRule):
    """Reads the number of matching pods that have not finished."""

    selector: LabelSelector
    """Their labels, such as app=web,tier in (a,b)."""
    namespace: Namespace | None = None
    """By default the pool's."""

    def open(self, context: SignalContext) -> Signal:
        return Counter(
            context,
            PODS,
            _is_unfinished,
            context=self.context,
            selector=self.selector,
            namespace=self.namespace,
        )


def _is_unfinished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
