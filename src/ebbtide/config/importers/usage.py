"""An HPA's metrics as rules, for the HPAs of users and those that Knative makes."""

from ebbtide.config.importers.building import Value, build_map
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda.rules import Rules
from ebbtide.config.problems import Place
from ebbtide.support.text import quoted

UTILIZATION = "Utilization"
CPU_TARGET = 80.0
"""The target of an HPA that has no metric."""


def add_usage(
    rules: Rules, near: ObjectFields, resource: str, kind: str, amount: Value, container: str = ""
) -> None:
    """KEDA's `cpu` and `memory` triggers are an HPA's metrics, so their mapping serves here."""
    metadata = {"value": amount, "containerName": container or None}
    node = build_map({"type": resource, "metricType": kind, "metadata": metadata}, near.part.at)
    rules.add_triggers([ObjectFields(near.part._replace(node=node), near.checker)])


def add_custom(rules: Rules, kind: str, name: str, at: Place) -> None:
    reason = "no rule reads it from the cluster, so write one for its source, such as prometheus"
    rules.leave_out(name, f"the {kind} metric {quoted(name)}", reason, at)
