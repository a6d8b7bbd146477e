"""Giving a worker SIGTERM before its pod is deleted, where the kubelet would do it badly.

The kubelet signals only process 1, which may be a shell that passes nothing on. It also signals
ordinary sidecars at the same moment, although the task in hand may need them.
"""

import asyncio
import logging
from collections.abc import Collection

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.command import delivering_sigterm
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.api import KubeError
from ebbtide.model.errors import EbbtideError

log = logging.getLogger(__name__)

_ENDED = (0, 128 + 9)
"""The command's exit codes once its work is done. It is killed when the container ends."""
_TRIES = 3
_RETRY_DELAY = 0.3
_CONNECTED_AFTER = 10.0
"""A command that fails after this long did run, and only lost its connection."""
_LONGEST_OUTAGE = 300.0
"""For this long, an API server that does not answer is no sign that the command cannot be run."""
_LONGEST_WAIT = 86400.0


class Signaller:
    """Owns the commands that signal a group's workers, and how each has ended."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._running: dict[str, asyncio.Task[None]] = {}
        self._worked: dict[str, bool] = {}
        """By uid, whether the command could be run."""

    def is_needed(self, pod: Pod) -> bool:
        """Whether the pod's deletion should wait for the command."""
        if pod.uid in self._worked or pod.running_since is None or _has_own_hook(pod):
            return False
        is_prepared = pod.has_guards_hook or labels.label(pod.json, labels.OWNER)
        return pod.has_sidecars or not is_prepared

    def is_at_work(self, pod: Pod) -> bool:
        return pod.uid in self._running

    def stops_sidecars(self, pod: Pod) -> bool:
        """Whether the pod's worker cannot be signalled without its sidecars."""
        return pod.has_sidecars and (_has_own_hook(pod) or self._worked.get(pod.uid) is False)

    def start(self, pod: Pod) -> None:
        if pod.uid not in self._running:
            self._running[pod.uid] = asyncio.create_task(self._signal(pod))

    def keep(self, waiting: Collection[str], present: Collection[str]) -> None:
        """Gives up on the pods that are no longer `waiting`. Both collections hold uids."""
        for uid in [uid for uid in self._running if uid not in waiting]:
            self._running.pop(uid).cancel()
        self._worked = {uid: worked for uid, worked in self._worked.items() if uid in present}

    async def _signal(self, pod: Pod) -> None:
        clock, failures = self._site.clock, 0
        retry_until = clock.now() + _LONGEST_OUTAGE
        while failures < _TRIES:
            began = clock.now()
            if (failure := await self._attempt(pod)) is None:
                break
            if clock.now() - began > _CONNECTED_AFTER:
                failures, retry_until = 0, clock.now() + _LONGEST_OUTAGE
            elif not _is_outage(failure) or clock.now() > retry_until:
                failures += 1
            await asyncio.sleep(_RETRY_DELAY)
        else:
            about = {"pool": self._site.group.pool, "worker": pod.name}
            log.info("only the kubelet can signal %s: %s", pod.name, failure, extra=about)
        del self._running[pod.uid]
        self._worked[pod.uid] = failure is None
        self._site.changed()

    async def _attempt(self, pod: Pod) -> EbbtideError | None:
        """Returns why the command failed, if it did."""
        site, command = self._site, delivering_sigterm(always=pod.has_sidecars)
        try:
            result = await site.cluster.api.execute(
                site.namespace, pod.name, pod.container["name"], command, _LONGEST_WAIT, lasts=True
            )
        except EbbtideError as error:
            return error
        if result.code in _ENDED:
            return None
        return EbbtideError(f"/bin/sh exited with code {result.code}")


def _is_outage(error: EbbtideError) -> bool:
    return isinstance(error, KubeError) and error.status in (0, 429, 502, 503, 504)


def _has_own_hook(pod: Pod) -> bool:
    """The pod's author has a way to stop the worker, which an early SIGTERM could upset."""
    return pod.has_stop_hook and not pod.has_guards_hook
