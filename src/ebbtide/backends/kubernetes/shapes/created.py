"""What all the objects that Ebbtide creates have in common."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.manifest import PodManifest
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.remover import Remover
from ebbtide.backends.kubernetes.site import Site, reference
from ebbtide.kube.resources import POD_TEMPLATES, PODS, ApiResource, Json

BATCH = 50
"""The most pods to create before the loop gets another look at the demand."""
FAILURES_KEPT = 3
"""How many failed pods are kept, so that their logs can be read."""
_REVISION = "/metadata/labels/ebbtide~1revision"


class OwnedObjects:
    """Owns the PodTemplate that is the owner of a group's other objects.

    Every pod needs an owner, because `kubectl drain` refuses pods that have none.
    """

    def __init__(self, site: Site, remover: Remover) -> None:
        self.selection = site.watch(PODS, site.ours, keep_deleted=True)
        self._site = site
        self._remover = remover
        self._pod_templates = site.watch(POD_TEMPLATES, site.ours)

    @property
    def subject(self) -> Json | None:
        template = self._pod_templates.items.get(self._site.name)
        return reference(POD_TEMPLATES, template) if template else None

    def owns(self, pod: Pod) -> bool:
        # A copy, such as `kubectl debug` makes, may have our labels too.
        return str(pod.controller.get("name", "")).startswith(self._site.name)

    async def release(self) -> None:
        """Deletes the PodTemplate. The garbage collector deletes the rest."""
        await self._site.delete(POD_TEMPLATES, self._pod_templates.items.values())

    async def close(self) -> None:
        """Does nothing, since the site closes the watches."""

    async def _ensure_owner(self, manifest: PodManifest) -> Json:
        site = self._site
        if (template := self._pod_templates.items.get(site.name)) is None:
            body = {"template": manifest.pod}
            template = await site.create(
                POD_TEMPLATES, site.name, None, body, labels=manifest.labels
            )
        else:
            await self._update(POD_TEMPLATES, template, "/template", manifest)
        return reference(POD_TEMPLATES, template)

    async def _update(
        self, resource: ApiResource, obj: Json, path: str, manifest: PodManifest
    ) -> None:
        """Replaces the pod template whole. A merge would keep the keys that were taken out."""
        if labels.label(obj, labels.REVISION) != manifest.revision:
            changes = (path, manifest.pod), (_REVISION, manifest.revision)
            await self._site.cluster.edit(resource, obj, _REVISION, *changes)


def free_ordinal_labels(objs: Iterable[Json]) -> Iterator[str]:
    taken = {labels.label(obj, labels.ORDINAL) for obj in objs}
    return (ordinal for ordinal in map(str, itertools.count()) if ordinal not in taken)


def worth_keeping(spent: Sequence[Pod]) -> list[Pod]:
    failed = [pod for pod in spent if pod.phase == "Failed" and not pod.terminating]
    failed.sort(key=lambda pod: (pod.json["metadata"]["creationTimestamp"], pod.name))
    return failed[-FAILURES_KEPT:]
