"""Where the rules of a Pool resource may connect, and with whose login.

The table of addresses is tested by itself, and nothing is sent to those. The real clients run
against servers on loopback, with 127.0.0.1 forbidden and 127.0.0.2 standing for the outside.
"""

import asyncio
import contextlib
import gc
import socket
from functools import cache
from ipaddress import ip_network
from types import SimpleNamespace

import grpc
import pytest

from ebbtide.config import plugins
from ebbtide.control.credentials import CredentialCache
from ebbtide.control.readings import Readings
from ebbtide.model.clock import Clock
from ebbtide.model.confinement import is_offered
from ebbtide.model.reading import UNREAD, Unavailable, Value
from ebbtide.model.shared import Shared
from ebbtide.model.signal import PoolWorkers, SignalContext
from ebbtide.model.worker import Instance
from ebbtide.support import egress
from ebbtide.support.secrets import Redactor
from tests.signals.sources import AWS_KEYS, leave_the_clouds, server_tls
from tests.signals.test_external import Scaler
from tests.support.clouds import Monitoring, ServiceAccount, ServiceBus
from tests.support.kafka import ONE_BROKER
from tests.support.relay import Relay
from tests.support.servers import Web
from tests.support.waiting import eventually

OUTSIDE = "127.0.0.2"
REFUSED = "a Pool resource may not connect to"


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "127.255.0.9", "0.0.0.0", "0.1.2.3", "::1", "::", "0:0:0:0:0:0:0:1"),
        *("169.254.169.254", "169.254.0.1", "fe80::1", "fe80::1%eth0", "febf::1"),
        *("::ffff:127.0.0.1", "::ffff:a9fe:a9fe", "::127.0.0.1", "::ffff:0:169.254.1.1"),
        *("64:ff9b::169.254.169.254", "64:ff9b:1::7f00:1", "2002:a9fe:a9fe::1"),
        *("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16", "192.0.0.192"),
        *("localhost", "redis.example", "2130706433", "0x7f.1", "127.1", ""),
    ],
)
def test_the_check_refuses(host):
    with pytest.raises(egress.ForbiddenAddress):
        egress.check(host)


@pytest.mark.parametrize(
    "host", ["10.96.0.1", "192.168.1.1", "128.0.0.1", "fd12::1", "::ffff:10.0.0.1", "2001:db8::1"]
)
def test_the_check_admits(host):
    assert egress.check(host) is None


def test_a_name_is_refused_if_any_of_its_addresses_is(monkeypatch):
    answers = ["10.0.0.1", "fd12::1"]
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (each, 0)) for each in answers]
    )
    assert egress.resolve("broker") == answers
    answers.append("::ffff:169.254.169.254")
    with pytest.raises(egress.ForbiddenAddress, match="link-local"):
        egress.resolve("broker")


@pytest.mark.parametrize("event", ["socket.connect", "socket.sendto"])
@pytest.mark.parametrize(
    ("family", "address"), [("AF_INET", ("169.254.169.254", 80)), ("AF_UNIX", "/nowhere")]
)
def test_the_hook_refuses_only_within_a_restricted_block(event, family, address):
    no_socket = SimpleNamespace(family=getattr(socket, family))
    egress.audit(event, (no_socket, address))
    with egress.restricted(), pytest.raises(egress.ForbiddenAddress):
        egress.audit(event, (no_socket, address))


@pytest.fixture
async def readings(tmp_path, monkeypatch):
    """The file's readers."""
    leave_the_clouds(monkeypatch, tmp_path)
    inside = dict.fromkeys(map(ip_network, ("127.0.0.1", "::1")), "the controller's own")
    monkeypatch.setattr(egress, "_FORBIDDEN", inside)
    context = SignalContext(Clock(), tmp_path, None, lambda: None)
    return Readings(context, Redactor(), CredentialCache(Clock(), Shared(), Redactor()))


def rule(**keys):
    return plugins.RULES.load(keys["type"]).model_validate({"name": "r", "timeout": 30, **keys})


