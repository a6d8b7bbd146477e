"""The `external` rule, against gRPC servers whose messages are encoded by hand."""

import asyncio
import math
import struct

import grpc
import pytest
from pydantic import ValidationError

from ebbtide.control.credentials import CredentialCache
from ebbtide.control.readings import Readings
from ebbtide.kinds.shards.tenant import TenantSettings
from ebbtide.model.clock import Clock
from ebbtide.model.credentials import filled
from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Unavailable, Value
from ebbtide.model.signal import SignalContext
from ebbtide.scaling.decide import propose
from ebbtide.signals.external import ExternalRule
from ebbtide.signals.external import scaler as scaler_module
from ebbtide.support.secrets import Redactor
from tests.support.waiting import eventually


def field(number, data):
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def amounts(pairs):
    """Specs and values have the same fields: a name, an integer and a double."""

    def amount(value):
        return (
            b"\x19" + struct.pack("<d", value) if isinstance(value, float) else bytes([16, value])
        )

    return b"".join(field(1, field(1, name.encode()) + amount(value)) for name, value in pairs)


class Scaler:
    def __init__(self):
        self.specs = {"queue": 5}
        self.values = [("queue", 12)]
        """Or a map from the name that is asked for, or raw bytes."""
        self.active = True
        self.hangs = False
        self.calls = []
        self.streams = []
        self.port = 0

    async def start(self, credentials=None, streams=True):
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(self._handler(name))
            for name in ("GetMetricSpec", "GetMetrics", "IsActive")
        }
        if streams:
            handlers["StreamIsActive"] = grpc.unary_stream_rpc_method_handler(self._stream)
        service = grpc.method_handlers_generic_handler("externalscaler.ExternalScaler", handlers)
        self._server = server = grpc.aio.server(handlers=[service])
        address = f"127.0.0.1:{self.port}"
        if credentials:
            self.port = server.add_secure_port(address, credentials)
        else:
            self.port = server.add_insecure_port(address)
        await server.start()

    async def stop(self):
        await self._server.stop(None)

    async def restart(self, *arguments, **options):
        await self.stop()
        await self.start(*arguments, **options)

    def rule(self, **keys):
        return ExternalRule(type="external", address=f"127.0.0.1:{self.port}", **keys)

    def _handler(self, name):
        async def handle(request, context):
            self.calls.append((name, request))
            if self.hangs:
                await asyncio.Event().wait()
            if name == "IsActive":
                if self.active is None:
                    await context.abort(grpc.StatusCode.NOT_FOUND, "no such\nqueue")
                return bytes([8, self.active])
            if name == "GetMetricSpec":
                return amounts(self.specs.items())
            values = self.values
            if isinstance(values, dict):
                values = next(each for key, each in values.items() if request.endswith(key))
            return values if isinstance(values, bytes) else amounts(values)

        return handle

    async def _stream(self, request, context):
        self.streams.append(pushes := asyncio.Queue())
        try:
            while True:
                yield bytes([8, await pushes.get()])
        finally:
            self.streams.remove(pushes)


@pytest.fixture
async def scaler():
    await (scaler := Scaler()).start()
    yield scaler
    await scaler.stop()


@pytest.fixture
async def subscribe(tmp_path, scaler):
    """Reads a rule as the controller does."""
    context, redact = SignalContext(Clock(), tmp_path, None, lambda: None), Redactor()
    readings = Readings(context, redact, CredentialCache(context.clock, context.shared, redact))
    subscriptions = []

    def add(**keys):
        subscriptions.extend(readings.subscribe_all("pool", [scaler.rule(**keys)], lambda: None, 9))
        return subscriptions[-1]

    yield add
    for subscription in subscriptions:
        await readings.unsubscribe(subscription)
    await eventually(lambda: not scaler.streams)


async def test_the_calls_are_kedas(scaler, opened):
    rule = scaler.rule(object_name="mail", namespace="shop", metadata={"list": "out"})
    assert await opened(rule).read() == Value(2.4)
    assert [name for name, _ in scaler.calls] == ["GetMetricSpec", "GetMetrics", "IsActive"]
    for _, request in scaler.calls:
        assert field(1, b"mail") + field(2, b"shop") in request
        assert field(3, field(1, b"list") + field(2, b"out")) in request
        assert field(1, b"scalerAddress") + field(2, rule.address.encode()) in request
    assert scaler.calls[1][1].endswith(field(2, b"queue"))


BALLISTA = {"specs": {"pending_jobs": 0}, "values": [("pending_jobs", 6), ("running_jobs", 4)]}
TWO = {"specs": {"a": 1, "b": 10}, "values": {b"a": [("", 2)], b"b": [("", 70)]}}


@pytest.mark.parametrize(
    ("answers", "keys", "workers"),
    [
        ({}, {}, 3),
        ({}, {"target": 2}, 6),
        ({"specs": {"queue": 0.1}, "values": [("queue", 1.1)]}, {}, 11),
        ({"values": [("x", 6), ("y", 6)]}, {}, 3),
        (TWO, {}, 7),
        (TWO, {"metric": "a"}, 2),
        ({"active": False}, {}, 0),
        ({"active": False}, {"use_activity": False}, 3),
        ({"values": [("queue", 0)]}, {}, 1),
        (BALLISTA, {"metric": "pending_jobs", "target": 2}, 3),
        (BALLISTA, {"metric": "running_jobs", "target": 2}, 2),
        (BALLISTA, {"metric": ["pending_jobs", "running_jobs"], "target": 2}, 5),
        ({**BALLISTA, "values": [("pending_jobs", 0)]}, {"target": 2}, 0),
    ],
)
async def test_proposals(scaler, opened, answers, keys, workers):
    vars(scaler).update(answers)
    rule = scaler.rule(**keys)
    assert propose(rule, await opened(rule).read()).replicas == workers


