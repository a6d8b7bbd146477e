"""Removing certain pods from a workload that can only be given a count."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.marks import LOWEST_COST
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.ranking import RemovalOrder, lowest_safe_count, order_of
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
        self._note(leaving, now)
        if size > workload.replicas:
            await workload.write(size)
        elif size < workload.replicas and await self._lower(workload, size, drained, held):
            self._site.wake_at(now + REMOVAL_TIMEOUT)
            return

        # The workload's controller has no pod left to remove, so drained pods stay unless we delete
        # them.
        done = len(workload.pods) <= max(size, workload.replicas) == size
        stranded = []
        for pod in leaving:
            deadline = self._drained_at[pod.uid] + REMOVAL_TIMEOUT
            if done or now >= deadline or is_beneath_another(pod, workload.pods, drained):
                stranded.append(pod)
            else:
                self._site.wake_at(deadline)
        await self._remover.stop(stranded, ())

    def _note(self, leaving: Sequence[Pod], now: float) -> None:
        self._drained_at = {pod.uid: self._drained_at.get(pod.uid, now) for pod in leaving}
        self._cheap_at = {
            pod.uid: self._cheap_at.get(pod.uid, now)
            for pod in leaving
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

        if target(workload.pods) >= workload.replicas:
            return False
        # The cache may be behind, as when a held pod has just turned unready.
        if (count := target(await workload.list_pods())) >= workload.replicas:
            return False
        await workload.write(count)
        return True

    def _safe_count(self, workload: CountedPods, drained: set[str], held: set[str]) -> int:
        now = self._site.clock.now()
        annotated = {pod.uid for pod in workload.pods if pod.hold}
        return lowest_safe_count(
            workload.pods,
            drained=drained - annotated,
            settled={uid for uid, time in self._cheap_at.items() if time + _SETTLE <= now},
            held=held | annotated,
            first_ordinal=workload.first_ordinal,
        )


def is_beneath_another(pod: Pod, pods: Sequence[Pod], drained: set[str]) -> bool:
    above = (other for other in pods if (other.ordinal or 0) > (pod.ordinal or 0))
    return order_of(pods) is RemovalOrder.BY_ORDINAL and any(
        other.uid not in drained for other in above
    )
