import asyncio
import json
import ssl
import time
from base64 import b64encode, urlsafe_b64encode

import pytest

from ebbtide.config import ConfigError
from ebbtide.model.reading import Value
from ebbtide.signals.kafka import KafkaRule
from tests.config.files import errors, rules
from tests.config.test_import_keda import converter, login, trigger
from tests.config.test_import_keda import scaled as scaled_object
from tests.signals.scaling import scaled
from tests.support.brokers import Certificates, failure
from tests.support.kafka import PASSWORD, Gateway, MockCluster
from tests.support.servers import free_port
from tests.support.waiting import TIMEOUT

USER = {"username": "user", "password": PASSWORD}


@pytest.fixture
def kafka():
    cluster = MockCluster()
    yield cluster
    cluster.close()


@pytest.fixture
def signal_of(kafka, opened):
    usual = {"servers": kafka.address, "group": "group", "topic": "orders", "timeout": TIMEOUT}
    return lambda **keys: opened(KafkaRule(type="kafka", **usual | keys))


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def tls(certificates):
    # From Python 3.13, a default context refuses an authority as plain as this one.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_verify_locations(certificates.ca)
    context.load_cert_chain(*certificates.server)
    return context


async def test_it_scales_a_pool_to_the_partitions_and_survives_an_outage(kafka, tmp_path):
    kafka.produce("orders", [10, 5])
    async with Gateway(kafka) as gateway:
        keys = {"servers": gateway.address, "group": "group", "topic": "orders", "target": 10}
        rule = {"type": "kafka", **keys, "offset_reset": "earliest", "interval": "50ms"}
        async with scaled(tmp_path, rule, max_replicas=9) as pool:
            await pool.reaches(2)
            await gateway.stop()
            await pool.keeps(2, "Connection refused")
            kafka.produce("orders", [500])
            await gateway.start()
            await pool.reaches(4)
            kafka.commit("orders", [510, 5])
            await pool.reaches(0)


async def test_the_lag_is_summed_over_the_chosen_topics_and_partitions(kafka, signal_of):
    for topic in ("orders", "refunds"):
        kafka.produce(topic, [10, 20, 30, 40])
        kafka.commit(topic, [9, 18, 26, 32])
    assert await signal_of().read() == Value(15)
    assert await signal_of(topic=["orders", "refunds, orders"]).read() == Value(30)
    assert await signal_of(partitions=["0", "2-3"]).read() == Value(13)


async def test_without_a_topic_it_reads_all_of_those_in_which_the_group_commits(kafka, signal_of):
    for topic in ("orders", "refunds", "of-another-group"):
        kafka.produce(topic, [10, 20])
    async with Gateway(kafka) as gateway:
        signal = signal_of(servers=gateway.address, topic=(), offset_reset="earliest")
        assert "'group' has no commits" in await failure(signal)
        kafka.commit("orders", [9])
        assert (await signal.read()).value == 1 + 20
        kafka.commit("refunds", [10, 15])
        assert (await signal.read()).value == 21 + 5


async def test_the_cap_is_in_workers_of_each_rule(kafka, signal_of):
    kafka.produce("orders", [100, 100])
    kafka.commit("orders", [0, 0, 0, 0])
    note = "the lag is 200, but is capped for 4 partitions"
    assert await signal_of(target=10).read() == Value(40, note)
    assert await signal_of(target=50).read() == Value(200)
    assert (await signal_of(target=0.1, partitions="0-2").read()).value == 0.3
    assert (await signal_of(target=10, cap="lagging").read()).value == 20
    assert await signal_of(target=10, cap="none").read() == Value(200)
    assert (await signal_of(target=10, activation=50).read()).value == 51
    keys = {"type": "kafka", "servers": "kafka", "group": "group"}
    assert KafkaRule(**keys, target=1).source() != KafkaRule(**keys, target=2).source()


