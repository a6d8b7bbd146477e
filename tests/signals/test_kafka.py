"""The `kafka` rule, against a real broker."""

import asyncio
import contextlib
import ctypes
import time
from base64 import b64encode

import pytest
from confluent_kafka import Consumer, TopicPartition

from ebbtide.config import ConfigError
from ebbtide.model.reading import Value
from ebbtide.signals.kafka import KafkaRule
from ebbtide.signals.kafka.messages import MAX_COUNTED, MessageCounter
from tests.config.files import errors, rules
from tests.config.test_import_keda import converter, login, trigger
from tests.config.test_import_keda import scaled as scaled_object
from tests.signals.scaling import scaled
from tests.support.brokers import failure
from tests.support.kafka import ONE_BROKER, PASSWORD, done, token
from tests.support.servers import free_port
from tests.support.waiting import TIMEOUT, until

pytestmark = ONE_BROKER

USER = {"username": "user", "password": PASSWORD}


@pytest.fixture
def signal_of(kafka, opened):
    return lambda **keys: opened(
        KafkaRule(type="kafka", **kafka.keys | {"timeout": TIMEOUT} | keys)
    )


@pytest.fixture
def logged_in(kafka, signal_of):
    """A signal that logs in as `user`, who may describe the test's topics and group."""
    kafka.allow("DESCRIBE", "TOPIC", "GROUP")
    broker = kafka.broker
    usual = {"servers": broker.addresses["LOGIN"], "tls": {"ca_file": broker.certificates.ca}}
    return lambda **sasl: signal_of(**usual, offset_reset="earliest", sasl=sasl)


@contextlib.contextmanager
def member(kafka, *topics):
    """A consumer that has joined the group, and commits nothing."""
    consumer = Consumer(kafka.broker.options(group_id=kafka.group, enable_auto_commit=False))
    with contextlib.closing(consumer):
        consumer.subscribe(list(topics))
        until(lambda: consumer.poll(0.05) is None and consumer.assignment())
        yield


async def test_it_scales_a_pool_to_the_partitions_and_survives_an_outage(kafka, tmp_path):
    kafka.produce([10, 5])
    async with kafka.broker.relay() as relay:
        keys = kafka.keys | {"servers": kafka.broker.addresses["RELAYED"], "target": 10}
        rule = {"type": "kafka", **keys, "offset_reset": "earliest", "interval": "100ms"}
        async with scaled(tmp_path, rule, max_replicas=9) as pool:
            await pool.reaches(2)
            await relay.stop()
            await pool.keeps(2, "Connection refused")
            kafka.produce([500])
            await relay.start()
            await pool.reaches(4)
            kafka.commit([510, 5])
            await pool.reaches(0)


async def test_with_transactions_an_idle_pool_sleeps_and_one_message_wakes_it(kafka, tmp_path):
    kafka.begin([5, 5, 5, 5])()
    kafka.commit([5, 5, 5, 5])
    assert kafka.ends() == [6, 6, 6, 6]
    async with scaled(tmp_path, {"type": "kafka", **kafka.keys, "target": 1}) as pool:
        await pool.reaches(0)
        kafka.begin([1])()
        await pool.reaches(1)
        kafka.commit([7])
        await pool.reaches(0)


async def test_open_and_aborted_transactions_count_only_for_those_who_read_them(kafka, signal_of):
    kafka.commit([0, 0, 0, 0])
    signal, uncommitted = signal_of(), signal_of(isolation_level="read_uncommitted")
    end = kafka.begin([3 * MAX_COUNTED, 2])
    kafka.produce([0, 1])
    reading = await signal.read()
    assert reading.value == 0
    assert "open transaction" in reading.note
    assert await uncommitted.read() == Value(3 * MAX_COUNTED + 3)

    # A commit within the open transaction is still within the log.
    kafka.commit([10])
    assert await signal.read() == reading
    end(commit=False)
    assert await signal.read() == await signal_of().read() == Value(1)
    kafka.commit([10, 3])
    assert await signal.read() == Value(0)

    kafka.begin([2])()
    assert await signal.read() == Value(2)
    kafka.commit([0, 0])
    assert await signal.read() == Value(3)


