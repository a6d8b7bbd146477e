"""The annotations by which Knative scales a revision, as a service's keys."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import TypeVar

from ebbtide.config.importers.batch import Batch, Keys
from ebbtide.config.importers.building import seconds
from ebbtide.config.importers.fields import ObjectFields, parse_positive
from ebbtide.config.importers.keda.rules import Rules
from ebbtide.config.importers.keda.trigger import AVERAGE, Owner, parse_flag
from ebbtide.config.importers.objects import Object
from ebbtide.config.importers.usage import CPU_TARGET, UTILIZATION, add_custom, add_usage
from ebbtide.config.importers.workloads import MAX_REPLICAS, ReplicaRange
from ebbtide.config.tree import Map
from ebbtide.model.units import parse_count, parse_duration

T = TypeVar("T")

PREFIX = "autoscaling.knative.dev/"
_KPA, _HPA = "kpa.autoscaling.knative.dev", "hpa.autoscaling.knative.dev"
_WINDOW = 60.0
_HPA_WINDOW = 300.0
_PERCENTAGE = 70.0
_LEAST_TARGET = 0.01

_NO_PANIC = "the pool always follows a burst at once"
_IGNORED = {
    "panic-window-percentage": _NO_PANIC,
    "panic-threshold-percentage": _NO_PANIC,
    "target-burst-capacity": "the proxy is always in the path",
    "metric-aggregation-algorithm": "means are not weighted",
}


class Autoscaling:
    """Owns one revision's annotations, and the cluster's defaults if those are in the files."""

    def __init__(self, source: Object, annotations: ObjectFields, batch: Batch) -> None:
        # Knative also takes each name in camel case, and prefers the one with hyphens.
        entries = {
            re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", key[len(PREFIX) :]): entry
            for key, entry in sorted(annotations.node.entries.items(), reverse=True)
            if key.startswith(PREFIX)
        }
        part = annotations.part._replace(node=Map(annotations.node.at, entries))
        self._own = ObjectFields(part, source.checker)
        defaults = batch.find("", "ConfigMap", "config-autoscaler", None)
        self._defaults = defaults.fields().map("data") if defaults else self._own.empty()
        self._source = source
        self._batch = batch

    def keys(self, limit: int) -> Keys:
        """`limit` is the revision's containerConcurrency, which is 0 for none."""
        own, kind = self._own, self._value("class", str, _KPA, "pod-autoscaler-class")
        if kind not in (_KPA, _HPA):
            own.warn("class", "is not one of Knative's own, so it is read as the default one")
        own.ignore(_IGNORED)
        counts = self._counts(reaches_zero=kind != _HPA)
        for key in ("initial-scale", "activation-scale"):
            if own.value(key, parse_count, 0) > max(counts.minimum, 1):
                own.warn(key, "is ignored: the pool starts as many workers as its load needs")
        keys = self._by_hpa(counts, limit) if kind == _HPA else self._by_requests(counts, limit)
        own.report_unread()
        return {**counts.keys(), **keys}

    def _value(self, key: str, parse: Callable[[str], T], default: T, for_all: str = "") -> T:
        return self._own.value(key, parse, self._defaults.value(for_all or key, parse, default))

    def _counts(self, reaches_zero: bool) -> ReplicaRange:
        reaches_zero &= parse_flag(self._defaults.text("enable-scale-to-zero")) is not False
        minimum = max(self._value("min-scale", parse_count, 0), 0 if reaches_zero else 1)
        if not (maximum := self._value("max-scale", parse_count, 0)):
            maximum = max(minimum, MAX_REPLICAS)
            self._source.warn(f"has no 'max-scale', so its pool's 'max_replicas' is {maximum}")
        elif minimum > maximum:
            message = f"is below the minimum of {minimum}; raise it"
            self._own.checker.report(self._own.part.find(["max-scale"]), message)
        return ReplicaRange(minimum, maximum)

    def _by_requests(self, counts: ReplicaRange, limit: int) -> Keys:
        own, defaults = self._own, self._defaults
        window = self._value("window", parse_duration, _WINDOW, "stable-window")
        delay = window + self._value("scale-down-delay", parse_duration, 0.0)
        retention = self._value("scale-to-zero-pod-retention-period", parse_duration, 0.0)
        if retention and not counts.minimum:
            delay += retention
            message = f"now keeps every worker, so 'downscale_delay' is {seconds(delay)}"
            own.warn("scale-to-zero-pod-retention-period", message)
        pace = {"downscale_delay": seconds(delay)}

        if own.choice("metric", ("concurrency", "rps"), "concurrency") == "rps":
            usual = defaults.value("requests-per-second-target-default", parse_positive, 200.0)
            total = own.value("target", parse_positive, usual)
            target = self._share(total, _PERCENTAGE)
            return {"target_qps_per_replica": target, "qps_window": seconds(window), **pace}
        usual = defaults.value("container-concurrency-target-default", parse_positive, 100.0)
        total = min(own.value("target", parse_positive, limit or usual), limit or math.inf)
        share = defaults.value("container-concurrency-target-percentage", parse_positive, 0.0)
        # In the ConfigMap, a number up to 1 is a fraction.
        percentage = share * 100 if share <= 1 else share
        return {"target_concurrency": self._share(total, percentage or _PERCENTAGE), **pace}

    def _share(self, total: float, usual: float) -> float:
        percentage = self._own.value("target-utilization-percentage", parse_positive, usual)
        # Multiply decimals, since in binary 70% of 3 is a little under 2.1.
        return max(float(Decimal(str(total)) * Decimal(str(percentage)) / 100), _LEAST_TARGET)

    def _by_hpa(self, counts: ReplicaRange, limit: int) -> Keys:
        own, rules = self._own, Rules(Owner(self._source, self._batch, counts.minimum))
        metric, target = own.text("metric", "cpu"), own.value("target", parse_positive, 0.0)
        if not target or metric == "cpu":
            add_usage(rules, own, "cpu", UTILIZATION, math.ceil(target or CPU_TARGET))
        elif metric == "memory":
            add_usage(rules, own, metric, AVERAGE, f"{max(int(target), 1)}Mi")
        else:
            add_custom(rules, "Pods", metric, own.at("metric"))
        if limit:
            own.warn("class", f"is the HPA, but the pool also grows at {limit} requests a worker")
        unread = ("target-utilization-percentage", "scale-down-delay")
        own.ignore(dict.fromkeys(unread, "Knative's HPA does not use it"))
        window = own.value("window", parse_duration, 0.0)
        return {
            "upscale_delay": seconds(window) if window else None,
            "downscale_delay": seconds(window or _HPA_WINDOW),
            "rules": [*rules.nodes],
        }
