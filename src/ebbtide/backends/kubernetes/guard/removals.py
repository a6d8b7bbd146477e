"""Answering the requests to remove one group's pods."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.cordons import Cordons
from ebbtide.backends.kubernetes.guard.budgets import exhausted_budget
from ebbtide.backends.kubernetes.marks import AFTER_A_CONFLICT, unmark
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.remover import Remover
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import BUDGETS
from ebbtide.kube.selector import Selector
from ebbtide.model.backend import Orders
from ebbtide.model.worker import DrainCause, Hold
from ebbtide.support.text import listing, quoted

_ANSWER_TIMEOUT = 1.0
"""The longest wait for the loop. A ReplicaSet's request occupies one of five threads meanwhile,
which serve the whole cluster."""
OUT_OF_TOUCH_AFTER = 15.0
"""If the loop has not taken a request in by then, only the pod's marks say whether it is held."""
_SCALE_IN_LASTS = 2.0
"""A ReplicaSet may act on a lower count for this long before it hears which pod has gone."""
_UNMARK_TRIES = 3
_SEEN_THROUGH = (
    "It takes no more work, and Ebbtide will delete it when that has ended. "
    f"The annotation {labels.RELEASE}=true lets it go at once"
)


class Removal(NamedTuple):
    """Somebody's request to delete or evict a pod."""

    pod: Pod
    grace: int | None = None
    is_eviction: bool = False
    is_by_owner: bool = False
    """The request is from the controller of the pod's ReplicaSet or StatefulSet."""
    is_dry_run: bool = False


class Refusal(NamedTuple):
    reason: str
    is_brief: bool = False
    """The request would succeed in a second."""


class _Asked(NamedTuple):
    cause: DrainCause
    at: float


