"""The `nats` rule: the waiting and unacknowledged messages of a JetStream consumer."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.address import http_parts
from ebbtide.model.credentials import Credential, Referable, Reference
from ebbtide.model.flow import Flow, Totals
from ebbtide.model.plugins import Extra
from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import Flag, SettingError, Text
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.signals._common.blocking import BlockingSource
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals.nats.jetstream import NatsApi, are_servers
from ebbtide.signals.nats.monitor import NatsMonitor

_NAME = re.compile(r"[^\s.*>/\\]{1,255}")
_COUNTS = ("num_pending", "num_ack_pending")


def _url(url: str) -> str:
    if are_servers(url) or ("," not in url and http_parts(url)):
        return url
    raise ValueError(
        "is not a NATS URL; write nats://HOST:4222 or tls://..., with commas between several, "
        "or the monitoring endpoint's http://HOST:8222"
    )


def _name(name: str) -> str:
    # The name becomes a part of a request's subject, where these characters have a meaning.
    if _NAME.fullmatch(name) and name.isprintable():
        return name
    raise ValueError("is not a JetStream name, which has no space, dot, slash, * or >")


_Name = Annotated[Text, AfterValidator(_name)]


class NatsRule(BlockingSource, ServerSource):
    """Reads the messages that a JetStream consumer has yet to deliver or to see acknowledged."""

    needs: ClassVar[Extra | None] = Extra("nats", "nats")
    keda_triggers: ClassVar[tuple[str, ...]] = ("nats-jetstream",)
    shows_flow: ClassVar[bool] = True
    safe_keys = "url stream consumer token credentials domain tls_first account"

    url: Annotated[Text, AfterValidator(_url), Referable] = Field(repr=False)
    """The servers are written as nats://HOST:4222 or tls://HOST:4222, with commas between several.
    An http(s):// URL names the monitoring endpoint instead."""
    stream: _Name
    """This is the name of the stream."""
    consumer: _Name
    """This is the name of the durable consumer that the workers share."""
    token: Credential | None = Field(None, repr=False)
    """The rule logs in with this token, in place of a username and password."""
    credentials: Credential | None = Field(None, repr=False)
    """The rule logs in with this text of a .creds file, or with this NKey seed."""
    domain: _Name | None = None
    """The stream is in this JetStream domain. The default is the server's own."""
    tls_first: Flag = False
    """TLS begins before the server's greeting, as a server with handshake_first requires."""
    account: Text | None = None
    """The monitoring endpoint is asked about this account. By default that is $G."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(map(bool, (self.username or self.password, self.token, self.credentials))) > 1:
            raise ValueError("has several logins; keep one of 'username', 'token', 'credentials'")
        if isinstance(self.url, Reference):
            return self
        if self._is_monitor():
            for key in ("token", "credentials", "domain", "tls_first"):
                if getattr(self, key):
                    raise SettingError("would not be used with the monitoring endpoint", key)
        elif self.account:
            raise SettingError("would not be used, since the login decides it", "account")
        elif self.tls_first and urlsplit(self.url).scheme != "tls":
            raise SettingError("would not be used; start 'url' with tls://", "tls_first")
        self._check_tls("https" if self._is_monitor() else "tls")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        server = trigger.required("natsServerMonitoringEndpoint", order=["auth", "metadata"])
        # KEDA asks by the ID if there is one, and else by the name.
        accounts = [trigger.text(k, order=["auth", "metadata"]) for k in ("accountID", "account")]
        if not any(accounts):
            raise SettingError("has no 'account'; add it")
        return {
            "url": f"{'https' if trigger.flag('useHttps') else 'http'}://{server}",
            "account": accounts[0] or accounts[1],
            "stream": trigger.required("stream"),
            "consumer": trigger.required("consumer"),
            "target": trigger.target("lagThreshold", 10),
            "activation": trigger.activation("activationLagThreshold"),
        }

    def open(self, context: SignalContext) -> Signal:
        self.require_variables()
        if self._is_monitor():
            return _NatsSignal(NatsMonitor(self, self.account or "$G", self.stream, self.consumer))
        prefix = f"$JS.{self.domain}.API" if self.domain else "$JS.API"
        api = NatsApi(
            self,
            f"{prefix}.CONSUMER.INFO.{self.stream}.{self.consumer}",
            token=self.token,
            credentials=self.credentials,
            tls_first=self.tls_first,
        )
        return _NatsSignal(api)

    def _is_monitor(self) -> bool:
        return not are_servers(self.url)


class _NatsSignal:
    """Owns the client, and remembers whether the consumer has been seen to be in a cluster."""

    def __init__(self, client: NatsApi | NatsMonitor) -> None:
        self._client = client
        self._is_clustered = False

    async def read(self) -> Reading:
        info = await self._client.consumer_info()
        counts: list[Any] = [info.get(key) for key in _COUNTS]
        if not all(type(count) is int and count >= 0 for count in counts):
            return Unavailable("the reply does not count the consumer's messages")
        # A cluster's member that is still loading the consumer answers with zeros, and no leader.
        self._is_clustered |= "cluster" in info
        if self._is_clustered and not any(counts) and not info.get("cluster", {}).get("leader"):
            return Unavailable("the consumer has no leader")
        flow = _flow(info, *counts)
        note = "'ack_policy' is none, so work in progress is left out"
        return Value(sum(counts), note if flow.taken is None else None, flow=flow)

    async def close(self) -> None:
        await self._client.close()


def _flow(info: Mapping[str, Any], pending: int, unacknowledged: int) -> Flow:
    config, totals = info.get("config", {}), {}
    # The stream's own sequence would also count the messages that the consumer's filter skips.
    if type(delivered := info.get("delivered", {}).get("consumer_seq")) is int:
        name = f"nats {info.get('stream_name')} {info.get('name')} {info.get('created')}"
        totals[name] = Totals(finished=delivered - unacknowledged)
    if config.get("ack_policy") == "none":
        return Flow(pending, totals=totals, counts_all=bool(totals))
    limit = config.get("max_ack_pending")
    most = limit if type(limit) is int and limit > 0 else None
    return Flow(pending, unacknowledged, totals=totals, counts_all=bool(totals), most_workers=most)
