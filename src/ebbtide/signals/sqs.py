"""The `sqs` rule: the messages of Amazon SQS queues, visible and in flight."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import ClassVar, Self
from urllib.parse import urlsplit

from pydantic import model_validator

from ebbtide.model.errors import EbbtideError
from ebbtide.model.flow import Flow
from ebbtide.model.plugins import Extra
from ebbtide.model.reading import Reading, Value
from ebbtide.model.settings import Flag, SettingError, Texts
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.model.units import Period
from ebbtide.signals._common.aws import AwsClient, AwsSource, is_aws
from ebbtide.signals._common.blocking import OneThread
from ebbtide.signals._triggers.aws import aws_keys
from ebbtide.support.text import quoted

_VISIBLE = "ApproximateNumberOfMessages"
_QUEUE = re.compile(r"(?P<server>https?://[\w.:-]+)(?:/[\w.-]+){2,}|[\w.-]{1,80}", re.ASCII)
_REGION = re.compile(r"[./]([a-z]{2,4}(?:-[a-z]+)+-[0-9]+)\.")
# Published examples have placeholders. Such a file can be checked and planned, but not read.
_PLACEHOLDER = re.compile(r"<.*>")


class SqsRule(AwsSource):
    """Reads the number of messages in SQS queues."""

    needs: ClassVar[Extra | None] = Extra("botocore.session", "sqs")
    keda_triggers: ClassVar[tuple[str, ...]] = ("aws-sqs-queue",)
    shows_flow: ClassVar[bool] = True
    safe_keys = "queue in_flight delayed interval"

    queue: Texts
    """The rule reads the queue with this URL or name, or sums a list of queues."""
    in_flight: Flag = True
    """Messages that were received and not yet deleted count too."""
    delayed: Flag = False
    """Messages whose delay has not passed count too."""
    interval: Period = 5.0
    """The queues are read this often. AWS charges for each read."""

    @model_validator(mode="after")
    def _names_queues(self) -> Self:
        if not all(_QUEUE.fullmatch(each) or _PLACEHOLDER.fullmatch(each) for each in self.queue):
            raise SettingError(
                "is not a queue; write its name, or https://sqs.REGION.amazonaws.com/ACCOUNT/NAME",
                "queue",
            )
        if self._servers()[1:]:
            raise SettingError("has URLs of several servers; give each its own rule", "queue")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        queue = trigger.required("queueURL", order=["metadata", "env"])
        if _PLACEHOLDER.fullmatch(queue):
            trigger.warn(
                "queueURL", "is a placeholder; the rule is unavailable until you replace it"
            )
        return {
            "queue": queue,
            **aws_keys(trigger),
            "in_flight": None if trigger.flag("scaleOnInFlight", True) else False,
            "delayed": trigger.flag("scaleOnDelayed") or None,
            "target": trigger.target("queueLength", 5),
            "activation": trigger.activation("activationQueueLength"),
        }

    def check_flow(self) -> None:
        if not self.in_flight:
            raise SettingError(
                "hides the work in progress from 'target_wait'; remove it", "in_flight"
            )

    def open(self, context: SignalContext) -> Signal:
        self.require_variables()
        for text in filter(_PLACEHOLDER.fullmatch, (*self.queue, self.region or "")):
            raise EbbtideError(f"{quoted(text)} is a placeholder; replace it")
        server = next(iter(self._servers()), None)
        if server and is_aws(server):
            named = _REGION.search(server)
            region = self.region or (named[1] if named else None)
            return _SqsSignal(self, AwsClient(self, "sqs", region, self.endpoint))
        return _SqsSignal(self, AwsClient(self, "sqs", self.region, self.endpoint or server))

    def _servers(self) -> list[str]:
        matches = filter(None, map(_QUEUE.fullmatch, self.queue))
        return sorted({match["server"] for match in matches if match["server"]})


class _SqsSignal:
    """Owns the SQS client and its thread, and caches the URL of each queue."""

    def __init__(self, rule: SqsRule, client: AwsClient) -> None:
        self._client = client
        self._thread = OneThread()
        self._urls = {queue: queue if urlsplit(queue).scheme else None for queue in rule.queue}
        self._attributes = [_VISIBLE]
        self._attributes += [f"{_VISIBLE}NotVisible"] * rule.in_flight
        self._attributes += [f"{_VISIBLE}Delayed"] * rule.delayed

    async def read(self) -> Reading:
        counts = await self._thread.run(self._totals)
        flow = Flow(waiting=counts[_VISIBLE], taken=counts[f"{_VISIBLE}NotVisible"])
        return Value(counts.total(), flow=flow)

    async def close(self) -> None:
        await self._thread.finish(self._client.close)

    def _totals(self) -> Counter[str]:
        counts = {}
        for queue, known in self._urls.items():
            try:
                self._urls[queue] = url = known or self._url(queue)
                counts[url] = self._count(url)
            except EbbtideError as error:
                raise EbbtideError(f"queue {quoted(queue.rpartition('/')[2])}: {error}") from None
        return sum(counts.values(), Counter())

    def _url(self, name: str) -> str:
        if not (url := self._client.call("get_queue_url", QueueName=name).get("QueueUrl")):
            raise EbbtideError("the reply does not give its URL")
        return str(url)

    def _count(self, url: str) -> Counter[str]:
        names = self._attributes
        reply = self._client.call("get_queue_attributes", QueueUrl=url, AttributeNames=names)
        counts = {name: str(reply.get("Attributes", {}).get(name)) for name in names}
        for name, count in counts.items():
            if not count.isdecimal():
                raise EbbtideError(f"the reply has no count for {name}")
        return Counter({name: int(count) for name, count in counts.items()})
