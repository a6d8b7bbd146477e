"""A ScaledObject, as a pool that scales the same workload."""

from ebbtide.config.importers.building import Value, literal, seconds
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda import pausing
from ebbtide.config.importers.keda.authentication import Authentications
from ebbtide.config.importers.keda.behavior import parse_seconds, read_pace
from ebbtide.config.importers.keda.references import References
from ebbtide.config.importers.keda.rules import KEEPS_COUNT, Rules
from ebbtide.config.importers.keda.trigger import Owner, parse_flag
from ebbtide.config.importers.objects import Object
from ebbtide.config.tree import Scalar
from ebbtide.model.units import parse_count

MAX_REPLICAS = 100
_POLLING_INTERVAL = 30.0

_FALLBACKS = (
    "static",
    "currentReplicas",
    "currentReplicasIfHigher",
    "currentReplicasIfLower",
    "scalingModifiers",
)


def read_scaled_object(
    source: Object, authentications: Authentications, references: References
) -> dict[str, Value] | None:
    """Returns the pool's keys, or None if the ScaledObject is paused."""
    annotations = pausing.annotations_of(source)
    pinned: int | None = annotations.value(pausing.PAUSED_REPLICAS, parse_count, None)
    if pinned is None and pausing.leaves_out(
        source, annotations, pausing.PAUSED, pausing.PAUSED_SCALE_OUT
    ):
        return None
    spec = source.fields().map("spec")
    minimum, maximum = _bounds(spec, annotations)
    advanced = spec.map("advanced")
    if parse_flag(advanced.text("restoreToOriginalReplicaCount")):
        advanced.warn(
            "restoreToOriginalReplicaCount",
            "is ignored; turn it off first, or deleting the ScaledObject will reset the count",
        )
    autoscaler = advanced.map("horizontalPodAutoscalerConfig")
    autoscaler.ignore({"name": "there is no HPA"})
    spec.ignore({"initialCooldownPeriod": "the count that is found is kept for 'downscale_delay'"})

    common = {
        "interval": seconds(spec.value("pollingInterval", parse_seconds, 0.0) or _POLLING_INTERVAL),
        "fallback": _fallback(spec.map("fallback")),
    }
    rules = Rules(Owner(source, references, minimum), authentications, common, KEEPS_COUNT)
    modifiers = advanced.map("scalingModifiers")
    rules.add_triggers(spec, modifiers if modifiers.text("formula") else None)
    most_on_demand = maximum if len(rules.nodes) > rules.schedules else 0
    pace = read_pace(spec, autoscaler.map("behavior"), minimum, most_on_demand)
    if rules.schedules and spec.value("cooldownPeriod", parse_seconds, 0.0) and not minimum:
        spec.warn("cooldownPeriod", "does not delay the end of a cron window; move its 'end'")
    if paused := pausing.is_on(annotations, pausing.PAUSED_SCALE_IN):
        message = "becomes a rule that is always unavailable, to keep the count"
        annotations.warn(pausing.PAUSED_SCALE_IN, message)
    if paused or not pace.may_shrink:
        why = "scaling in was off in KEDA; remove this rule to allow it"
        rules.add_stand_in("no-scale-in", why, source.node.at)
    if pinned is not None:
        message = f"becomes both bounds; to resume, set them to {minimum} and {maximum}"
        annotations.warn(pausing.PAUSED_REPLICAS, message)
        minimum = maximum = pinned

    workload = _workload(spec.map("scaleTargetRef"))
    spec.report_unread()
    return {
        "workload": workload,
        "min_replicas": minimum,
        "max_replicas": maximum,
        **pace.keys,
        "rules": [*rules.nodes],
    }


def _workload(target: ObjectFields) -> dict[str, Value]:
    def placed(key: str, text: str) -> Scalar:
        return Scalar(target.part.find([key]).at, literal(text), unquoted=True)

    target.get("envSourceContainerName")  # This key only locates the variables.
    version = target.text("apiVersion", "apps/v1")
    return {
        "kind": placed("kind", target.text("kind", "Deployment")),
        "name": placed("name", target.required("name")),
        "api_version": None if version == "apps/v1" else placed("apiVersion", version),
    }


def _bounds(spec: ObjectFields, annotations: ObjectFields) -> tuple[int, int]:
    minimum = spec.value("minReplicaCount", parse_count, 0)
    maximum = spec.value("maxReplicaCount", parse_count, MAX_REPLICAS)
    if minimum > maximum:
        message = f"is above the maximum of {maximum}; lower it, or raise 'maxReplicaCount'"
        spec.checker.report(spec.part.find(["minReplicaCount"]), message)
    if spec.value("idleReplicaCount", parse_count, minimum) < minimum:
        spec.warn("idleReplicaCount", f"is ignored: the pool keeps its minimum of {minimum}")
    if pausing.is_on(annotations, pausing.FORCE_ACTIVATION) and not minimum and maximum:
        annotations.warn(pausing.FORCE_ACTIVATION, "becomes 'min_replicas: 1'")
        minimum = 1
    return minimum, maximum


def _fallback(fallback: ObjectFields) -> int | None:
    if not fallback:
        return None
    fallback.required("replicas")
    replicas = fallback.value("replicas", parse_count, 0)
    behavior = fallback.choice("behavior", _FALLBACKS, "static")
    if fallback.value("failureThreshold", parse_count, 0) and behavior == "static":
        fallback.warn("failureThreshold", "is ignored: the fallback applies from the first failure")
    if behavior not in ("static", "currentReplicas"):
        fallback.warn("behavior", "is ignored: while a reading is unavailable, the count is kept")
    return replicas if behavior == "static" else None
