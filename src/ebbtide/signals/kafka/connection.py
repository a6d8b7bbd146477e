"""The connection settings of the `kafka` rule."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ebbtide.model.credentials import Credential
from ebbtide.model.plugins import Extra
from ebbtide.model.settings import Flag, SettingError, Settings, Text, Texts
from ebbtide.model.signal import PolledRule
from ebbtide.signals._common.http import HttpUrl
from ebbtide.signals._common.tls import ClientTls, flag_or_map
from ebbtide.support import egress

Client = TypeVar("Client")

Partition = tuple[str, int]

_SERVER = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?", re.ASCII)
# An imported file may get the mechanism from the Secret that KEDA read.
_KEDA_MECHANISMS = {
    "plaintext": "plain",
    "scram_sha256": "scram-sha-256",
    "scram_sha512": "scram-sha-512",
}
_TOKEN_LIFETIME = 3600
"""The lifetime that the client assumes for a fixed token. Only the broker knows the real one."""


def split(texts: Iterable[str]) -> tuple[str, ...]:
    """Splits each text at commas, since a variable may hold a list in Kafka's own form."""
    return tuple(dict.fromkeys(part.strip() for text in texts for part in text.split(",")))


def _servers(texts: tuple[str, ...]) -> tuple[str, ...]:
    if not all(map(_SERVER.fullmatch, servers := split(texts))):
        raise ValueError("must be HOST:PORT, or a list of them")
    return servers


def _mechanism(value: object) -> object:
    return _KEDA_MECHANISMS.get(value, value.lower()) if isinstance(value, str) else value


class Sasl(Settings):
    safe_keys = "mechanism username password token"

    mechanism: Annotated[
        Literal["plain", "scram-sha-256", "scram-sha-512", "oauthbearer"],
        BeforeValidator(_mechanism, json_schema_input_type=str),
    ]
    """The mechanism is plain, scram-sha-256, scram-sha-512 or oauthbearer."""
    username: Credential | None = None
    """This is the user's name or, with 'token_url', the OAuth client's id."""
    password: Credential | None = Field(None, repr=False)
    """This is the user's password or, with 'token_url', the OAuth client's secret."""
    token: Credential | None = Field(None, repr=False)
    """With oauthbearer, this token is sent as it is."""
    token_url: HttpUrl | None = None
    """With oauthbearer, tokens are fetched from this URL by the client credentials grant."""
    scope: Text | None = None
    """These scopes are asked for at 'token_url'. Put spaces or commas between them."""
    extensions: Text | None = None
    """These SASL extensions are sent with the fetched tokens. Write KEY=VALUE,KEY=VALUE."""

    @model_validator(mode="after")
    def _fits_the_mechanism(self) -> Self:
        needed, optional = ["username", "password"], []
        if self.mechanism == "oauthbearer":
            if not (self.token or self.token_url):
                raise ValueError("has no source of tokens; add 'token' or 'token_url'")
            needed = ["token"] if self.token else [*needed, "token_url"]
            optional = [] if self.token else ["scope", "extensions"]
        for key, value in self:
            if key in needed and not value:
                raise ValueError(f"has no {key!r}; add it")
            if value and key not in ("mechanism", *needed, *optional):
                raise SettingError("would not be used; remove it", key)
        return self

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"sasl.mechanism": self.mechanism.upper()}
        if token := self.token:
            return options | {"oauth_cb": lambda _: (token, time.time() + _TOKEN_LIFETIME)}
        if not self.token_url:
            return options | {"sasl.username": self.username, "sasl.password": self.password}
        return options | {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": self.token_url,
            "sasl.oauthbearer.client.id": self.username,
            "sasl.oauthbearer.client.secret": self.password,
            "sasl.oauthbearer.scope": self.scope and self.scope.replace(",", " "),
            "sasl.oauthbearer.extensions": self.extensions,
        }


class KafkaSource(PolledRule):
    needs: ClassVar[Extra | None] = Extra("confluent_kafka.admin", "kafka")
    safe_keys = "servers tls sasl"

    servers: Annotated[Texts, AfterValidator(_servers)]
    """The rule first connects to these brokers. Write HOST:PORT, or a list of them."""
    tls: Annotated[
        ClientTls | None,
        BeforeValidator(flag_or_map, json_schema_input_type=ClientTls | Flag | None),
    ] = None
    """Write true to use TLS, or a map of the certificates to use."""
    sasl: Sasl | None = None
    """The rule logs in with this SASL mechanism and these credentials."""

    def client(self, make: Callable[[dict[str, Any]], Client], more: Mapping[str, Any]) -> Client:
        """Makes one of librdkafka's clients. This may block."""
        options = {**self._options(), **more}
        if egress.is_restricted():
            from ebbtide.signals.kafka.rdkafka import checking_client

            return checking_client(make, options)
        return make(options)

    def _options(self) -> dict[str, Any]:
        protocol = ("sasl_" if self.sasl else "") + ("ssl" if self.tls else "plaintext")
        options: dict[str, Any] = {
            "bootstrap.servers": ",".join(self.servers),
            "security.protocol": protocol,
            "client.id": "ebbtide",
            "allow.auto.create.topics": False,  # Asking about a misspelt topic would create it.
            "enable.metrics.push": False,
            "log_level": 0,  # librdkafka would write to standard error at each failed read.
            **(self.sasl.options() if self.sasl else {}),
        }
        if tls := self.tls:
            options |= {
                "ssl.ca.location": tls.ca_file and str(tls.ca_file),
                "ssl.certificate.location": tls.cert_file and str(tls.cert_file),
                "ssl.key.location": tls.cert_file and str(tls.key_file or tls.cert_file),
                "ssl.key.password": tls.key_password,
                "enable.ssl.certificate.verification": tls.verify,
                "ssl.endpoint.identification.algorithm": "https" if tls.verify else "none",
            }
        return {key: value for key, value in options.items() if value is not None}
