"""The pods of one group."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from ebbtide.backends.kubernetes import logs
from ebbtide.backends.kubernetes.cordons import Cordons
from ebbtide.backends.kubernetes.events import EventRecorder, stop_times
from ebbtide.backends.kubernetes.guard.fleet import GuardedFleet
from ebbtide.backends.kubernetes.guard.registration import Registration
from ebbtide.backends.kubernetes.guard.removals import Removals
from ebbtide.backends.kubernetes.kubelet import KubeletLag
from ebbtide.backends.kubernetes.manifest import PodManifest, reachable_from_pods
from ebbtide.backends.kubernetes.marks import Marks
from ebbtide.backends.kubernetes.other_scalers import OtherScalers
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.released import Origin, ReleasedPods
from ebbtide.backends.kubernetes.remover import Remover, grace_for
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.settings import KubernetesSettings
from ebbtide.backends.kubernetes.shapes import Manager, PodOrders
from ebbtide.backends.kubernetes.shapes.counted import Deployments, StatefulSet
from ebbtide.backends.kubernetes.shapes.existing import Existing
from ebbtide.backends.kubernetes.shapes.jobs import WorkerJobs
from ebbtide.backends.kubernetes.shapes.pods import Pods
from ebbtide.backends.kubernetes.site import Site
from ebbtide.backends.kubernetes.steering import Steering
from ebbtide.backends.kubernetes.tracker import Tracker
from ebbtide.backends.kubernetes.usage import MeteredPods, PodMeter
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import Json
from ebbtide.model.address import Connection
from ebbtide.model.backend import BackendContext, Completed, FleetView, LogChunk, Orders, Traits
from ebbtide.model.errors import CannotStart, NotFound
from ebbtide.model.settings import Command
from ebbtide.model.template import Shape, Template
from ebbtide.model.usage import Consumable, Meter
from ebbtide.model.worker import Instance
from ebbtide.probes.command import argv

S = TypeVar("S", bound=KubernetesSettings)

PAUSE_AFTER_FAILURE = 1.0
"""The wait after a failed request, which each hold or event would otherwise repeat."""
_UNGUARDED = (
    "it is not guarded, so a rollout or 'kubectl delete' stops its pods whatever they hold; "
    "start the controller with --guard-listen"
)

_MANAGERS: dict[Shape, Callable[[Site, Remover], Manager]] = {
    Shape.INDIVIDUAL: Pods,
    Shape.ORDINAL: StatefulSet,
    Shape.RUN_TO_COMPLETION: WorkerJobs,
    Shape.INTERCHANGEABLE: Deployments,
}


class FleetContext(NamedTuple):
    """What the backend gives to each fleet."""

    backend: BackendContext
    cordons: Cordons
    stored: Json
    other_scalers: list[OtherScalers]
    released_pods: ReleasedPods
    released: Callable[["KubernetesFleet[Any]"], None]
    guard: Registration | None = None


class _InvalidObject(KubeError, CannotStart):
    """The API server has found fault with an object that was made from the pool's settings."""


