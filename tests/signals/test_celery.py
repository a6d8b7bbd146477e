import asyncio
import json
import pickle
import runpy
import sys
from types import SimpleNamespace

import pytest
import redis

from ebbtide.backends.kubernetes.fleet import KubernetesFleet
from ebbtide.model.reading import Unavailable, Value
from ebbtide.model.template import Template
from ebbtide.model.worker import Instance, WorkerState
from ebbtide.signals._common.redis import RedisSource
from ebbtide.signals.celery import CeleryRule, activity
from ebbtide.signals.celery import redis as celery_redis
from ebbtide.signals.celery.messages import CeleryReply, ControlBroadcast
from tests.backends.local.harness import Host
from tests.config.files import errors, rules
from tests.signals.scaling import scaled
from tests.support.brokers import ONE_NODE, Relay, failure, rabbitmq_node
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import TIMEOUT, eventually

pytestmark = ONE_NODE

APP = """
import pathlib, time
from celery import Celery
from kombu import Exchange, Queue

here = pathlib.Path(__file__).parent
app = Celery(broker={url!r}, set_as_current=False)
app.conf.broker_transport_options = {options!r}
app.conf.task_queues = [
    Queue("celery", queue_arguments={{"x-max-priority": 9}}),
    Queue("video", Exchange("media", "topic"), "video.#"),
]
{settings}

def work(name):
    with (here / "began").open("a") as log:
        print(name, file=log)
    while not (here / "go").exists():
        time.sleep(0.02)
    (here / f"{{name}}.done").touch()

early = app.task(name="early", shared=False)(work)
late = app.task(name="late", shared=False, acks_late=True)(work)
"""
WORKER = (
    f"exec {sys.executable} -m celery -A tasks worker -n $EBBTIDE_WORKER@%h"
    " --without-mingle --without-gossip --without-heartbeat"
)


class Project:
    """A Celery application in a directory, whose tasks wait for the file `go`."""

    def __init__(self, directory, url, port, settings="", **options):
        self.url, self.port = url, port
        self._directory = directory
        (directory / "tasks.py").write_text(APP.format(url=url, options=options, settings=settings))
        self._app = runpy.run_path(str(directory / "tasks.py"))["app"]
        self._connection = self._app.connection_for_write(
            transport_options={"confirm_publish": True}
        )

    def send(self, *names, task="early", **options):
        for name in names:
            self._app.send_task(task, [name], connection=self._connection, **options)

    def began(self):
        log = self._directory / "began"
        return sorted(log.read_text().split()) if log.exists() else []

    def done(self):
        return sorted(path.stem for path in self._directory.glob("*.done"))

    def go(self):
        (self._directory / "go").touch()

    def rule(self, **keys):
        return CeleryRule(**{"type": "celery", "url": self.url, **keys})

    def close(self):
        self._connection.release()
        self._app.close()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(activity, "REPLY_TIMEOUT", 0.3)


@pytest.fixture(params=["redis", "rabbitmq"])
def project(request, tmp_path):
    if request.param == "redis":
        server = request.getfixturevalue("redis_server")
        project = Project(tmp_path, f"{server.url}/3", server.port)
    else:
        server = rabbitmq_node(request)
        project = Project(tmp_path, server.url("amqp", server.new_vhost()), server.port)
    yield project
    project.close()


async def until_it(ask, condition):
    """A worker on a loaded machine may miss any one question."""
    answer = None
    try:
        async with asyncio.timeout(TIMEOUT):
            while not condition(answer := await ask()):
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise AssertionError(f"still {answer!r}") from None
    return answer


def explained(pool):
    crews = pool.controller.pool("work").working_groups()
    return [hold.detail for crew in crews for worker in crew.workers for hold in crew.holds(worker)]


async def reads(signal, value):
    return await until_it(signal.read, lambda reading: reading.value == value)


