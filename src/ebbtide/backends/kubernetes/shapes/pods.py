"""Single pods, each created and deleted by name."""

from collections.abc import Sequence

from ebbtide.backends.identity import new_worker_name
from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.shapes import PodOrders, Survey, survey_of
from ebbtide.backends.kubernetes.shapes.created import (
    BATCH,
    OwnedObjects,
    free_ordinal_labels,
    worth_keeping,
)
from ebbtide.kube.resources import PODS, Json
from ebbtide.model.backend import Traits


class Pods(OwnedObjects):
    traits = Traits()

    def survey(self, live: Sequence[Pod]) -> Survey:
        return survey_of(self.selection, self._pod_templates)

    async def apply(self, work: PodOrders) -> None:
        await together(
            [
                self._remover.stop(work.leaving),
                self._start(work),
                self._tidy(work),
            ]
        )

    async def _start(self, work: PodOrders) -> None:
        if (missing := min(work.orders.size - len(work.staying), BATCH)) <= 0:
            return
        owner = {**await self._ensure_owner(work.manifest), "controller": True}
        spent = {pod.name for pod in work.spent}
        ordinals = free_ordinal_labels(
            p for name, p in self.selection.items.items() if name not in spent
        )
        # Create one pod first, since whatever refuses it would refuse all of them.
        await self._create(work.manifest.pod, owner, next(ordinals))
        await together(
            self._create(work.manifest.pod, owner, next(ordinals)) for _ in range(missing - 1)
        )

    async def _create(self, pod: Json, owner: Json, ordinal: str) -> None:
        metadata = pod["metadata"]
        await self._site.create(
            PODS,
            new_worker_name(self._site.prefix),
            owner,
            {"spec": pod["spec"]},
            labels={**metadata["labels"], labels.ORDINAL: ordinal},
            annotations=metadata.get("annotations", {}),
            finalizers=metadata.get("finalizers", []),
        )

    async def _tidy(self, work: PodOrders) -> None:
        kept = worth_keeping(work.spent)
        done = (pod for pod in work.spent if pod not in kept and pod.phase_is_current)
        await self._site.delete(PODS, (pod.json for pod in done))
