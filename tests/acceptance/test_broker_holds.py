"""Workers that know nothing of Ebbtide, protected by what their broker shows."""

import contextlib
import json
import sys
import time

import pytest
import redis

from tests.support.brokers import ONE_NODE, rabbitmq_node
from tests.support.consumers import (
    PolledRedisList,
    PolledRedisStream,
    RabbitQueue,
    RedisList,
    RedisStream,
    from_zero_and_through_a_scale_in,
)
from tests.support.relay import Relay
from tests.support.waiting import until


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


def pool_for(queue, **keys):
    run = [sys.executable, *queue.arguments()]
    return {"run": run, "max_replicas": 4, "downscale_delay": 0, "rules": [queue.rule], **keys}


def start(project, **pools):
    project.write(json.dumps({"pools": pools}))
    project.up()


@pytest.mark.parametrize("sort", [RedisList, RedisStream])
def test_a_redis_consumer_keeps_its_task(project, redis_server, closing, sort):
    queue = closing(sort(project.directory, "mail", redis_server.port))
    start(project, mail=pool_for(queue))
    from_zero_and_through_a_scale_in(project.client, queue)
    assert project.client.pool("mail")["warnings"] == []


def test_a_consumer_that_polls_keeps_its_task(project, redis_server, closing):
    queue = closing(PolledRedisList(project.directory, "mail", redis_server.port))
    task = queue.put()
    start(project, mail=pool_for(queue))
    # The list is empty once the task is popped, so the worker drains at once.
    until(lambda: "it polls for tasks" in str(project.client.explain("mail")["waiting_for"]))
    until(lambda: time.time() > queue.entries("start")[0].at + 5)
    queue.finish(task)
    project.wait_for(0, "mail")
    assert [entry.task for entry in queue.entries("end")] == [task]
    assert project.client.pool("mail")["problems"] == []


def test_a_consumer_that_polls_a_stream_stops_once_it_is_empty(project, redis_server, closing):
    queue = closing(PolledRedisStream(project.directory, "mail", redis_server.port))
    task = queue.put()
    start(project, mail=pool_for(queue))
    until(lambda: queue.entries("start"))
    queue.finish(task)
    project.wait_for(0, "mail")
    assert [entry.task for entry in queue.entries("end")] == [task]


@ONE_NODE
def test_a_rabbitmq_consumer_keeps_its_task(project, request, closing):
    node = rabbitmq_node(request)
    queue = closing(RabbitQueue(project.directory, "mail", node, node.new_vhost()))
    start(project, mail=pool_for(queue))
    from_zero_and_through_a_scale_in(project.client, queue)


def test_workers_that_cannot_be_matched_are_reported_and_are_not_taken_for_idle(
    project, redis_server, closing
):
    with redis.Redis(port=redis_server.port) as admin:
        admin.execute_command(*["ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-@dangerous"])
    with Relay(("127.0.0.1", redis_server.port)) as proxy:
        relayed = closing(RedisList(project.directory, "relayed", redis_server.port))
        relayed.server["port"] = proxy.port
        refused = closing(RedisList(project.directory, "refused", redis_server.port))
        refused.rule |= {"username": "app", "password": "pw"}
        start(project, relayed=pool_for(relayed, min_replicas=1), refused=pool_for(refused))
        project.client.pause("refused", 1)
        for name, cause in (("relayed", "behind a proxy or NAT"), ("refused", "refuses CLIENT")):
            until(lambda n=name, c=cause: c in " ".join(project.client.pool(n)["warnings"]))

        task = relayed.put()
        until(lambda: relayed.entries("start"))
        project.client.pause("relayed", 0)
        until(lambda: "may be its own" in str(project.client.explain("relayed")["waiting_for"]))
        relayed.finish(task)
        project.wait_for(0, "relayed")
    assert len(relayed.entries("end")) == 1


DECLARING = """
import contextlib, redis, sys
from ebbtide.worker import Draining, hold

client, name = redis.Redis(port=int(sys.argv[1]), socket_timeout=None), sys.argv[2]
client.incr(f"starts:{name}")
with contextlib.suppress(Draining):
    while True:
        with contextlib.nullcontext() if name == "plain" else hold():
            if client.blpop(name, timeout=30 if name == "patient" else 1):
                client.incr(f"done:{name}")
"""


def test_a_worker_that_keeps_up_is_started_once_and_then_leaves(project, redis_server):
    """Traffic lasts for twice the delay, and nearly every read finds the lists empty."""
    run, delay, pools = [*project.script(DECLARING), str(redis_server.port)], 4, {}
    for name in ("plain", "holding", "patient"):
        rule = {"type": "redis", "url": redis_server.url, "key": name, "target": 50}
        rule["add_holds"] = name != "plain"
        pools[name] = {"run": [*run, name], "max_replicas": 4, "rules": [rule]}
        pools[name]["downscale_delay"] = delay
    start(project, **pools)
    with redis.Redis(port=redis_server.port) as client:
        for name in pools:
            client.rpush(name, 1)
        until(lambda: all(client.mget(f"done:{name}" for name in pools)))

        def queries():
            return client.info("commandstats")["cmdstat_client|list"]["calls"]

        began, before = time.monotonic(), queries()
        while time.monotonic() < began + 2 * delay:
            for name in pools:
                client.rpush(name, 1)
            time.sleep(0.2)
        # Three pools that each asked for themselves would make three queries a second.
        assert queries() - before < 2.5 * (time.monotonic() - began)

        until(lambda: not any(project.client.pool(name)["desired"] for name in pools))
        for name in ("plain", "holding"):
            project.wait_for(0, name)
        assert client.mget(f"starts:{name}" for name in pools) == [b"1"] * 3