async def test_it_scales_a_pool_survives_an_outage_and_drains_without_a_loss(
    project, tmp_path, opened
):
    project.send("a", "b", "c", "d")
    async with Relay(project.port) as relay:
        url = project.url.replace(f":{project.port}/", f":{relay.port}/")
        rule = {"type": "celery", "url": url, "target": 4, "interval": "200ms"}
        keys = {"run": f"{WORKER} -c 1", "stop_timeout": "10ms", "downscale_delay": "1h"}
        async with scaled(tmp_path, rule, **keys) as pool:
            await pool.reaches(1)
            await eventually(lambda: project.began() == ["a"])
            # One runs, and the others are prefetched or queued.
            await reads(opened(project.rule()), 4)
            await pool.until(lambda _: "running 1 task: 'early'" in explained(pool))
            (busy,) = pool.status().workers

            await relay.stop()
            await pool.keeps(1, f"127.0.0.1:{relay.port}")
            await relay.start()
            await pool.reaches(1)

            running = pool.controller.pool("work")
            await running.pause(0)
            await pool.until(lambda _: "finishing its tasks" in explained(pool))
            project.send("e", "f")
            assert [(w.id, w.state) for w in pool.status().workers] == [
                (busy.id, WorkerState.DRAINING)
            ]
            project.go()
            await pool.until(lambda now: not now.workers)
            assert project.began() == project.done() == ["a"]

            await running.resume()
            await pool.reaches(2)
            await eventually(lambda: len(project.done()) == 6)
            await pool.until(lambda now: not any(worker.holds for worker in now.workers))
            await pool.until(lambda now: now.rules[0].value == 0)
    assert project.began() == list("abcdef")


async def test_a_plain_redis_rule_keeps_a_worker_that_waits_while_it_works(redis_server, tmp_path):
    project = Project(tmp_path, f"{redis_server.url}/3", None)
    project.send("a", "b")
    project.close()
    rule = {"type": "redis", "url": project.url, "key": "celery", "target": 2, "interval": "200ms"}
    async with scaled(tmp_path, rule, run=f"{WORKER} -c 3", max_replicas=1) as pool:
        await pool.until(lambda _: "it has taken 2 tasks" in explained(pool))
        await pool.controller.pool("work").pause(0)
        await pool.until(lambda now: now.workers[0].state is WorkerState.DRAINING)
        # Celery would stop listening for commands on its stop signal.
        with redis.Redis.from_url(project.url) as client:

            def broadcasts():
                return client.info("commandstats")["cmdstat_srem"]["calls"]

            before = broadcasts()
            await eventually(lambda: broadcasts() > before + 5)
            assert client.pubsub_numpat()
        project.go()
        await pool.until(lambda now: not now.workers)
    assert project.done() == ["a", "b"]


async def test_the_first_worker_to_start_leaves_tasks_for_the_others(redis_server, tmp_path):
    project = Project(tmp_path, redis_server.url, None)
    project.send("a", "b", "c")
    project.close()
    rule = {"type": "celery", "url": project.url, "target": 1}
    # Only the first worker starts before a task has begun.
    wait = 'until [ "$EBBTIDE_ORDINAL" = 0 ] || [ -e began ]; do sleep 0.05; done'
    async with scaled(tmp_path, rule, run=f"{wait}; {WORKER} -c 1"):
        await eventually(lambda: project.began() == ["a", "b", "c"])


@pytest.mark.parametrize(
    ("url", "run", "keys", "changed"),
    [
        ("redis://r", "celery -A shop worker", {}, {"PREFETCH_MULTIPLIER", "DISABLE_PREFETCH"}),
        ("redis://r", "celery worker -Pprefork", {}, {"PREFETCH_MULTIPLIER", "DISABLE_PREFETCH"}),
        ("redis://r", ["celery", "worker", "--pool", "gevent"], {}, {"PREFETCH_MULTIPLIER"}),
        ("redis://r", "celery worker -P $POOL", {}, {"PREFETCH_MULTIPLIER"}),
        ("redis://r", "./start.sh", {}, {"PREFETCH_MULTIPLIER"}),
        ("amqp://r", "celery worker", {}, {"PREFETCH_MULTIPLIER"}),
        ("redis://r", "celery worker --prefetch-multiplier 8", {}, set()),
        ("redis://r", "celery worker", {"prefetch": True}, set()),
    ],
)
def test_prefetching_is_turned_off_only_where_that_is_safe(url, run, keys, changed):
    variables = CeleryRule(type="celery", url=url, **keys).worker_variables(Template(run=run))
    assert {name.removeprefix("CELERY_WORKER_") for name in variables} == {"HOSTNAME", *changed}


def test_a_pod_keeps_its_node_name():
    variables = CeleryRule(type="celery", url="amqp://r").worker_variables(Template())
    template = Template(default_env=variables)
    assert template.default_variables(None) == {"CELERY_WORKER_PREFETCH_MULTIPLIER": "1"}
    assert template.default_variables("w-1")["CELERY_WORKER_HOSTNAME"] == "w-1@%h"


