"""A pool's objects for someone else to apply. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from ebbtide.backends.keda.objects import (
    UNMANAGED,
    KedaManifest,
    ReplicaLimits,
    full_object,
    own_workload,
)
from ebbtide.backends.keda.settings import KedaSettings
from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.manifest import PodManifest
from ebbtide.backends.kubernetes.settings import Workload
from ebbtide.backends.kubernetes.site import Naming
from ebbtide.kube.names import Namespace
from ebbtide.kube.resources import STATEFUL_SETS, Json
from ebbtide.model.abilities import Measured
from ebbtide.model.address import Address, http_parts
from ebbtide.model.errors import BadInput
from ebbtide.model.kind import PoolSpec
from ebbtide.model.scaler import USUAL_PORT, Scaler
from ebbtide.model.template import Shape
from ebbtide.model.worker import DEFAULT_GROUP, GroupId
from ebbtide.support.text import quoted


class ControllerAddresses(NamedTuple):
    """What a running controller would know of itself."""

    url: str
    scaler: Scaler
    namespace: str | None

    @classmethod
    def at(cls, url: str | None, namespace: str | None, *, tls: bool) -> Self:
        """By default as the chart installs it."""
        try:
            TypeAdapter(Namespace | None).validate_python(namespace)
        except ValueError:
            raise BadInput(f"{quoted(namespace or '')} cannot be a namespace's name") from None
        url = url or f"http://ebbtide.{namespace or 'default'}.svc:7311"
        parts = http_parts(url)
        if not (parts and parts.hostname) or "@" in url:
            raise BadInput("the URL must be one such as http://ebbtide.work.svc:7311")
        scaler = Scaler(Address(parts.hostname, USUAL_PORT), tls or parts.scheme == "https")
        return cls(url.rstrip("/"), scaler, namespace)


class Manifests(NamedTuple):
    objects: list[Json]
    notes: list[str]


def manifests(
    pools: Iterable[PoolSpec], groups: Sequence[str], home: ControllerAddresses
) -> Manifests:
    """`groups` applies to the jobs pools in job mode, whose groups the file does not name."""
    behind = [(p, own) for p in pools if isinstance(own := p.backend_settings, KedaSettings)]
    if not behind:
        raise BadInput("no pool is behind KEDA; set 'backend: keda', or give --backend keda")
    if groups and not any(_is_in_job_mode(pool) for pool, _ in behind):
        raise BadInput("--group needs a jobs pool in job mode")
    result = Manifests([], [])
    for pool, settings in behind:
        if settings.is_detached:
            result.notes.append(f"pool {pool.name} is left out: it has no 'workload' or 'image'")
            continue
        if settings.keda.apply:
            result.notes.append(
                f"pool {pool.name} applies objects of its own; "
                "give it 'keda: {apply: false}' before you apply these"
            )
        names = dict.fromkeys(groups if _is_in_job_mode(pool) else [DEFAULT_GROUP])
        if not names:
            result.notes.append(f"pool {pool.name} is left out: name its groups with --group")
        for name in names:
            for obj in _of_group(pool, settings, GroupId(pool.name, name), home):
                if namespace := settings.pod_namespace or home.namespace:
                    obj["metadata"]["namespace"] = namespace
                result.objects.append(obj)
    return result


def _is_in_job_mode(pool: PoolSpec) -> bool:
    return pool.template.shape is Shape.RUN_TO_COMPLETION


def _of_group(
    pool: PoolSpec, settings: KedaSettings, group: GroupId, home: ControllerAddresses
) -> Iterator[Json]:
    naming, template = Naming.of(UNMANAGED, group), pool.template
    keda_manifest = KedaManifest(group, settings, template, home.scaler)
    manifest = PodManifest(pool.name, settings, template, naming.labels, home.url)
    maximum = pool.highest_maximum
    if isinstance(pool.settings, Measured):
        maximum = min(maximum, pool.settings.backlog(group.name, None).max_replicas or maximum)
    if _is_in_job_mode(pool):
        yield keda_manifest.scaled_job(naming.name, manifest.labels, manifest.pod, maximum)
        return

    target = settings.workload or own_workload(naming.name, settings.shape_for(template))
    if settings.workload is None:
        yield _workload(target, manifest, naming)
    # The external scaler's value already includes the minimum and the delay.
    limits = ReplicaLimits(0, max(maximum, 1))
    if settings.keda.asks_prometheus:
        minimum = min(pool.settings.min_replicas, maximum)
        limits = ReplicaLimits(minimum, maximum, pool.settings.downscale_delay)
    yield keda_manifest.scaled_object(naming.name, naming.labels, target, limits)


def _workload(target: Workload, manifest: PodManifest, naming: Naming) -> Json:
    """Leaves out `replicas`, or each GitOps sync would undo KEDA's count."""
    assert target.resource
    spec: Json = {"selector": {"matchLabels": {labels.OWNER: naming.key}}, "template": manifest.pod}
    if target.resource == STATEFUL_SETS:
        spec |= {"serviceName": target.name, "podManagementPolicy": "Parallel"}
    return full_object(target.resource, target.name, naming.labels, spec)
