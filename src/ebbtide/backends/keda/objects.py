"""ScaledObjects and ScaledJobs, and the workloads that they scale. Pure."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ebbtide.backends.keda.query import query
from ebbtide.backends.keda.settings import KedaSettings
from ebbtide.backends.kubernetes.overlay import overlaid
from ebbtide.backends.kubernetes.settings import Workload
from ebbtide.backends.kubernetes.shapes.created import FAILURES_KEPT
from ebbtide.kube.resources import (
    DEPLOYMENTS,
    SCALED_JOBS,
    SCALED_OBJECTS,
    STATEFUL_SETS,
    ApiResource,
    Json,
)
from ebbtide.model.abilities import Measured
from ebbtide.model.scaler import Scaler
from ebbtide.model.template import Shape, Template
from ebbtide.model.worker import GroupId

UNMANAGED = "gitops"
"""The installation in the names of objects that others apply, so that they are known offline."""
_FINISHED_JOBS_STAY = 600
"""In seconds. A Job that has outlived its ScaledJob may have no other owner to delete it."""
_LONGEST_WINDOW = 3600
_ANY_NUMBER = 1_000_000


class ReplicaLimits(NamedTuple):
    minimum: int
    maximum: int
    downscale_delay: float = 0.0


class KedaManifest(NamedTuple):
    """What a group's objects are made from."""

    group: GroupId
    settings: KedaSettings
    template: Template
    scaler: Scaler | None

    def scaled_object(
        self, name: str, labels: Mapping[str, str], target: Workload, limits: ReplicaLimits
    ) -> Json:
        delay, resource = math.ceil(limits.downscale_delay), target.resource
        behavior = {
            "scaleUp": _in_one_step(0, "Pods", _ANY_NUMBER),
            "scaleDown": _in_one_step(min(delay, _LONGEST_WINDOW), "Percent", 100),
        }
        spec = {
            "scaleTargetRef": {
                "apiVersion": resource.api_version if resource else target.api_version,
                "kind": resource.kind if resource else target.kind,
                "name": target.name,
            },
            "pollingInterval": math.ceil(self.settings.keda.polling_interval),
            "cooldownPeriod": delay,
            "minReplicaCount": limits.minimum,
            "maxReplicaCount": max(limits.maximum, 1),
            "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
            "triggers": [self._trigger("external-push")],
        }
        body = full_object(SCALED_OBJECTS, name, labels, spec)
        if limits.maximum == 0:  # An HPA cannot have a maximum of 0.
            body["metadata"]["annotations"] = {"autoscaling.keda.sh/paused-replicas": "0"}
        return body

    def scaled_job(self, name: str, labels: Mapping[str, str], pod: Json, maximum: int) -> Json:
        worker = {"env": [{"name": "EBBTIDE_MAY_LEAVE", "value": "1"}]}
        spec = {
            "jobTargetRef": {
                "backoffLimit": 0,
                "ttlSecondsAfterFinished": _FINISHED_JOBS_STAY,
                "template": overlaid(pod, {"spec": {"containers": [worker]}}),
            },
            "pollingInterval": math.ceil(self.settings.keda.polling_interval),
            "maxReplicaCount": max(maximum, 1),
            "successfulJobsHistoryLimit": 0,
            "failedJobsHistoryLimit": FAILURES_KEPT,
            # Otherwise any change to this object deletes the Jobs that run.
            "rollout": {"strategy": "gradual"},
            # KEDA starts the metric minus the unfinished Jobs, so the metric includes running work.
            "scalingStrategy": {"strategy": "default"},
            "triggers": [self._trigger("external")],  # A ScaledJob disregards the stream.
        }
        body = full_object(SCALED_JOBS, name, labels, spec)
        if maximum == 0:  # KEDA refuses a maximum of 0.
            body["metadata"]["annotations"] = {"autoscaling.keda.sh/paused": "true"}
        return body

    def _trigger(self, external: str) -> Json:
        keda = self.settings.keda
        trigger: Json = {
            "type": "prometheus" if keda.asks_prometheus else external,
            "metadata": {
                **(self._for_prometheus() if keda.asks_prometheus else self._for_scaler()),
                **keda.metadata,
            },
        }
        if name := keda.authentication or keda.cluster_authentication:
            kind = f"{'' if keda.authentication else 'Cluster'}TriggerAuthentication"
            trigger["authenticationRef"] = {"name": name, "kind": kind}
        return trigger

    def _for_scaler(self) -> Json:
        assert self.scaler
        return {
            "scalerAddress": self.settings.keda.address or str(self.scaler.address),
            "pool": self.group.pool,
            "group": self.group.name,
            **({"enableTLS": "true"} if self.scaler.tls else {}),
        }

    def _for_prometheus(self) -> Json:
        keda, pool = self.settings.keda, self.settings.pool.settings
        assert isinstance(pool, Measured)
        backlog = pool.backlog(self.group.name, self.template.profile)
        return {
            "serverAddress": keda.server,
            "query": query(backlog, keda.labels, keda.stale_after),
            "threshold": str(backlog.per_replica),
            "ignoreNullValues": "false",
        }


def own_workload(name: str, shape: Shape) -> Workload:
    resource = STATEFUL_SETS if shape is Shape.ORDINAL else DEPLOYMENTS
    return Workload(kind=resource.kind, name=name)


def full_object(resource: ApiResource, name: str, labels: Mapping[str, str], spec: Json) -> Json:
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name, "labels": dict(labels)},
        "spec": spec,
    }


def _in_one_step(window: int, unit: str, amount: int) -> Json:
    policy = {"type": unit, "value": amount, "periodSeconds": 1}
    return {"stabilizationWindowSeconds": window, "selectPolicy": "Max", "policies": [policy]}
