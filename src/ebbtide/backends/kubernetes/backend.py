"""The clusters and fleets of all pools on Kubernetes."""

import asyncio
import logging
import os
import secrets
from collections.abc import Callable
from typing import Generic

from ebbtide.backends.kubernetes.cordons import Cordons
from ebbtide.backends.kubernetes.fleet import FleetContext, KubernetesFleet, S
from ebbtide.backends.kubernetes.guard.guard import Guard
from ebbtide.backends.kubernetes.other_scalers import OtherScalers
from ebbtide.backends.kubernetes.released import ReleasedPods
from ebbtide.backends.kubernetes.site import Site
from ebbtide.backends.kubernetes.tokens import Reviews, TokenClaims, claims_of
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import Clusters, KubeCluster
from ebbtide.kube.resources import Json
from ebbtide.model.backend import BackendContext, Fleet
from ebbtide.model.template import Template
from ebbtide.model.worker import GroupId, WorkerId

log = logging.getLogger(__name__)

_INSTALLATION = "installation"


class KubernetesBackend(Generic[S]):
    """Owns the installation's name, the clusters in use, and the fleets in them."""

    def __init__(self, context: BackendContext) -> None:
        self._context = context
        self._installation = ""
        self._stored: Json = {}
        self._clusters: dict[str | None, KubeCluster] = {}
        self._cordons: dict[KubeCluster, Cordons] = {}
        self._fleets: set[KubernetesFleet[S]] = set()
        self._other_scalers: list[OtherScalers] = []
        self._reviews = Reviews()
        self._review_failure: str | None = None

    async def start(self) -> None:
        """Loads the installation's name, which keeps controllers off each other's pods."""
        records = self._context.records
        self._stored = await records.load()
        stored = self._stored.get(_INSTALLATION)
        self._installation = (
            os.environ.get("EBBTIDE_INSTALLATION") or stored or secrets.token_hex(8)
        )
        if self._installation != stored:
            await records.save({_INSTALLATION: self._installation})
        self._released = ReleasedPods(records, self._stored, self._context.clock.wall())
        if self._released.expired:
            await records.delete(self._released.expired)

    async def prepare(self, settings: S) -> None:
        # Connect to the cluster now, because `attach` cannot wait.
        if settings.context not in self._clusters:
            clusters = self._context.shared.get(Clusters)
            cluster = await clusters.get(settings.context)
            await self._context.shared.get(Guard).register(cluster, settings.context)
            self._clusters[settings.context] = cluster

    def attach(
        self,
        group: GroupId,
        settings: S,
        template: Template,
        changed: Callable[[], None],
    ) -> Fleet[S]:
        cluster = self._clusters[settings.context]
        if cluster not in self._cordons:
            self._cordons[cluster] = Cordons(cluster)
        namespace = settings.pod_namespace or cluster.namespace
        installation = self._installation_of(settings)
        site = Site(cluster, namespace, installation, group, self._context.clock, changed)
        context = FleetContext(
            self._context,
            self._cordons[cluster],
            self._stored,
            self._other_scalers,
            self._released,
            self._fleets.discard,
            self._context.shared.get(Guard).registration(cluster),
        )
        self._fleets.add(fleet := self._open_fleet(context, site, settings, template))
        return fleet

    async def identify(self, token: str) -> WorkerId | None:
        # Only a token that names a pod of ours is sent anywhere, and only to that pod's cluster.
        if (claims := claims_of(token)) is None:
            return None
        # During a rename two fleets have the pod, and the one that stays must hear of its holds.
        for fleet in sorted(self._fleets, key=lambda fleet: fleet.is_leaving):
            site = fleet.site
            pod = fleet.pod(claims.pod) if site.namespace == claims.namespace else None
            if pod and pod.uid == claims.uid and not pod.finished:
                try:
                    return await self._review(token, claims, site.cluster, site.group)
                except KubeError as error:
                    # A 403 is permanent, and noting it would keep the pool from ever shrinking.
                    if error.status != 403:
                        fleet.note_refused_hold()
                    raise
        origin = self._released.origin(claims.uid)
        if origin and (cluster := self._clusters.get(origin.context)):
            return await self._review(token, claims, cluster, origin.group)
        return None

    async def close(self) -> None:
        await asyncio.gather(*(fleet.close() for fleet in self._fleets))
        for cordons in self._cordons.values():
            cordons.close()

    def _installation_of(self, settings: S) -> str:
        return self._installation

    def _open_fleet(
        self, context: FleetContext, site: Site, settings: S, template: Template
    ) -> KubernetesFleet[S]:
        return KubernetesFleet(context, site, settings, template)

    async def _review(
        self, token: str, claims: TokenClaims, cluster: KubeCluster, group: GroupId
    ) -> WorkerId | None:
        try:
            now = self._context.clock.wall()
            is_genuine = await self._reviews.is_genuine(cluster, token, claims, now)
        except KubeError as error:
            self._report(
                f"a pod's hold is not accepted, since its token cannot be reviewed: {error}"
            )
            raise
        return WorkerId(group, claims.pod, claims.uid) if is_genuine else None

    def _report(self, failure: str) -> None:
        if failure != self._review_failure:
            self._review_failure = failure
            log.error("%s", failure)
