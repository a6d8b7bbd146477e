"""The `prometheus` rule: an instant query."""

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import Frozen, FrozenDict, SettingError, Text
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import Trigger, Unsupported
from ebbtide.model.units import Period
from ebbtide.signals._common.http import HttpSource
from ebbtide.signals._triggers.http import http_keys, pairs
from ebbtide.support.text import quoted

_PATH = "/api/v1/query"
_EXPLAINED = (400, 422, 500, 503)
"""The statuses that come with Prometheus's own account of the error."""

Oddity = Literal["empty", "nan", "infinite", "negative"]


class PrometheusRule(HttpSource):
    """Reads the result of an instant query."""

    keda_triggers: ClassVar[tuple[str, ...]] = ("prometheus",)
    safe_keys = "query parameters zero_if interval"

    query: Text
    """This PromQL must give a scalar, or exactly one series."""
    parameters: Frozen[Text, Text] = Field(FrozenDict(), repr=False)
    """These parameters are added to the request, such as Thanos's partial_response."""
    zero_if: tuple[Oddity, ...] = ("nan",)
    """A result that is empty, nan, infinite or negative reads 0 if this list names it, and is
    otherwise unavailable. A quantile or an average of no requests is NaN."""
    interval: Period = 5.0
    """The query is run this often."""

    @model_validator(mode="after")
    def _has_a_query(self) -> Self:
        if not self.query.strip():
            raise SettingError("is empty; write a query such as sum(jobs_waiting)", "query")
        if self.url.rstrip("/").endswith(_PATH):
            raise SettingError(f"must be the server's; remove {_PATH}", "url")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        cloud_logins = (
            trigger.pod_identity(),
            trigger.text("awsRegion", order=["metadata", "auth"]),
            trigger.text("credentialsFromEnv", "credentialsFromEnvFile"),
            trigger.has_parameter("GoogleApplicationCredentials"),
        )
        if any(cloud_logins):
            raise Unsupported("it logs in to a cloud's managed Prometheus; query a signing proxy")
        # KEDA takes a negative result for 0 whatever 'ignoreNullValues' says.
        nulls = ["empty", "nan", "infinite"] if trigger.flag("ignoreNullValues", True) else []
        parameters = pairs(trigger, "queryParameters")
        if namespace := trigger.text("namespace"):
            parameters["namespace"] = namespace
        return {
            **http_keys(trigger, "serverAddress"),
            "query": trigger.required("query"),
            "parameters": parameters or None,
            "zero_if": [*nulls, "negative"],
            "target": trigger.target("threshold"),
            "activation": trigger.activation("activationThreshold"),
        }

    def open(self, context: SignalContext) -> Signal:
        return _PrometheusSignal(self)


class _PrometheusSignal:
    def __init__(self, rule: PrometheusRule) -> None:
        self._client = rule.client()
        self._query = {**rule.parameters, "query": rule.query}
        self._zero_if = rule.zero_if

    async def read(self) -> Reading:
        reply = await self._client.get(_PATH, self._query)
        if not (reply.status in _EXPLAINED and reply.content_type == "application/json"):
            reply.checked()
        match await reply.json():
            case {"status": "error", "error": str(error)}:
                return Unavailable(f"the query failed: {_line(error)}")
            case {"isPartial": True}:  # VictoriaMetrics, with a storage node down.
                return Unavailable("the result is partial, so it may be too low")
            case {"status": "success", "data": {"resultType": kind, "result": result}} as answer:
                return _reading(kind, result, answer.get("warnings"), self._zero_if)
        reply.checked()
        return Unavailable("the reply is not that of Prometheus's query API; check 'url'")

    async def close(self) -> None:
        await self._client.close()


def _reading(kind: object, result: Any, warnings: object, zero_if: Collection[Oddity]) -> Reading:
    note = None
    if isinstance(warnings, list) and warnings:
        note = f"the server warns: {_line(str(warnings[0]))}"
    match kind, result:
        case "vector", [] | None if "empty" in zero_if:
            return Value(0, note or "the query found no series, which counts as 0")
        case "vector", [] | None:
            return Unavailable(f"the query found no series; {note or 'is its target down?'}")
        case "vector", [_, _, *_]:
            return Unavailable(f"the query found {len(result)} series, not one; wrap it in sum()")
        case "vector", [{"histogram": _}]:
            return Unavailable("the query gives a histogram; wrap it in histogram_count()")
        case ("scalar", [_, str(text)]) | ("vector", [{"value": [_, str(text)]}]):
            try:
                value = float(text)
            except ValueError:
                return Unavailable(f"the query gives {quoted(text)}, not a number")
            if (oddity := _oddity(value)) is None:
                return Value(value, note)
            if oddity in zero_if:
                return Value(0, note or f"the query gives {quoted(text)}, which counts as 0")
            return Unavailable(
                f"the query gives {quoted(text)}; if that means 0, add {oddity} to 'zero_if'"
            )
        case "matrix", _:
            return Unavailable("the query gives a range; wrap it in a function such as rate()")
    return Unavailable(f"the query gives a {quoted(str(kind))} that holds no number")


def _oddity(value: float) -> Oddity | None:
    if not math.isfinite(value):
        return "nan" if math.isnan(value) else "infinite"
    return "negative" if value < 0 else None


def _line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:500].split())))
