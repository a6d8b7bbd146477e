"""A service's replies, refusals and waits, summed over its proxies."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

from ebbtide.proxy.messages import WAIT_BOUNDS, RefusalCause, RequestStats


class RequestTotals:
    """Owns one pool's counts since the controller started."""

    def __init__(self) -> None:
        # Start the usual series at 0, or `increase` would miss the first error.
        self.replies = Counter(dict.fromkeys((2, 3, 4, 5), 0))
        self.refusals = Counter[str](dict.fromkeys(get_args(RefusalCause), 0))
        self.waits = Counter[int]()
        self.waited = 0.0

    def add(self, stats: RequestStats) -> None:
        self.replies.update(stats.replies)
        self.refusals.update(stats.refusals)
        self.waits.update(stats.waits)
        self.waited += stats.waited


def request_metrics(pools: Mapping[str, RequestTotals]) -> list[Metric]:
    replies = CounterMetricFamily(
        "ebbtide_service_replies", "Replies by the class of their status.", labels=("pool", "class")
    )
    refusals = CounterMetricFamily(
        "ebbtide_service_refusals", "Requests that the proxy refused.", labels=("pool", "cause")
    )
    waits = HistogramMetricFamily(
        "ebbtide_service_wait_seconds", "How long requests waited for a worker.", labels=("pool",)
    )
    bounds = [*map(str, WAIT_BOUNDS), "+Inf"]
    for pool, totals in pools.items():
        for digit, count in totals.replies.items():
            replies.add_metric([pool, f"{digit}xx" if digit else "none"], count)
        for cause, count in totals.refusals.items():
            refusals.add_metric([pool, cause], count)
        counts = accumulate(totals.waits[index] for index in range(len(bounds)))
        waits.add_metric([pool], list(zip(bounds, counts, strict=True)), totals.waited)
    return [replies, refusals, waits]
