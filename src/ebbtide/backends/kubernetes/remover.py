"""Deleting pods by name."""

import contextlib
from collections.abc import Collection, Iterable

from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.probes import whole_seconds
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.resources import PODS
from ebbtide.model.errors import EbbtideError

LONG_GRACE = 7 * 86400
"""The grace period of a pod that may still have work after SIGTERM. It cannot be extended later."""


def grace_for(stop_timeout: float | None) -> int:
    return LONG_GRACE if stop_timeout is None else whole_seconds(stop_timeout)


class Remover:
    """Owns the grace period for deleting pods, and the set of pods already killed."""

    def __init__(self, site: Site) -> None:
        self.grace: int | None = None
        """The grace of a pod without holds. None for someone else's pods, which keep theirs."""
        self._site = site
        self._killed: set[str] = set()

    async def stop(self, pods: Iterable[Pod], held: Collection[str]) -> None:
        await together(self._stop(pod, pod.name in held) for pod in pods if not pod.terminating)

    async def kill(self, pods: Collection[Pod]) -> None:
        """Kills pods whose long grace period has turned out not to be needed."""
        self._killed &= {pod.uid for pod in pods}
        await together(self._kill(pod) for pod in pods if pod.uid not in self._killed)

    async def _stop(self, pod: Pod, held: bool) -> None:
        site, grace = self._site, LONG_GRACE if held and self.grace is not None else self.grace
        # Delete the pod only as the loop saw it, since it may have gained a hold annotation.
        await site.delete_if_unchanged(PODS, [pod.json], grace)

    async def _kill(self, pod: Pod) -> None:
        site = self._site
        if pod.json["metadata"].get("deletionGracePeriodSeconds") == LONG_GRACE:
            await site.cluster.delete(PODS, site.namespace, pod.name, uid=pod.uid, grace=1)
            # Kubelets up to at least 1.34 ignore a shorter grace. The pod's process namespace
            # limits
            # this kill to the pod, and the API refuses that setting together with hostPID.
            if pod.json["spec"].get("shareProcessNamespace"):
                command = ["/bin/sh", "-c", "kill -KILL -1"]
                with contextlib.suppress(EbbtideError):
                    await site.cluster.api.execute(
                        site.namespace, pod.name, pod.container["name"], command, 5
                    )
        self._killed.add(pod.uid)
