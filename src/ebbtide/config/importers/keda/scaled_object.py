"""A ScaledObject, as a pool that scales the same workload."""

from ebbtide.config.importers.batch import Batch, Keys
from ebbtide.config.importers.behavior import Cooldown, parse_seconds, read_pace
from ebbtide.config.importers.building import seconds
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda import http, pausing
from ebbtide.config.importers.keda.authentication import Authentications
from ebbtide.config.importers.keda.rules import Rules, triggers_of
from ebbtide.config.importers.keda.trigger import Owner, parse_flag
from ebbtide.config.importers.objects import Object
from ebbtide.config.importers.workloads import read_range, read_workload
from ebbtide.model.units import parse_count

_POLLING_INTERVAL = 30.0

_FALLBACKS = (
    "static",
    "currentReplicas",
    "currentReplicasIfHigher",
    "currentReplicasIfLower",
    "scalingModifiers",
)


def polling_interval(spec: ObjectFields) -> str:
    return seconds(spec.value("pollingInterval", parse_seconds, 0.0) or _POLLING_INTERVAL)


def read_scaled_object(
    source: Object, batch: Batch, authentications: Authentications
) -> Keys | None:
    """Returns the pool's keys, or None if the ScaledObject is paused."""
    if pausing.leaves_out(source):
        return None
    spec = source.fields().map("spec")
    counts = read_range(spec, "minReplicaCount", "maxReplicaCount")
    if spec.value("idleReplicaCount", parse_count, counts.minimum) < counts.minimum:
        spec.warn("idleReplicaCount", f"is ignored: the pool keeps its minimum of {counts.minimum}")
    minimum, maximum = counts = pausing.activated(source, counts)
    advanced = spec.map("advanced")
    if parse_flag(advanced.text("restoreToOriginalReplicaCount")):
        advanced.warn(
            "restoreToOriginalReplicaCount",
            "is ignored; turn it off first, or deleting the ScaledObject will reset the count",
        )
    autoscaler = advanced.map("horizontalPodAutoscalerConfig")
    autoscaler.ignore({"name": "there is no HPA"})
    spec.ignore({"initialCooldownPeriod": http.NO_INITIAL_COOLDOWN})

    common = {"interval": polling_interval(spec), "fallback": _fallback(spec.map("fallback"))}
    rules = Rules(Owner(source, batch, minimum), authentications, common)
    modifiers, triggers = advanced.map("scalingModifiers"), triggers_of(spec)
    formula = modifiers if modifiers.text("formula") else None
    service = {} if formula else http.take_trigger(source, triggers, batch)
    rules.add_triggers(triggers, formula)
    most_on_demand = maximum if service or len(rules.nodes) > rules.schedules else 0
    cooldown = Cooldown(spec, "cooldownPeriod", minimum, most_on_demand)
    pace = read_pace(autoscaler.map("behavior"), cooldown)
    if rules.schedules and spec.value("cooldownPeriod", parse_seconds, 0.0) and not minimum:
        spec.warn("cooldownPeriod", "does not delay the end of a cron window; move its 'end'")
    rules.warn_if_never_wakes(minimum, maximum, is_service=bool(service))
    counts = pausing.held(source, counts, rules, pace.may_shrink)

    target = spec.map("scaleTargetRef")
    target.get("envSourceContainerName")  # This key only locates the variables.
    workload = read_workload(target)
    spec.report_unread()
    return {
        "workload": workload,
        **service,
        **counts.keys(),
        **pace.keys,
        "rules": [*rules.nodes] or None,
    }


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
