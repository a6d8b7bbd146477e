"""The `nats` rule, against nats-server."""

import asyncio
import base64
import binascii
import contextlib
import json
import os
import signal

import nats
import nkeys
import pytest

from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Value
from ebbtide.signals.nats import NatsRule
from ebbtide.signals.nats.monitor import NatsMonitor
from tests.signals.scaling import scaled
from tests.signals.sources import error_in, imported, reading_of, server_tls, signal_of
from tests.support.brokers import Certificates, Relay, failure
from tests.support.nats import NatsServer, fill, take
from tests.support.servers import Web, free_port
from tests.support.waiting import TIMEOUT, eventually

RULE = {"type": "nats", "stream": "orders", "consumer": "billing", "timeout": TIMEOUT}
PASSWORD = "not/for:logs"


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path, jetstream={"domain": "hub"}) as server:
        yield server


@pytest.fixture
def read(tmp_path):
    return lambda url, **keys: reading_of(tmp_path, {**RULE, "url": url, **keys})


async def patiently(call, expected=None):
    """Repeats a call while a cluster elects its leaders."""
    async with asyncio.timeout(2 * TIMEOUT):
        while True:
            with contextlib.suppress(EbbtideError, nats.errors.Error, TimeoutError):
                result = await asyncio.wait_for(call(), 2)
                if expected in (None, result):
                    return result
            await asyncio.sleep(0.1)


@pytest.mark.parametrize("address", ["url", "monitor"])
async def test_it_scales_a_pool_and_keeps_it_through_an_outage(server, tmp_path, address):
    async with server.jetstream() as jetstream:
        await fill(jetstream, 0)
    server.stop_signal = signal.SIGINT  # The server writes its consumers' state as it exits.
    rule = {**RULE, "url": getattr(server, address), "target": 1, "interval": "50ms"}
    async with scaled(tmp_path, rule) as pool:
        await pool.reaches(0)
        async with server.jetstream() as jetstream:
            await jetstream.publish("orders", b"first")
            await take(jetstream, 1)
            # A second message must start a second worker, though the first was delivered.
            await jetstream.publish("orders", b"second")
        await pool.reaches(2)
        server.stop()
        await pool.keeps(2, "Connection refused")
        server.start()
        async with server.jetstream() as jetstream:
            await (await take(jetstream, 1))[0].ack_sync(TIMEOUT)
            await pool.reaches(1)
            await jetstream.purge_stream("orders")
            await pool.reaches(0)


async def test_only_the_consumers_own_messages_count(server, read):
    async with server.jetstream() as jetstream:
        await jetstream.add_stream(name="orders", subjects=["orders.*"])
        await jetstream.add_consumer("orders", durable_name="billing", filter_subject="orders.paid")
        for subject in ("orders.paid", "orders.new", "orders.paid"):
            await jetstream.publish(subject, b"work")
        await fill(jetstream, 1, "lossy", ack_policy="none")
    for url in (server.url, server.monitor, f"nats://127.0.0.1:{free_port()}, {server.url}"):
        assert await read(url) == Value(2)
        assert "work in progress is left out" in (await read(url, stream="lossy")).note
    assert await read(server.url, domain="hub") == Value(2)


async def test_what_is_missing_is_never_zero(server, read):
    async with server.jetstream() as jetstream:
        await fill(jetstream, 1)
    for url, keys, cause in [
        (server.url, {"stream": "order"}, "stream not found"),
        (server.url, {"consumer": "bill"}, "consumer not found"),
        (server.url, {"domain": "edge"}, "JetStream does not answer"),
        (server.monitor, {"consumer": "bill"}, "found no consumer 'bill' of the stream 'orders'"),
        (server.monitor, {"account": "shop"}, "in the account 'shop'"),
        (server.url.replace("nats:", "http:"), {}, "does not answer in HTTP"),
        (server.url.replace("nats:", "tls:"), {}, "secure connection"),
    ]:
        assert cause in (await read(url, **keys)).cause
    with Web() as web:
        web.say({"status": "ok"})
        assert "not from NATS" in (await read(web.url)).cause


async def test_a_server_that_hangs_is_left_and_found_again(server, tmp_path):
    async with server.jetstream() as jetstream:
        await fill(jetstream, 3)
    tasks = asyncio.all_tasks()
    source = signal_of(tmp_path, {**RULE, "url": server.url})
    assert await source.read() == Value(3)
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    for _ in ("the request", "the greeting"):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(source.read(), 0.1)
    server.process.send_signal(signal.SIGCONT)
    assert await source.read() == Value(3)
    await source.close()
    await eventually(lambda: asyncio.all_tasks() <= tasks)


