"""Waiting, balancing and trying again."""

import pytest

from ebbtide.model.clock import Clock
from ebbtide.proxy.binding import OwnBinding
from ebbtide.proxy.pool_proxy import PoolProxy
from ebbtide.proxy.settings import ProxySettings
from tests.support.servers import free_port
from tests.support.waiting import eventually


async def queue_up(rig, *paths):
    clients = []
    for path in paths:
        waiting = rig.report.waiting
        clients.append(await rig.get(path))
        await eventually(lambda waiting=waiting: rig.report.waiting > waiting)
    return clients


async def test_at_zero_requests_wait_and_are_served_in_order_within_the_limit(rig):
    await rig.start()
    clients = await queue_up(rig, "/1", "/2", "/3")
    await rig.assign("a", slots=1)
    for number, client in enumerate(clients, 1):
        worker = await rig.worker()
        assert (await worker.head())[0] == f"GET /{number} HTTP/1.1"
        assert (rig.report.in_flight, rig.report.waiting) == ({"a": 1}, 3 - number)
        worker.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        assert await client.status() == 200


async def test_the_queue_and_the_wait_are_bounded(rig):
    await rig.start(max_queue=1, queue_timeout=600)
    await queue_up(rig, "/")
    line, fields, body = await (await rig.get()).message()
    assert (line[9:12], fields["retry-after"], body) == (
        "503",
        "5",
        "too many requests are waiting\n",
    )
    await rig.start(queue_timeout="50ms")
    assert (await (await rig.get()).message())[2] == "no worker was free within 50ms\n"


async def test_nothing_waits_for_a_service_that_is_stopping(rig):
    await rig.start()
    [client] = await queue_up(rig, "/")
    await rig.assign(expect_workers=False)
    assert (await client.status(), await (await rig.get()).status()) == (503, 503)


@pytest.mark.parametrize("body", [0, 70_000])
async def test_a_client_that_leaves_the_queue_stops_counting(rig, body):
    await rig.start()
    client = (await rig.get("/", f"Content-Length: {body}", method="POST")).send(bytes(body))
    await eventually(
        lambda: rig.report.waiting and (not body or next(iter(rig.proxy.port.clients)).is_paused)
    )
    client.writer.close()
    await eventually(lambda: (rig.report.active, rig.report.waiting) == (0, 0))


@pytest.mark.parametrize(("balance", "expected"), [("least_load", "abbb"), ("round_robin", "abab")])
async def test_the_balance(rig, balance, expected):
    await rig.start("a", "b", balance=balance)
    chosen = ""
    for _ in range(4):
        client, worker = await rig.get(), await rig.worker()
        chosen += worker.worker
        if worker.worker == "b":
            worker.send("HTTP/1.0 204 None\r\n\r\n")
            await client.head()
    assert chosen == expected


async def test_a_worker_that_is_taken_away_finishes_what_it_has(rig):
    await rig.start("a")
    client, worker = await rig.get(), await rig.worker()
    await rig.assign("b")
    await rig.get()
    assert (await rig.worker()).worker == "b"
    assert rig.report.in_flight == {"a": 1, "b": 1}
    worker.ok()
    assert (await client.status(), rig.report.in_flight) == (200, {"b": 1})


async def test_any_request_goes_elsewhere_if_nothing_was_sent(rig):
    await rig.start("a", "b")
    rig.servers["a"].close()
    (await rig.get("/", "Content-Length: 200000", method="POST")).send("x" * 200_000)
    worker = await rig.worker()
    assert (worker.worker, len((await worker.message())[2])) == ("b", 200_000)


@pytest.mark.parametrize(
    ("method", "size", "begun", "again"),
    [
        ("GET", 0, "", True),
        ("PUT", 10, "", True),
        ("POST", 10, "", False),
        ("PUT", 70_000, "", False),
        ("GET", 0, "HTT", False),
    ],
)
async def test_a_request_that_was_sent_is_repeated_only_if_that_is_safe(
    rig, method, size, begun, again
):
    await rig.start("a", "b")
    client = (await rig.get("/", f"Content-Length: {size}", method=method)).send("x" * size)
    first = await rig.worker()
    sent = await first.message()
    first.send(begun).writer.close()
    if again:
        second = await rig.worker()
        assert (second.worker, await second.message()) == ("b", sent)
        second.ok()
    assert await client.status() == (200 if again else 502)
    assert rig.arrivals.empty()


