"""The `azure_service_bus` rule: the active messages of queues, or of a topic's subscriptions."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.confinement import WITHHELD
from ebbtide.model.credentials import Credential
from ebbtide.model.plugins import Extra
from ebbtide.model.settings import SettingError, Text, Texts
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.model.units import Period
from ebbtide.signals._common.blocking import BlockingSource
from ebbtide.signals._common.patterns import Pattern, check_patterns
from ebbtide.signals._common.tls import Tls
from ebbtide.signals._triggers.clouds import service_bus_keys

_ENTITY = re.compile(r"(?!.*\.\.)[A-Za-z0-9][\w./~-]{0,259}", re.ASCII)
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)+(?::[0-9]{1,5})?", re.ASCII)


def _entity(name: str) -> str:
    if _ENTITY.fullmatch(name):
        return name
    raise ValueError("is not a name in Service Bus; use letters, digits and . - _ /")


def _entities(names: tuple[str, ...]) -> tuple[str, ...]:
    # Service Bus disregards case, so two spellings of a name would count its messages twice.
    return tuple(dict.fromkeys(_entity(name).lower() for name in names))


def _host(host: str) -> str:
    if _HOST.fullmatch(host):
        return host
    raise ValueError("is not a namespace's host name; write NAME.servicebus.windows.net")


class AzureServiceBusRule(BlockingSource):
    """Reads the number of active messages in Azure Service Bus."""

    needs: ClassVar[Extra | None] = Extra(
        "ebbtide.signals.azure_service_bus.administration", "azure-service-bus"
    )
    keda_triggers: ClassVar[tuple[str, ...]] = ("azure-servicebus",)
    safe_keys = "connection_string queue topic subscription pattern tls interval timeout"

    connection_string: Credential | None = Field(None, repr=False)
    """This connection string names the namespace and logs in. Its policy needs the right Manage."""
    host: Annotated[Text, AfterValidator(_host)] | None = None
    """This namespace, NAME.servicebus.windows.net, is reached with the controller's identity."""
    client_id: Text | None = None
    """This chooses one of the controller's workload or managed identities."""
    tenant_id: Text | None = None
    """The workload identity belongs to this tenant, if not to the controller's own."""
    queue: Annotated[Texts, AfterValidator(_entities)] = ()
    """The messages of this queue, or of this list of queues, are counted."""
    topic: Annotated[Text, AfterValidator(_entity)] | None = None
    """The subscriptions belong to this topic."""
    subscription: Annotated[Texts, AfterValidator(_entities)] = ()
    """The messages of this subscription, or of this list of them, are counted."""
    pattern: Pattern | None = None
    """The rule counts every queue whose whole name matches this regular expression. With `topic`,
    it matches the topic's subscriptions instead."""
    tls: Tls | None = None
    """These certificates are used in place of the usual authorities."""
    interval: Period = 10.0
    """This much time passes between two reads. Frequent counting slows Service Bus down."""
    timeout: Period = 30.0
    """The reading is unavailable if a read, including the login, takes longer than this."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if bool(self.connection_string) == bool(self.host):
            raise ValueError("must have either 'connection_string' or 'host'")
        for key, other in (("client_id", "host"), ("tenant_id", "host"), ("subscription", "topic")):
            if getattr(self, key) and not getattr(self, other):
                raise SettingError(f"needs {other!r}", key)
        if self.queue and self.topic:
            raise SettingError("cannot go with 'queue'; give each its own rule", "topic")
        if not (self.queue or self.subscription or self.pattern):
            names = "subscription" if self.topic else "queue"
            raise ValueError(f"has nothing to read; add {names!r} or 'pattern'")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        return service_bus_keys(trigger)

    def check_confined(self) -> None:
        super().check_confined()
        if not self.connection_string:
            raise SettingError(
                f"has no 'connection_string', and the controller's own login {WITHHELD}; add it"
            )
        if self.pattern:
            check_patterns([self.pattern], "pattern")

    def open(self, context: SignalContext) -> Signal:
        from ebbtide.signals.azure_service_bus.administration import Login, ServiceBusSignal

        self.require_variables()
        login = Login(self.connection_string, self.host, self.client_id, self.tenant_id)
        return ServiceBusSignal(
            login,
            self.topic,
            self.queue or self.subscription,
            self.pattern,
            tls=self.tls or Tls(),
            timeout=self.timeout,
        )