@pytest.mark.parametrize(
    ("answers", "keys", "cause"),
    [
        (BALLISTA, {}, "set the rule's 'target'"),
        (BALLISTA, {"metric": "jobs", "target": 1}, "it has 'pending_jobs', 'running_jobs'"),
        ({"specs": {}}, {}, "declares no metric"),
        ({"values": []}, {}, "gave no value"),
        ({"values": [("queue", math.nan)]}, {}, "gave nan"),
        ({"values": [("queue", -1.0)]}, {}, "gave -1"),
        ({"values": [("queue", math.inf)], "active": False}, {}, "gave inf"),
        ({"values": b"\xff"}, {}, "not of KEDA's contract"),
        ({"active": None}, {}, "NOT_FOUND: no such queue"),
    ],
)
async def test_a_bad_answer_is_unavailable(scaler, opened, answers, keys, cause):
    vars(scaler).update(answers)
    assert cause in (await opened(scaler.rule(**keys)).read()).cause


async def test_the_first_read_after_an_outage_succeeds(scaler, opened):
    signal = opened(scaler.rule())
    assert await signal.read() == Value(2.4)
    await scaler.stop()
    for _ in range(3):
        assert isinstance(await signal.read(), Unavailable)
    await scaler.start()
    assert await signal.read() == Value(2.4)


async def test_a_scaler_that_hangs_is_unavailable_until_it_answers(scaler, subscribe):
    scaler.hangs = True
    rule = subscribe(interval="10ms", timeout="300ms")
    await eventually(lambda: rule.reading == Unavailable("no answer within 300ms"))
    scaler.hangs = False
    await eventually(lambda: rule.reading == Value(2.4))


async def test_a_push_is_read_at_once_and_after_a_restart(scaler, subscribe, monkeypatch):
    monkeypatch.setattr(scaler_module, "FIRST_RETRY", 0.01)
    scaler.active = False
    rule = subscribe(stream=True, interval="1h")
    await eventually(lambda: scaler.streams and rule.reading == Value(0))
    (first,) = scaler.streams
    first.put_nowait(True)  # IsActive does not confirm it.
    await eventually(lambda: rule.reading == Value(2.4))
    await scaler.restart()
    await eventually(lambda: scaler.streams and first not in scaler.streams)

    def pushed_and_read():
        scaler.streams[0].put_nowait(False)
        return rule.reading == Value(0)

    await eventually(pushed_and_read)


async def test_a_scaler_without_a_stream_is_still_polled(scaler, subscribe):
    await scaler.restart(streams=False)
    rule = subscribe(stream=True, interval="10ms")
    await eventually(lambda: "UNIMPLEMENTED" in (getattr(rule.reading, "note", "") or ""))
    assert rule.reading.value == 2.4


async def test_rules_with_and_without_a_target_do_not_share_a_reading(subscribe):
    rules = subscribe(), subscribe(target=1)
    await eventually(lambda: [rule.reading for rule in rules] == [Value(2.4), Value(12)])


async def test_tls_checks_both_sides_and_follows_a_renewal(scaler, opened, certificate):
    async def serve():
        (cert, key), (client, _) = certificate("server"), certificate("client")
        pair = [(key.read_bytes(), cert.read_bytes())]
        await scaler.restart(grpc.ssl_server_credentials(pair, client.read_bytes(), True))
        return {"ca_file": cert, "cert_file": client, "key_file": client.with_suffix(".key")}

    files = await serve()
    signal = opened(scaler.rule(tls=files))
    assert await signal.read() == Value(2.4)
    stranger, _ = certificate("stranger")
    for tls in (False, True, {"ca_file": files["ca_file"]}, {**files, "ca_file": stranger}):
        assert isinstance(await opened(scaler.rule(tls=tls)).read(), Unavailable)
    await serve()
    await signal.read()  # on the connection that has the old certificates
    assert await signal.read() == Value(2.4)


async def test_a_missing_or_empty_certificate_is_named(scaler, opened, tmp_path):
    signal = opened(scaler.rule(tls={"ca_file": tmp_path / "ca"}))
    with pytest.raises(EbbtideError, match="cannot read"):
        await signal.read()
    (tmp_path / "ca").touch()
    with pytest.raises(EbbtideError, match="not a PEM file"):
        await signal.read()


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"address": "http://scaler:80"}, "not a gRPC address"),
        ({"address": "9090"}, "not a gRPC address"),
        ({"address": "scaler:70000"}, "not a gRPC address"),
        ({"metric": ["a", "b"]}, "is a sum"),
        ({"tls": "maybe"}, "must be true, false"),
        ({"tls": {"key_file": "k"}}, "needs its certificate"),
    ],
)
def test_bad_settings(keys, error):
    with pytest.raises(ValidationError, match=error):
        ExternalRule(**{"type": "external", "address": "dns:///scaler:9090", **keys})


async def test_a_formula_gets_the_bare_value_also_in_a_tenant_with_a_credential(scaler, opened):
    keys = {"address": f"127.0.0.1:{scaler.port}", "metadata": {"key": {"file": "key"}}}
    formula = {"type": "formula", "expression": "external", "target": 1}
    given = {"max_vreplicas": 9, "rules": [{"type": "external", **keys}, formula]}
    tenant = TenantSettings.model_validate(given)
    stored = tenant.model_dump(mode="json", exclude_unset=True)
    assert TenantSettings.model_validate(stored) == tenant
    rule = filled(tenant.signals[0], lambda place: "text")
    scaler.active = False
    assert await opened(rule).read() == Value(12)
    assert propose(rule, Value(12)).replicas == 0
    assert rule.source() != scaler.rule(metadata={"key": "text"}, use_activity=False).source()
