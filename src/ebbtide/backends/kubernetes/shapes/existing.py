"""A workload that someone else deployed. Only its count is Ebbtide's."""

from collections.abc import Sequence

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.other_scalers import OtherScalers
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.ranking import RemovalOrder, awaits_rollout, order_of
from ebbtide.backends.kubernetes.refusals import Refusals
from ebbtide.backends.kubernetes.remover import Remover
from ebbtide.backends.kubernetes.scale import Scale
from ebbtide.backends.kubernetes.settings import Workload
from ebbtide.backends.kubernetes.shapes import ROLLING_OUT, PodOrders, Survey, survey_of
from ebbtide.backends.kubernetes.site import Site, reference
from ebbtide.backends.kubernetes.steering import CountedPods, Steering
from ebbtide.kube.resources import DEPLOYMENTS, PODS, REPLICA_SETS, STATEFUL_SETS, Json
from ebbtide.kube.selection import Selection
from ebbtide.kube.selector import Selector
from ebbtide.model.backend import Traits

_NEVER_SCALED = ("Job", "DaemonSet")
_TRAITS = {
    order: Traits(restarts_workers=True, externally_owned=True, **how)  # type: ignore[arg-type]
    for order, how in {
        RemovalOrder.BY_COST: {"may_remove_instead": "unready"},
        RemovalOrder.BY_ORDINAL: {"removes_highest_ordinal": True},
        RemovalOrder.UNKNOWN: {"may_remove_instead": "anyone"},
    }.items()
}


class Existing:
    """Owns the watch on an existing workload's pods, and the steering of its count."""

    def __init__(
        self,
        site: Site,
        workload: Workload,
        other_scalers: OtherScalers,
        steering: Steering,
        remover: Remover,
    ) -> None:
        self.selection: Selection | None = None
        self.workload = workload
        self._site = site
        self._other_scalers = other_scalers
        self._title = f"{workload.kind} {workload.name}"
        self._selector = Selector()
        self._order = (
            RemovalOrder.BY_ORDINAL if workload.resource == STATEFUL_SETS else RemovalOrder.BY_COST
        )
        self._scale = Scale(site, workload, other_scalers, site.changed)
        self._steering = steering
        self._remover = remover
        self._refusals = Refusals(site)
        self._has_had_pods = False

    @property
    def traits(self) -> Traits:
        return _TRAITS[self._order]

    @property
    def subject(self) -> Json | None:
        scale = self._scale
        return reference(scale.resource, scale.obj) if scale.resource and scale.obj else None

    def owns(self, pod: Pod) -> bool:
        """Selectors may overlap: a Job's pods often have the application's labels."""
        name, resource = self.workload.name, self.workload.resource
        kind = pod.controller.get("kind")
        if resource is None:
            return bool(kind and (self.workload.selector or kind not in _NEVER_SCALED))
        if resource == DEPLOYMENTS:
            name, resource = f"{name}-{labels.label(pod.json, 'pod-template-hash')}", REPLICA_SETS
        return (kind, pod.controller.get("name")) == (resource.kind, name)

    def survey(self, live: Sequence[Pod]) -> Survey:
        scale = self._scale
        self._has_had_pods |= bool(live)
        if scale.is_missing:
            return self._survey_of_orphans()
        if not scale.synced or not self._other_scalers.known:
            return Survey(False, [scale.problem] if scale.problem else [])
        if not (selector := self.workload.selector or scale.selector):
            problem = f"{self._title} does not say which pods are its own; add workload.selector"
            return Survey(False, [problem])
        if self.selection is None or Selector.parse(selector) != self._selector:
            self._follow(Selector.parse(selector))
            return Survey(False)
        if live:
            self._order = order_of(live)

        pods = survey_of(self.selection)
        pins = [self._other_scalers.conflict()]
        if awaits_rollout(live):
            pins.append(f"{self._title} {ROLLING_OUT}")
        refusal = self._refusals.latest(self.workload.name) if len(live) < scale.replicas else None
        problems = [*pods.problems, *filter(None, [*pins, refusal])]
        return Survey(pods.synced, problems, scale.replicas, pinned=any(pins))

    async def apply(self, work: PodOrders) -> None:
        if self._scale.is_missing:
            await self._remover.stop(work.leaving)
            return
        orders, replicas = work.orders, self._scale.replicas
        pods = [pod for pod in work.live if not pod.finished]
        desired = orders.decision.desired
        # A rollout's surge is no reason to raise the count, nor a pod's replacement to lower it.
        uncounted = len(work.uncounted)
        still_draining = sum(pod.name in orders.draining for pod in work.staying) - uncounted
        size = min(orders.size - uncounted, max(replicas, desired + still_draining))
        size = max(size, min(desired, replicas))
        if awaits_rollout(pods):
            size = max(size, replicas)
        if self._other_scalers.conflict():
            size = replicas
        first = (self._scale.obj or {}).get("spec", {}).get("ordinals", {}).get("start", 0)
        workload = CountedPods(
            replicas, pods, self._scale.write, self._list, first, work.kubelet_lags
        )
        await self._steering.steer(workload, size, work.drained, work.held)

    async def release(self) -> None:
        await self._other_scalers.reset()

    async def close(self) -> None:
        self._other_scalers.close()
        await self._scale.close()

    def _survey_of_orphans(self) -> Survey:
        """Goes on following the pods of a deleted workload, or the guard would refuse for ever."""
        problems = [*filter(None, [self._scale.problem])]
        if self.selection is None and self.workload.resource:
            self._follow(Selector())
        is_synced = self._has_had_pods and self.selection is not None and self.selection.in_sync
        return Survey(is_synced, problems, requested=0, pinned=True)

    def _follow(self, selector: Selector) -> None:
        before, self._selector = self.selection, selector
        self.selection = self._site.watch(PODS, selector, keep_deleted=True)
        if before:
            self._site.unwatch(before)
        self._site.changed()

    async def _list(self) -> list[Pod]:
        return await self._site.live_pods(self._selector, self.owns)
