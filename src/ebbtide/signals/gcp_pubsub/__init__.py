"""The `gcp_pubsub` rule: the backlog of Pub/Sub subscriptions, as Cloud Monitoring reports it."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.address import Address
from ebbtide.model.confinement import WITHHELD
from ebbtide.model.credentials import Credential
from ebbtide.model.errors import EbbtideError
from ebbtide.model.plugins import Extra
from ebbtide.model.settings import SettingError, Text, Texts
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.model.units import Period
from ebbtide.signals._common.blocking import BlockingSource
from ebbtide.signals._common.tls import Tls
from ebbtide.signals._triggers.clouds import PLACEHOLDER, pubsub_keys
from ebbtide.support.text import quoted

LATENESS = 180.0
"""Google samples a backlog every 60 s, and may take another 120 s to show the sample."""

_SUBSCRIPTION = re.compile(
    r"(?:projects/([a-z][a-z0-9.:-]{1,99})/subscriptions/)?([A-Za-z][\w.~+%-]{2,254})", re.ASCII
)
_METRICS = {
    "count": "num_undelivered_messages",
    "bytes": "backlog_bytes",
    "age": "oldest_unacked_message_age",
}


def _subscriptions(names: tuple[str, ...]) -> tuple[str, ...]:
    if all(_SUBSCRIPTION.fullmatch(name) or PLACEHOLDER.search(name) for name in names):
        return names
    raise ValueError("is not a subscription; write NAME or projects/PROJECT-ID/subscriptions/NAME")


def _address(text: str) -> str:
    return str(Address.parse(text))


class GcpPubsubRule(BlockingSource):
    """Reads the unacknowledged messages of Google Cloud Pub/Sub subscriptions."""

    needs: ClassVar[Extra | None] = Extra("ebbtide.signals.gcp_pubsub.monitoring", "gcp-pubsub")
    keda_triggers: ClassVar[tuple[str, ...]] = ("gcp-pubsub",)
    safe_keys = "subscription measure service_account_key max_age endpoint tls interval timeout"

    subscription: Annotated[Texts, AfterValidator(_subscriptions)]
    """This subscription, or this list of them, is read. Write projects/PROJECT/subscriptions/NAME,
    or only the name for one in the login's own project."""
    measure: Literal["count", "bytes", "age"] = "count"
    """The reading is the number of messages, their size, or the oldest one's age in seconds."""
    service_account_key: Credential | None = Field(None, repr=False)
    """The rule logs in with this JSON key. Without it, Google's default credentials apply."""
    max_age: Period = 300.0
    """The reading is unavailable if the newest sample is older than this."""
    endpoint: Annotated[Text, AfterValidator(_address)] = "monitoring.googleapis.com:443"
    """Cloud Monitoring is reached at this HOST:PORT."""
    tls: Tls | None = None
    """These certificates are used in place of the usual authorities."""
    interval: Period = 30.0
    """This much time passes between two reads. Google has a new sample once a minute."""
    timeout: Period = 30.0
    """The reading is unavailable if a read, including the login, takes longer than this."""

    @model_validator(mode="after")
    def _allows_for_lateness(self) -> Self:
        if self.max_age < LATENESS:
            raise SettingError("must be at least 3m, since Google's samples are so late", "max_age")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        return pubsub_keys(trigger)

    def check_confined(self) -> None:
        super().check_confined()
        if not self.service_account_key:
            raise SettingError(
                f"has no 'service_account_key', and the controller's own login {WITHHELD}; add it"
            )

    def open(self, context: SignalContext) -> Signal:
        from ebbtide.signals.gcp_pubsub.monitoring import GoogleLogin, PubsubSignal, Subscription

        self.require_variables()
        subscriptions = []
        for name in self.subscription:
            if not (found := _SUBSCRIPTION.fullmatch(name)):
                raise EbbtideError(f"{quoted(name)} has a placeholder; replace it")
            subscriptions.append(Subscription(found[1], found[2]))
        return PubsubSignal(
            GoogleLogin(self.service_account_key, self.timeout),
            subscriptions,
            _METRICS[self.measure],
            max if self.measure == "age" else sum,
            max_age=self.max_age,
            endpoint=self.endpoint,
            tls=self.tls or Tls(),
        )