async def test_without_a_commit_latest_counts_only_what_arrives(kafka, signal_of):
    kafka.produce("orders", [50, 50])
    signal, patient = signal_of(await_commit=False), signal_of()
    reading = await signal.read()
    assert reading.value == 0
    assert "no usable commit in 4 partitions" in reading.note
    assert (await patient.read()).value == 1
    kafka.produce("orders", [3])
    assert (await signal.read()).value == 3
    kafka.commit("orders", [53, 50, 0, 0])
    assert await signal.read() == await patient.read() == Value(0)


async def test_earliest_counts_what_is_still_kept_also_for_a_commit_outside_it(kafka, signal_of):
    kafka.produce("orders", [12], size=900_000)  # The mock keeps 5 MB.
    kept = 12 - kafka.first_offset("orders")
    assert 0 < kept < 11
    signal = signal_of(offset_reset="earliest")
    assert (await signal.read()).value == kept
    for outside in (1, 99):
        kafka.commit("orders", [outside])
        assert (await signal.read()).value == kept
        assert (await signal_of(await_commit=False).read()).value == 0


async def test_what_is_not_there_is_unavailable_and_is_not_created(kafka, signal_of):
    signal = signal_of(await_commit=False)
    for _ in range(2):
        assert "'orders': Unknown topic" in await failure(signal)
    kafka.produce("orders", [1])
    assert (await signal.read()).value == 0
    assert "has no such partitions" in await failure(signal_of(partitions="7"))
    assert "'group' has no commits" in await failure(signal_of(topic=()))


async def test_one_absent_broker_of_several_does_no_harm(kafka, signal_of):
    kafka.produce("orders", [3])
    servers = [f"127.0.0.1:{free_port()}", kafka.address, f"127.0.0.1:{free_port()}"]
    assert (await signal_of(servers=servers, offset_reset="earliest").read()).value == 3


async def test_a_broker_that_hangs_is_named_before_the_read_times_out(signal_of):
    connections = []
    async with await asyncio.start_server(lambda _, w: connections.append(w), "127.0.0.1") as mute:
        address = f"127.0.0.1:{mute.sockets[0].getsockname()[1]}"
        for topic in ("orders", ()):
            signal = signal_of(servers=address, topic=topic, timeout=0.2)
            assert await failure(signal) == "the brokers do not answer in time"
        for connection in connections:
            connection.close()


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"])
async def test_sasl_over_tls_and_a_wrong_password(kafka, signal_of, certificates, tls, mechanism):
    kafka.produce("orders", [3])
    keys = {"token": PASSWORD} if mechanism == "OAUTHBEARER" else USER
    wrong = dict.fromkeys(keys, "wrong")
    async with Gateway(kafka, tls, mechanism, PASSWORD) as gateway:
        usual = {"servers": gateway.address, "tls": {"ca_file": certificates.ca}}
        signal = signal_of(**usual, offset_reset="earliest", sasl={"mechanism": mechanism, **keys})
        assert (await signal.read()).value == 3
        cause = await failure(signal_of(**usual, sasl={"mechanism": mechanism, **wrong}))
        assert "Invalid username or password" in cause


async def test_tokens_are_fetched_with_the_clients_credentials(kafka, signal_of):
    from aiohttp import web
    from aiohttp.test_utils import RawTestServer

    claims = json.dumps({"sub": "user", "exp": int(time.time()) + 3600}).encode()
    token = f"e30.{urlsafe_b64encode(claims).decode().rstrip('=')}.c2lnbg"
    basic = f"Basic {b64encode(f'user:{PASSWORD}'.encode()).decode()}"

    async def issue(request):
        if request.headers["Authorization"] != basic or (await request.post())["scope"] != "a b":
            return web.json_response({"error": "invalid_client"}, status=401)
        return web.json_response({"access_token": token})

    kafka.produce("orders", [3])
    async with (
        RawTestServer(issue) as issuer,
        Gateway(kafka, None, "OAUTHBEARER", token) as gateway,
    ):
        sasl = {"mechanism": "oauthbearer", "token_url": str(issuer.make_url("/")), "scope": "a,b"}
        signal = signal_of(servers=gateway.address, offset_reset="earliest", sasl=sasl | USER)
        assert (await signal.read()).value == 3
        wrong = sasl | USER | {"password": "wrong"}
        assert "invalid_client" in await failure(signal_of(servers=gateway.address, sasl=wrong))


