"""A controller's guard, for all its clusters."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from ebbtide.backends.kubernetes.guard import admission
from ebbtide.backends.kubernetes.guard.leftovers import delete_webhooks
from ebbtide.backends.kubernetes.guard.registration import Registration
from ebbtide.backends.kubernetes.guard.webhooks import Hook, PodScope, client_config, webhooks
from ebbtide.kube.cluster import Clusters, KubeCluster
from ebbtide.kube.resources import ApiResource, Json
from ebbtide.model.backend import Records
from ebbtide.model.clock import Clock
from ebbtide.model.errors import EbbtideError
from ebbtide.model.guard import GuardAddress
from ebbtide.model.template import fingerprint
from ebbtide.support.waker import Waker

if TYPE_CHECKING:
    from ebbtide.backends.kubernetes.guard.identity import GuardIdentity

log = logging.getLogger(__name__)

_PLACED = "placed/"
"""The prefix of the records that say under which name, and in which contexts, webhooks are."""


class Guard:
    """Owns the guard's identity, and its registration in each cluster that has pools.

    Every controller has one. It does nothing unless it has been opened.
    """

    def __init__(self) -> None:
        self.identity: GuardIdentity | None = None
        self.responders: dict[str, Callable[[Json], Awaitable[Json]]] = {}
        """By path, what answers the `request` of an AdmissionReview."""
        self._registrations: dict[KubeCluster, Registration] = {}
        self._is_started = False

    async def open(self, records: Records, clock: Clock, address: GuardAddress) -> "GuardIdentity":
        from ebbtide.backends.kubernetes.guard.identity import RENEWAL_INTERVAL, GuardIdentity

        self._records, self._clock, self._address = records, clock, address
        self.name = address.host if address.service else f"ebbtide-{fingerprint(address.address)}"
        identity = GuardIdentity(records, address.host)
        await identity.renew()
        due_at = clock.now() + RENEWAL_INTERVAL

        async def renew() -> float:
            nonlocal due_at
            if clock.now() >= due_at:
                await identity.renew()
                due_at = clock.now() + RENEWAL_INTERVAL
                for registration in self._registrations.values():
                    registration.wake()
            return due_at

        self.identity, self._renewals = identity, Waker(clock, renew)
        self._renewals.wake()
        return identity

    async def register(self, cluster: KubeCluster, context: str | None) -> None:
        """Makes the guard serve this cluster, once any fleet has joined its registration."""
        if (identity := self.identity) is None or cluster in self._registrations:
            return
        # Save where the webhooks are before making them, or a later controller cannot remove them.
        await self._records.save({f"{_PLACED}{self.name}/{context or ''}": [self.name, context]})
        paths = {hook: identity.path(context or "", hook) for hook in Hook}

        def hooks(scopes: frozenset[PodScope]) -> dict[ApiResource, list[Json]]:
            def client(hook: Hook) -> Json:
                return client_config(self._address, paths[hook], identity.authority.certificate)

            return webhooks(scopes, client, is_shared=self._address.is_shared)

        if cluster not in self._registrations:
            registration = Registration(cluster, self._clock, self.name, hooks)
            self._registrations[cluster] = registration
            for hook, path in paths.items():
                self.responders[path] = partial(admission.respond, registration, hook)
            if self._is_started:
                registration.start()

    def registration(self, cluster: KubeCluster) -> Registration | None:
        return self._registrations.get(cluster)

    def start(self) -> None:
        """Call this once the pools are open, or their pods would go unguarded for a moment."""
        self._is_started = True
        for registration in self._registrations.values():
            registration.start()

    async def withdraw_earlier(self, records: Records, clusters: Clusters) -> None:
        """Deletes the webhooks of a guard that has been turned off, or has moved."""
        for key, placed in (await records.load()).items():
            if key.startswith(_PLACED) and not (self.identity and placed[0] == self.name):
                with contextlib.suppress(EbbtideError):
                    await delete_webhooks(await clusters.get(placed[1]), placed[0])
                    await records.delete([key])
                    log.info("removed the webhooks %s, which led to an earlier guard", placed[0])

    async def close(self) -> None:
        """Leaves the webhooks in place, where they go on protecting the pods that are held."""
        if self.identity:
            await self._renewals.close()
        for registration in self._registrations.values():
            await registration.close()
