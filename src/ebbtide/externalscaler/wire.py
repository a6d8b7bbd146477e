"""The service's methods, and its messages as bytes.

The descriptors are derived from the dataclasses. Generated code would be tied to its generator's
version, and would clash with any other copy of the contract in the same process.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import cache
from typing import Any, Generic, TypeVar, get_args, get_origin

import grpc
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.message import Message

from ebbtide.externalscaler import messages

PACKAGE = "externalscaler"
SERVICE = f"{PACKAGE}.ExternalScaler"

Request = TypeVar("Request")
Response = TypeVar("Response")
T = TypeVar("T")

_SCALARS = {
    str: Field.TYPE_STRING,
    bool: Field.TYPE_BOOL,
    int: Field.TYPE_INT64,
    float: Field.TYPE_DOUBLE,
}


@dataclass(frozen=True)
class Method(Generic[Request, Response]):
    name: str
    request: type[Request]
    response: type[Response]

    def unary(
        self, channel: grpc.aio.Channel
    ) -> "grpc.aio.UnaryUnaryMultiCallable[Request, Response]":
        return channel.unary_unary(f"/{SERVICE}/{self.name}", encode, self.read_response)

    def stream(
        self, channel: grpc.aio.Channel
    ) -> "grpc.aio.UnaryStreamMultiCallable[Request, Response]":
        return channel.unary_stream(f"/{SERVICE}/{self.name}", encode, self.read_response)

    def read_request(self, data: bytes) -> Request:
        return decode(self.request, data)

    def read_response(self, data: bytes) -> Response:
        return decode(self.response, data)


IS_ACTIVE = Method("IsActive", messages.ScaledObjectRef, messages.IsActiveResponse)
STREAM_IS_ACTIVE = Method("StreamIsActive", messages.ScaledObjectRef, messages.IsActiveResponse)
GET_METRIC_SPEC = Method("GetMetricSpec", messages.ScaledObjectRef, messages.GetMetricSpecResponse)
GET_METRICS = Method("GetMetrics", messages.GetMetricsRequest, messages.GetMetricsResponse)


def encode(message: Any) -> bytes:
    return _protobuf(type(message).__name__)(**asdict(message)).SerializeToString()


def decode(kind: type[T], data: bytes) -> T:
    """Raises protobuf's `DecodeError`."""
    message: T = _plain(kind, _protobuf(kind.__name__).FromString(data))
    return message


def _plain(kind: Any, value: Any) -> Any:
    if get_origin(kind) is tuple:
        return tuple(_plain(get_args(kind)[0], item) for item in value)
    if get_origin(kind) is Mapping:
        return dict(value)
    if kind in _SCALARS:
        return value
    return kind(*(_plain(each.type, getattr(value, each.name)) for each in fields(kind)))


@cache
def _protobuf(name: str) -> type[Message]:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"{PACKAGE}.{name}"))


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    file = FileDescriptorProto(name=f"{PACKAGE}.proto", package=PACKAGE, syntax="proto3")
    for name, kind in vars(messages).items():
        if is_dataclass(kind):
            described = file.message_type.add(name=name)
            for each in fields(kind):
                _add_field(described, each.name, each.type)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _add_field(message: DescriptorProto, name: str, kind: Any) -> None:
    origin, arguments = get_origin(kind), get_args(kind)
    label = Field.LABEL_REPEATED if origin else Field.LABEL_OPTIONAL
    added = message.field.add(name=name, number=len(message.field) + 1, label=label)
    if origin is Mapping:
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", arguments[0])
        _add_field(entry, "value", arguments[1])
        added.type, added.type_name = Field.TYPE_MESSAGE, entry.name
    elif (item := arguments[0] if origin else kind) in _SCALARS:
        added.type = _SCALARS[item]
    else:
        added.type, added.type_name = Field.TYPE_MESSAGE, item.__name__
