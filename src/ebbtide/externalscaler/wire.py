"""The service's methods, with the types of their messages. gRPC's generated stubs have no types."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import grpc
from google.protobuf.message import Message

from ebbtide.externalscaler import externalscaler_pb2 as messages

SERVICE = "externalscaler.ExternalScaler"

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True)
class Method(Generic[Request, Response]):
    name: str
    request: type[Request]
    response: type[Response]

    def unary(
        self, channel: grpc.aio.Channel
    ) -> "grpc.aio.UnaryUnaryMultiCallable[Request, Response]":
        return channel.unary_unary(f"/{SERVICE}/{self.name}", encode, self.response.FromString)

    def stream(
        self, channel: grpc.aio.Channel
    ) -> "grpc.aio.UnaryStreamMultiCallable[Request, Response]":
        return channel.unary_stream(f"/{SERVICE}/{self.name}", encode, self.response.FromString)


IS_ACTIVE = Method("IsActive", messages.ScaledObjectRef, messages.IsActiveResponse)
STREAM_IS_ACTIVE = Method("StreamIsActive", messages.ScaledObjectRef, messages.IsActiveResponse)
GET_METRIC_SPEC = Method("GetMetricSpec", messages.ScaledObjectRef, messages.GetMetricSpecResponse)
GET_METRICS = Method("GetMetrics", messages.GetMetricsRequest, messages.GetMetricsResponse)


def encode(message: Message) -> bytes:
    return message.SerializeToString()
