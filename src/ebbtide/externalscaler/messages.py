"""The messages of externalscaler.proto. A field's number is its position, so keep the order."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ScaledObjectRef:
    name: str = ""
    namespace: str = ""
    scaler_metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class IsActiveResponse:
    result: bool = False


@dataclass(frozen=True, slots=True)
class MetricSpec:
    metric_name: str = ""
    target_size: int = 0
    target_size_float: float = 0.0

    @property
    def target(self) -> float:
        """As KEDA reads it."""
        return self.target_size_float if self.target_size_float > 0 else self.target_size


@dataclass(frozen=True, slots=True)
class GetMetricSpecResponse:
    metric_specs: tuple[MetricSpec, ...] = ()


@dataclass(frozen=True, slots=True)
class GetMetricsRequest:
    scaled_object_ref: ScaledObjectRef = field(default_factory=ScaledObjectRef)
    metric_name: str = ""


@dataclass(frozen=True, slots=True)
class MetricValue:
    metric_name: str = ""
    metric_value: int = 0
    metric_value_float: float = 0.0

    @property
    def value(self) -> float:
        """As KEDA reads it."""
        return self.metric_value_float if self.metric_value_float > 0 else self.metric_value


@dataclass(frozen=True, slots=True)
class GetMetricsResponse:
    metric_values: tuple[MetricValue, ...] = ()
