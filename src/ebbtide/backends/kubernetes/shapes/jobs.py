"""A Job for each worker, so that any one of them can be removed."""

from collections.abc import Sequence
from dataclasses import replace

from ebbtide.backends.identity import new_worker_name
from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.manifest import PodManifest
from ebbtide.backends.kubernetes.overlay import overlaid
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.refusals import Refusals
from ebbtide.backends.kubernetes.remover import Remover
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.shapes import PodOrders, Survey, survey_of
from ebbtide.backends.kubernetes.shapes.created import (
    BATCH,
    OwnedObjects,
    free_ordinal_labels,
    worth_keeping,
)
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.objects import is_terminating
from ebbtide.kube.resources import JOBS, Json
from ebbtide.model.backend import Traits


class WorkerJobs(OwnedObjects):
    """Owns the watch on a group's Jobs, and knows which of them have had a pod."""

    traits = Traits()

    def __init__(self, site: Site, remover: Remover) -> None:
        super().__init__(site, remover)
        self._jobs = site.watch(JOBS, site.ours)
        self._refusals = Refusals(site)
        self._had_a_pod: set[str] = set()

    def survey(self, live: Sequence[Pod]) -> Survey:
        survey = survey_of(self.selection, self._pod_templates, self._jobs)
        if self._awaited() and (refusal := self._refusals.latest(self._site.name)):
            return replace(survey, problems=[*survey.problems, refusal])
        return survey

    async def apply(self, work: PodOrders) -> None:
        awaited = self._awaited()
        revision = work.manifest.revision
        current = [job for job in awaited if labels.label(job, labels.REVISION) == revision]
        wanted = max(0, work.orders.size - len(work.staying))
        # An active Job has a pod, which the watch has yet to show.
        withdrawn = [
            job
            for job in awaited
            if job not in current[:wanted] and not job.get("status", {}).get("active")
        ]
        await together(
            [
                self._remover.stop(work.leaving),
                self._site.delete_if_unchanged(JOBS, withdrawn),
                self._site.delete(JOBS, self._over(work, awaited)),
                self._start(work, wanted - len(awaited) + len(withdrawn)),
            ]
        )

    def _pods(self) -> dict[str, Pod]:
        """The pods, by the uid of their Job."""
        return {
            pod.controller.get("uid", ""): pod for pod in map(Pod, self.selection.items.values())
        }

    def _awaited(self) -> list[Json]:
        """The Jobs whose pod is yet to come."""
        jobs = {job["metadata"]["uid"]: job for job in self._jobs.items.values()}
        self._had_a_pod = (self._had_a_pod | self._pods().keys()) & jobs.keys()
        return [
            job
            for uid, job in jobs.items()
            if uid not in self._had_a_pod and not is_terminating(job)
            if not {"failed", "succeeded"} & job.get("status", {}).keys()
        ]

    def _over(self, work: PodOrders, awaited: Sequence[Json]) -> list[Json]:
        pods, kept = self._pods(), worth_keeping(work.spent)

        def is_over(job: Json) -> bool:
            if (pod := pods.get(job["metadata"]["uid"])) is None:
                return job not in awaited
            unwanted = (each for each in work.spent if each not in kept)
            return pod.phase_is_current and any(pod.uid == each.uid for each in unwanted)

        return [job for job in self._jobs.items.values() if is_over(job)]

    async def _start(self, work: PodOrders, count: int) -> None:
        if count > 0:
            owner = await self._ensure_owner(work.manifest)
            spent = {pod.controller.get("name") for pod in work.spent}
            ordinals = free_ordinal_labels(
                j for name, j in self._jobs.items.items() if name not in spent
            )
            await together(
                self._create(work.manifest, owner, next(ordinals)) for _ in range(min(count, BATCH))
            )

    async def _create(self, manifest: PodManifest, owner: Json, ordinal: str) -> None:
        pod = overlaid(manifest.pod, {"metadata": {"labels": {labels.ORDINAL: ordinal}}})
        name = new_worker_name(self._site.name)
        # The loop replaces a failed worker, with its own back-off.
        body = {"spec": {"backoffLimit": 0, "template": pod}}
        await self._site.create(JOBS, name, owner, body, labels=pod["metadata"]["labels"])
