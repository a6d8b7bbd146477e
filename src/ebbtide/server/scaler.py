"""KEDA's external scaler: one metric, with a target of 1, whose value is the count."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError

from ebbtide.control.controller import Controller
from ebbtide.control.group import Group
from ebbtide.externalscaler import wire
from ebbtide.externalscaler.externalscaler_pb2 import (
    GetMetricSpecResponse,
    GetMetricsRequest,
    GetMetricsResponse,
    IsActiveResponse,
    MetricSpec,
    MetricValue,
    ScaledObjectRef,
)
from ebbtide.listening import limits
from ebbtide.model.address import Address
from ebbtide.model.errors import BadInput, EbbtideError, NotFound, NotReady, describe
from ebbtide.model.team import NO_TEAM
from ebbtide.model.template import Shape
from ebbtide.server import listen
from ebbtide.support.text import quoted, suggest

_Context = grpc.aio.ServicerContext[Any, Any]

_METRIC = "replicas"
_RECHECK_INTERVAL = 30.0
"""A stream is woken by each pass of the loop, but not by its pool's removal, so it also polls."""
MAX_MESSAGE = 256 * 1024
MAX_STREAMS = 30_000
_MAX_CALLS = MAX_STREAMS + 2000
HANDSHAKE_TIMEOUT = 5.0
IDLE_TIMEOUT = 60.0
_OPTIONS = (
    # With port reuse, a second controller would share the port, and answer half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE),
    # A connection without calls must not keep one of the few that are allowed.
    ("grpc.server_handshake_timeout_ms", int(HANDSHAKE_TIMEOUT * 1000)),
    ("grpc.max_connection_idle_ms", int(IDLE_TIMEOUT * 1000)),
    # Ends the streams of a KEDA that has vanished.
    ("grpc.keepalive_time_ms", 60_000),
)
_CODES = (
    (NotFound, grpc.StatusCode.NOT_FOUND),
    (BadInput, grpc.StatusCode.INVALID_ARGUMENT),
    (EbbtideError, grpc.StatusCode.UNAVAILABLE),
)


class ScalerTls(NamedTuple):
    certificate: Path
    key: Path | None = None
    client_ca: Path | None = None
    """If set, only clients whose certificates this authority signed are served."""

    def credentials(self) -> grpc.ServerCredentials:
        # Check the files first. gRPC would say only that it cannot bind.
        checked = listen.tls_context(self.certificate, self.key)
        if self.client_ca:
            try:
                checked.load_verify_locations(self.client_ca)
            except OSError as error:
                raise BadInput(
                    f"cannot use {self.client_ca} ({describe(error)}); give PEM certificates"
                ) from None
        pair = (self.key or self.certificate).read_bytes(), self.certificate.read_bytes()
        clients = self.client_ca.read_bytes() if self.client_ca else None
        return grpc.ssl_server_credentials([pair], clients, require_client_auth=bool(clients))


