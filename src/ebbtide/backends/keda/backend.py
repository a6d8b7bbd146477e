"""The fleets of all pools behind KEDA."""

import logging
from collections.abc import Callable

from ebbtide.backends.keda.detached import DetachedFleet
from ebbtide.backends.keda.fleet import ScaledJobFleet, ScaledObjectFleet
from ebbtide.backends.keda.objects import UNMANAGED
from ebbtide.backends.keda.settings import KedaSettings
from ebbtide.backends.keda.sweeper import Sweeper
from ebbtide.backends.kubernetes.backend import KubernetesBackend
from ebbtide.backends.kubernetes.fleet import FleetContext, KubernetesFleet
from ebbtide.backends.kubernetes.manifest import reachable_from_pods
from ebbtide.backends.kubernetes.site import Site
from ebbtide.model.backend import Fleet
from ebbtide.model.errors import BadInput
from ebbtide.model.scaler import USUAL_PORT, ServedScaler
from ebbtide.model.template import Shape, Template
from ebbtide.model.worker import GroupId

log = logging.getLogger(__name__)


class KedaBackend(KubernetesBackend[KedaSettings]):
    """Owns the fleets behind KEDA, and the sweeper of their leftover objects."""

    async def start(self) -> None:
        await super().start()
        self._sweeper = Sweeper(
            self._context.clock, self._installation, lambda: {f.site.key for f in self._fleets}
        )

    async def prepare(self, settings: KedaSettings) -> None:
        acts = not self._context.dry_run
        if acts and not settings.keda.asks_prometheus:
            self._check_scaler(settings)
        if settings.is_detached:
            return
        await super().prepare(settings)
        if acts and settings.keda.apply:
            cluster = self._clusters[settings.context]
            self._sweeper.include(cluster, settings.pod_namespace or cluster.namespace)

    def attach(
        self,
        group: GroupId,
        settings: KedaSettings,
        template: Template,
        changed: Callable[[], None],
    ) -> Fleet[KedaSettings]:
        if not settings.is_detached:
            return super().attach(group, settings, template, changed)
        key = f"count/{group.pool}/{group.name}"
        return DetachedFleet(self._context.records, key, self._stored.pop(key, 0))

    async def close(self) -> None:
        await self._sweeper.close()
        await super().close()

    def _check_scaler(self, settings: KedaSettings) -> None:
        pool, keda = settings.pool.name, settings.keda
        if (scaler := self._context.shared.get(ServedScaler).scaler) is None:
            raise BadInput(
                f"pool {pool} needs the external scaler; start with --keda-listen 0.0.0.0:"
                f"{USUAL_PORT}, or set the chart's keda.enabled"
            )
        if keda.apply and not keda.address and not reachable_from_pods(f"//{scaler.address}"):
            advice = "KEDA is told to use %s, which no pod can reach; give --advertise"
            log.warning(advice, scaler.address, extra={"pool": pool})

    def _installation_of(self, settings: KedaSettings) -> str:
        return self._installation if settings.keda.apply else UNMANAGED

    def _open_fleet(
        self, context: FleetContext, site: Site, settings: KedaSettings, template: Template
    ) -> KubernetesFleet[KedaSettings]:
        finite = settings.shape_for(template) is Shape.RUN_TO_COMPLETION
        return (ScaledJobFleet if finite else ScaledObjectFleet)(context, site, settings, template)
