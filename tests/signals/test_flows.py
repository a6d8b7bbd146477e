"""What each real broker shows `target_wait`, as the estimator reads it."""

import asyncio
import contextlib
import json
import os
import sys
import time

import pytest
from rq import Queue, SimpleWorker

from ebbtide.model.clock import Clock
from ebbtide.model.errors import EbbtideError
from ebbtide.model.flow import Consumer, Flow
from ebbtide.model.signal import SignalContext
from ebbtide.scaling.queues import QueueEstimator, QueueLessons, WorkerCounts
from ebbtide.signals.kafka.flow import GroupProgress
from tests.config import files
from tests.signals.sources import AWS_KEYS, leave_the_clouds
from tests.signals.test_celery import Project
from tests.support.brokers import ONE_NODE, rabbitmq_node
from tests.support.kafka import ONE_BROKER
from tests.support.nats import NatsServer, fill, take
from tests.support.servers import Web, moto
from tests.support.waiting import TIMEOUT


class Followed:
    """A rule of a pool with `target_wait` and one worker, and the sums of its tallies."""

    def __init__(self, signal):
        self.signal, self.arrived, self.finished, self.work = signal, 0, 0, 0.0
        self._estimator = QueueEstimator(QueueLessons())

    async def read(self):
        self.flow = flow = (await self.signal.read()).flow
        if isinstance(flow, Flow):
            workers = WorkerCounts(consuming=1, holds=[1] if flow.taken is None else None)
            tally = self._estimator.observe(flow, workers, 30, time.monotonic(), time.time()).tally
            self.arrived, self.finished = (
                self.arrived + tally.arrived,
                self.finished + tally.finished,
            )
            self.work += tally.work
        return flow

    async def until(self, condition):
        deadline = time.monotonic() + 2 * TIMEOUT
        while True:
            with contextlib.suppress(EbbtideError):  # RabbitMQ has no counts for a new queue.
                if condition(flow := await self.read()):
                    return flow
            assert time.monotonic() < deadline, vars(self)
            await asyncio.sleep(0.1)


@pytest.fixture
async def follow(tmp_path):
    followed = []

    def open_rule(**keys):
        pool = {"run": "work", "max_replicas": 9, "target_wait": "30s", "rules": [keys]}
        [rule] = files.loaded(json.dumps({"pools": {"p": pool}})).pools["p"].rules
        context = SignalContext(Clock(), tmp_path, None, lambda: None, wants_flow=lambda: True)
        followed.append(Followed(rule.open(context)))
        return followed[-1]

    yield open_rule
    for each in followed:
        await each.signal.close()


async def test_rq_counts_jobs_that_no_read_saw_even_those_of_a_worker_that_has_left(
    redis_server, client, follow
):
    queue, rq = Queue(connection=client), follow(type="rq", url=redis_server.url)
    worker = SimpleWorker([queue], connection=client)
    worker.register_birth()
    stranger = SimpleWorker(["other"], connection=client)
    stranger.register_birth()
    assert (await rq.read()).consumers == {worker.key: Consumer(worker.hostname, os.getpid())}
    for _ in range(3):
        queue.enqueue("time.sleep", 0.02)
    client.delete(worker.key)
    worker.work(burst=True)
    job = queue.enqueue("os.getpid")
    client.hset(job.key, "enqueued_at", time.strftime("%FT%T.0Z", time.gmtime(time.time() - 600)))
    flow = await rq.read()
    assert (flow.waiting, flow.consumers, rq.arrived, rq.finished) == (1, {}, 4, 3)
    assert rq.work >= 0.06 and flow.oldest >= 600


@pytest.mark.parametrize(("push", "pop"), [("lpush", "rpop"), ("rpush", "lpop")])
async def test_a_list_shows_its_throughput_although_its_length_stands_still(
    redis_server, client, follow, push, pop
):
    mail, items = follow(type="redis", url=redis_server.url, key="mail"), iter(range(1000))

    def move(pushed, popped, item=None):
        getattr(client, push)("mail", *(item or b"\x80%d" % next(items) for _ in range(pushed)))
        getattr(client, pop)("mail", popped)

    move(10, 0)
    assert not (await mail.read()).counts_all
    move(4, 4)
    assert (await mail.read()).counts_all and (mail.arrived, mail.finished) == (4, 4)
    move(12, 12)  # No item of the last read is left, so it sees only the ten that are new.
    assert not (await mail.read()).counts_all and (mail.arrived, mail.finished) == (14, 14)
    move(10, 10, b"equal")
    await mail.read()
    move(1, 1, b"equal")
    await mail.read()
    assert mail.finished == 24  # Equal items can be missed, and are never counted too often.


async def test_a_schedule_holds_running_tasks_only_if_no_list_is_read_with_it(
    redis_server, client, follow
):
    client.zadd("schedule", {"due": 1, "later": 2**40})
    client.lpush("mail", "a", "b")
    rule = {"type": "redis", "url": redis_server.url, "due": "seconds"}
    huey, arq = [await follow(**rule, key=key).read() for key in (["mail", "schedule"], "schedule")]
    assert (huey.waiting, huey.taken, arq.waiting, arq.taken) == (3, None, 0, 1)


async def test_a_stream_counts_its_entries_and_needs_a_group(redis_server, client, follow):
    client.xgroup_create("s", "g", mkstream=True)
    stream = follow(type="redis", url=redis_server.url, key="s", group="g")
    await stream.read()
    ids = [client.xadd("s", {"n": n}) for n in range(6)]
    client.xreadgroup("g", "c", {"s": ">"}, count=5)
    client.xack("s", "g", *ids[:3])
    client.xdel("s", *ids[:3])
    flow = await stream.read()
    assert (flow.waiting, flow.taken, stream.arrived, stream.finished) == (1, 2, 6, 3)
    assert "add 'group'" in (await follow(type="redis", url=redis_server.url, key="s").read()).cause


