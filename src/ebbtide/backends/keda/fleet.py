"""The pods of one group, with a ScaledObject or a ScaledJob that starts them."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from ebbtide.backends.keda import shapes
from ebbtide.backends.keda.applier import Applier
from ebbtide.backends.keda.objects import KedaManifest, ReplicaLimits, own_workload
from ebbtide.backends.keda.settings import KedaSettings
from ebbtide.backends.keda.steering import KedaSteering
from ebbtide.backends.keda.sweeper import sweepable
from ebbtide.backends.kubernetes.fleet import FleetContext, KubernetesFleet
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.shapes import Manager
from ebbtide.backends.kubernetes.shapes.counted import deployment_name
from ebbtide.backends.kubernetes.shapes.existing import Existing
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.resources import SCALED_JOBS, SCALED_OBJECTS, ApiResource
from ebbtide.model.backend import FleetView, Orders, Traits
from ebbtide.model.decision import Decision, Limit
from ebbtide.model.scaler import ServedScaler
from ebbtide.model.template import Shape, Template

LINGER = 2.0
"""A ScaledJob outlasts its last pending job, or each job of a trickle would cost two writes."""


class _KedaFleet(KubernetesFleet[KedaSettings], ABC):
    """A Kubernetes fleet that also owns the group's ScaledObject or ScaledJob."""

    resource: ClassVar[ApiResource]

    def __init__(
        self, context: FleetContext, site: Site, settings: KedaSettings, template: Template
    ) -> None:
        self._applier = Applier(site, self.resource) if settings.keda.apply else None
        super().__init__(context, site, settings, template)

    @property
    def traits(self) -> Traits:
        # Without the guard, nothing can lengthen the grace period of a pod that the HPA removes.
        traits = super().traits
        fixed_grace = traits.restarts_workers and not self.site.is_guarded
        return replace(traits, counted_elsewhere=True, fixed_grace=fixed_grace)

    def configure(self, settings: KedaSettings, template: Template) -> None:
        super().configure(settings, template)
        scaler = self._context.backend.shared.get(ServedScaler).scaler
        self._keda_manifest = KedaManifest(self.site.group, settings, template, scaler)

    def observe(self) -> FleetView:
        view = super().observe()
        if not view.synced:
            return view
        problem = self._applier.problem if self._applier else None
        return self._with_keda(replace(view, problems=[*view.problems, *filter(None, [problem])]))

    async def release(self) -> None:
        if self._applier:
            await self._applier.release()
        await super().release()

    @abstractmethod
    def _with_keda(self, view: FleetView) -> FleetView: ...


