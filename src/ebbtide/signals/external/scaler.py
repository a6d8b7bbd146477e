"""The client of an external scaler."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeVar

import grpc

from ebbtide.externalscaler import wire
from ebbtide.externalscaler.externalscaler_pb2 import (
    GetMetricsRequest,
    MetricSpec,
    MetricValue,
    ScaledObjectRef,
)
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.signals._common.grpc import open_channel
from ebbtide.signals._common.tls import Tls
from ebbtide.support.backoff import retry_delay
from ebbtide.support.text import listing, number, quoted

T = TypeVar("T")

FIRST_RETRY = 1.0
_LAST_RETRY = 30.0


class _BadAnswer(EbbtideError):
    pass


class ScalerOptions(NamedTuple):
    """What the client needs of an `external` rule, whose keys document these fields."""

    address: str
    tls: Tls | None
    object_name: str
    namespace: str
    metadata: Mapping[str, str]
    metric: Sequence[str]
    reads_in_workers: bool
    use_activity: bool
    stream: bool


class ScalerSignal:
    """Owns the gRPC channel for polls, and the task that listens to the scaler's stream."""

    def __init__(self, options: ScalerOptions, changed: Callable[[], None]) -> None:
        self._options = options
        self._changed = changed
        self._channel: grpc.aio.Channel | None = None
        self._listener: asyncio.Task[None] | None = None
        self._pushed = False
        self._stream_problem: str | None = None

    @property
    def _object(self) -> ScaledObjectRef:
        """The ScaledObject, built per call so that text which protobuf refuses fails one read."""
        options = self._options
        return ScaledObjectRef(
            name=options.object_name, namespace=options.namespace, scalerMetadata=options.metadata
        )

    async def read(self) -> Reading:
        if self._options.stream and self._listener is None:
            self._listener = asyncio.create_task(self._listen())
        channel, self._channel = self._channel or await self._connect(), None
        try:
            value = await self._measure(channel)
            self._channel = channel
        except _BadAnswer as error:
            self._channel = channel
            return Unavailable(f"the scaler {error}")
        except grpc.aio.AioRpcError as error:
            return Unavailable(_cause(error))
        finally:
            # Close the channel after a timeout too, since TCP is slow to notice a dead peer.
            if self._channel is None:
                await channel.close()
        problem = self._stream_problem
        return Value(value, problem and f"it is only polled, as its stream is down: {problem}")

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])
        if self._channel:
            await self._channel.close()

    async def _connect(self) -> grpc.aio.Channel:
        return await open_channel(self._options.address, self._options.tls)

    async def _measure(self, channel: grpc.aio.Channel) -> float:
        """Makes the calls in KEDA's order, on which a scaler may depend."""
        options = self._options
        specs = _answer(await wire.GET_METRIC_SPEC.unary(channel)(self._object)).metricSpecs
        if not specs:
            raise _BadAnswer("declares no metric")
        value = await self._demand(channel, specs)
        if not options.use_activity:
            return float(value)
        active = _answer(await wire.IS_ACTIVE.unary(channel)(self._object)).result
        # A push counts once, even if a poll does not confirm it: some scalers only push.
        pushed, self._pushed = self._pushed, False
        if not (active or pushed):
            return 0.0
        return float(max(value, Fraction(1)) if options.reads_in_workers else value)

    async def _demand(self, channel: grpc.aio.Channel, specs: Sequence[MetricSpec]) -> Fraction:
        if chosen := self._options.metric:
            values = [await self._value(channel, name, specs) for name in {*chosen}]
            return sum(values, Fraction()) / self._target(chosen[0], specs)
        largest = Fraction()
        for name in (spec.metricName for spec in specs):
            total = _sum(await self._values(channel, name))
            largest = max(largest, total / self._target(name, specs))
        return largest

    async def _values(self, channel: grpc.aio.Channel, name: str) -> Sequence[MetricValue]:
        request = GetMetricsRequest(scaledObjectRef=self._object, metricName=name)
        if values := _answer(await wire.GET_METRICS.unary(channel)(request)).metricValues:
            return values
        raise _BadAnswer(f"gave no value for {quoted(name)}")

    async def _value(
        self, channel: grpc.aio.Channel, name: str, specs: Sequence[MetricSpec]
    ) -> Fraction:
        """Reads one metric. A scaler may give undeclared values, or leave declared ones unnamed."""
        declared = [spec.metricName for spec in specs]
        values = await self._values(channel, name if name in declared else declared[0])
        named = [each for each in values if each.metricName == name]
        given = {each.metricName for each in values}
        if named or (name in declared and given.isdisjoint(declared)):
            return _sum(named or values)
        known = listing(map(quoted, sorted(given | {*declared} - {name})))
        raise _BadAnswer(f"gave no value named {quoted(name)}; it has {known}")

    def _target(self, name: str, specs: Sequence[MetricSpec]) -> Fraction:
        if not self._options.reads_in_workers:
            return Fraction(1)
        spec = next((spec for spec in specs if spec.metricName == name), MetricSpec())
        target = _preferred(spec.targetSizeFloat, spec.targetSize)
        if not 0 < target < math.inf:
            raise _BadAnswer(f"has no target above 0 for {quoted(name)}; set the rule's 'target'")
        return Fraction(repr(target))

    async def _listen(self) -> None:
        loop = asyncio.get_running_loop()
        failures = 0
        while True:
            began = loop.time()
            try:
                await self._follow()
            except grpc.aio.AioRpcError as error:
                self._stream_problem = _cause(error)
            except Exception as error:
                self._stream_problem = describe(error)
            if self._stream_problem is None or loop.time() - began > _LAST_RETRY:
                failures = 0
            failures += 1
            await asyncio.sleep(retry_delay(failures, FIRST_RETRY, _LAST_RETRY))

    async def _follow(self) -> None:
        async with await self._connect() as channel:
            # An idle stream sends nothing, so assume that it is open until it fails.
            self._stream_problem = None
            async for message in wire.STREAM_IS_ACTIVE.stream(channel)(self._object):
                self._pushed |= _answer(message).result
                self._changed()


def _answer(message: T | None) -> T:
    if message is None:  # gRPC gives None for bytes that do not parse.
        raise _BadAnswer("gave an answer that is not of KEDA's contract")
    return message


def _preferred(as_float: float, as_integer: int) -> float:
    """A message has each number twice. KEDA reads the float only if it is above 0."""
    return as_float if as_float > 0 else as_integer


def _sum(values: Sequence[MetricValue]) -> Fraction:
    """Sums the values exactly, so that 1.1 at a target of 0.1 is 11 workers."""
    amounts = [_preferred(each.metricValueFloat, each.metricValue) for each in values]
    # A float that is negative or NaN is refused too, although KEDA would read it as 0.
    for amount in (*(each.metricValueFloat for each in values), *amounts):
        if not 0 <= amount < math.inf:
            raise _BadAnswer(f"gave {number(amount)}, but a value must be finite and not negative")
    return sum((Fraction(repr(amount)) for amount in amounts), Fraction())


def _cause(error: grpc.aio.AioRpcError) -> str:
    details = " ".join((error.details() or "no reason was given").split())
    return f"{error.code().name}: {details[:300]}"
