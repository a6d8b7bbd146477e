"""Marks: the labels and annotations that tell the cluster which pods to spare or remove first."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping, Sequence, Set

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.labels import annotation, label
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.resources import BUDGETS, PODS, Json
from ebbtide.kube.selector import Selector
from ebbtide.model.backend import Orders
from ebbtide.model.template import fingerprint
from ebbtide.model.worker import DrainCause
from ebbtide.support.waker import Waker, earliest

log = logging.getLogger(__name__)

LOWEST_COST = str(-(2**31))
ROLLED_OUT_COST = str(1 - 2**31)
"""A ReplicaSet whose deletion was refused must ask for the same pod again, not for another."""
_LINGER = 5.0
"""Marks outlast a hold by this long, or short tasks would cost two writes each."""
_RETRY_INTERVAL = 5.0
AFTER_A_CONFLICT = 0.2
_SPARE = {
    labels.DELETION_COST: str(2**31 - 1),
    labels.SAFE_TO_EVICT: "false",
    labels.DO_NOT_DISRUPT: "true",
}
# A budget that can never be met refuses every eviction. Unlike maxUnavailable, it works for
# pods that have no scalable controller.
_MORE_THAN_THERE_ARE = 1_000_000


class Marks:
    """Owns the marks on a group's pods. Writes run beside the loop, so they delay no start."""

    def __init__(
        self, site: Site, pods: Callable[[], Sequence[Pod]], owner: Callable[[], Json | None]
    ) -> None:
        self.problem: str | None = None
        self.authority: str | None = None
        """The certificate that pods are to trust, for those that the guard gave one."""
        self._site = site
        self._pods = pods
        self._owner = owner
        self._orders: Orders | None = None
        self._frozen = frozenset[str]()
        self._free_since: dict[str, float] = {}
        self._written: dict[str, tuple[object, float]] = {}
        """By uid, what a pod's marks were last set to, and when that may be repeated."""
        self._budget_again_at = 0.0
        self._writing = asyncio.Lock()
        self._waker = Waker(site.clock, self._step)
        self._budgets = site.watch(BUDGETS, site.ours, self._waker.wake)
        self._labelled = site.watch(PODS, Selector.of({labels.HELD: site.key}), lambda: None)

    def follow(self, orders: Orders, frozen: frozenset[str] = frozenset()) -> None:
        """The `frozen` pods stay marked as both held and next to go, whether busy or idle."""
        self._orders, self._frozen = orders, frozen
        if self.problem is None or orders.stop:
            self._waker.wake()

    async def close(self) -> None:
        await self._waker.close(timeout=5)

    async def remove(self, owns: Callable[[Pod], bool]) -> list[str]:
        """Leaves the pods as they were found, and returns their uids.

        This lists from the API: the cache is empty if the pool left while no controller ran.
        """
        self._orders, site = None, self._site
        async with self._writing:
            known = {pod.uid for pod in self._pods()}
            pods = [
                pod
                for pod in map(Pod, await site.list_if_possible(PODS, Selector()))
                if pod.uid in known or owns(pod) or label(pod.json, labels.HELD) == site.key
            ]
            await together(unmark(site.cluster, pod) for pod in pods)
            await site.delete(BUDGETS, await site.list_if_possible(BUDGETS, site.ours))
        return [pod.uid for pod in pods]

    async def _step(self) -> float | None:
        async with self._writing:
            return await self._write(self._orders) if self._orders else None

    async def _write(self, orders: Orders) -> float | None:
        now, pods = self._site.clock.now(), [pod for pod in self._pods() if not pod.terminating]
        # A pod that is about to go loses its marks at once.
        going = {pod.name for pod in pods if _is_next_to_go(pod, orders)} | self._frozen
        self._free_since = {
            pod.name: since
            for pod in pods
            if label(pod.json, labels.HELD)
            if pod.name not in orders.held and pod.name not in going
            if (since := self._free_since.get(pod.name, now)) + _LINGER > now
        }
        held = (orders.held - going) | self._free_since.keys() | self._frozen
        held -= {pod.name for pod in pods if pod.is_released}
        self._written = {uid: last for uid, last in self._written.items() if last[1] > now}
        writes = [
            self._keep(pod, _wanted(pod, orders, held, going), pod.name in held) for pod in pods
        ]
        # Unmark a pod that has left the workload, or it would block node drains for ever.
        uids = {pod.uid for pod in pods}
        strays = (pod for pod in map(Pod, self._labelled.items.values()) if pod.uid not in uids)
        writes += [self._keep(pod, {}, False) for pod in strays if not pod.terminating]
        try:
            await together([*writes, *([self._ensure_budget()] if pods else [])])
        except KubeError as error:
            self._report(f"held pods cannot be protected from eviction: {error}")
            return now + _RETRY_INTERVAL
        self._report(None)
        return earliest(
            *(since + _LINGER for since in self._free_since.values()),
            *(again_at for _, again_at in self._written.values()),
        )

    def _report(self, problem: str | None) -> None:
        before, self.problem = self.problem, problem
        if bool(problem) != bool(before):
            if problem:
                log.warning("%s", problem, extra={"pool": self._site.group.pool})
            self._site.changed()

    async def _ensure_budget(self) -> None:
        site, budgets = self._site, self._budgets
        if (owner := self._owner()) and not budgets.items and (budgets.in_sync or budgets.problem):
            if site.clock.now() < self._budget_again_at:
                return
            selector = {"matchLabels": {labels.HELD: site.key}}
            spec = {"selector": selector, "minAvailable": _MORE_THAN_THERE_ARE}
            try:
                named = site.labels | {labels.INSTALLATION: fingerprint(site.installation)}
                await site.create(BUDGETS, site.name, owner, {"spec": spec}, labels=named)
            except KubeError as error:
                if error.status != 409:
                    raise
                # The budget exists, but the watch does not show it.
                self._budget_again_at = site.clock.now() + _RETRY_INTERVAL

    async def _keep(self, pod: Pod, wanted: Mapping[str, str], held: bool) -> None:
        """Writes the marks, but repeats a write slowly, since another writer may undo it."""
        last = self._written.get(pod.uid)
        if last and last[0] == (wanted, held):
            return
        try:
            site, changes = self._site, _changes(pod, wanted) | self._renewal(pod)
            if await _mark(site.cluster, pod, changes, site.key if held else None):
                self._written[pod.uid] = (wanted, held), self._site.clock.now() + _RETRY_INTERVAL
        except KubeError as error:
            if error.status != 409:
                raise
            self._site.wake_at(self._site.clock.now() + AFTER_A_CONFLICT)

    def _renewal(self, pod: Pod) -> dict[str, str]:
        given = annotation(pod.json, labels.AUTHORITY)
        is_stale = given is not None and given != self.authority
        return {labels.AUTHORITY: self.authority} if is_stale and self.authority else {}