class ScaledObjectFleet(_KedaFleet):
    """Owns a group's ScaledObject, and the count that is published to it."""

    resource = SCALED_OBJECTS

    def configure(self, settings: KedaSettings, template: Template) -> None:
        super().configure(self._with_workload(settings, template), template)

    def _with_workload(self, settings: KedaSettings, template: Template) -> KedaSettings:
        """Treats the workload that `ebbtide manifests` prints as an existing workload."""
        if settings.keda.apply or settings.workload:
            return settings
        workload = own_workload(self.site.name, settings.shape_for(template))
        return settings.model_copy(update={"workload": workload})

    def _open_manager(self, settings: KedaSettings, template: Template) -> Manager:
        site, context = self.site, self._context
        self._steering = KedaSteering(site, self._remover)
        if (workload := self._with_workload(settings, template).workload) is None:
            ordinal = settings.shape_for(template) is Shape.ORDINAL
            shape = shapes.KedaStatefulSet if ordinal else shapes.KedaDeployments
            return shape(site, self._remover, self._steering)
        self._other_scalers = other_scalers = shapes.ScalersBesideKeda(
            site, workload.kind, workload.name, context.backend.records, {}, context.other_scalers
        )
        other_scalers.own_scaled_object = site.name if settings.keda.apply else None
        return Existing(site, workload, other_scalers, self._steering, self._remover)

    def _with_keda(self, view: FleetView) -> FleetView:
        return replace(view, published=self._steering.value, outside_count=self._steering.replicas)

    async def _carry_out(self, orders: Orders) -> None:
        site, applier, name = self.site, self._applier, self.site.name
        if isinstance(self._manager, shapes.KedaDeployments):
            name = deployment_name(site, self._manifest)
        # An old version's object must be gone before it could read the new version's count.
        if applier and not await applier.clear(keep=name):
            self._steering.withdraw()
            return
        self._steering.follow(orders)
        await super()._carry_out(orders)

        value, conflict = (
            self._steering.value,
            self._other_scalers and self._other_scalers.conflict(),
        )
        if applier and value is not None and not conflict:
            settings, template = self._keda_manifest.settings, self._keda_manifest.template
            target = settings.workload or own_workload(name, settings.shape_for(template))
            labels = site.labels | sweepable(site.installation)
            limits = self._limits(orders.decision, value)
            await applier.keep(self._keda_manifest.scaled_object(name, labels, target, limits))

    def _limits(self, decision: Decision, value: int) -> ReplicaLimits:
        # The HPA enforces its maximum whatever the metric says, and would remove held pods.
        maximum = max(decision.bounds.maximum, value)
        if not self._keda_manifest.settings.keda.asks_prometheus:
            return ReplicaLimits(0, max(maximum, 1))
        if _is_imposed(decision):
            return ReplicaLimits(value, value)
        # Prometheus knows nothing of holds, so lower the minimum only as pods are drained.
        floor = min(value, max(self._steering.replicas, decision.bounds.minimum))
        return ReplicaLimits(floor, maximum)


class ScaledJobFleet(_KedaFleet):
    """Owns a group's ScaledJob, which exists only while there is work to start."""

    resource = SCALED_JOBS

    def __init__(
        self, context: FleetContext, site: Site, settings: KedaSettings, template: Template
    ) -> None:
        if settings.keda.apply:
            site.labels |= sweepable(site.installation)
        self._value: int | None = None
        self._wanted_until = 0.0
        self._was_wanted = False
        super().__init__(context, site, settings, template)

    def _open_manager(self, settings: KedaSettings, template: Template) -> Manager:
        return shapes.KedaJobs(self.site, self._remover)

    def _with_keda(self, view: FleetView) -> FleetView:
        # When someone else applies the ScaledJob, they also decide the pods' version.
        revision = view.revision if self._applier else None
        return replace(view, published=self._value, revision=revision)

    async def _carry_out(self, orders: Orders) -> None:
        if orders.needed != self._value:
            self._value = orders.needed
            self.site.changed()
        await together([super()._carry_out(orders), self._keep(orders.decision)])

    async def _keep(self, decision: Decision) -> None:
        if (applier := self._applier) is None:
            return
        site, manifest, now = self.site, self._manifest, self.site.clock.now()
        maximum = decision.bounds.maximum
        if self._keda_manifest.settings.keda.asks_prometheus and _is_imposed(decision):
            maximum = decision.desired

        wanted = decision.demand is None or decision.demand.waiting != 0
        if self._was_wanted and not wanted:
            self._wanted_until = now + LINGER
        self._was_wanted = wanted
        if now < self._wanted_until:
            site.wake_at(self._wanted_until)
        if not (decision.desired and (wanted or now < self._wanted_until)):
            await applier.clear(keep=None)
        elif await applier.clear(keep=site.name):
            await applier.keep(
                self._keda_manifest.scaled_job(site.name, manifest.labels, manifest.pod, maximum)
            )


def _is_imposed(decision: Decision) -> bool:
    """Whether the count comes from something that a query cannot know of."""
    return any(
        step.limit.outlasts_controller or step.limit is Limit.SHARE for step in decision.adjustments
    )