async def test_the_zeros_of_a_member_that_is_loading_are_not_believed(tmp_path):
    """The moment is too short to catch on a real cluster, so a subscriber plays the API."""
    zeros = {"num_pending": 0, "num_ack_pending": 0}
    replies = iter([{**zeros, "cluster": {"leader": "a"}}, zeros, {"num_pending": "1"}])

    async def answer(message):
        await message.respond(json.dumps(next(replies)).encode())

    with NatsServer(tmp_path) as server:
        async with await nats.connect(server.url, connect_timeout=TIMEOUT) as client:
            await client.subscribe("$JS.played.API.>", cb=answer)
            await client.flush(TIMEOUT)
            source = signal_of(tmp_path, {**RULE, "url": server.url, "domain": "played"})
            assert await source.read() == Value(0)
            assert "no leader" in await failure(source)
            assert "does not count" in await failure(source)
            await source.close()


async def test_in_a_cluster_the_leader_is_asked_wherever_it_moves(tmp_path):
    hosts, port, monitor_port = [f"127.0.0.{n}" for n in (1, 2, 3)], free_port(), free_port()
    routes = [f"nats://{host}:{port}" for host in hosts]
    async with contextlib.AsyncExitStack() as stack:
        servers = {}
        for host in hosts:
            cluster = {"name": "c", "listen": f"{host}:{port}", "routes": routes}
            member = NatsServer(tmp_path, host, monitor_port, cluster=cluster)
            servers[host.replace(".", "-")] = stack.enter_context(member)
        async with member.jetstream() as jetstream:
            await patiently(lambda: jetstream.add_stream(name="orders", num_replicas=3))
            await patiently(lambda: jetstream.add_consumer("orders", durable_name="billing"))
            for number in "123":
                headers = {"Nats-Msg-Id": number}  # A repeated try then adds nothing.
                await patiently(lambda h=headers: jetstream.publish("orders", b"", headers=h))
            async with asyncio.timeout(TIMEOUT):
                info = None
                while not (info and info.num_pending == 3):
                    info = await patiently(lambda: jetstream.consumer_info("orders", "billing"))
        leader = servers.pop(info.cluster.leader)
        sources = []  # A follower's own endpoint would say 0 for ever.
        for follower in servers.values():
            for url in (follower.monitor, f"{leader.url},{follower.url}"):
                sources.append(signal_of(tmp_path, {**RULE, "url": url}))
                stack.push_async_callback(sources[-1].close)
        for source in sources:
            await patiently(source.read, Value(3))
        leader.stop_signal = signal.SIGINT
        leader.stop()
        for source in sources:
            await patiently(source.read, Value(3))


def test_the_leader_is_looked_for_under_the_names_that_kubernetes_gives():
    source = NatsRule.model_validate({**RULE, "url": "http://nats-headless.shop.svc:8222"})
    peers = NatsMonitor(source, "$G", "orders", "billing")._peers
    routes = {"cluster": {"urls": ["nats-1.nats-headless:6222"]}}
    assert "http://nats-1.nats-headless.shop.svc:8222" in list(peers(routes))
    assert list(peers({**routes, "connect_urls": ["[fd00::1]:4222"]})) == ["http://[fd00::1]:8222"]


def key_pair(prefix):
    """A new seed, with its public key."""
    data = bytes([nkeys.PREFIX_BYTE_SEED | prefix >> 5, (prefix & 31) << 3]) + os.urandom(32)
    data += binascii.crc_hqx(data, 0).to_bytes(2, "little")
    seed = base64.b32encode(data).rstrip(b"=")
    return seed.decode(), nkeys.from_seed(seed).public_key.decode()


def jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    body = {"iss": issuer[1], "sub": subject[1], "name": "n", "nats": {"version": 2, **claims}}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, body
    text = ".".join(encoded(json.dumps(part).encode()) for part in parts)
    return f"{text}.{encoded(nkeys.from_seed(issuer[0].encode()).sign(text.encode()))}"


