import asyncio
import contextlib
from urllib.parse import quote

import pytest

from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Value
from ebbtide.signals.rabbitmq import RabbitmqRule
from ebbtide.signals.rabbitmq import api as signal_module
from tests.config.files import errors, rules
from tests.config.test_import_keda import converter, login, trigger
from tests.config.test_import_keda import scaled as scaled_object
from tests.signals.scaling import scaled
from tests.support.brokers import ONE_NODE, Relay, failure, rabbitmq_node
from tests.support.waiting import TIMEOUT

pytestmark = ONE_NODE


@pytest.fixture
def rabbitmq(request):
    return rabbitmq_node(request)


@pytest.fixture
def vhost(rabbitmq):
    return rabbitmq.new_vhost()


@pytest.fixture
async def channel(rabbitmq, vhost):
    import aiormq

    connection = await aiormq.connect(rabbitmq.url("amqp", vhost))
    yield await connection.channel()
    await connection.close()


@pytest.fixture
def signal_of(rabbitmq, vhost, opened):
    def open_signal(scheme="http", **keys):
        return opened(RabbitmqRule(type="rabbitmq", **{"url": rabbitmq.url(scheme, vhost)} | keys))

    return open_signal


async def publish(channel, queue, count, **arguments):
    await channel.queue_declare(queue, durable=bool(arguments), arguments=arguments)
    for _ in range(count):
        await channel.basic_publish(b"work", routing_key=queue)


async def reads(signal, value):
    async with asyncio.timeout(TIMEOUT):
        while True:
            with contextlib.suppress(EbbtideError):
                if await signal.read() == Value(value):
                    return
            await asyncio.sleep(0.1)


@pytest.mark.parametrize(("scheme", "cause"), [("http", "cannot connect"), ("amqp", "AMQP with")])
async def test_it_scales_a_pool_and_survives_an_outage(
    rabbitmq, vhost, channel, tmp_path, scheme, cause
):
    await publish(channel, "mail", 4)
    async with Relay(rabbitmq.ports[scheme]) as relay:
        url = rabbitmq.url(scheme, vhost, relay.port)
        rule = {"type": "rabbitmq", "url": url, "queue": "mail", "target": 2, "interval": "50ms"}
        async with scaled(tmp_path, rule) as pool:
            await pool.reaches(2)
            await relay.stop()
            await pool.keeps(2, cause)
            await publish(channel, "mail", 1)
            await relay.start()
            await pool.reaches(3)
            await channel.queue_purge("mail")
            await pool.reaches(0)


async def test_an_unacknowledged_message_counts_at_once_or_is_warned_of(channel, signal_of):
    await publish(channel, "mail", 1)
    await channel.basic_get("mail")
    assert await signal_of(queue="mail").read() == Value(1)
    reading = await signal_of("amqp", queue="mail").read()
    assert reading.value == 0
    assert "cannot show unacknowledged" in reading.note


async def test_queues_and_every_page_of_a_pattern_are_summed_once(
    rabbitmq, vhost, channel, signal_of, monkeypatch
):
    monkeypatch.setattr(signal_module, "_PAGE", 2)
    for name, count in {"q.1": 1, "q.2": 2, "q.3": 4, "mail": 8, "MAIL": 16}.items():
        await publish(channel, name, count)
    odd = "a/b (ü)+?&"
    rabbitmq.api("PUT", f"queues/{vhost}/{quote(odd, safe='')}")
    await channel.basic_publish(b"work", routing_key=odd)
    assert await signal_of(pattern=r"^q\.").read() == Value(7)
    assert await signal_of(pattern=r"^q\.", queue=["q.1", "mail"]).read() == Value(15)
    for scheme in ("http", "amqp"):
        assert (await signal_of(scheme, queue=["mail", "q.1", "mail"]).read()).value == 9
    assert await signal_of(queue=["mail", odd]).read() == Value(9)
    assert "may have only" in await failure(signal_of("amqp", queue=odd))
    monkeypatch.setattr(signal_module, "_LONGEST_FILTER", 1)
    assert await signal_of(queue=["mail", odd]).read() == Value(9)
    monkeypatch.setattr(signal_module, "MAX_QUEUES", 2)
    assert "more than 2 queues match" in await failure(signal_of(pattern="q"))


async def test_statistics_serve_a_large_vhost_and_the_other_types(channel, signal_of, monkeypatch):
    for kind in ("classic", "quorum", "stream"):
        await publish(channel, kind, 2, **{"x-queue-type": kind})
    await channel.basic_get("quorum")
    await reads(signal_of(queue="quorum"), 2)
    assert "is a stream" in await failure(signal_of(queue="stream"))
    monkeypatch.setattr(signal_module, "LIVE_QUEUES", 2)
    await reads(signal_of(queue=["classic", "quorum"]), 4)


