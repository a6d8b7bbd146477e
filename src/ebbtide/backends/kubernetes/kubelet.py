"""Choosing a moment at which the kubelet will pass a deletion on at once.

The kubelet handles one change of a pod at a time, and waits up to a second before each. A deletion
that follows the pod's marks can thus reach the worker two seconds late, when it has its next task.
A new pod's status is just as late, so its worker may have a task while the pod is still Pending.
"""

import math
from collections.abc import Collection, Sequence

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.site import Site
from ebbtide.model.backend import Orders

CATCHES_UP_IN = 3.0
LONGEST_WAIT = 60.0
"""How long to wait for a pod to start, or for its marks to stop changing by themselves."""
_IGNORE_COSTS = ("PodTemplate", "StatefulSet", "Job")
"""The kinds of owners that do not choose a pod by its deletion cost."""


class KubeletLag:
    """Owns the times at which each draining pod last changed, and at which its stop was ordered."""

    def __init__(self, site: Site) -> None:
        self.frozen = frozenset[str]()
        """The names of the pods whose marks must stop changing, so that the kubelet catches up.

        A worker with short tasks would otherwise gain and lose its marks all the time.
        """
        self._site = site
        self._changed: dict[str, tuple[object, float]] = {}
        self._ordered_at: dict[str, float] = {}

    def lagging(self, orders: Orders, pods: Sequence[Pod]) -> Collection[str]:
        """The uids of the pods that may take a task at any moment, and must not be deleted yet."""
        now, lagging = self._site.clock.now(), set()
        draining = [pod for pod in pods if pod.name in orders.draining]
        self.frozen = frozenset(pod.name for pod in draining if self._must_freeze(pod, now))
        self._changed = {pod.uid: self._last_change(pod, now) for pod in draining}
        self._ordered_at = {uid: at for uid, at in self._ordered_at.items() if uid in self._changed}
        for pod in draining:
            terms = orders.terms.get(pod.name)
            if terms and terms.is_only_seen_idle and pod.node:
                self._ordered_at.setdefault(pod.uid, now)
                if now < (due := self._deletable_at(pod)):
                    lagging.add(pod.uid)
                    self._site.wake_at(due)
        return lagging

    def _deletable_at(self, pod: Pod) -> float:
        caught_up_at = self._changed[pod.uid][1] + CATCHES_UP_IN
        if pod.name in self.frozen:
            return caught_up_at
        deadline = self._ordered_at[pod.uid] + LONGEST_WAIT
        is_starting = pod.phase == "Pending" and not (pod.is_stuck or pod.keeps_failing)
        if is_starting or not labels.annotation(pod.json, labels.DRAINING):
            return deadline
        return min(deadline, caught_up_at)

    def _must_freeze(self, pod: Pod, now: float) -> bool:
        # A frozen pod keeps the lowest deletion cost while it is busy. Without the guard, a
        # ReplicaSet that shrinks would remove that pod first.
        is_safe = self._site.is_guarded or pod.controller.get("kind") in _IGNORE_COSTS
        return is_safe and now >= self._ordered_at.get(pod.uid, math.inf) + LONGEST_WAIT

    def _last_change(self, pod: Pod, now: float) -> tuple[object, float]:
        head = pod.json["metadata"]
        marks = head.get("annotations"), head.get("labels")
        if pod.name in self.frozen:  # Another writer's changes must not keep the pod for ever.
            cost = labels.annotation(pod.json, labels.DELETION_COST)
            marks = cost, labels.label(pod.json, labels.HELD)
        state, last = (marks, pod.running_since), self._changed.get(pod.uid)
        return last if last and last[0] == state else (state, now)