async def unmark(cluster: KubeCluster, pod: Pod) -> None:
    """Leaves the pod as it was found. Raises a 409 if it has changed since it was read."""
    await _mark(cluster, pod, _changes(pod, {}), None)


async def _mark(
    cluster: KubeCluster, pod: Pod, annotations: Mapping[str, str | None], held: str | None
) -> bool:
    """`held` is the value for the label of held pods. Returns whether anything was written."""
    patch: Json = {"annotations": annotations} if annotations else {}
    if label(pod.json, labels.HELD) != held:
        patch["labels"] = {labels.HELD: held}
    if patch:
        try:
            # With the uid, the patch cannot land on a successor of the same name.
            body = {"metadata": {"uid": pod.uid, **patch}}
            # If it came late, this patch would unmark a pod that has been given work since.
            if not held:
                body["metadata"]["resourceVersion"] = pod.version
            await cluster.patch(PODS, pod.json["metadata"]["namespace"], pod.name, body)
        except KubeError as error:
            # An admission policy also refuses with a 422.
            replaced = error.status == 422 and "metadata.uid" in str(error)
            if error.status != 404 and not replaced:
                raise
    return bool(patch)


def _wanted(pod: Pod, orders: Orders, held: Set[str], going: Set[str]) -> dict[str, str]:
    wanted = dict(_SPARE) if pod.name in held else {}
    if pod.name in orders.draining:
        wanted[labels.DRAINING] = "true"
    if orders.causes.get(pod.name) is DrainCause.ROLLOUT:
        wanted[labels.DELETION_COST] = ROLLED_OUT_COST
    elif pod.name in going and pod.controller.get("kind") != "PodTemplate":
        wanted[labels.DELETION_COST] = LOWEST_COST
    return wanted


def _is_next_to_go(pod: Pod, orders: Orders) -> bool:
    """A broker may prove a pod idle only for a moment, so its cost must be in effect by then."""
    holds = orders.waiting_on.get(pod.name, ())
    seems_idle = bool(holds) and all(hold.inferred and hold.seems_idle for hold in holds)
    return seems_idle or pod.name in orders.stop


def _changes(pod: Pod, wanted: Mapping[str, str]) -> dict[str, str | None]:
    """The annotations to write. What they replace is noted on the pod, and later put back."""
    try:
        replaced = dict(json.loads(annotation(pod.json, labels.REPLACED) or "{}"))
    except (ValueError, TypeError, RecursionError):
        replaced = {}
    # Whoever can annotate the pod must not get us to write other keys for them.
    replaced = {
        key: value if isinstance(value, str) else None
        for key, value in replaced.items()
        if key in (*_SPARE, labels.DRAINING)
    }
    originals = {key: replaced.get(key, annotation(pod.json, key)) for key in wanted}
    note = json.dumps(originals, sort_keys=True) if originals else None
    target = {**replaced, **wanted, labels.REPLACED: note}
    return {key: value for key, value in target.items() if annotation(pod.json, key) != value}