async def test_logins_and_the_least_permissions(tmp_path, read):
    seed, public = key_pair(nkeys.PREFIX_BYTE_USER)
    least = {"publish": "$JS.API.CONSUMER.INFO.orders.billing", "subscribe": "_INBOX.>"}
    users = [
        {"user": "owner", "password": PASSWORD},
        {"user": "ebbtide", "password": PASSWORD, "permissions": least},
        {"nkey": public},
    ]
    with NatsServer(tmp_path, accounts={"shop": {"jetstream": True, "users": users}}) as server:
        async with server.jetstream(user="owner", password=PASSWORD) as jetstream:
            await fill(jetstream, 2)
        login = {"username": "ebbtide", "password": PASSWORD}
        assert await read(server.url, **login) == Value(2)
        assert await read(server.url.replace("//", "//ebbtide:not%2Ffor%3Alogs@")) == Value(2)
        assert await read(server.url, credentials=seed) == Value(2)
        assert await read(server.monitor, account="shop") == Value(2)
        assert "permissions violation" in (await read(server.url, **login, consumer="b")).cause
        refused = (await read(server.url.replace("//", "//ebbtide:wrong-one@"))).cause
        assert "Authorization Violation" in refused and "wrong-one" not in refused
    with pytest.raises(EbbtideError, match="for a file, write"):
        await read(server.url, credentials="ebbtide.creds")


async def test_a_creds_file_logs_in(tmp_path, read):
    operator, user = key_pair(nkeys.PREFIX_BYTE_OPERATOR), key_pair(nkeys.PREFIX_BYTE_USER)
    account, system = (key_pair(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | dict.fromkeys(("conn", "disk_storage", "streams", "consumer"), -1)
    (tmp_path / "operator.jwt").write_text(jwt(operator, operator, type="operator"))
    settings = {
        "operator": tmp_path / "operator.jwt",
        "system_account": system[1],
        "resolver": "MEMORY",
        "resolver_preload": {
            account[1]: jwt(operator, account, type="account", limits=limits),
            system[1]: jwt(operator, system, type="account"),
        },
    }
    text = (
        f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, type='user', **unlimited)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user[0]}\n------END USER NKEY SEED------\n"
    )
    (tmp_path / "user.creds").write_text(text)
    with NatsServer(tmp_path, **settings) as server:
        async with server.jetstream(user_credentials=tmp_path / "user.creds") as jetstream:
            await fill(jetstream, 2)
        assert await read(server.url, credentials=text.replace("\n", "\r\n")) == Value(2)
        damaged = text.replace("JWT", "")
        assert "Authorization Violation" in (await read(server.url, credentials=damaged)).cause


async def test_tls_checks_both_sides_and_a_token_logs_in(tmp_path, read):
    certificates = Certificates(tmp_path)
    cert, key = certificates.server
    with NatsServer(tmp_path, authorization={"token": "not-for-logs"}) as server:
        server.stop_signal = signal.SIGINT
        async with server.jetstream(token="not-for-logs") as jetstream:
            await fill(jetstream, 2)
        assert await read(server.url.replace("//", "//not-for-logs@")) == Value(2)
        keys = {"token": "not-for-logs", "tls": certificates.client}
        async with Relay(server.port, server_tls(cert, key, certificates.ca)) as front:
            assert await read(f"tls://127.0.0.1:{front.port}", **keys, tls_first=True) == Value(2)
        server.stop()
        server.command += ["--tlsverify", "--tlscert", cert, "--tlskey", key]
        server.command += ["--tlscacert", certificates.ca]
        server.start()
        url = server.url.replace("nats:", "tls:")
        assert await read(url, **keys) == Value(2)
        assert "is not trusted" in (await read(url, token="not-for-logs")).cause
        assert "failed" in (await read(url, **{**keys, "tls": {"ca_file": certificates.ca}})).cause


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "nats:4222"}, "is not a NATS URL"),
        ({"url": "tls://a,nats://b"}, "is not a NATS URL"),
        ({"stream": "orders.*"}, "is not a JetStream name"),
        ({"consumer": "a 0\r\n\r\nPUB b"}, "is not a JetStream name"),
        ({"token": "a", "username": "b"}, "several logins"),
        ({"tls": {"verify": False}}, "start 'url' with tls://"),
        ({"tls_first": True}, "start 'url' with tls://"),
        ({"account": "shop"}, "the login decides it"),
        ({"url": "http://a:8222", "token": "a"}, "with the monitoring endpoint"),
    ],
)
def test_a_wrong_rule_is_refused(keys, message):
    assert message in error_in({**RULE, "url": "nats://a", **keys})


async def test_kedas_trigger_is_imported_and_reads_its_count(server, tmp_path):
    metadata = {
        "natsServerMonitoringEndpoint": server.monitor.removeprefix("http://"),
        "account": "$G",
        "stream": "orders",
        "consumer": "billing",
        "activationLagThreshold": "1",
    }
    result = imported(tmp_path, "nats-jetstream", metadata)
    assert (result.rule["target"], result.rule["activation"]) == (10, 1)
    async with server.jetstream() as jetstream:
        await fill(jetstream, 3)
        await take(jetstream, 1)
    assert await reading_of(tmp_path, result.rule) == Value(3)