@ONE_NODE
@pytest.mark.parametrize("broker", ["redis", "rabbitmq"])
async def test_celery_shows_slots_prefetched_tasks_and_counts(request, tmp_path, follow, broker):
    if broker == "redis":
        url = request.getfixturevalue("redis_server").url
    else:
        url = (node := rabbitmq_node(request)).url("amqp", node.new_vhost())
    project, celery = Project(tmp_path, url, 0), follow(type="celery", url=url)
    project.send(*"abcde")
    command = ["celery", "-A", "tasks", "worker", "-c", "2", "--without-mingle", "--without-gossip"]
    worker = await asyncio.create_subprocess_exec(sys.executable, "-m", *command, cwd=tmp_path)
    try:
        flow = await celery.until(lambda flow: (flow.taken, flow.running) == (5, 2) and flow.totals)
        assert [each[1:] for each in flow.consumers.values()] == [(worker.pid, 2, 2)]
        project.go()
        project.send(*"fg")
        await celery.until(lambda flow: [each.started for each in flow.totals.values()] == [7])
    finally:
        project.go()
        worker.terminate()
        await worker.wait()
        project.close()


@ONE_NODE
async def test_rabbitmq_counts_late_and_refuses_consumers_that_do_not_acknowledge(request, follow):
    import aiormq

    node = rabbitmq_node(request)
    vhost = node.new_vhost()
    async with aiormq.connect(node.url("amqp", vhost)) as connection:
        channel = await connection.channel()
        for name in ("work", "unsafe"):
            await channel.queue_declare(name)
            await channel.basic_publish(b"first", routing_key=name)
        work = follow(type="rabbitmq", url=node.url("http", vhost), queue="work")
        await work.until(lambda flow: flow.totals and flow.waiting == 1)
        await channel.basic_qos(prefetch_count=2)
        messages = asyncio.Queue()
        await channel.basic_consume("work", messages.put)
        await channel.basic_consume("unsafe", asyncio.Queue().put, no_ack=True)
        for _ in range(6):
            await channel.basic_publish(b"more", routing_key="work")
        for _ in range(4):
            await channel.basic_ack((await messages.get()).delivery_tag)
        flow = await work.until(lambda flow: flow.totals["rabbitmq work"][::2] == (7, 4))
        assert (flow.waiting, flow.taken) == (1, 2)
        assert (work.arrived, work.finished) == (6, 4)
        unsafe = follow(type="rabbitmq", url=node.url("http", vhost), queue="unsafe")
        refusal = await unsafe.until(lambda flow: not isinstance(flow, Flow))
        assert "do not acknowledge" in refusal.cause


async def test_nats_counts_deliveries_and_limits_what_is_in_flight(tmp_path, follow):
    with NatsServer(tmp_path) as server:
        async with server.jetstream() as jetstream:
            await fill(jetstream, 0, max_ack_pending=3)
            keys = {"stream": "orders", "consumer": "billing", "timeout": TIMEOUT}
            orders = follow(type="nats", url=server.url, **keys)
            await orders.read()
            for _ in range(5):
                await jetstream.publish("orders", b"work")
            for message in (await take(jetstream, 3))[:2]:
                await message.ack_sync(TIMEOUT)
            flow = await orders.read()
    assert (flow.waiting, flow.taken, flow.most_workers) == (2, 1, 3)
    assert (orders.arrived, orders.finished) == (5, 2)


@ONE_BROKER
async def test_kafka_counts_commits_and_caps_at_its_partitions(kafka, follow):
    kafka.produce([10, 5])
    kafka.commit([4, 5, 0, 0])
    topic = follow(type="kafka", **kafka.keys, timeout=TIMEOUT)
    flow = await topic.read()
    assert (flow.taken, flow.most_workers) == (6, 4)
    kafka.produce([0, 3])
    kafka.commit([10, 8, 0, 0])
    assert (await topic.read()).taken == 0 and (topic.arrived, topic.finished) == (3, 9)


def test_a_kafka_group_that_keeps_up_has_no_backlog_between_its_commits():
    progress, backlogs = GroupProgress("g"), []
    for second in range(30):
        unread = range(100 * min(second // 5 * 5, 15), 100 * second)  # Its last commit is at 15 s.
        backlogs.append(progress.flow({("t", 0): unread}, [len(unread)], 1, second).taken)
    assert backlogs == [0] * 21 + list(range(100, 1000, 100))


@pytest.mark.xdist_group("moto")
async def test_sqs_shows_only_what_waits_and_what_is_in_flight(monkeypatch, tmp_path, follow):
    import botocore.session

    leave_the_clouds(monkeypatch, tmp_path)
    with Web(moto()) as aws:
        login = {f"aws_{key}": value for key, value in AWS_KEYS.items()}
        sqs = botocore.session.get_session().create_client(
            "sqs", "us-east-1", endpoint_url=aws.url, **login
        )
        url = sqs.create_queue(QueueName="flow", Attributes={"VisibilityTimeout": "3600"})[
            "QueueUrl"
        ]
        queue = follow(type="sqs", queue="flow", endpoint=aws.url, region="us-east-1", **AWS_KEYS)
        await queue.read()
        for _ in range(4):
            sqs.send_message(QueueUrl=url, MessageBody="work")
        messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=3)["Messages"]
        assert await queue.read() == Flow(1, 3)
        sqs.delete_message(QueueUrl=url, ReceiptHandle=messages[0]["ReceiptHandle"])
        assert await queue.read() == Flow(1, 2) and (queue.arrived, queue.finished) == (4, 1)
        sqs.close()