async def test_what_compaction_has_removed_does_not_count(kafka, signal_of):
    topic = kafka.new_topic(
        "prices", cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0
    )
    kafka.produce([10 * MAX_COUNTED], topic, key="one")
    time.sleep(0.01)  # Only a message with a later time closes the segment, for the cleaner.
    kafka.produce([1], topic, key="another")
    kafka.commit([5, 0, 0, 0], topic)

    def first_offset():
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(TIMEOUT).offset()

    options = kafka.broker.options(group_id="other", enable_auto_commit=False, fetch_wait_max_ms=10)
    with contextlib.closing(Consumer(options)) as consumer:
        until(lambda: first_offset() == 10 * MAX_COUNTED - 1)
    assert await signal_of(topic=topic).read() == Value(2)


async def test_neither_an_idle_nor_a_busy_partition_is_fetched_again(kafka, signal_of, monkeypatch):
    fetches, fetch = [], MessageCounter._fetch
    monkeypatch.setattr(MessageCounter, "_fetch", lambda *a: fetches.append(a[1]) or fetch(*a))
    kafka.begin([1])()
    kafka.produce([0, 5 * MAX_COUNTED])
    kafka.commit([1, 0, 0, 0])
    signal = signal_of()
    for waiting in range(10):
        assert await signal.read() == Value(5 * MAX_COUNTED + waiting)
        kafka.produce([0, 0, 1])
    assert [{number for _, number in each} for each in fetches] == [{0, 1}, {2}, {2}, {2}]


async def test_the_lag_is_summed_over_the_chosen_topics_and_partitions(kafka, signal_of):
    orders, refunds = kafka.topic, kafka.new_topic("refunds")
    for topic in (orders, refunds):
        kafka.produce([10, 20, 30, 40], topic)
        kafka.commit([9, 18, 26, 32], topic)
    assert await signal_of().read() == Value(15)
    assert await signal_of(topic=[orders, f"{refunds}, {orders}"]).read() == Value(30)
    assert await signal_of(partitions=["0", "2-3"]).read() == Value(13)
    assert await signal_of(topic=()).read() == Value(30)
    servers = [f"127.0.0.1:{free_port()}", kafka.broker.address, f"127.0.0.1:{free_port()}"]
    assert await signal_of(servers=servers).read() == Value(15)


async def test_without_a_topic_a_group_whose_commits_have_expired_still_wakes(kafka, signal_of):
    orders, refunds = kafka.topic, kafka.new_topic("refunds")
    for topic in (orders, refunds):
        kafka.commit([0, 0, 0, 0], topic)
    signal = signal_of(topic=(), offset_reset="earliest")
    assert await signal.read() == Value(0)
    kafka.expire()
    assert (await signal.read()).value == 0
    kafka.produce([2], refunds)
    assert (await signal.read()).value == 2

    # A controller that starts now has never seen the topics, and learns them from a consumer.
    restarted = signal_of(topic=(), offset_reset="earliest", activation=3)
    reading = await restarted.read()
    assert reading.value == 4
    assert "has no commits, so a consumer runs" in reading.note
    with member(kafka, orders):
        assert (await restarted.read()).value == (await signal.read()).value == 0
    kafka.produce([5])
    assert (await restarted.read()).value == (await signal.read()).value == 5

    done(kafka.broker.admin.delete_topics([orders]))
    until(lambda: orders not in kafka.broker.admin.list_topics(timeout=TIMEOUT).topics)
    assert "has no commits" in (await signal.read()).note


async def test_the_cap_is_in_workers_of_each_rule(kafka, signal_of):
    kafka.produce([100, 100])
    kafka.begin([0, 0, 1])()
    kafka.commit([0, 0, 1, 0])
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
    kafka.produce([50, 50])
    signal, patient = signal_of(await_commit=False), signal_of()
    reading = await signal.read()
    assert reading.value == 0
    assert "no usable commit in 4 partitions" in reading.note
    assert (await patient.read()).value == 1
    assert (await signal_of(activation=5).read()).value == 6
    kafka.produce([3])
    assert (await signal.read()).value == 3
    kafka.commit([53, 50, 0, 0])
    assert await signal.read() == await patient.read() == Value(0)
    kafka.expire()
    assert (await patient.read()).value == 1


async def test_earliest_counts_what_is_still_kept_also_for_a_commit_outside_it(kafka, signal_of):
    kafka.produce([12])
    signal = signal_of(offset_reset="earliest")
    assert (await signal.read()).value == 12
    kafka.trim([7])
    assert (await signal.read()).value == 5
    for outside in (1, 99):
        kafka.commit([outside])
        assert (await signal.read()).value == 5
        assert (await signal_of(await_commit=False).read()).value == 0