async def test_both_sides_certificates_are_checked(kafka, signal_of, certificates, tls):
    kafka.produce("orders", [3])
    tls.verify_mode = ssl.CERT_REQUIRED
    async with Gateway(kafka, tls) as gateway:

        def over(tls):
            return signal_of(servers=gateway.address, offset_reset="earliest", tls=tls)

        own = certificates.client | {"ca_file": None}
        assert (await over(certificates.client).read()).value == 3
        assert (await over(own | {"verify": False}).read()).value == 3
        assert "certificate verify failed" in await failure(over(own))
        cause = await failure(over({"ca_file": certificates.ca}))
        assert "check 'tls'" in cause or gateway.address in cause  # Whichever it notices first.
        assert "ssl.ca.location" in await failure(over({"ca_file": "absent.pem"}))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("servers: 'kafka://k:1'", "must be HOST:PORT"),
        ("servers: k, topic: a b", "is not a topic's name"),
        ("servers: k, topic: t, partitions: 3-1", "numbers or ranges"),
        ("servers: k, partitions: 1", "add 'topic'"),
        ("servers: k, sasl: {mechanism: plain, username: u}", "has no 'password'"),
        ("servers: k, sasl: {mechanism: oauthbearer}", "add 'token' or 'token_url'"),
        ("servers: k, sasl: {mechanism: oauthbearer, token: t, scope: s}", "would not be used"),
    ],
)
def test_a_wrong_setting_is_named(keys, said):
    (error,) = errors(rules(f"{{type: kafka, group: g, target: 1, {keys}}}"))
    assert said in error


KEDA = {"bootstrapServers": "a:9092,b:9092", "consumerGroup": "g", "topic": "t"}


@pytest.mark.parametrize("kind", ["kafka", "apache-kafka"])
def test_kedas_trigger_is_imported(tmp_path, kind):
    more = {"lagThreshold": "5", "partitionLimitation": "1,3-4", "limitToPartitionsWithLag": "true"}
    parameters = login("sasl", "username", "password", "tls", "ca")
    objects = [scaled_object(trigger(kind, KEDA | more, "login")), parameters]
    result = converter(tmp_path)(objects)
    (rule,) = result.pools["app"].rules
    assert (rule.servers, rule.partitions) == (("a:9092", "b:9092"), ("1", "3-4"))
    assert (rule.target, rule.cap, rule.await_commit) == (5, "lagging", True)
    assert rule.tls.ca_file.name == "ca"
    assert result.rule["sasl"]["password"] == {"secret": "vault", "key": "password"}
    assert "is ignored" not in result.said


@pytest.mark.parametrize(
    ("keys", "kind", "said"),
    [
        ({"sasl": "gssapi"}, "command", "Kerberos"),
        ({"sasl": "oauthbearer", "awsRegion": "eu-west-1"}, "command", "AWS IAM"),
        ({"excludePersistentLag": "true"}, "kafka", "stuck counts too"),
        ({"ensureEvenDistributionOfPartitions": "true"}, "kafka", "is ignored"),
    ],
)
def test_what_does_not_carry_over_is_named(tmp_path, keys, kind, said):
    result = converter(tmp_path)(scaled_object(trigger("kafka", KEDA | keys)))
    assert result.rule["type"] == kind
    assert said in result.said


def test_a_login_without_its_parameters_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="needs the parameters 'username' and 'password'"):
        converter(tmp_path)(scaled_object(trigger("kafka", KEDA | {"sasl": "plaintext"})))
