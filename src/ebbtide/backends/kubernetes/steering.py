"""Removing certain pods from a workload that can only be given a count."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.marks import LOWEST_COST
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.ranking import (
    RemovalOrder,
    is_rolled_out,
    lowest_safe_count,
    order_of,
)
from ebbtide.backends.kubernetes.remover import Remover
from ebbtide.backends.kubernetes.site import Site

_SETTLE = 1.0
"""The wait for a pod's new cost to reach the ReplicaSet controller before the count does."""
REMOVAL_TIMEOUT = 30.0
"""A drained pod that is still there after this long is deleted by name."""


@dataclass(frozen=True, slots=True)
class CountedPods:
    """A workload's count and its pods, as they stand."""

    replicas: int
    pods: Sequence[Pod]
    """The pods that the workload's controller counts: neither finished nor terminating."""
    write: Callable[[int], Awaitable[None]]
    list_pods: Callable[[], Awaitable[Sequence[Pod]]]
    """Lists those pods from the API server itself."""
    first_ordinal: int = 0
    kubelet_lags: bool = False


class Steering:
    """Owns the times at which a workload's pods were drained, and given the lowest cost."""

    def __init__(self, site: Site, remover: Remover) -> None:
        self._site = site
        self._remover = remover
        self._drained_at: dict[str, float] = {}
        self._cheap_at: dict[str, float] = {}

    async def steer(
        self, workload: CountedPods, size: int, drained: set[str], held: set[str]
    ) -> None:
        """Moves the count towards `size`. `drained` and `held` are sets of uids."""
        now = self._site.clock.now()
        leaving = [pod for pod in workload.pods if pod.uid in drained]
        self._note(workload.pods, leaving, now)
        # The workload's controller would cut these workers short, so they go before the count does.
        delicate = [pod for pod in leaving if not self._remover.is_safe(pod)]
        theirs = drained - {pod.uid for pod in delicate}
        is_exact = self._is_exact(workload)
        if size > workload.replicas:
            await workload.write(size)
        elif size < workload.replicas and await self._lower(workload, size, theirs, held):
            self._site.wake_at(now + REMOVAL_TIMEOUT)
            await self._remover.stop(leaving if is_exact else delicate)
            return

        # If the workload's controller has no pod left to remove, delete the drained pods by name.
        done = is_exact or len(workload.pods) <= max(size, workload.replicas) == size
        stranded = []
        for pod in leaving:
            deadline = self._drained_at[pod.uid] + REMOVAL_TIMEOUT
            if done or now >= deadline or pod in delicate or self._is_ours(pod, workload, drained):
                stranded.append(pod)
            else:
                self._site.wake_at(deadline)
        await self._remover.stop(stranded)

    def _is_exact(self, workload: CountedPods) -> bool:
        """Whether the guard would keep a ReplicaSet from removing another pod than we mean."""
        return self._site.is_guarded and order_of(workload.pods) is RemovalOrder.BY_COST

    def _is_ours(self, pod: Pod, workload: CountedPods, drained: set[str]) -> bool:
        """Whether the pod is to be deleted by name, whatever becomes of the count."""
        return self._remover.is_requested(pod) or _is_beneath_another(pod, workload.pods, drained)

    def _note(self, pods: Sequence[Pod], leaving: Sequence[Pod], now: float) -> None:
        self._drained_at = {pod.uid: self._drained_at.get(pod.uid, now) for pod in leaving}
        self._cheap_at = {
            pod.uid: self._cheap_at.get(pod.uid, now)
            for pod in pods
            if labels.annotation(pod.json, labels.DELETION_COST) == LOWEST_COST
        }
        for time in self._cheap_at.values():
            if time + _SETTLE > now:
                self._site.wake_at(time + _SETTLE)

    async def _lower(
        self, workload: CountedPods, size: int, drained: set[str], held: set[str]
    ) -> bool:
        def target(pods: Sequence[Pod]) -> int:
            return max(size, self._safe_count(replace(workload, pods=pods), drained, held))

        if target(workload.pods) >= workload.replicas or self._may_not_know_yet(workload):
            return False
        # The cache may be behind, as when a held pod has just turned unready.
        if (count := target(await workload.list_pods())) >= workload.replicas:
            return False
        await workload.write(count)
        return True

    def _may_not_know_yet(self, workload: CountedPods) -> bool:
        """A ReplicaSet that has not heard of our last deletion would remove another pod too.

        It shows that it has heard by making a replacement, which is then the first to go.
        """
        known_by = self._remover.deleted_at + _SETTLE
        if self._site.is_guarded or order_of(workload.pods) is not RemovalOrder.BY_COST:
            return False
        if is_early := len(workload.pods) < workload.replicas and self._site.clock.now() < known_by:
            self._site.wake_at(known_by)
        return is_early

    def _safe_count(self, workload: CountedPods, drained: set[str], held: set[str]) -> int:
        now = self._site.clock.now()
        annotated = {pod.uid for pod in workload.pods if pod.hold}
        if self._is_exact(workload):
            staying = (pod for pod in workload.pods if pod.uid not in drained - annotated)
            return sum(not is_rolled_out(pod) for pod in staying)
        return lowest_safe_count(
            workload.pods,
            drained=drained - annotated,
            settled={uid for uid, time in self._cheap_at.items() if time + _SETTLE <= now},
            held=held | annotated,
            first_ordinal=workload.first_ordinal,
            kubelet_lags=workload.kubelet_lags,
        )


def _is_beneath_another(pod: Pod, pods: Sequence[Pod], drained: set[str]) -> bool:
    above = (other for other in pods if (other.ordinal or 0) > (pod.ordinal or 0))
    return order_of(pods) is RemovalOrder.BY_ORDINAL and any(
        other.uid not in drained for other in above
    )
