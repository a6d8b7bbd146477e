"""Removing certain pods from a workload whose count KEDA sets, from a value that we publish."""

from collections.abc import Sequence
from typing import NamedTuple

from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.remover import Remover
from ebbtide.backends.kubernetes.site import Site
from ebbtide.backends.kubernetes.steering import CountedPods, Steering, is_beneath_another
from ebbtide.model.backend import Orders, Reprieve

PATIENCE = 60.0
"""For KEDA to remove a drained pod, from when the last one joined it."""
RECALL = 3.0
"""The HPA may have just read the lower value, so a pod is not safe as soon as that is raised."""
TRY_AGAIN = 300.0
"""KEDA may only have been away."""


class _Ignored(NamedTuple):
    replicas: int
    desired: int
    floor: int
    until: float


class KedaSteering(Steering):
    """Writes no count. KEDA may read `value` at any time, so it is worked out in every pass."""

    def __init__(self, site: Site, remover: Remover) -> None:
        super().__init__(site, remover)
        self.value: int | None = None
        self.replicas = 0
        self.reprieve = Reprieve()
        self._desired = 0
        self._surplus: frozenset[str] = frozenset()
        self._recalled_at: dict[str, float] = {}
        self._ignored: _Ignored | None = None

    @property
    def problem(self) -> str | None:
        if (ignored := self._ignored) is None:
            return None
        return (
            f"KEDA has left the count at {ignored.replicas}, so the drained pods go back to work; "
            "an HPA ignores a change of 10% or less"
        )

    def follow(self, orders: Orders) -> None:
        self._desired, self._surplus = orders.decision.desired, orders.surplus

    def withdraw(self) -> None:
        self._publish(None, Reprieve())

    async def steer(
        self, workload: CountedPods, size: int, drained: set[str], held: set[str]
    ) -> None:
        now = self._site.clock.now()
        leaving = [pod for pod in workload.pods if pod.uid in drained]
        for pod in leaving:
            # The loop has had it back, so this is a new order.
            if pod.name in self.reprieve.workers:
                self._recalled_at.pop(pod.uid, None)
                self._drained_at.pop(pod.uid, None)
        self._note(leaving, now)
        deadline = max(self._drained_at.values(), default=now) + PATIENCE
        if leaving and now < deadline:
            self._site.wake_at(deadline)
        # The count has nobody left to remove: demand is back, or another pod went instead.
        done = max(len(workload.pods), workload.replicas) <= size
        overdue = now >= deadline and not done

        surplus = [pod for pod in leaving if pod.name in self._surplus]
        self._recall(workload, surplus, giving_up=done or overdue, ignored=overdue)
        safe = self._safe_count(workload, drained - self._recalled_at.keys(), held)
        self.replicas = workload.replicas
        self._publish(max(size, min(safe, workload.replicas)), self._reprieve(surplus))

        # One that has to be replaced must go, whatever becomes of the count.
        stranded = [
            pod
            for pod in leaving
            if pod.name not in self._surplus
            if done or overdue or is_beneath_another(pod, workload.pods, drained)
        ]
        await self._remover.stop(stranded, ())

    def _recall(
        self, workload: CountedPods, surplus: Sequence[Pod], *, giving_up: bool, ignored: bool
    ) -> None:
        now, before = self._site.clock.now(), self._recalled_at
        self._recalled_at = {
            pod.uid: before.get(pod.uid, now) for pod in surplus if giving_up or pod.uid in before
        }
        standing = workload.replicas, self._desired
        more = any(pod.uid not in before for pod in surplus)
        if ignored and more:
            self._ignored = _Ignored(*standing, self._desired + len(surplus), now + TRY_AGAIN)
        elif (last := self._ignored) and (more or last[:2] != standing or now >= last.until):
            self._ignored = None
        if self._ignored:
            self._site.wake_at(self._ignored.until)

    def _reprieve(self, surplus: Sequence[Pod]) -> Reprieve:
        now = self._site.clock.now()
        if self._recalled_at and (safe_at := max(self._recalled_at.values()) + RECALL) > now:
            self._site.wake_at(safe_at)
            return Reprieve()
        names = frozenset(pod.name for pod in surplus if pod.uid in self._recalled_at)
        return Reprieve(names, self._ignored.floor if self._ignored else 0)

    def _publish(self, value: int | None, reprieve: Reprieve) -> None:
        if (value, reprieve) != (self.value, self.reprieve):
            self.value, self.reprieve = value, reprieve
            self._site.changed()
