"""The `http` rule: a number in a JSON or Prometheus-format reply."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import model_validator

from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Reading, Value
from ebbtide.model.settings import SettingError, Texts
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import Trigger, Unsupported, is_variable
from ebbtide.signals._common.http import SMALL_REPLY, HttpSource
from ebbtide.signals._triggers.http import http_keys
from ebbtide.signals.replies import JsonPath, MetricSelector, Selectors, amount, check_simple
from ebbtide.support.text import quoted

_GJSON_SEARCH = re.compile(r'(?:^|\.)#\(\s*([\w-]+)\s*==?\s*(?:"([^"\]\\]*)"|([\w.-]+))\s*\)(?!#)')
_GJSON_PLAIN = re.compile(r"(?:\\.|\[[\w-]+=[^\]]*\]|[^\\*?|@#!()\[\]{}])*(?:(?<![^.])#)?")


class HttpRule(HttpSource):
    """Reads a number from the reply to a GET."""

    keda_triggers: ClassVar[tuple[str, ...]] = ("metrics-api",)
    safe_keys = "field metric"

    field: Texts = ()
    """The rule reads this path in a JSON reply, such as `queues.mail.depth`, or sums a list of
    paths."""
    metric: Selectors = ()
    """The rule sums the Prometheus series that match this selector, such as `jobs{queue="mail"}`,
    or a list of selectors."""

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        if self.field and self.metric:
            raise SettingError("cannot go with 'field'; keep one of them", "metric")
        for text in self.field:
            try:
                JsonPath(text)
            except ValueError as error:
                raise SettingError(str(error), "field") from None
        return self

    def check_confined(self) -> None:
        super().check_confined()
        check_simple(self.metric, "metric")

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        if trigger.flag("aggregateFromKubeServiceEndpoints"):
            raise Unsupported("'aggregateFromKubeServiceEndpoints' asks each pod of a Service")
        form, location = trigger.text("format") or "json", trigger.required("valueLocation")
        if form not in ("json", "prometheus"):
            raise Unsupported(f"its 'format' is {quoted(form)}, not json or prometheus")
        if is_variable(location):
            raise Unsupported("its 'valueLocation' seems to hold a secret")
        path = _GJSON_SEARCH.sub(
            lambda found: f"[{found[1]}={found[2] or found[3] or ''}]", location
        )
        if form == "json" and not _GJSON_PLAIN.fullmatch(path):
            raise Unsupported(
                "its 'valueLocation' uses more of GJSON than keys, # and #(KEY==VALUE)"
            )
        if form == "prometheus" or path != location:
            trigger.warn("valueLocation", "now sums all that matches; KEDA took only the first")
        return {
            **http_keys(trigger, "url"),
            **({"field": path} if form == "json" else {"metric": location}),
            "target": trigger.target("targetValue"),
            "activation": trigger.activation("activationTargetValue"),
        }

    def open(self, context: SignalContext) -> Signal:
        return _HttpSignal(self)


class _HttpSignal:
    def __init__(self, rule: HttpRule) -> None:
        self._client = rule.client()
        self._paths = [JsonPath(text) for text in rule.field]
        self._selectors = [MetricSelector(text) for text in rule.metric]

    async def read(self) -> Reading:
        reply = (await self._client.get()).checked()
        if not reply.body.strip():
            raise EbbtideError("the reply is empty")
        content = await reply.json() if self._paths else reply.body.decode("utf-8-sig", "replace")
        if self._selectors or len(reply.body) > SMALL_REPLY:
            return Value(await asyncio.to_thread(self._total, content))
        return Value(self._total(content))

    async def close(self) -> None:
        await self._client.close()

    def _total(self, content: Any) -> float:
        if places := self._paths or self._selectors:
            return sum(place.total(content) for place in places)
        return amount(content.strip(), "with no 'field' or 'metric', the whole reply is read; it")