async def test_each_task_counts_once_and_in_its_own_queue(project, tmp_path, opened):
    project.send("a", priority=0)
    project.send("b", task="late", priority=5)
    project.send("c", queue="video", routing_key="video.hd", priority=9)
    signal, video = opened(project.rule()), opened(project.rule(queue="video"))
    both = opened(project.rule(queue=["celery", "video"]))
    assert [await each.read() for each in (signal, video, both)] == [Value(2), Value(1), Value(3)]

    async with Host(tmp_path) as host:
        pool = host.pool(f"{WORKER} -P threads -c 3")
        await pool.scale(1)
        await eventually(lambda: project.began() == ["a", "b", "c"])
        project.send("d", "e")
        project.send("f", "g", "h", countdown=3600)
        await until_it(signal.read, lambda it: it.value == 4 and "3 tasks" in (it.note or ""))
        await reads(video, 1)
        await reads(both, 5)
        # No second worker could take the two tasks that this one has prefetched.
        await reads(opened(project.rule(target=3)), 3)
        await reads(opened(project.rule(target=1)), 2)
        project.go()
        await eventually(lambda: len(project.done()) == 5)
        await reads(video, 0)
        note = "one worker stays for 3 tasks with an ETA still to come"
        await until_it(signal.read, lambda reading: reading == Value(1, note))


async def test_a_solo_worker_is_held_and_counted_while_it_cannot_answer(project, tmp_path, opened):
    signal, probe = opened(project.rule()), project.rule().open_probe()
    async with Host(tmp_path) as host:
        pool = host.pool(f"{WORKER} -P solo")
        (worker,) = await pool.scale(1)

        async def activity():
            return (await probe.poll(pool.workers, pool.fleet))[worker.name]

        try:
            assert isinstance(await activity(), Unavailable)
            await until_it(activity, lambda doing: doing is None)
            project.send("a")
            await eventually(project.began)
            assert "too busy to answer" in await activity()
            assert (await signal.read()).value == 1
            await pool.stop(worker)
            assert await activity() == "finishing its tasks"
            project.go()
            await pool.exits(1)
        finally:
            await probe.close()
    assert project.done() == ["a"]
    assert (await signal.read()).value == 0


async def test_a_pod_is_known_by_its_host_name(monkeypatch):
    def pod(name):
        return SimpleNamespace(name=name, json={"spec": {}})

    pods = {name: pod(name) for name in ("idle", "mute", "b" * 70)}
    fleet = SimpleNamespace(pod=pods.get, _pods=pods.values)
    fleet.owner = lambda host, pid: KubernetesFleet.owner(fleet, host, pid)
    task = {"id": "1", "name": "resize", "delivery_info": {}, "worker_pid": 8}

    async def ask(commands, on_reply):
        for host, active in (("idle", []), ("b" * 63, [task]), ("another-pools", [task])):
            on_reply(CeleryReply("active", f"celery@{host}", active))
            on_reply(CeleryReply("stats", f"celery@{host}", {"pid": 1}))

    monkeypatch.setattr(CeleryRule, "broker", lambda rule: SimpleNamespace(ask=ask))
    probe = CeleryRule(type="celery", url="redis://broker").open_probe()
    doing = await probe.poll([Instance(name, name, 0, "") for name in pods], fleet)
    assert isinstance(doing.pop("mute"), Unavailable)
    assert doing == {"idle": None, "b" * 70: "running 1 task: 'resize'"}


async def test_redis_with_its_own_prefix_separator_and_priorities(
    redis_server, client, tmp_path, opened
):
    options = {"global_keyprefix": "shop:", "sep": ":", "priority_steps": list(range(10))}
    project = Project(tmp_path, redis_server.url, None, **options)
    signal = opened(project.rule(prefix="shop:", separator=":"))
    assert await signal.read() == Value(0, "no read has ever found 'celery'; check the name")
    for priority in range(10):
        project.send(str(priority), priority=priority)
    project.close()
    assert await signal.read() == Value(10)
    async with Host(tmp_path) as host:
        await host.pool(f"{WORKER} -P threads -c 2 --prefetch-multiplier 2").scale(1)
        await eventually(lambda: len(project.began()) == 2 and client.hlen("shop:unacked") == 4)
        await reads(signal, 10)
        assert await opened(project.rule(prefix="shop:", separator=":", inspect=False)).read() == (
            Value(8)
        )
    assert not client.keys("*ebbtide*")


