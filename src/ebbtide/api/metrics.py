"""Making and printing Prometheus metrics."""

from collections.abc import Iterable, Sequence

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4


def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"ebbtide_{name}", meaning, labels=labels)


def render(metrics: Sequence[Metric]) -> bytes:
    class Gathered(Collector):
        def collect(self) -> Iterable[Metric]:
            return metrics

    return generate_latest(Gathered())
