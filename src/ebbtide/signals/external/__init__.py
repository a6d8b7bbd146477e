"""The `external` rule: any of KEDA's external scalers."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from ebbtide.externalscaler import GRPC
from ebbtide.model.backend import BackendSettings
from ebbtide.model.credentials import Credential
from ebbtide.model.plugins import Extra
from ebbtide.model.settings import Flag, Frozen, FrozenDict, SettingError, Text, Texts
from ebbtide.model.signal import PolledRule, Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.model.units import PositiveNumber
from ebbtide.signals._common.kubernetes import namespace_of
from ebbtide.signals._common.tls import OptionalTls

ADDRESS_KEY = "scalerAddress"

_FROM_ENV = "FromEnv"
_ADDRESS = re.compile(
    r"unix:.+|(?:dns:(?://[^/\s]*/)?)?(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?"
)
_PLAIN_ADDRESS = re.compile(r"(?!unix:|dns:)([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]+)?")


def _address(text: str) -> str:
    match = _ADDRESS.fullmatch(text)
    if not match or text.isdigit() or not 0 < int(match["port"] or 443) <= 65535:
        raise ValueError("is not a gRPC address; write HOST:PORT, or unix:PATH")
    return text


class ExternalRule(PolledRule):
    """Reads a KEDA external scaler."""

    needs: ClassVar[Extra | None] = GRPC
    keda_triggers: ClassVar[tuple[str, ...]] = ("external", "external-push")
    safe_keys = "address metadata object_name metric target use_activity stream tls"

    address: Annotated[Text, AfterValidator(_address)]
    """The scaler listens at this HOST:PORT, or at unix:PATH."""
    metadata: Frozen[Text, Credential] = Field(FrozenDict(), repr=False)
    """These keys and values are sent with each call, as the trigger's metadata."""
    object_name: Text = "ebbtide"
    """This is sent to the scaler as the name of the ScaledObject."""
    namespace: Text | None = None
    """This is sent to the scaler as the namespace of the ScaledObject. Without it, the pool's
    namespace is sent, or else `default`."""
    metric: Texts = ()
    """The rule reads this value, or sums this list of values. By default it reads every metric that
    the scaler declares."""
    target: PositiveNumber | None = None
    """One worker should handle this much of the value. The default is the scaler's own target."""
    use_activity: Flag = True
    """The rule reads 0 while the scaler says that it is not active."""
    stream: Flag = False
    """Ebbtide also keeps a stream open to the scaler, and reads the rule whenever it pushes."""
    tls: OptionalTls = None
    """Set this to true to connect over TLS, or to a map of certificates."""

    @model_validator(mode="after")
    def _sum_has_a_target(self) -> Self:
        if self.metric[1:] and self.target is None:
            raise SettingError("is a sum, which the scaler has no target for; add one", "metric")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        files = {
            "ca_file": trigger.file("caCert"),
            "cert_file": trigger.file("tlsClientCert"),
            "key_file": trigger.file("tlsClientKey"),
        }
        enabled = trigger.flag("enableTLS")
        tls = files if any(files.values()) else enabled
        if trigger.flag("unsafeSsl") and tls:
            trigger.warn("unsafeSsl", "is ignored: the certificate is checked; set 'tls.ca_file'")
        metadata = {
            # The scaler gets the variable's value, under the key as it is written.
            key: trigger.text(key.removesuffix(_FROM_ENV), order=["env"])
            if key.endswith(_FROM_ENV)
            else trigger.text(key) or ""
            for key in trigger.metadata_keys()
            if key != ADDRESS_KEY
        }
        return {
            "address": trigger.required(ADDRESS_KEY),
            "object_name": trigger.object_name,
            "metadata": metadata or None,
            "tls": tls or None,
            "stream": trigger.type == "external-push" or None,
            # Above a minimum, KEDA's HPA follows the value whether or not it is active.
            "use_activity": False if trigger.min_replicas else None,
        }

    def check_confined(self) -> None:
        super().check_confined()
        if not _PLAIN_ADDRESS.fullmatch(self.address):
            raise SettingError("must be HOST:PORT in a Pool resource", "address")

    def on(self, backend: BackendSettings) -> Self:
        return self.model_copy(update={"namespace": self.namespace or namespace_of(backend)})

    def open(self, context: SignalContext) -> Signal:
        from ebbtide.signals.external.scaler import ScalerOptions, ScalerSignal

        self.require_variables()
        options = ScalerOptions(
            address=self.address,
            tls=self.tls,
            object_name=self.object_name,
            namespace=self.namespace or "default",
            metadata={ADDRESS_KEY: self.address, **self.metadata},
            metric=self.metric,
            reads_in_workers=self.reads_in_workers,
            use_activity=self.use_activity,
            stream=self.stream,
        )
        return ScalerSignal(options, context.changed)

    @property
    def reads_in_workers(self) -> bool:
        """Whether the value is divided by the scaler's own target."""
        return self.target is None

    def per_worker(self) -> Fraction | None:
        return Fraction(1) if self.reads_in_workers else super().per_worker()

    def as_input(self) -> "ExternalRule":
        if not self.reads_in_workers:
            return self
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return _Input.model_construct(None, **given)

    def source(self) -> str:
        return f"{super().source()} {self.reads_in_workers}"


class _Input(ExternalRule):
    """Gives a formula the scaler's bare value, as KEDA does."""

    safe_keys = "use_activity"

    use_activity: Flag = False

    @property
    def reads_in_workers(self) -> bool:
        return False
