"""Killing the containers of a pod that was deleted with a long grace period.

Kubelets up to at least 1.34 ignore a shorter grace period, so a container is killed from inside.
"""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from ebbtide.backends.kubernetes.command import KILL, KILL_SHARED
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.resources import PODS
from ebbtide.model.errors import EbbtideError

log = logging.getLogger(__name__)

_COMMAND_TIMEOUT = 5.0
_INTERVAL = 3.0
_NOT_RUNNING = "container not found"
"""The kubelet's answer to a command for a container that has ended."""


async def kill(site: Site, pod: Pod, container: str) -> None:
    """Does nothing in the node's own process namespace, where it would hit others' processes."""
    spec = pod.json["spec"]
    if not spec.get("hostPID"):
        command = KILL_SHARED if spec.get("shareProcessNamespace") else KILL
        with contextlib.suppress(EbbtideError):
            await site.cluster.api.execute(
                site.namespace, pod.name, container, command, _COMMAND_TIMEOUT
            )


class SidecarReaper:
    """Owns the tasks that end the sidecars of terminating pods, once their workers have exited.

    The long grace period is meant for the worker. A sidecar that ignores SIGTERM would use all of
    it, and hold up a rollout or a node's drain for days.
    """

    def __init__(self, site: Site) -> None:
        self._site = site
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def follow(self, pods: Sequence[Pod]) -> None:
        for uid in self._tasks.keys() - {pod.uid for pod in pods}:
            self._tasks.pop(uid).cancel()
        for pod in pods:
            # The kubelet keeps to the long grace period even if somebody has shortened it since.
            is_extended = pod.has_extended_grace or (pod.terminating and pod.has_guards_hook)
            if is_extended and pod.companions and pod.uid not in self._tasks:
                self._tasks[pod.uid] = asyncio.create_task(self._reap(pod))

    async def _reap(self, pod: Pod) -> None:
        site = self._site
        await self._wait_for_the_worker(pod)
        about = {"pool": site.group.pool, "worker": pod.name}
        log.info("killing the sidecars of %s, whose worker has exited", pod.name, extra=about)
        await together(kill(site, pod, name) for name in pod.companions)
        # A process 1 with no signal handlers cannot be killed from inside.
        while True:
            await asyncio.sleep(_INTERVAL)
            with contextlib.suppress(EbbtideError):
                return await site.cluster.delete(
                    PODS, site.namespace, pod.name, uid=pod.uid, grace=0
                )

    async def _wait_for_the_worker(self, pod: Pod) -> None:
        """Returns once the worker has been gone for the pod's own grace period."""
        while True:
            has_exited = await self._has_exited(pod)
            await asyncio.sleep(pod.own_grace if has_exited else _INTERVAL)
            # Look again, since the kubelet may have been restarting the worker.
            if has_exited and await self._has_exited(pod):
                return

    async def _has_exited(self, pod: Pod) -> bool:
        """A terminating pod's status says nothing new until all its containers have ended."""
        site, command = self._site, ["/bin/sh", "-c", ":"]
        try:
            await site.cluster.api.execute(
                site.namespace, pod.name, pod.container["name"], command, _COMMAND_TIMEOUT
            )
        except EbbtideError as error:
            return _NOT_RUNNING in str(error)
        return False