async def test_what_is_not_there_is_unavailable_and_is_not_created(kafka, signal_of):
    signal = signal_of(topic=f"{kafka.group}-later", await_commit=False)
    for _ in range(2):
        assert "-later' does not exist" in await failure(signal)
    kafka.new_topic("later")
    assert (await signal.read()).value == 0
    assert "has no such partitions" in await failure(signal_of(partitions="7"))


async def test_a_coordinator_that_has_moved_does_not_crash_the_controller(signal_of):
    """One broker cannot hand a group to another, so librdkafka's mock injects the answer."""
    from confluent_kafka import Producer

    from ebbtide.signals.kafka.rdkafka import _library as library

    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    host.produce("orders", b"work")
    assert host.flush(60) == 0
    [broker] = host.list_topics().brokers.values()
    library.rd_kafka_handle_mock_cluster.restype = ctypes.c_void_p
    handle = ctypes.c_void_p.from_address(id(host) + object.__basicsize__)
    cluster = ctypes.c_void_p(library.rd_kafka_handle_mock_cluster(handle))
    offset_fetch, not_coordinator = 9, 16
    library.rd_kafka_mock_push_request_errors(
        cluster, offset_fetch, ctypes.c_size_t(1), not_coordinator
    )
    keys = {"topic": "orders", "offset_reset": "earliest", "timeout": 60}
    signal = signal_of(servers=f"{broker.host}:{broker.port}", **keys)
    assert (await signal.read()).value == 1


async def test_a_broker_that_hangs_is_named_before_the_read_times_out(signal_of):
    connections = []
    async with await asyncio.start_server(lambda _, w: connections.append(w), "127.0.0.1") as mute:
        address = f"127.0.0.1:{mute.sockets[0].getsockname()[1]}"
        for topic in ("orders", ()):
            signal = signal_of(servers=address, topic=topic, timeout=0.2)
            assert await failure(signal) == "the brokers do not answer in time"
        for connection in connections:
            connection.close()


async def test_each_sasl_mechanism_over_tls_and_a_wrong_password(kafka, logged_in):
    kafka.allow("READ", "TOPIC")
    kafka.begin([3])()
    for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        assert (await logged_in(mechanism=mechanism, **USER).read()).value == 3
        wrong = logged_in(mechanism=mechanism, username="user", password="wrong")
        assert "Authentication failed" in await failure(wrong)
    assert (await logged_in(mechanism="oauthbearer", token=token()).read()).value == 3
    assert "invalid_token" in await failure(logged_in(mechanism="oauthbearer", token=token(-60)))


async def test_a_login_that_may_only_describe_counts_offsets_and_says_so(kafka, logged_in):
    kafka.begin([3])()
    signal = logged_in(mechanism="plain", **USER)
    for _ in range(2):
        reading = await signal.read()
        assert reading.value == 4
        assert "grant Read" in reading.note
    kafka.commit([4, 0, 0, 0])
    assert await signal.read() == Value(0)


async def test_tokens_are_fetched_with_the_clients_credentials(kafka, logged_in):
    from aiohttp import web
    from aiohttp.test_utils import RawTestServer

    basic = f"Basic {b64encode(f'user:{PASSWORD}'.encode()).decode()}"

    async def issue(request):
        if request.headers["Authorization"] != basic or (await request.post())["scope"] != "a b":
            return web.json_response({"error": "invalid_client"}, status=401)
        return web.json_response({"access_token": token()})

    kafka.allow("READ", "TOPIC")
    kafka.begin([3])()
    async with RawTestServer(issue) as issuer:
        sasl = {"mechanism": "oauthbearer", "token_url": str(issuer.make_url("/")), "scope": "a,b"}
        assert (await logged_in(**sasl | USER).read()).value == 3
        assert "invalid_client" in await failure(logged_in(**sasl | USER | {"password": "wrong"}))


async def test_both_sides_certificates_are_checked(kafka, signal_of):
    kafka.produce([3])
    certificates, address = kafka.broker.certificates, kafka.broker.addresses["MUTUAL"]

    def over(tls):
        return signal_of(servers=address, offset_reset="earliest", tls=tls)

    own = certificates.client | {"ca_file": None}
    assert (await over(certificates.client).read()).value == 3
    assert (await over(own | {"verify": False}).read()).value == 3
    assert "certificate verify failed" in await failure(over(own))
    cause = await failure(over({"ca_file": certificates.ca}))
    assert "check 'tls'" in cause or address in cause  # Whichever it notices first.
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