@pytest.mark.parametrize("scheme", ["http", "amqp"])
async def test_each_failure_has_its_cause_and_passes(channel, signal_of, scheme, caplog):
    signal = signal_of(scheme, queue="mail")
    assert "no queue 'mail'" in await failure(signal)
    await publish(channel, "mail", 1)
    assert (await signal.read()).value == 1
    assert "no vhost 'other'" in await failure(signal_of(scheme, queue="mail", vhost="other"))
    cause = await failure(signal_of(scheme, queue="mail", password="wrong"))
    assert {"http": "HTTP 401", "amqp": "ACCESS_REFUSED"}[scheme] in cause
    assert not caplog.records


async def test_a_pattern_that_matches_nothing_is_not_zero(signal_of):
    assert "matches 'mail'" in await failure(signal_of(pattern="mail"))


@pytest.mark.parametrize("scheme", ["https", "amqps"])
async def test_both_sides_certificates_are_checked(rabbitmq, channel, signal_of, scheme):
    await publish(channel, "mail", 1)
    tls = rabbitmq.certificates.client
    assert (await signal_of(scheme, queue="mail", tls=tls).read()).value == 1
    assert "is not trusted" in await failure(signal_of(scheme, queue="mail"))
    anonymous = signal_of(scheme, queue="mail", tls={"ca_file": tls["ca_file"]})
    assert f"127.0.0.1:{rabbitmq.ports[scheme]}" in await failure(anonymous)


async def test_a_certificate_alone_logs_in_over_amqp(rabbitmq, vhost, channel, signal_of):
    await publish(channel, "mail", 1)
    url = f"amqps://127.0.0.1:{rabbitmq.ports['amqps']}/{vhost}"
    signal = signal_of(url=url, queue="mail", tls=rabbitmq.certificates.client)
    assert (await signal.read()).value == 1


def page(**queue):
    return {"items": [{"name": "mail", **queue}], "page_count": 1, "total_count": 1}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (page(), "no counts for the queue 'mail' yet"),
        (page(messages_ready=3), "no counts"),
        (page(messages_ready=3, messages_unacknowledged=-1), "no counts"),
        (page(messages_ready=0, messages_unacknowledged=0, state="down"), "is 'down'"),
        (page() | {"items": [3]}, "not a list of queues"),
        ([], "not a list of queues"),
    ],
)
async def test_an_incomplete_reply_is_not_zero(opened, reply, cause):
    from aiohttp import web
    from aiohttp.test_utils import RawTestServer

    async def answer(request):
        assert request.rel_url.raw_path == "/behind/api/queues/%2F"
        assert request.headers["Authorization"] == "Bearer abc"
        return web.json_response(reply)

    async with RawTestServer(answer) as server:
        url = str(server.make_url("/behind/"))
        rule = RabbitmqRule(type="rabbitmq", url=url, queue="mail", token="abc")
        assert cause in await failure(opened(rule))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("url: 'rabbit:5672', queue: q", "is not a RabbitMQ URL"),
        ("url: 'amqp://r'", "add 'queue' or 'pattern'"),
        ("url: 'amqp://r', queue: ''", "is not a queue's name"),
        ("url: 'amqp://r', pattern: q", "needs the management API"),
        ("url: 'http://r', pattern: '*'", "is not a regular expression"),
        ("url: 'amqp://r', queue: q, tls: {verify: false}", "start 'url' with amqps://"),
    ],
)
def test_a_wrong_setting_is_named(keys, said):
    (error,) = errors(rules(f"{{type: rabbitmq, target: 1, {keys}}}"))
    assert said in error


@pytest.mark.parametrize(
    ("keys", "expected", "said"),
    [
        ({"protocol": "amqp"}, {"queue": "q", "target": 20}, "cannot show unacknowledged"),
        ({"queueLength": "3", "timeout": "1500"}, {"target": 3, "timeout": "1500ms"}, ""),
        ({"mode": "QueueLength", "value": "2", "useRegex": "true"}, {"pattern": "q"}, ""),
        ({"excludeUnacknowledged": "true"}, {"queue": "q"}, "count too"),
        ({"mode": "MessageRate", "value": "2"}, {"type": "command"}, "'mode' is 'MessageRate'"),
        ({"useRegex": "true", "operation": "max"}, {"type": "command"}, "'operation' is 'max'"),
    ],
)
def test_kedas_trigger_is_imported_or_the_difference_is_named(tmp_path, keys, expected, said):
    objects = [
        scaled_object(trigger("rabbitmq", {"queueName": "q", **keys}, "login")),
        login("host"),
    ]
    result = converter(tmp_path)(objects)
    assert result.rule.items() >= expected.items()
    assert said in result.said