class ScalerServer:
    """Owns the gRPC server for KEDA, and its open streams."""

    def __init__(self, controller: Controller, started: asyncio.Event) -> None:
        self._controller = controller
        self._started = started
        self._streams: set[asyncio.Event] = set()
        self._closing = False
        handlers = {
            **self._unary(wire.IS_ACTIVE, self._is_active),
            **self._unary(wire.GET_METRIC_SPEC, self._metric_spec),
            **self._unary(wire.GET_METRICS, self._metrics),
            wire.STREAM_IS_ACTIVE.name: grpc.unary_stream_rpc_method_handler(
                self._stream_is_active, None, wire.encode
            ),
        }
        service = grpc.method_handlers_generic_handler(wire.SERVICE, handlers)
        limits.allow_more_descriptors()
        places = int(limits.descriptors() * limits.SHARE_OF_KEDA)
        self._server = grpc.aio.server(
            handlers=[service],
            options=(*_OPTIONS, ("grpc.max_allowed_incoming_connections", places)),
            maximum_concurrent_rpcs=_MAX_CALLS,
        )

    async def start(self, address: Address, tls: ScalerTls | None) -> Address:
        """Returns the address as this machine would reach it."""
        # Try the address with a plain socket first, for an error that names the cause.
        trial, reachable = listen.bind([address])
        trial.close()
        try:
            if tls:
                port = self._server.add_secure_port(str(address), tls.credentials())
            else:
                port = self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise EbbtideError(f"cannot serve KEDA on {address}") from None
        await self._server.start()
        return Address(reachable.host, port)

    async def close(self) -> None:
        # KEDA reconnects in 2 s after a stream's clean end, but ever more slowly after errors.
        self._closing = True
        for changed in self._streams:
            changed.set()
        await self._server.stop(grace=1)

    def _is_active(self, ref: ScaledObjectRef) -> IsActiveResponse:
        return IsActiveResponse(result=self._count(ref) > 0)

    def _metric_spec(self, ref: ScaledObjectRef) -> GetMetricSpecResponse:
        # The spec needs no count, so KEDA can create its HPA before there is one.
        self._groups(ref)
        spec = MetricSpec(metricName=_METRIC, targetSize=1, targetSizeFloat=1)
        return GetMetricSpecResponse(metricSpecs=[spec])

    def _metrics(self, request: GetMetricsRequest) -> GetMetricsResponse:
        count = self._count(request.scaledObjectRef)
        value = MetricValue(metricName=_METRIC, metricValue=count, metricValueFloat=count)
        return GetMetricsResponse(metricValues=[value])

    async def _stream_is_active(
        self, request: bytes, call: _Context
    ) -> AsyncIterator[IsActiveResponse]:
        changed, said = asyncio.Event(), None
        self._streams.add(changed)
        try:
            async with self._answering(call):
                ref = ScaledObjectRef.FromString(request)
                if len(self._streams) > MAX_STREAMS:
                    raise NotReady(f"{MAX_STREAMS} streams are open, which is the most allowed")
                with self._controller.context.changes.watching(_pool_name(ref), changed):
                    while not self._closing:
                        changed.clear()
                        # Send nothing while the count is unknown: a guess could remove workers.
                        with contextlib.suppress(NotReady):
                            if (answer := self._is_active(ref)) != said:
                                yield (said := answer)
                        await self._wait(changed)
        finally:
            self._streams.remove(changed)

    async def _wait(self, changed: asyncio.Event) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK_INTERVAL if self._started.is_set() else 0.1):
                await changed.wait()

    def _groups(self, ref: ScaledObjectRef) -> list[Group]:
        pool = _pool_name(ref)
        if not self._started.is_set():
            raise NotReady("the controller is starting")
        return _groups_named(self._controller, pool, ref.scalerMetadata.get("group") or None)

    def _count(self, ref: ScaledObjectRef) -> int:
        return sum(group.published_count() for group in self._groups(ref))

    def _unary(
        self, method: wire.Method[wire.Request, wire.Response], answer: Callable[[Any], object]
    ) -> dict[str, "grpc.RpcMethodHandler[Any, Any]"]:
        async def handle(request: bytes, call: _Context) -> object:
            async with self._answering(call):
                return answer(method.request.FromString(request))

        return {method.name: grpc.unary_unary_rpc_method_handler(handle, None, wire.encode)}

    @contextlib.asynccontextmanager
    async def _answering(self, call: _Context) -> AsyncIterator[None]:
        try:
            yield
        except DecodeError:
            await call.abort(grpc.StatusCode.INVALID_ARGUMENT, "invalid external scaler message")
        except EbbtideError as error:
            code = next(code for kind, code in _CODES if isinstance(error, kind))
            await call.abort(code, self._controller.context.redact(describe(error)))


def _groups_named(controller: Controller, pool_name: str, name: str | None) -> list[Group]:
    """The pool's group with this name, or all of its groups if the name is None."""
    # KEDA sends no token, so an error must not suggest the names of a team's pools.
    pool = controller.pools.get(pool_name) or controller.pool(pool_name, NO_TEAM)
    if name is None:
        return pool.working_groups()
    if name in pool.groups:
        return [pool.groups[name]]
    if pool.spec.template.shape is Shape.RUN_TO_COMPLETION:
        return []  # Such a group exists only while it has work.
    raise NotFound(f"pool {pool_name} has no group {quoted(name)}; {suggest(name, pool.groups)}")


def _pool_name(ref: ScaledObjectRef) -> str:
    if not (name := ref.scalerMetadata.get("pool")):
        raise BadInput("the trigger's metadata has no 'pool'; add the name of one")
    return name