class KubernetesFleet(Generic[S]):
    """Owns a group's watches, and the objects that create, track and mark its pods."""

    def __init__(self, context: FleetContext, site: Site, settings: S, template: Template) -> None:
        self.site = site
        self._origin = Origin(settings.context, site.group)
        self._context = context
        self._remover = Remover(site)
        self._other_scalers: OtherScalers | None = None
        self._manager = self._open_manager(settings, template)
        self._tracker = Tracker(site, context.cordons)
        self._marks = Marks(site, self._to_mark, lambda: self._manager.subject)
        if ca_file := context.backend.variables.get("EBBTIDE_CA_FILE"):
            self._marks.authority = Path(ca_file).read_text()
        removals = Removals(site, self._remover, context.cordons, self.pod)
        self._guarded = GuardedFleet(site, self._manager, removals, self.pod)
        self._events = EventRecorder(site)
        self._lag = KubeletLag(site)
        self._requested = 0
        self._failure: tuple[KubeError, float] | None = None
        self._refused_hold_at = -math.inf
        self.configure(settings, template)
        context.cordons.listeners.add(site.changed)
        if context.guard:
            context.guard.join(self._guarded)

    @property
    def traits(self) -> Traits:
        traits = replace(self._manager.traits, signals_once=True)
        is_exact = self.site.is_guarded and traits.may_remove_instead == "unready"
        return replace(traits, may_remove_instead="nobody") if is_exact else traits

    @property
    def is_leaving(self) -> bool:
        return self._guarded.is_leaving

    def configure(self, settings: S, template: Template) -> None:
        site, variables = self.site, self._context.backend.variables
        url = reachable_from_pods(variables.get("EBBTIDE_URL"))
        self._manifest = PodManifest(site.group.pool, settings, template, site.labels, url)
        wiring = self._guarded.wiring
        self._guarded.wiring = wiring._replace(url=url, authority=self._marks.authority)
        self._container = settings.workload.container if settings.workload else None
        self._remover.grace = None if settings.workload else grace_for(template.stop_timeout)
        # A pod that Ebbtide created names its own port, and an old pod may have another.
        self._tracker.port = template.port if settings.workload else None
        if isinstance(self._manager, Existing) and settings.workload:
            self._manager.workload = settings.workload

    def observe(self) -> FleetView:
        manager, pods = self._manager, self._pods()
        live = [pod for pod in pods if not pod.finished and not pod.terminating]
        survey = manager.survey(live)
        ended = []
        if survey.synced and manager.selection:
            deleted = (Pod(each, self._container) for each in manager.selection.take_deleted())
            ended = self._tracker.look(pods, deleted)
            self._requested = len(live) if survey.requested is None else survey.requested
        elif survey.problems:
            self._guarded.removals.lose_track()
        return FleetView(
            instances=self._instances(pods),
            revision=None if self.traits.externally_owned else self._manifest.revision,
            new_exits=ended,
            synced=survey.synced,
            problems=[
                *survey.problems,
                *filter(None, [self._marks.problem, self._guard_problem()] * survey.synced),
            ],
            warnings=self._warnings(live),
            requested=survey.requested,
            pinned=survey.pinned,
            refused_hold_at=self._refused_hold_at,
            ended_earlier=self._tracker.ended_earlier,
        )

    async def apply(self, orders: Orders) -> None:
        site, running = self.site, self._requested
        self._tracker.note_busy(orders.busy)
        orders = self._once_wired(orders)
        self._follow(orders)
        try:
            if self._failure and site.clock.now() < self._failure[1]:
                site.wake_at(self._failure[1])
                raise self._failure[0].with_traceback(None)
            try:
                await self._carry_out(orders)
            except KubeError as error:
                is_invalid = error.status in (400, 422)
                failure = _InvalidObject(str(error), error.status) if is_invalid else error
                self._failure = failure, site.clock.now() + PAUSE_AFTER_FAILURE
                raise failure from None
        finally:
            # A worker that has been signalled from inside its pod still needs its marks.
            signalled = {
                pod.name for pod in self._pods() if self._remover.signaller.is_at_work(pod)
            }
            self._marks.follow(replace(orders, stop=orders.stop - signalled), self._lag.frozen)
            if subject := self._manager.subject:
                self._events.record_count(orders.decision, subject, running)

    def warn(self, worker: Instance, reason: str, message: str) -> None:
        pod = {"apiVersion": "v1", "kind": "Pod", "name": worker.name, "uid": worker.uid}
        self._events.warn(self._manager.subject or pod, reason, message)

    def note_refused_hold(self) -> None:
        self._refused_hold_at = self.site.clock.now()

    def pod(self, name: str) -> Pod | None:
        selection = self._manager.selection
        found = selection.items.get(name) if selection else None
        pod = Pod(found, self._container) if found else None
        return pod if pod and self._manager.owns(pod) else None

    def owner(self, hostname: str | None, pid: int) -> str | None:
        if hostname is None or self.pod(hostname):
            return hostname
        # A host name is cut at 63 characters, and a pod may set its own.
        names = (
            (p.json["spec"].get("hostname") or p.name[:63].rstrip("-."), p) for p in self._pods()
        )
        return next((pod.name for name, pod in names if name == hostname.partition(".")[0]), None)

    async def owners(self, connections: Collection[Connection]) -> Mapping[Connection, str]:
        names = {address: pod.name for pod in self._pods() for address in pod.own_addresses}
        return {each: names[each.client.host] for each in connections if each.client.host in names}

    async def execute(self, worker: str, command: Command, timeout: float) -> Completed:
        container, site = self._find(worker).container["name"], self.site
        return await site.cluster.api.execute(
            site.namespace, worker, container, argv(command), timeout
        )

    async def logs(self, worker: str, lines: int, cursor: str | None) -> LogChunk:
        return await logs.tail(self.site, self._find(worker), lines, cursor)

    def meter(self, resource: Consumable, container: str | None) -> Meter:
        return PodMeter(self.site, self._metered_pods, resource, container)

    async def stopped_at(self, uids: Collection[str]) -> Mapping[str, float]:
        return await stop_times(self.site, uids)

    async def resume(self) -> None:
        if self._other_scalers:
            await self._other_scalers.reset()

    async def release(self) -> None:
        manager = self._manager
        # The pods of other kinds are known only by a selector, which may not have been read yet.
        by_name = isinstance(manager, Existing) and manager.workload.resource is not None
        self._guarded.is_leaving = True
        left = await self._marks.remove(lambda pod: by_name and manager.owns(pod))
        if self.traits.externally_owned:
            await self._context.released_pods.add(left, self._origin, self.site.clock.wall())
        await self._manager.release()
        if self._context.guard:
            self._context.guard.leave(self._guarded)
        await self.close()
        self._context.released(self)

    async def close(self) -> None:
        self._context.cordons.listeners.discard(self.site.changed)
        self._tracker.close()
        self._remover.close()
        await together([self._marks.close(), self._events.close(), self._manager.close()])
        self.site.close()

    def _open_manager(self, settings: S, template: Template) -> Manager:
        site, remover, context = self.site, self._remover, self._context
        if (workload := settings.workload) is None:
            return _MANAGERS[settings.shape_for(template)](site, remover)
        self._other_scalers = OtherScalers(
            site,
            workload.kind,
            workload.name,
            context.backend.records,
            context.stored,
            context.other_scalers,
        )
        return Existing(site, workload, self._other_scalers, Steering(site, remover), remover)

    def _instances(self, pods: Sequence[Pod]) -> list[Instance]:
        """The tracker's instances, with what has been found out in removing them."""
        tied = {pod.uid for pod in pods if self._remover.signaller.stops_sidecars(pod)}
        return [
            replace(instance, removal=removal, stops_sidecars=uid in tied)
            if (removal := self._guarded.removals.cause(uid)) or uid in tied
            else instance
            for uid, instance in self._tracker.instances.items()
        ]

    def _guard_problem(self) -> str | None:
        problem = self._context.guard and self._context.guard.problem(self._guarded)
        return f"its pods are not guarded: {problem}" if problem else None

    def _warnings(self, live: Sequence[Pod]) -> list[str]:
        if self._context.guard is None:
            return [] if self._context.backend.dry_run else [_UNGUARDED]
        return self._guarded.warnings(live)

    def _once_wired(self, orders: Orders) -> Orders:
        """Keeps the count from rising until the guard would wire the new pods."""
        guard, site = self._context.guard, self.site
        if guard and site.clock.now() < (until := guard.awaited_until(self._guarded)):
            site.wake_at(until)
            if self._guarded.scope.needs_wiring:
                return replace(orders, size=min(orders.size, self._requested))
        return orders

    def _follow(self, orders: Orders) -> None:
        pods = [pod for pod in self._pods() if pod.uid in self._tracker.instances]
        self._remover.follow(orders, pods)
        self._guarded.follow(orders, pods, self._drained(orders, pods))

    def _drained(self, orders: Orders, pods: Sequence[Pod]) -> set[str]:
        """The uids to stop. A pod that has been annotated with a hold since the plan is spared."""
        seen = self._tracker.instances
        stop = (pod for pod in pods if pod.name in orders.stop and pod.uid in seen)
        return {pod.uid for pod in stop if seen[pod.uid].holds or not pod.hold}

    async def _carry_out(self, orders: Orders) -> None:
        pods, seen, spent = self._pods(), self._tracker.instances, self._tracker.spent or set()
        lagging = self._lag.lagging(orders, pods)
        work = PodOrders(
            orders=orders,
            manifest=self._manifest,
            live=[pod for pod in pods if not pod.terminating and pod.uid not in spent],
            spent=[pod for pod in pods if pod.uid in spent],
            drained=self._drained(orders, pods).difference(lagging),
            kubelet_lags=bool(lagging),
        )
        doomed = [pod for pod in pods if pod.name in orders.kill and pod.uid in seen]
        await together([self._manager.apply(work), self._remover.kill(doomed)])

    def _pods(self) -> list[Pod]:
        selection = self._manager.selection
        pods = (
            Pod(each, self._container) for each in (selection.items.values() if selection else ())
        )
        return [pod for pod in pods if self._manager.owns(pod)]

    def _metered_pods(self) -> MeteredPods:
        selection = self._manager.selection
        return MeteredPods(
            selection.selector if selection else self.site.ours,
            {pod.name: pod for pod in self._pods()},
            self._requested if self.traits.externally_owned else None,
        )

    def _to_mark(self) -> list[Pod]:
        """On a lost node, marks would protect nothing and only keep the pod from being replaced."""
        live = (pod for pod in self._pods() if not pod.finished)
        has_lost, is_left = self._context.cordons.has_lost, self._remover.is_left
        return [pod for pod in live if not (has_lost(pod) or is_left(pod))]

    def _find(self, worker: str) -> Pod:
        if (pod := self.pod(worker)) is None:
            raise NotFound(f"there is no pod {worker!r}")
        return pod
