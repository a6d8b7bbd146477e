"""StatefulSets and Deployments that Ebbtide creates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.manifest import PodManifest
from ebbtide.backends.kubernetes.nodes import Nodes
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.ranking import awaits_rollout
from ebbtide.backends.kubernetes.refusals import Refusals
from ebbtide.backends.kubernetes.remover import Remover
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.shapes import ROLLING_OUT, PodOrders, Survey, survey_of
from ebbtide.backends.kubernetes.shapes.created import OwnedObjects
from ebbtide.backends.kubernetes.site import Site
from ebbtide.backends.kubernetes.steering import CountedPods, Steering
from ebbtide.kube.resources import DEPLOYMENTS, PODS, STATEFUL_SETS, ApiResource, Json
from ebbtide.kube.selector import Selector
from ebbtide.model.backend import Traits

_COUNT = "/spec/replicas"


class OwnedWorkloads(OwnedObjects):
    """Owns a group's workloads that take a count, and the steering of each."""

    resource: ClassVar[ApiResource]

    def __init__(self, site: Site, remover: Remover) -> None:
        super().__init__(site, remover)
        self._objects = site.watch(self.resource, site.ours)
        self._refusals = Refusals(site)
        self._steerings: dict[str, Steering] = {}

    def survey(self, live: Sequence[Pod]) -> Survey:
        survey = survey_of(self.selection, self._pod_templates, self._objects)
        requested = sum(obj["spec"]["replicas"] for obj in self._objects.items.values())
        refusals = map(self._refusals.latest, self._objects.items if len(live) < requested else ())
        problems = [*survey.problems, *filter(None, refusals)]
        return replace(survey, problems=problems, requested=requested)

    async def _steer(self, obj: Json, size: int, work: PodOrders) -> None:
        site, name = self._site, obj["metadata"]["name"]
        selector = Selector.from_spec(obj["spec"]["selector"])

        async def write(count: int) -> None:
            await site.cluster.edit(self.resource, obj, _COUNT, (_COUNT, count))

        pods = _pods_of(obj, work.live)
        replicas, list_pods = (
            obj["spec"]["replicas"],
            partial(site.live_pods, selector, self.owns),
        )
        workload = CountedPods(replicas, pods, write, list_pods, kubelet_lags=work.kubelet_lags)
        steering = self._steerings.setdefault(name, Steering(site, self._remover))
        await steering.steer(workload, size, work.drained, work.held)

    async def _create(self, name: str, spec: Json, work: PodOrders) -> None:
        manifest = work.manifest
        body = {"spec": {**spec, "template": manifest.pod}}
        owner = await self._ensure_owner(manifest)
        await self._site.create(self.resource, name, owner, body, labels=manifest.labels)


class StatefulSet(OwnedWorkloads):
    """Owns a group's StatefulSet, and a watch for the unreachable nodes of its pods."""

    resource = STATEFUL_SETS
    traits = Traits(removes_highest_ordinal=True, restarts_workers=True)
    _nodes: Nodes | None = None

    async def close(self) -> None:
        if self._nodes:
            self._nodes.close()

    async def _free_lost_names(self, held: frozenset[str]) -> None:
        """Force-deletes pods on unreachable nodes, which would keep their successors out."""
        site = self._site
        self._nodes = self._nodes or Nodes(site.cluster, {}, site.changed)
        lost = {name for name, node in self._nodes.nodes.items() if node.is_unreachable}
        pods = (pod for pod in map(Pod, self.selection.items.values()) if pod.node in lost)
        await site.delete_if_unchanged(
            PODS, [pod.json for pod in pods if self.owns(pod) and pod.name not in held], grace=0
        )

    async def apply(self, work: PodOrders) -> None:
        site, orders = self._site, work.orders
        if work.manifest.template.leased:
            await self._free_lost_names(orders.held)
        if obj := self._objects.items.get(site.name):
            await self._ensure_owner(work.manifest)
            await self._update(self.resource, obj, "/spec/template", work.manifest)
            await self._steer(
                obj, _not_below_desired(orders.size, orders.decision.desired, obj), work
            )
        elif orders.size:
            spec = {
                "replicas": orders.size,
                "selector": {"matchLabels": {labels.OWNER: site.key}},
                "serviceName": site.name,
                "podManagementPolicy": "Parallel",
                # With OnDelete, a new template replaces a pod only after Ebbtide has drained it.
                "updateStrategy": {"type": "OnDelete"},
            }
            await self._create(site.name, spec, work)


class Deployments(OwnedWorkloads):
    """Owns a Deployment for each version, since a Deployment's rollout ignores holds."""

    resource = DEPLOYMENTS
    traits = Traits(may_remove_instead="unready", restarts_workers=True)

    def survey(self, live: Sequence[Pod]) -> Survey:
        """In somebody else's rollout, the new pods would be drained as surplus and made again."""
        survey, objs = super().survey(live), self._objects.items.items()
        rolling = [name for name, obj in objs if awaits_rollout(_pods_of(obj, live))]
        pins = [f"Deployment {name} {ROLLING_OUT}" for name in rolling]
        return replace(survey, problems=[*survey.problems, *pins], pinned=bool(pins))

    async def apply(self, work: PodOrders) -> None:
        site, revision = self._site, work.manifest.revision
        name = deployment_name(site, work.manifest)
        old = [obj for other, obj in self._objects.items.items() if other != name]
        kept = sum(labels.label(pod.json, labels.REVISION) != revision for pod in work.staying)
        await together(
            [
                self._current(
                    name, max(0, work.orders.size - kept), work.orders.decision.desired - kept, work
                ),
                *(self._retire(obj, work) for obj in old),
            ]
        )

    async def _current(self, name: str, size: int, desired: int, work: PodOrders) -> None:
        if obj := self._objects.items.get(name):
            if awaits_rollout(_pods_of(obj, work.live)):
                size = max(obj["spec"]["replicas"], min(size, desired))
            else:
                size -= len(_pods_of(obj, work.uncounted))
            await self._steer(obj, _not_below_desired(max(0, size), desired, obj), work)
        elif size:
            selector = {labels.OWNER: self._site.key, labels.REVISION: work.manifest.revision}
            await self._create(
                name, {"replicas": size, "selector": {"matchLabels": selector}}, work
            )

    async def _retire(self, obj: Json, work: PodOrders) -> None:
        revision = labels.label(obj, labels.REVISION)
        pods = [pod for pod in work.live if labels.label(pod.json, labels.REVISION) == revision]
        if pods or obj["spec"]["replicas"]:
            staying = sum(pod.uid not in work.drained for pod in pods)
            await self._steer(obj, min(staying, obj["spec"]["replicas"]), work)
        else:
            await self._site.delete_if_unchanged(self.resource, [obj])
            self._steerings.pop(obj["metadata"]["name"], None)


def deployment_name(site: Site, manifest: PodManifest) -> str:
    return f"{site.name}-{manifest.revision[:8]}"


def _pods_of(obj: Json, pods: Sequence[Pod]) -> list[Pod]:
    selects = Selector.from_spec(obj["spec"]["selector"]).matches
    return [pod for pod in pods if not pod.finished and selects(pod.json["metadata"]["labels"])]


def _not_below_desired(size: int, desired: int, obj: Json) -> int:
    """A pod that is being replaced leaves a gap, which is no reason to lower the count."""
    return max(size, min(desired, int(obj["spec"]["replicas"])))
