"""Deleting pods by name, with the grace period that each worker needs."""

import math
from collections.abc import Collection, Iterable, Sequence

from ebbtide.backends.kubernetes.killing import SidecarReaper, kill
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.probes import whole_seconds
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.signaller import Signaller
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.resources import PODS
from ebbtide.model.backend import Orders, StopTerms
from ebbtide.model.worker import DrainCause

LONG_GRACE = 7 * 86400
"""The grace period of a pod that may still have work after SIGTERM. It cannot be extended later."""
_OTHERS_TURN = 1.0
"""How long a deletion that the guard has let through is left to finish by itself."""


def grace_for(stop_timeout: float | None) -> int:
    return LONG_GRACE if stop_timeout is None else whole_seconds(stop_timeout)


def least_grace(terms: StopTerms) -> int:
    return math.ceil(min(terms.grace, LONG_GRACE))


class Remover:
    """Owns the terms on which a group's pods are deleted, and the set of pods already killed."""

    def __init__(self, site: Site) -> None:
        self.grace: int | None = None
        """The least grace period. None for someone else's pods, which keep theirs."""
        self.deleted_at = -math.inf
        self.signaller = Signaller(site)
        self._site = site
        self._reaper = SidecarReaper(site)
        self._terms: dict[str, StopTerms] = {}
        self._held = self._requested = frozenset[str]()
        self._left_until: dict[str, float] = {}
        self._killed: set[str] = set()

    def follow(self, orders: Orders, pods: Sequence[Pod]) -> None:
        now, self._terms, self._held = self._site.clock.now(), dict(orders.terms), orders.held
        self._requested = orders.draining_for(DrainCause.REQUESTED, DrainCause.ROLLOUT)
        self._left_until = {uid: until for uid, until in self._left_until.items() if until > now}
        waiting = {pod.uid for pod in pods if self._terms_of(pod).finishes_work}
        self.signaller.keep(waiting, {pod.uid for pod in pods})
        self._reaper.follow(pods)

    def is_requested(self, pod: Pod) -> bool:
        """Whether somebody else is waiting for the pod to go."""
        return pod.name in self._requested

    def is_safe(self, pod: Pod, grace: int | None = None) -> bool:
        """Whether anybody's deletion, with this grace period, would let the worker stop well."""
        is_long_enough = (pod.grace if grace is None else grace) >= least_grace(self._terms_of(pod))
        return not pod.running or (is_long_enough and not self._must_wait(pod))

    def leave_to_another(self, pod: Pod) -> None:
        """Our own deletion would collide with one that is under way, and make that start again."""
        self._left_until[pod.uid] = self._site.clock.now() + _OTHERS_TURN

    def take_back(self, pod: Pod) -> None:
        if self._left_until.pop(pod.uid, None):
            self._site.changed()

    def is_left(self, pod: Pod) -> bool:
        return pod.uid in self._left_until

    async def stop(self, pods: Iterable[Pod]) -> None:
        await together(self._stop(pod) for pod in pods if not pod.terminating)

    async def kill(self, pods: Collection[Pod]) -> None:
        """Kills pods whose long grace period has turned out not to be needed."""
        self._killed &= {pod.uid for pod in pods}
        await together(self._kill(pod) for pod in pods if pod.uid not in self._killed)

    def close(self) -> None:
        self.signaller.keep((), ())
        self._reaper.follow(())

    def _terms_of(self, pod: Pod) -> StopTerms:
        return self._terms.get(pod.name, StopTerms())

    def _must_wait(self, pod: Pod) -> bool:
        # The orders may be older than the news that the worker cannot be signalled by itself.
        would_disturb = pod.name in self._held and self.signaller.stops_sidecars(pod)
        return self._terms_of(pod).finishes_work and (
            would_disturb or self.signaller.is_needed(pod)
        )

    async def _stop(self, pod: Pod) -> None:
        site = self._site
        if self._must_wait(pod):
            if self.signaller.is_needed(pod):
                self.signaller.start(pod)
        elif self.is_left(pod):
            site.wake_at(self._left_until[pod.uid])
        else:
            usual = pod.own_grace if self.grace is None else self.grace
            grace = max(usual, least_grace(self._terms_of(pod)))
            self.deleted_at = site.clock.now()
            # Delete the pod only as the loop saw it, since it may have gained a hold annotation.
            await site.delete_if_unchanged(PODS, [pod.json], grace)

    async def _kill(self, pod: Pod) -> None:
        site = self._site
        if pod.has_extended_grace or pod.deletion_grace == LONG_GRACE:
            await site.cluster.delete(PODS, site.namespace, pod.name, uid=pod.uid, grace=1)
            await together(kill(site, pod, c) for c in (pod.container["name"], *pod.companions))
        self._killed.add(pod.uid)
