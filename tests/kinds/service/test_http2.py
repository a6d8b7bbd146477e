"""HTTP/2 on either side of the proxy, frame by frame."""

import asyncio

import pytest
from h2.settings import SettingCodes
from hyperframe.frame import GoAwayFrame

from ebbtide.proxy.http2 import client as http2_client
from tests.support.frames import FramePeer
from tests.support.waiting import eventually

GRPC = ("content-type", "application/grpc")
MEGABYTE = 2**20


@pytest.fixture(autouse=True)
def connections_stay(monkeypatch):
    monkeypatch.setattr("ebbtide.proxy.pool_proxy.KEEP_ALIVE", 600)


async def client_of(rig):
    return FramePeer(await rig.client())


async def worker_of(rig, **options):
    return FramePeer(await rig.worker(), client_side=False, **options)


async def both_ends(rig, **settings):
    """A client and a worker that have had one request, so that the next stream is 3 for both."""
    await rig.start("a", protocol="http2", **settings)
    client = await client_of(rig)
    client.request()
    await (worker := await worker_of(rig)).whole(1)
    worker.reply(1)
    await client.whole(1)
    return client, worker


async def test_an_http2_client_reaches_an_http1_worker(rig):
    await rig.start("a")
    client = await client_of(rig)
    fields = ("cookie", "a=1"), ("cookie", "b=2"), ("x-forwarded-for", "forged")
    stream = client.request("/x?y", *fields, method="POST", body=b"hello")
    first, seen, body = await (worker := await rig.worker()).message()
    assert (first, seen["host"], seen["cookie"]) == ("POST /x?y HTTP/1.1", "h", "a=1; b=2")
    assert (seen["x-forwarded-for"], body) == ("127.0.0.1", "hello")
    worker.send("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
    worker.send("HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n")
    worker.send("2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n")
    reply = await client.whole(stream)
    assert (reply.head, reply.body, reply.trailers) == ({":status": "200"}, b"ok", {"x-sum": "1"})
    assert reply.hints == [{":status": "103", "link": "</a>"}]

    stream = client.request(method="POST", body=b"one", end=False)
    worker = await rig.worker()
    assert (await worker.head())[1]["transfer-encoding"] == "chunked"
    client.send(stream, [("x-sum", "2")])
    assert await worker.until("\r\n\r\n") == "3\r\none\r\n0\r\nx-sum: 2\r\n\r\n"
    worker.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
    await client.head(stream)
    worker.close()
    assert (await client.whole(stream)).reset == "INTERNAL_ERROR"


async def test_an_http1_client_reaches_an_http2_worker(rig):
    await rig.start("a", protocol="http2")
    client = await rig.get("/x", "Transfer-Encoding: chunked", "X-A:  b ", method="POST")
    client.send("2\r\nhi\r\n0\r\nX-Sum: 1\r\n\r\n")
    seen = await (worker := await worker_of(rig)).whole(1)
    assert (seen.head[":path"], seen.head[":authority"], seen.head["x-a"]) == ("/x", "h", "b")
    assert (seen.body, seen.trailers) == (b"hi", {"x-sum": "1"})
    worker.reply(1, end=False)
    worker.send(1, [("x-sum", "2")])
    assert (await client.head())[1] == {"transfer-encoding": "chunked"}
    assert await client.until("\r\n\r\n") == "2\r\nok\r\n0\r\nx-sum: 2\r\n\r\n"
    for stream, fields, expected in (
        (3, [], "200"),
        (5, [("content-length", "5")], "502"),
        (7, [("x", "a\r\nset-cookie: b")], "502"),
    ):
        client.send("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
        await worker.whole(stream)
        worker.reply(stream, *fields, body=None)
        assert (await client.message())[0].split()[1] == expected


async def test_a_stream_that_could_forge_a_request_is_reset_alone(rig):
    await rig.start("a")
    client = await client_of(rig)
    streams = [
        client.request("/ HTTP/1.1\r\nX: y"),
        client.request("/a b"),
        client.request(method="GET /other"),
        client.request("/", ("x", "a\r\nhost: b")),
        client.request("/", ("x: y", "a")),
        client.request("/", ("content-length", "5"), method="POST"),
    ]
    assert {(await client.whole(each)).reset for each in streams} == {"PROTOCOL_ERROR"}
    stream = client.request("/", ("transfer-encoding", "chunked"), method="PUT", body=b"0\r\n\r\n")
    _, seen, body = await (worker := await rig.worker()).message()
    assert ("transfer-encoding" in seen, body) == (False, "0\r\n\r\n")
    worker.ok()
    assert (await client.whole(stream)).body == b"ok"
    client.request("/", GRPC, body=b"GET /other HTTP/1.1")
    worker = await rig.worker()
    assert (await worker.head())[1]["transfer-encoding"] == "chunked"


async def test_each_stream_is_demand_waits_at_zero_and_takes_a_slot(rig):
    await rig.start(protocol="http2")
    client = await client_of(rig)
    streams = [client.request(f"/{n}") for n in range(3)]
    await eventually(lambda: (rig.report.waiting, rig.report.active) == (3, 3))
    await rig.assign("a", slots=1)
    worker = await worker_of(rig)
    for n, stream in enumerate(streams):
        assert (await worker.head(stream))[":path"] == f"/{n}"
        assert (rig.report.in_flight, rig.report.waiting) == ({"a": 1}, 2 - n)
        worker.reply(stream)
        await client.whole(stream)


@pytest.mark.parametrize("upwards", [True, False])
async def test_a_stream_that_is_not_read_stops_its_sender_and_no_other(rig, upwards):
    client, worker = await both_ends(rig)
    client.request(method="POST", end=False)
    await worker.head(3)
    worker.reply(3, body=None, end=False)
    await client.head(3)
    sender, receiver = (client, worker) if upwards else (worker, client)
    receiver.reads_bodies = False
    sending = asyncio.create_task(sender.fill(3, MEGABYTE))
    [ours] = rig.proxy.port.clients
    source = ours.streams[3] if upwards else ours.streams[3].exchange.upstream
    await eventually(lambda: source.is_paused and not sender.h2.local_flow_control_window(3))

    client.request()
    await worker.whole(5)
    worker.reply(5)
    assert ((await client.whole(5)).body, sending.done()) == (b"ok", False)
    receiver.reads_bodies = True
    receiver.h2.acknowledge_received_data(len(receiver.seen[3].body), 3)
    receiver.flush()
    await sending
    await eventually(lambda: len(receiver.seen[3].body) == MEGABYTE)
    worker.send(3, body=b"")
    assert (await client.whole(3)).has_ended
    await eventually(lambda: client.seen[3].reset == "NO_ERROR" and not ours.unsettled)


async def test_the_window_of_an_upload_grows_while_it_is_read(rig):
    client, worker = await both_ends(rig)
    client.request(method="POST", end=False)
    await worker.head(3)
    await client.fill(3, 2 * MEGABYTE)
    await eventually(lambda: MEGABYTE // 2 < client.h2.local_flow_control_window(3) <= MEGABYTE)


async def test_a_cancelled_call_holds_its_worker_until_it_replies_and_a_stream_ends_at_once(rig):
    client, worker = await both_ends(rig)
    unary, streaming = client.request(), client.request()
    await worker.whole(streaming)
    worker.reply(streaming, end=False)
    await client.head(streaming)
    client.reset(unary)
    client.reset(streaming)
    await eventually(lambda: worker.seen[streaming].reset == "CANCEL")
    assert (worker.seen[unary].reset, rig.report.in_flight) == (None, {"a": 1})
    worker.reply(unary)
    await eventually(lambda: not rig.report.in_flight)


async def test_with_cancel_on_disconnect_every_call_is_cancelled_at_once(rig):
    client, worker = await both_ends(rig, cancel_on_disconnect=True)
    await worker.whole(stream := client.request())
    client.peer.close()
    await eventually(lambda: worker.seen[stream].reset == "CANCEL" and not rig.report.in_flight)


async def test_a_deadline_ends_a_call_that_waits_and_the_worker_gets_what_is_left(rig):
    await rig.start(protocol="http2")
    client = await client_of(rig)
    patient = client.request("/", GRPC, ("grpc-timeout", "1H"), method="POST", body=b"")
    hasty = client.request("/", GRPC, ("grpc-timeout", "100m"), method="POST", body=b"")
    assert (await client.whole(hasty)).head["grpc-status"] == "4"
    await rig.assign("a")
    left = (await (worker := await worker_of(rig)).head(1))["grpc-timeout"]
    assert 3_000_000 < int(left.removesuffix("m")) < 3_599_950
    worker.reply(1, GRPC, end=False)
    worker.send(1, [("grpc-status", "13")])
    assert (await client.whole(patient)).trailers == {"grpc-status": "13"}
    assert rig.proxy.take_report().news.outcomes == {"a": (0, 1)}


async def test_a_worker_that_says_goodbye_finishes_its_streams_and_the_rest_go_again(rig):
    client, worker = await both_ends(rig)
    begun, unseen = (client.request(method="POST", body=body) for body in (b"1", b"2"))
    await worker.whole(unseen)
    worker.peer.send(GoAwayFrame(last_stream_id=begun).serialize())
    second = await worker_of(rig)
    assert (await second.whole(1)).body == b"2"
    second.reply(1, body=b"two")
    worker.reply(begun, body=b"one")
    assert [(await client.whole(each)).body for each in (begun, unseen)] == [b"one", b"two"]
    await eventually(lambda: worker.is_closed)

    broken = client.request("/", GRPC, method="POST", body=b"3")
    await second.whole(3)
    second.peer.close()
    head = (await client.whole(broken)).head
    assert (head["grpc-status"], head["grpc-message"]) == ("14", "the worker closed the connection")


async def test_streams_beyond_the_workers_limit_get_another_connection(rig):
    await rig.start("a", protocol="http2")
    client = await client_of(rig)
    client.request()
    worker = await worker_of(rig, settings={SettingCodes.MAX_CONCURRENT_STREAMS: 2})
    worker.reply(await worker.whole(1) and 1, end=False)
    await client.head(1)
    client.request("/second")
    client.request("/third")
    assert (await worker.head(3))[":path"] == "/second"
    assert (await (await worker_of(rig)).head(1))[":path"] == "/third"


async def test_a_head_that_the_worker_would_hang_up_on_is_refused_alone(rig):
    client, worker = await both_ends(rig)
    await worker.whole(other := client.request())
    large = client.request("/", ("x", "x" * 65_300))
    assert (await client.whole(large)).head[":status"] == "431"
    worker.reply(other)
    assert (await client.whole(other)).body == b"ok"


async def test_resetting_streams_gets_a_client_no_more_than_its_limit(rig, monkeypatch):
    monkeypatch.setattr(http2_client, "MAX_STREAMS", 2)
    monkeypatch.setattr(http2_client, "MAX_STREAMS_IN_ALL", 2)
    client, worker = await both_ends(rig)
    await worker.whole(stream := client.request())
    client.reset(stream)
    await worker.whole(client.request())
    assert (await client.whole(client.request())).reset == "REFUSED_STREAM"
    other = await client_of(rig)
    assert (await other.whole(other.request())).head[":status"] == "503"
    worker.reply(stream)
    await eventually(lambda: rig.report.in_flight == {"a": 1})
    client.request("/again")
    assert (await worker.head(7))[":path"] == "/again"


async def test_a_client_that_stalls_or_is_idle_is_given_up_but_a_quiet_call_is_not(
    rig, monkeypatch
):
    client, worker = await both_ends(rig)
    idle = await client_of(rig)
    call = client.request("/", GRPC, method="POST", end=False)
    upload = client.request("/", method="POST", end=False)
    await worker.head(upload)
    monkeypatch.setattr(http2_client, "IDLE_TIMEOUT", 1)
    monkeypatch.setattr(http2_client, "LINGER", 0)
    assert (await client.whole(upload)).head[":status"] == "408"
    await eventually(lambda: idle.is_closed)
    assert (idle.goaways, client.seen[call].head, rig.report.active) == ([2**31 - 1, 0], None, 1)


async def test_a_proxy_that_leaves_serves_the_streams_that_are_open_or_on_their_way(
    rig, monkeypatch
):
    monkeypatch.setattr(http2_client, "LINGER", 600)
    client, worker = await both_ends(rig)
    await worker.whole(before := client.request())
    closing = asyncio.create_task(rig.proxy.close(None, expect_workers=True))
    await eventually(lambda: client.goaways)
    await worker.whole(crossing := client.request())
    monkeypatch.setattr(http2_client, "LINGER", 0)
    await eventually(lambda: client.goaways[1:] == [crossing])
    for stream in (before, crossing):
        worker.reply(stream)
        assert (await client.whole(stream)).body == b"ok"
    await closing


@pytest.mark.parametrize(
    ("protocol", "greeting", "advice"),
    [
        ("http1", b"\0\0\0\4\0\0\0\0\0", "give its pool 'protocol: http2'"),
        ("http2", b"HTTP/1.1 400 Bad Request\r\n\r\n", "check its pool's 'protocol'"),
    ],
)
async def test_the_wrong_protocol_is_named(rig, protocol, greeting, advice):
    await rig.start("a", protocol=protocol)
    client = await client_of(rig)
    stream = client.request("/", GRPC, method="POST", body=b"")
    await (worker := await rig.worker()).head()
    worker.send(greeting)
    assert advice in (await client.whole(stream)).head["grpc-message"]