class Removals:
    """Owns the requests to remove a group's pods, and what the last orders said of each pod.

    A request reaches the loop in the fleet's view, and its answer comes back in the orders.
    """

    def __init__(
        self, site: Site, remover: Remover, cordons: Cordons, find: Callable[[str], Pod | None]
    ) -> None:
        self._find = find
        self._site = site
        self._remover = remover
        self._cordons = cordons
        self._budgets = site.watch(BUDGETS, Selector(), lambda: None)
        self._asked: dict[str, _Asked] = {}
        self._pods: Sequence[Pod] = ()
        self._held: set[str] = set()
        self._stopped: set[str] = set()
        self._killed = frozenset[str]()
        self._draining: Mapping[str, Sequence[Hold]] = {}
        self._surplus: Sequence[Pod] = ()
        self._scaled_in_at = -math.inf
        self._ordered = asyncio.Event()

    @property
    def has_held_pods(self) -> bool:
        return bool(self._held)

    def cause(self, uid: str) -> DrainCause | None:
        """Why somebody else wants the pod gone, if anybody does."""
        return self._asked[uid].cause if uid in self._asked else None

    def follow(self, orders: Orders, pods: Sequence[Pod], stopped: set[str]) -> None:
        now = self._site.clock.now()
        self._pods, self._stopped, self._killed = pods, stopped, orders.kill
        self._held = {pod.uid for pod in pods if pod.name in orders.held}
        self._draining = {
            pod.uid: orders.waiting_on[pod.name] for pod in pods if pod.name in orders.waiting_on
        }
        # The count is lowered for these pods, whether they are surplus or have been replaced.
        offered = orders.stop - orders.draining_for(DrainCause.ROLLOUT) - orders.recalled
        self._surplus = [pod for pod in pods if pod.uid in stopped and pod.name in offered]
        if self._surplus:
            self._scaled_in_at = now
        # A request may come before the watch has shown its pod.
        present = {pod.uid for pod in pods}
        self._asked = {
            uid: asked
            for uid, asked in self._asked.items()
            if uid in present or now < asked.at + 4 * OUT_OF_TOUCH_AFTER
        }
        self._ordered.set()
        self._ordered = asyncio.Event()

    def lose_track(self) -> None:
        """No orders come while the view is out of date, and the last must not refuse for ever."""
        self._held, self._draining, self._surplus = set(), {}, ()

    async def review(self, removal: Removal) -> Refusal | None:
        pod = removal.pod
        if pod.terminating:
            return self._shortening(removal)
        if pod.finished or pod.node is None:
            return None
        if not (pod.is_released or self._cordons.has_lost(pod) or self._may_go(removal)):
            if refusal := self._without_a_drain(removal):
                return refusal
            if removal.is_dry_run:
                return Refusal("it has a hold") if pod.uid in self._held else None
            await self._drain(removal)
            if refusal := self._after_the_drain(removal):
                self._remover.take_back(pod)
                return refusal
        return await self._clear_the_way(removal) if removal.is_eviction else None

    def _may_go(self, removal: Removal) -> bool:
        pod = removal.pod
        return pod.uid in self._stopped and self._remover.is_safe(pod, removal.grace)

    def _shortening(self, removal: Removal) -> Refusal | None:
        """A request's grace period would replace the longer one that the pod has been given."""
        pod = removal.pod
        is_shorter = removal.grace is not None and removal.grace < pod.deletion_grace
        is_exempt = pod.is_released or self._cordons.has_lost(pod) or pod.name in self._killed
        # The only deletions that get here are those that began before the pod was terminating.
        if is_shorter and (pod.uid in self._held or not removal.is_eviction) and not is_exempt:
            return Refusal("it is terminating already, and needs its grace period for its task")
        return None

    def _without_a_drain(self, removal: Removal) -> Refusal | None:
        """Refuses the requests that must leave the pod at work."""
        pod, now = removal.pod, self._site.clock.now()
        if removal.is_by_owner and pod.uid not in self._stopped:
            if now < self._scaled_in_at + _SCALE_IN_LASTS or self._surplus:
                for each in () if removal.is_dry_run else self._surplus:
                    self._ask(each, DrainCause.ROLLOUT)
                return Refusal("Ebbtide is scaling in, and removes another pod in its place")
        elif removal.is_eviction and pod.uid not in self._draining:
            going = self._draining.keys() | self._asked.keys()
            leaving = [each for each in self._pods if each.uid in going]
            if budget := exhausted_budget(self._budgets.items.values(), pod, leaving):
                return Refusal(f"its disruption budget {budget} allows no eviction at present")
        return None

    async def _drain(self, removal: Removal) -> None:
        """Has the loop drain the pod, and waits until it knows whether the pod has work."""
        pod = removal.pod
        is_new = pod.uid not in self._asked
        self._ask(pod, DrainCause.ROLLOUT if removal.is_by_owner else DrainCause.REQUESTED)
        if is_new and pod.uid not in self._stopped:
            self._remover.leave_to_another(pod)
            await self._until(lambda: self._is_decided(pod))

    def _ask(self, pod: Pod, cause: DrainCause) -> None:
        before = self._asked.get(pod.uid)
        if self.cause(pod.uid) not in (cause, DrainCause.ROLLOUT):
            self._asked[pod.uid] = _Asked(cause, before.at if before else self._site.clock.now())
            self._site.changed()

    def _is_decided(self, pod: Pod) -> bool:
        """A hold that is only assumed ends with the next poll, which is worth waiting for."""
        holds = self._draining.get(pod.uid)
        if holds is None or pod.uid in self._stopped:
            return holds is not None
        return not holds or not all(hold.assumed for hold in holds)

    async def _until(self, is_met: Callable[[], bool]) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                while not is_met():
                    await self._ordered.wait()

    def _after_the_drain(self, removal: Removal) -> Refusal | None:
        pod = removal.pod
        if self._may_go(removal):
            return None
        if (holds := self._draining.get(pod.uid)) is None:
            asked = self._asked.get(pod.uid)
            is_late = asked is None or self._site.clock.now() > asked.at + OUT_OF_TOUCH_AFTER
            if is_late and labels.label(pod.json, labels.HELD) is None:
                return None
            return Refusal("Ebbtide cannot tell yet whether it has work", is_brief=not is_late)
        is_stopped = pod.uid in self._stopped
        if is_stopped and not (holds and pod.has_sidecars):
            return Refusal("Ebbtide is deleting it, with time to finish its task", is_brief=True)
        if holds:
            names = listing([quoted(name) for name in dict.fromkeys(h.name for h in holds)], 3)
            return Refusal(f"it holds {names}. {_SEEN_THROUGH}")
        return Refusal("Ebbtide is still listening for its holds, and will then delete it")

    async def _clear_the_way(self, removal: Removal) -> Refusal | None:
        """Unmarks the pod, or the disruption budget for held pods would refuse its eviction."""
        for _ in range(_UNMARK_TRIES):
            pod = self._find(removal.pod.name)
            if removal.is_dry_run or pod is None or labels.label(pod.json, labels.HELD) is None:
                return None
            try:
                await unmark(self._site.cluster, pod)
                return None
            except KubeError:  # The pod has changed, perhaps because its marks are being removed.
                await asyncio.sleep(AFTER_A_CONFLICT)
        return Refusal("Ebbtide cannot remove its marks", is_brief=True)
