"""The reply to a Prometheus range query."""

from itertools import pairwise
from typing import Any

from ebbtide.simulate.traces.values import Hints, Table, check_rows
from ebbtide.support.tables import Unreadable
from ebbtide.support.text import quoted

_QUERY = "sum(rate(http_requests_total[1m]))"
_FEWEST_TO_SUSPECT = 10

_Samples = list[tuple[float, float]]


def is_reply(document: Any) -> bool:
    match document:
        case [{"metric": dict(), "values": list()}, *_]:  # promtool prints this form.
            return True
    return isinstance(document, dict) and (
        "errorType" in document or "resultType" in _data(document)
    )


def read(reply: Any, hints: Hints) -> Table:
    if isinstance(reply, list):
        reply = {"resultType": "matrix", "result": reply}
    if "errorType" in reply:
        raise Unreadable(f"Prometheus answered with an error: {quoted(str(reply.get('error')))}")
    data = _data(reply)
    if data["resultType"] != "matrix":
        raise Unreadable("it is the reply to an instant query; ask /api/v1/query_range")
    if not data.get("result"):
        raise Unreadable("the query matched no series; check it, and its start and end")
    try:
        return _table(data["result"], hints)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Unreadable(
            f"a series is not a list of times and numbers; query something like {_QUERY}"
        ) from None


def _data(reply: dict[str, Any]) -> dict[str, Any]:
    data = reply.get("data")
    return data if isinstance(data, dict) else reply


def _table(result: list[dict[str, Any]], hints: Hints) -> Table:
    check_rows(sum(len(series["values"]) for series in result))
    cells: dict[str, list[str]] = {"time": [], "value": []}
    counters, suspects = set(), []
    for series in result:
        labels = series.get("metric", {})
        if "le" in labels or "quantile" in labels:
            raise Unreadable(f"its series are buckets or quantiles; query something like {_QUERY}")
        samples = [(float(time), float(value)) for time, value in series["values"]]
        # A function's result has no name, so one with such a name is the counter itself.
        named = labels.get("__name__", "").endswith(("_total", "_count"))
        counters.add(counter := "total" in hints.columns or (named and "rate" not in hints.columns))
        suspects.append(not counter and _only_rises(samples))
        if counter:
            samples = [(time, b - a if b >= a else b) for (_, a), (time, b) in pairwise(samples)]
        cells["time"] += [repr(time) for time, _ in samples]
        cells["value"] += [repr(value) for _, value in samples]
    if len(counters) > 1:
        raise Unreadable(f"only some of its series are counters; query something like {_QUERY}")
    if any(suspects) and not hints.columns.keys() & {"count", "rate"}:
        raise Unreadable(
            "its values only rise, so it is unclear whether they are a counter's or requests a "
            "second; say so with --column total=value or --column rate=value"
        )
    is_counter = counters.pop()
    return Table(
        "a Prometheus counter's increases" if is_counter else "a Prometheus reply",
        {name: column[:200] for name, column in cells.items()},
        lambda wanted: [cells[name] for name in wanted],
        lambda row: f"the sample at {cells['time'][row]}",
        roles={"time": "time", "count" if is_counter else "rate": "value"},
        stamped_at_end=True,
        has_increases=is_counter,
        notes=[f"added up {len(result)} series"] if len(result) > 1 else [],
    )


def _only_rises(samples: _Samples) -> bool:
    """Whether the samples look like a sum of counters, which has no metric name to show it."""
    steps = [b - a for (_, a), (_, b) in pairwise(samples)]
    whole = len(steps) >= _FEWEST_TO_SUSPECT and all(step.is_integer() for step in steps)
    return whole and min(steps) >= 0 and 2 * sum(map(bool, steps)) > len(steps)