async def test_what_redis_holds_in_place_of_tasks_is_unavailable(
    redis_server, client, opened, monkeypatch
):
    signal = opened(CeleryRule(type="celery", url=redis_server.url))
    client.hset("unacked", mapping={"1": "not JSON", "2": "[]"})
    assert (await signal.read()).value == 0
    monkeypatch.setattr(celery_redis, "MAX_UNACKNOWLEDGED", 1)
    assert "more than 1 unacknowledged" in await failure(signal)
    client.delete("unacked")
    client.set("celery", "text")
    with pytest.raises(Exception, match="WRONGTYPE"):
        await signal.read()


@pytest.mark.parametrize(
    ("url", "database"), [("unix://{socket}", 0), ("unix://{socket}?db=3", 3), ("{tcp}?db=3", 3)]
)
async def test_workers_are_asked_in_the_database_of_the_url(tmp_path, opened, url, database):
    socket = tmp_path / "s"
    with (
        RedisServer(tmp_path, "--unixsocket", str(socket)) as server,
        redis.Redis.from_url(server.url, db=database) as client,
        client.pubsub() as worker,
    ):
        client.rpush("celery", "task")
        worker.subscribe(f"/{database}.celery.pidbox")
        assert worker.get_message(timeout=TIMEOUT)["type"] == "subscribe"
        rule = CeleryRule(type="celery", url=url.format(socket=socket, tcp=server.url))
        assert await opened(rule).read() == Value(1)
        assert worker.get_message(timeout=TIMEOUT)["type"] == "message"


async def test_workers_with_an_old_kombu_are_asked_behind_sentinels(
    redis_server, client, opened, monkeypatch
):
    monkeypatch.setattr(RedisSource, "_master", lambda *_: redis.asyncio.from_url(redis_server.url))
    with client.pubsub() as worker:
        worker.subscribe("/{db}.celery.pidbox")
        assert worker.get_message(timeout=TIMEOUT)["type"] == "subscribe"
        await opened(CeleryRule(type="celery", url="redis://a", sentinel={"master": "m"})).read()
        assert worker.get_message(timeout=TIMEOUT)["type"] == "message"


async def test_a_pickled_reply_is_not_loaded():
    asked = ControlBroadcast("celery", "key", ["active"])
    (ticket,) = (json.loads(request)["ticket"] for request in asked.requests())
    assert await asked.replies("an earlier one", "application/json", b'{"node": []}') == []
    assert not asked.unreadable
    reply = pickle.dumps({"node": []})
    assert await asked.replies(ticket, "application/x-python-serialize", reply) == []
    assert asked.unreadable


async def test_redis_over_tls_with_celerys_url(tmp_path, certificate, opened):
    (cert, key), port = certificate("redis"), free_port()
    tls = ["--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key]
    options = [*map(str, tls), "--tls-ca-cert-file", str(cert), "--requirepass", "not-for-logs"]
    with RedisServer(tmp_path, *options):
        url = f"rediss://127.0.0.1:{port}/0?ssl_cert_reqs=CERT_REQUIRED"
        keys = {"url": url, "tls": {"ca_file": cert, "cert_file": cert, "key_file": key}}
        signal = opened(CeleryRule(type="celery", password="not-for-logs", **keys))
        assert (await signal.read()).value == 0
        with pytest.raises(Exception, match="invalid username-password"):
            await opened(CeleryRule(type="celery", password="wrong", **keys)).read()


async def test_rabbitmq_over_tls_and_a_queue_that_is_not_there(request, tmp_path, opened):
    server = rabbitmq_node(request)
    vhost = server.new_vhost()
    project = Project(tmp_path, server.url("amqp", vhost), None)
    signal = opened(project.rule(url=server.url("amqps", vhost), tls=server.certificates.client))
    assert "no queue 'celery'" in await failure(signal)
    project.send("a")
    project.close()
    assert await signal.read() == Value(1)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("url: 'sqs://'", "one Redis or RabbitMQ broker"),
        ("url: 'amqp://a//;amqp://b//'", "one Redis or RabbitMQ broker"),
        ("url: 'redis://r/first'", "is not a Redis URL"),
        ("url: 'redis://r', tls: {verify: false}", "start 'url' with rediss://"),
        ("url: 'pyamqp://r//', prefix: shop", "is only for Redis"),
    ],
)
def test_a_wrong_setting_is_named(keys, said):
    (error,) = errors(rules(f"{{type: celery, target: 1, {keys}}}"))
    assert said in error
