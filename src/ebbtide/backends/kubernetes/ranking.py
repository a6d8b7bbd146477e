"""How far a count can be lowered, given whom Kubernetes would then remove. Pure."""

from collections.abc import Collection, Sequence
from enum import Enum

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.marks import LOWEST_COST, ROLLED_OUT_COST
from ebbtide.backends.kubernetes.pod import Pod

_PHASES = {"Pending": 0, "Unknown": 1, "Running": 2}


class RemovalOrder(Enum):
    """How a workload's controller picks the pods to remove."""

    BY_COST = "cost"
    BY_ORDINAL = "ordinal"
    UNKNOWN = "unknown"


def order_of(pods: Sequence[Pod]) -> RemovalOrder:
    kinds = {pod.controller.get("kind") for pod in pods}
    if kinds <= {"ReplicaSet", "ReplicationController"}:
        return RemovalOrder.BY_COST
    if kinds == {"StatefulSet"} and len({pod.controller["uid"] for pod in pods}) == 1:
        return RemovalOrder.BY_ORDINAL
    return RemovalOrder.UNKNOWN


def is_rolled_out(pod: Pod) -> bool:
    """Whether the pod's controller has asked to remove it, and so no longer counts it."""
    return labels.annotation(pod.json, labels.DELETION_COST) == ROLLED_OUT_COST


def is_rolling(pods: Sequence[Pod]) -> bool:
    """Whether several ReplicaSets have pods. A lower count would then ignore pods' costs."""
    return (
        order_of(pods) is RemovalOrder.BY_COST and len({pod.controller["uid"] for pod in pods}) > 1
    )


def awaits_rollout(pods: Sequence[Pod]) -> bool:
    """Old pods that only wait for their holds must not keep the new version from shrinking."""
    return is_rolling([pod for pod in pods if not is_rolled_out(pod)])


def lowest_safe_count(
    pods: Sequence[Pod],
    *,
    drained: Collection[str],
    settled: Collection[str],
    held: Collection[str],
    first_ordinal: int = 0,
    kubelet_lags: bool = False,
) -> int:
    """The sets hold uids. A drained pod is settled once its controller has seen its cost."""
    staying = [pod for pod in pods if pod.uid not in drained]
    if not staying:
        return 0
    if kubelet_lags:  # A new pod may be at work before its status says that it is ready.
        held = {*held, *(pod.uid for pod in pods if pod.node and not pod.ready)}
    order = order_of(pods)
    if order is RemovalOrder.BY_ORDINAL:
        return max(pod.ordinal or 0 for pod in staying) + 1 - first_ordinal
    if order is RemovalOrder.UNKNOWN:
        return len(pods) if any(pod.uid in held for pod in staying) else len(staying)
    if is_rolling(pods):
        return len(pods)

    def rank(pod: Pod) -> tuple[object, ...]:
        """The order in which a ReplicaSet removes pods, assuming the worst where in doubt."""
        if pod.uid in drained:
            cost = 1 if pod.uid in settled else 3
        else:
            cost = 0 if labels.annotation(pod.json, labels.DELETION_COST) == LOWEST_COST else 2
        return bool(pod.node), _PHASES.get(pod.phase, 0), pod.ready, cost, pod.uid not in held

    all_settled = all(pod.uid in settled for pod in pods if pod.uid in drained)
    count = len(pods)
    for pod in sorted(pods, key=rank):
        # An idle pod that is not ready goes first whatever it costs, and is no loss.
        if pod.uid not in drained and (pod.ready or pod.uid in held or not all_settled):
            break
        count -= 1
    return count