async def test_a_request_that_kills_workers_is_tried_only_twice(rig):
    await rig.start("a", "b")
    client = await rig.get()
    for _ in range(2):
        worker = await rig.worker()
        await worker.head()
        worker.close()
    assert await client.status() == 502
    assert rig.arrivals.empty()


async def with_idle_connections(rig, monkeypatch, **settings):
    """The worker's ends of two of them, the freshest last."""
    monkeypatch.setattr("ebbtide.proxy.pool_proxy.KEEP_ALIVE", 600)
    await rig.start("a", **settings)
    pairs = [(await rig.get(), await rig.worker()) for _ in range(2)]
    for client, worker in pairs:
        await worker.head()
        worker.ok()
        await client.status()
    return [worker for _, worker in pairs]


@pytest.mark.parametrize(("method", "size"), [("POST", 2), ("PATCH", 0), ("PUT", 70_000)])
async def test_a_request_that_cannot_be_repeated_never_uses_an_idle_connection(
    rig, monkeypatch, method, size
):
    idle = await with_idle_connections(rig, monkeypatch)
    client = (await rig.get("/", f"Content-Length: {size}", method=method)).send("x" * size)
    worker = await rig.worker()
    _, fields, body = await worker.message()
    assert (fields["connection"], len(body)) == ("close", size)
    assert await idle[0].rest() == ""  # A server with one thread can now turn to the request.
    worker.ok()
    assert await client.message() == ("HTTP/1.1 200 OK", {"content-length": "2"}, "ok")


async def test_a_pool_can_let_posts_use_idle_connections(rig, monkeypatch):
    idle = await with_idle_connections(rig, monkeypatch, connection_reuse="always")
    await rig.get(method="POST")
    assert (await idle[-1].head())[0] == "POST / HTTP/1.1"


async def test_a_get_that_meets_a_closing_connection_is_repeated_on_a_new_one(rig, monkeypatch):
    idle = await with_idle_connections(rig, monkeypatch)
    client = await rig.get()
    await idle[-1].head()
    idle[-1].close()
    (await rig.worker()).ok()
    assert await client.status() == 200


async def test_an_uncounted_path_is_answered_at_zero_and_forwarded_otherwise(rig):
    custom = {"path": "/meta/*", "status": 200, "body": "{}", "content_type": "application/json"}
    await rig.start(uncounted=["/healthz", custom])
    assert (await (await rig.get("/healthz?x=1")).message())[2] == "ok\n"
    _, fields, body = await (await rig.get("/meta/a")).message()
    assert (fields["content-type"], body) == ("application/json", "{}")
    await rig.assign("a")
    await rig.get("/healthz")
    await rig.worker()
    assert (rig.report.in_flight, rig.report.active, rig.proxy._meter.arrivals) == (
        {"a": 1},
        0,
        0,
    )


async def test_an_uncounted_path_waits_for_a_worker_that_is_only_busy(rig):
    await rig.start("a", slots=1, uncounted="/static/*")
    await rig.get()
    worker = await rig.worker()
    [client] = await queue_up(rig, "/static/app.js")
    await worker.head()
    await worker.ok().head()
    worker.ok("the file")
    assert (await client.message())[2] == "the file"


async def test_two_pools_in_one_proxy_never_share_a_route():
    settings = ProxySettings(listen=f"127.0.0.1:{free_port()}")
    proxies = [PoolProxy(name, Clock(), lambda: None, OwnBinding(share_port=True)) for name in "ab"]
    for proxy in proxies:
        await proxy.listen(settings)
    assert [proxy.is_serving for proxy in proxies] == [True, False]
    assert "with pool a: both take the same requests" in proxies[1].report().problem
    await proxies[0].close(0, expect_workers=False)
    await eventually(lambda: proxies[1].is_serving)
    await proxies[1].close(0, expect_workers=False)
