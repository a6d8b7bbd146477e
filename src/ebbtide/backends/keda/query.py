"""A backlog as PromQL. Pure."""

import json
import math
from collections.abc import Mapping

from ebbtide.model.abilities import BacklogMetrics


def query(backlog: BacklogMetrics, labels: Mapping[str, str], stale_after: float) -> str:
    """A query for one number, which gives an empty result if a series is missing or stale.

    The query takes the largest value, since the same count may be both scraped and pushed.
    """
    # JSON's escapes are among PromQL's, except for surrogate pairs.
    matchers = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in [*backlog.labels.items(), *labels.items()]
        if value is not None
    )
    series = [f"{metric}{{{matchers}}}" for metric in backlog.metrics]
    limit = math.ceil(stale_after)
    recent = f"(time() - timestamp({series[0]}) < {limit})"
    # A Pushgateway goes on serving the last push of a controller that has died.
    abandoned = f"ignoring({', '.join(backlog.labels)}) (time() - push_time_seconds >= {limit})"
    return f"max(({' + '.join(series)}) and {recent} unless {abandoned})"
