"""Consumers that know nothing of Ebbtide and die at once on SIGTERM. A benchmark uses them too."""

import contextlib
import json
import uuid
from typing import NamedTuple

import amqp
import redis

from tests.support.waiting import until

_PROLOGUE = """
import json, os, signal, socket, sys, time, uuid

directory, queue, server = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
worker = os.environ.get("EBBTIDE_WORKER") or socket.gethostname()
ledger = open(f"{directory}/{queue}.log", "ab", 0)
task = "-"

def note(event):
    ledger.write(f"{event} {worker} {task} {time.time()}\\n".encode())

def die(*_):
    note("signal")
    os._exit(143)

def work(body):
    global task
    task, seconds = body.split()
    note("start")
    deadline = time.time() + float(seconds)
    while time.time() < deadline and not os.path.exists(f"{directory}/{task}"):
        time.sleep(0.05)
    note("end")
    task = "-"

signal.signal(signal.SIGTERM, die)
"""
_REDIS = """
import redis
client = redis.Redis(**server, decode_responses=True, socket_timeout=None)
note("ready")
"""
# These three write to Redis as they begin, so their last command is not the pop.
_LIST = """
while True:
    if popped := client.blpop(queue, timeout=1):
        client.incr("begun")
        work(popped[1])
"""
_POLLED_LIST = """
while True:
    if popped := client.lpop(queue):
        client.incr("begun")
        work(popped)
    else:
        time.sleep(1)
"""
_POLLED_STREAM = """
while True:
    for _, [(id, fields)] in client.xread({queue: 0}, count=1):
        work(fields["body"])
        client.xdel(queue, id)
    time.sleep(0.5)
"""
_STREAM = """
name = uuid.uuid4().hex
while True:
    for _, entries in client.xreadgroup("workers", name, {queue: ">"}, count=1, block=1000):
        client.incr("begun")
        work(entries[0][1]["body"])
        client.xack(queue, "workers", entries[0][0])
"""
_RABBITMQ = """
import amqp
connection = amqp.Connection(**server)
connection.connect()
channel = connection.channel()
channel.basic_qos(0, 1, False)

def handle(message):
    work(message.body)
    channel.basic_ack(message.delivery_tag)

channel.basic_consume(queue, callback=handle)
note("ready")
while True:
    connection.drain_events()
"""


class Entry(NamedTuple):
    event: str
    worker: str
    task: str
    at: float


class Queue:
    """A queue, its consumer's program, and the log that the consumers keep in `directory`."""

    requeues = False

    def __init__(self, directory, name):
        self.name = name
        self._directory = directory
        (directory / f"{name}.log").touch()

    def arguments(self, directory=None):
        """The consumer's arguments to Python. `directory` is where a pod has the log."""
        place = str(directory or self._directory)
        return ["-c", _PROLOGUE + self.program, place, self.name, json.dumps(self.server)]

    def put(self, seconds=600):
        self._send(f"{(task := uuid.uuid4().hex)} {seconds}")
        return task

    def finish(self, task):
        (self._directory / task).touch()

    def entries(self, event):
        lines = (self._directory / f"{self.name}.log").read_text().split("\n")[:-1]
        entries = (Entry(*words[:3], float(words[3])) for words in map(str.split, lines))
        return [entry for entry in entries if entry.event == event]

    def workers(self, event):
        return {entry.worker for entry in self.entries(event)}

    def interrupted(self):
        """For each task that a signal cut short, the seconds for which it had run."""
        cut = [entry for entry in self.entries("signal") if entry.task != "-"]
        began = {(entry.worker, entry.task): entry.at for entry in self.entries("start")}
        return [entry.at - began.get((entry.worker, entry.task), entry.at) for entry in cut]


class RedisList(Queue):
    program = _REDIS + _LIST

    def __init__(self, directory, name, port, host="127.0.0.1"):
        super().__init__(directory, name)
        self.server = {"host": host, "port": port}
        self.rule = {"type": "redis", "url": f"redis://127.0.0.1:{port}", "key": name, "target": 1}
        self._client = redis.Redis(port=port)

    def _send(self, body):
        self._client.rpush(self.name, body)

    def close(self):
        self._client.close()


class PolledRedisList(RedisList):
    program = _REDIS + _POLLED_LIST


class RedisStream(RedisList):
    program = _REDIS + _STREAM

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.rule["group"] = "workers"
        self._client.xgroup_create(self.name, "workers", mkstream=True)

    def _send(self, body):
        self._client.xadd(self.name, {"body": body})


class PolledRedisStream(RedisStream):
    """The consumer has no group, and deletes each entry that it has finished."""

    program = _REDIS + _POLLED_STREAM

    def __init__(self, *arguments):
        super().__init__(*arguments)
        del self.rule["group"]


class RabbitQueue(Queue):
    program = _RABBITMQ
    requeues = True

    def __init__(self, directory, name, node, vhost, host="127.0.0.1"):
        super().__init__(directory, name)
        login = {"userid": "client", "password": node.PASSWORD, "virtual_host": vhost}
        self.server = {"host": f"{host}:{node.port}", **login}
        self.rule = {"type": "rabbitmq", "url": node.url("http", vhost), "queue": name, "target": 1}
        self._connection = amqp.Connection(**self.server)
        self._connection.connect()
        self._channel = self._connection.channel()
        self._channel.queue_declare(name, auto_delete=False)

    def _send(self, body):
        self._channel.basic_publish(amqp.Message(body), routing_key=self.name)

    def close(self):
        with contextlib.suppress(OSError):
            self._connection.close()


def from_zero_and_through_a_scale_in(client, queue):
    """The pool has the queue's name, and room for four workers."""

    def workers(**wanted):
        found = client.pool(queue.name)["workers"]
        return {each["id"] for each in found if wanted.items() <= each.items()}

    # The first task is no longer in a list when the second comes, and must still count.
    tasks = [queue.put()]
    until(lambda: queue.entries("start"))
    tasks.append(queue.put())
    until(lambda: len(queue.entries("start")) == 2)
    busy = queue.workers("start")

    client.pause(queue.name, 4)
    until(lambda: len(workers(state="ready") & queue.workers("ready")) == 4)
    until(lambda: busy <= workers(holds=[queue.rule["type"]]))
    client.pause(queue.name, 2)
    until(lambda: workers() == busy)
    client.pause(queue.name, 0)
    until(lambda: workers(state="draining") == busy)
    queue.finish(tasks[0])
    until(lambda: len(workers()) == 1)
    assert "to finish: it holds" in " ".join(client.explain(queue.name)["waiting_for"])
    queue.finish(tasks[1])
    until(lambda: not workers())

    assert [entry.task for entry in queue.entries("end")] == tasks
    assert queue.interrupted() == []
    assert client.pool(queue.name)["problems"] == []