@pytest.fixture
def read(readings):
    async def read(**keys):
        return await readings.confined_to("vision").read_once(rule(**keys))

    return read


@pytest.fixture
def trap():
    """The port of a server on the controller's loopback, to which nothing may connect."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()[0].close()


@pytest.fixture
def outside():
    """Gives an outside address to a server on loopback."""
    with contextlib.ExitStack() as stack:

        def address(port):
            return f"{OUTSIDE}:{stack.enter_context(Relay(('127.0.0.1', port), host=OUTSIDE)).port}"

        yield address


@cache
def google_key():
    return ServiceAccount().key()


def aimed_at(at):
    return {
        "http": {"url": f"http://{at}"},
        "ballista": {"url": f"http://{at}"},
        "prometheus": {"url": f"http://{at}", "query": "up"},
        "redis": {"url": f"redis://{at}", "key": "a"},
        "redis cluster": {"url": f"redis://{at}", "key": "a", "cluster": True},
        "rq": {"url": f"redis://{at}"},
        "celery": {"url": f"redis://{at}"},
        "celery amqp": {"url": f"amqp://{at}"},
        "rabbitmq": {"url": f"http://{at}", "queue": "a"},
        "rabbitmq amqp": {"url": f"amqp://{at}", "queue": "a"},
        "nats": {"url": f"nats://{at}", "stream": "a", "consumer": "a"},
        "nats monitor": {"url": f"http://{at}", "stream": "a", "consumer": "a"},
        "sql": {"url": f"postgresql://{at}/a", "query": "SELECT 1"},
        "sql mysql": {"url": f"mysql://{at}/a", "query": "SELECT 1"},
        "azure_service_bus": {
            "connection_string": f"Endpoint=sb://{at};SharedAccessSignature=a",
            "queue": "a",
        },
        "gcp_pubsub": {"endpoint": at, "subscription": "mail", "service_account_key": google_key()},
        "sqs": {"endpoint": f"http://{at}", "queue": "a", **AWS_KEYS},
        "object_storage": {"endpoint": f"http://{at}", "url": "s3://a", **AWS_KEYS},
        "external": {"address": at},
        "kafka": {"servers": at, "group": "a", "topic": "a", "timeout": 1},
    }


def test_every_rule_type_that_connects_is_tried_here():
    offered = {name: each for name, each in plugins.RULES.working() if is_offered(each)}
    connecting = {name for name, each in offered.items() if getattr(each, "connects", False)}
    # `worker_metric` names no server, and has a test of its own.
    assert connecting - {"formula", "worker_metric"} == {name.split()[0] for name in aimed_at("")}


@pytest.mark.slow
@pytest.mark.parametrize("client", aimed_at(""))
async def test_no_client_reaches_the_controllers_loopback_by_a_name(read, trap, client):
    reading = await read(type=client.split()[0], **aimed_at(f"localhost:{trap}")[client])
    assert REFUSED in reading.cause


@pytest.mark.slow
async def test_a_probe_is_restricted_too(readings, trap):
    probe = readings.confined_to("vision").credentials.probe(
        rule(type="rq", url=f"redis://127.0.0.1:{trap}")
    )
    worker = SimpleNamespace(name="w", uid="w", running=True, stopping=False)
    with pytest.raises(Exception, match=REFUSED):
        await probe.poll([worker], None)
    await probe.close()


@pytest.mark.slow
async def test_a_workers_address_is_checked_too(readings, trap):
    scraping = rule(type="worker_metric", metric="jobs", busy="jobs", target=1, port=trap)
    workers = [Instance("w", "w", 0, "1", host="127.0.0.1")]
    confined = readings.confined_to("vision")
    [subscription] = confined.subscribe_all(
        "p", [scraping], lambda: None, 1, lambda: PoolWorkers(None, workers, None, 1)
    )
    await eventually(lambda: subscription.reading is not UNREAD)
    await confined.unsubscribe(subscription)
    assert REFUSED in subscription.reading.cause
    assert REFUSED in (await confined.credentials.probe(scraping).poll(workers, None))["w"].cause


@pytest.mark.slow
async def test_neither_a_redirect_nor_the_controllers_proxy_leads_inside(
    read, outside, trap, monkeypatch
):
    with Web() as web, Web() as proxy:
        url = f"http://{outside(web.port)}"
        proxy.say("99")
        monkeypatch.setattr(
            "ebbtide.signals._common.http.proxy_for", lambda _: f"http://{outside(proxy.port)}"
        )
        web.say("7")
        assert await read(type="http", url=url) == Value(7)
        web.say("", 302, Location=f"http://127.0.0.1:{trap}/")
        assert REFUSED in (await read(type="http", url=url)).cause


@pytest.mark.slow
async def test_a_master_that_a_sentinel_advertises_is_checked(read, trap):
    async def sentinel(reader, writer):
        master = {"name": "m", "ip": "127.0.0.1", "port": trap, "flags": "master"}
        words = [
            str(word) for pair in {**master, "num-other-sentinels": 1}.items() for word in pair
        ]
        masters = f"*1\r\n*{len(words)}\r\n" + "".join(f"${len(w)}\r\n{w}\r\n" for w in words)
        with contextlib.closing(writer):
            while data := await reader.read(4096):
                is_asked = b"MASTERS" in data
                writer.write(masters.encode() if is_asked else b"+OK\r\n" * data.count(b"*"))

    async with await asyncio.start_server(sentinel, OUTSIDE) as server:
        url = f"redis://{OUTSIDE}:{server.sockets[0].getsockname()[1]}"
        reading = await read(type="redis", url=url, key="a", sentinel={"master": "m"})
    assert f"{REFUSED} 127.0.0.1" in reading.cause


@ONE_BROKER
async def test_a_broker_that_kafka_advertises_is_checked(kafka, read, outside, monkeypatch):
    kafka.begin([3])()
    port = kafka.broker.port  # The broker names itself by 127.0.0.1.
    keys = {"type": "kafka", **kafka.keys, "offset_reset": "earliest", "servers": outside(port)}
    assert f":{port}: {REFUSED} it" in (await read(**keys, timeout=15)).cause
    monkeypatch.setattr(egress, "_FORBIDDEN", {})
    assert (await read(**keys)).value == 3


@pytest.mark.slow
async def test_certificates_come_as_text_and_leave_no_file(
    read, certificate, monkeypatch, tmp_path
):
    monkeypatch.setattr(egress, "_FORBIDDEN", {})  # The certificates are for 127.0.0.1.
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    server, (cert, key) = certificate("server"), certificate("client")
    tls = {"ca": server[0].read_text(), "cert": cert.read_text(), "key": key.read_text()}
    with Web(tls=server_tls(*server, client_authority=cert)) as web:
        web.say("7")
        assert await read(type="http", url=web.url, tls=tls) == Value(7)
        assert "not trusted" in (await read(type="http", url=web.url)).cause

    credentials = grpc.ssl_server_credentials([(server[1].read_bytes(), server[0].read_bytes())])
    await (scaler := Scaler()).start(credentials)
    keys = {"type": "external", "target": 1, "tls": {"ca": tls["ca"]}}
    assert await read(**keys, address=f"127.0.0.1:{scaler.port}") == Value(12)
    # The name is what the certificate must have, though the connection goes to a checked address.
    assert isinstance(await read(**keys, address=f"localhost:{scaler.port}"), Unavailable)
    await scaler.stop()
    gc.collect()
    assert list(temporary.iterdir()) == []


@pytest.mark.slow
async def test_an_outside_scaler_is_read_and_told_the_namespace(read, outside):
    await (scaler := Scaler()).start()
    try:
        assert await read(type="external", address=outside(scaler.port), target=1) == Value(12)
        assert "vision" in str(scaler.calls)
    finally:
        await scaler.stop()


@pytest.mark.slow
async def test_the_clouds_are_read_without_the_controllers_proxy(
    read, certificate, trap, monkeypatch
):
    monkeypatch.setattr(egress, "_FORBIDDEN", {})  # The certificate is for 127.0.0.1.
    monkeypatch.setattr("ebbtide.kube.proxy._LOOPBACK", ())
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{trap}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    server, account = certificate("server"), ServiceAccount()
    tls = {"ca": server[0].read_text()}
    with ServiceBus(server) as azure, Monitoring(server, account) as google:
        azure.counts["mail"] = 3
        keys = {"connection_string": azure.connection(), "queue": "mail"}
        assert await read(type="azure_service_bus", **keys, tls=tls) == Value(3)
        google.record("mail", (60, 4))
        keys = {**google.keys, "service_account_key": account.key(), "tls": tls}
        assert await read(type="gcp_pubsub", subscription="mail", **keys) == Value(4)


@pytest.mark.slow
async def test_postgres_gets_no_login_of_the_controllers(
    read, readings, postgres, outside, monkeypatch, tmp_path
):
    at, keys = outside(postgres.port), {"type": "sql", "query": "SELECT 5"}
    url = f"postgresql://ebbtide@{at}/postgres"
    assert await read(**keys, url=url, password=postgres.PASSWORD) == Value(5)

    (passwords := tmp_path / "pgpass").write_text(f"*:*:*:*:{postgres.PASSWORD}\n")
    passwords.chmod(0o600)
    for name, value in (("PGPASSFILE", str(passwords)), ("PGPASSWORD", postgres.PASSWORD)):
        monkeypatch.setenv(name, value)
        assert await readings.read_once(rule(**keys, url=url)) == Value(5)
        assert "no password supplied" in (await read(**keys, url=url)).cause

    for option in (f"passfile={passwords}", "service=a", "sslkey=a", "hostaddr=127.0.0.1"):
        assert "is not available" in (await read(**keys, url=f"{url}?{option}")).cause
    for local in ("dbname=postgres", f"host={tmp_path}", f"host={OUTSIDE},{tmp_path}"):
        assert "socket file" in (await read(**keys, url=local)).cause


@pytest.mark.slow
async def test_a_resource_shares_no_reader_with_the_file(readings, redis_server):
    same = [rule(type="redis", url=redis_server.url, key="a")]
    both = readings, readings.confined_to("vision")
    (own,), (theirs,) = (each.subscribe_all("p", same, lambda: None, 1) for each in both)
    await eventually(lambda: UNREAD not in (own.reading, theirs.reading))
    assert own.reading.value == 0
    assert REFUSED in theirs.reading.cause
    for each, subscription in zip(both, (own, theirs), strict=True):
        await each.unsubscribe(subscription)


@pytest.mark.parametrize("url", ["unix:///nowhere", f"rediss://{OUTSIDE}:1?ssl_keyfile=/nowhere"])
async def test_a_url_from_a_secret_is_confined_as_if_it_were_written(readings, read, url):
    async def text(place, suspect):
        assert place.namespace == "vision"
        return url

    readings.confined_to("vision").credentials.text = text
    reading = await read(type="redis", url={"secret": "a", "key": "url"}, key="a")
    assert "is not available to a Pool resource" in reading.cause


async def test_a_rule_that_did_not_come_from_the_resource_is_confined_too(read, tmp_path):
    """A tenant's rules come through the API."""
    reading = await read(type="command", run=f"touch {tmp_path}/ran; echo 1")
    assert reading == Unavailable("'type' is command, which is not available to a Pool resource")
    assert not (tmp_path / "ran").exists()


async def test_a_team_cannot_test_guesses_at_secrets_by_what_is_hidden(readings):
    vision, speech = (readings.confined_to(each).redact for each in ("vision", "speech"))
    readings.redact.add(["the-files"])
    vision.add(["visions"])
    assert readings.redact("the-files visions") == "*** ***"
    assert vision("the-files visions") == "the-files ***"
    assert speech("the-files visions") == "the-files visions"
