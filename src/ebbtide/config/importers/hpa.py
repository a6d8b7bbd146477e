"""A HorizontalPodAutoscaler, as a pool that scales the same workload."""

import json
from functools import partial
from typing import Any

from ebbtide.config.importers import keda
from ebbtide.config.importers.batch import Batch, Keys
from ebbtide.config.importers.behavior import read_pace
from ebbtide.config.importers.building import build, build_map
from ebbtide.config.importers.fields import ObjectFields, parse_positive
from ebbtide.config.importers.keda.rules import Rules
from ebbtide.config.importers.keda.trigger import AVERAGE, Owner
from ebbtide.config.importers.knative import serving
from ebbtide.config.importers.objects import ImportedPool, Object, text_at
from ebbtide.config.importers.usage import CPU_TARGET, UTILIZATION, add_custom, add_usage
from ebbtide.config.importers.workloads import read_range, read_workload
from ebbtide.kube.quantity import parse_quantity
from ebbtide.support.text import quoted

_KIND = "HorizontalPodAutoscaler"
_ANNOTATION = "autoscaling.alpha.kubernetes.io/"
_TYPES = ("Resource", "ContainerResource", "Pods", "Object", "External")
_RESOURCES = ("cpu", "memory")
# By a target's type, the key of its amount in version 2, and in the versions before.
_AMOUNTS = {
    UTILIZATION: ("averageUtilization", "targetAverageUtilization"),
    AVERAGE: ("averageValue", "targetAverageValue"),
}


def convert(batch: Batch) -> list[ImportedPool]:
    return batch.pools(batch.take("autoscaling", _KIND), partial(_read, batch=batch))


def _read(source: Object, batch: Batch) -> Keys | None:
    if _belongs_to_another(source, batch):
        return None
    spec = source.fields().map("spec")
    spec.required("maxReplicas")
    counts = read_range(spec, "minReplicas", "maxReplicas", least=1)
    rules = Rules(Owner(source, batch, counts.minimum))
    # Version 1 keeps what it has no field for in annotations.
    is_v1 = text_at(source.node, "apiVersion") == "autoscaling/v1"
    newer = _from_annotations(source) if is_v1 else spec
    metrics = newer.maps("metrics")
    key = "targetCPUUtilizationPercentage"
    if (is_v1 and spec.get(key)) or not metrics:
        share = spec.value(key, parse_positive, CPU_TARGET) if is_v1 else CPU_TARGET
        add_usage(rules, spec, "cpu", UTILIZATION, share)
    for metric in metrics:
        _add_metric(rules, metric)
    pace = read_pace(newer.map("behavior"))
    rules.warn_if_never_wakes(*counts)
    if not pace.may_shrink:
        rules.keep_count("the HPA")
    workload = read_workload(spec.map("scaleTargetRef"))
    spec.report_unread()
    return {"workload": workload, **counts.keys(), **pace.keys, "rules": [*rules.nodes]}


def _belongs_to_another(source: Object, batch: Batch) -> bool:
    """KEDA and Knative make HPAs of their own, which say less than the objects behind them."""
    service = text_at(source.node, "metadata", "labels", f"{serving.GROUP}/service")
    for group, kind, name in (
        (keda.GROUP, "ScaledObject", source.owner("ScaledObject")),
        (serving.GROUP, serving.KIND, source.owner("PodAutoscaler") and service),
    ):
        if name:
            if not batch.find(group, kind, name, source):
                source.warn(f"is left out: it belongs to the {kind} {quoted(name)}; import that")
            return True
    return False


def _from_annotations(source: Object) -> ObjectFields:
    annotations = source.fields().map("metadata").map("annotations")
    found = {}
    for key in ("metrics", "behavior"):
        if data := annotations.value(_ANNOTATION + key, _parse_json, None):
            found[key] = build(data, annotations.at(_ANNOTATION + key))
    return ObjectFields(
        annotations.part._replace(node=build_map(found, source.node.at)), source.checker
    )


def _parse_json(text: str) -> Any:
    """The API server writes the keys of `behavior` with capitals, and reads them either way."""

    def lowered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key[:1].lower() + key[1:]: value for key, value in pairs}

    if text.count("[") + text.count("{") > 200:
        raise ValueError("has more than 200 lists and maps; give the HPA as autoscaling/v2")
    try:
        return json.loads(
            text, object_pairs_hook=lowered, parse_int=str, parse_float=str, parse_constant=str
        )
    except ValueError:
        raise ValueError("must be JSON") from None


def _add_metric(rules: Rules, metric: ObjectFields) -> None:
    metric.required("type")
    if not (kind := metric.choice("type", _TYPES, "")):
        metric.accept_rest()
        return
    body = metric.map(kind[0].lower() + kind[1:])
    name = body.required("name") if kind.endswith("Resource") else ""
    if name not in _RESOURCES:
        body.accept_rest()
        name = name or text_at(body.node, "metric", "name") or body.text("metricName", kind)
        add_custom(rules, kind, name, metric.part.at)
        return
    container = body.required("container") if kind == "ContainerResource" else ""
    target, is_v2 = body.map("target"), bool(body.get("target"))
    target.choice("type", _AMOUNTS, UTILIZATION)
    amounts = target if is_v2 else body
    keys = {each: pair[0 if is_v2 else 1] for each, pair in _AMOUNTS.items()}
    # The HPA goes by the amount that is set, and not by `type`.
    if amount := amounts.value(keys[AVERAGE], _parse_amount, ""):
        add_usage(rules, metric, name, AVERAGE, amount, container)
    elif not amounts.get(keys[AVERAGE]):
        amounts.required(keys[UTILIZATION])
        share = amounts.value(keys[UTILIZATION], parse_positive, CPU_TARGET)
        add_usage(rules, metric, name, UTILIZATION, share, container)


def _parse_amount(text: str) -> str:
    if not parse_quantity(text):
        raise ValueError("must be more than 0")
    return text
