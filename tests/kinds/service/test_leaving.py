"""Clients that leave or half-close, while the worker is still on their request."""

import asyncio

import pytest

from ebbtide.proxy import downstream, pool_proxy, sockets
from tests.support.waiting import eventually

STREAM = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
CHUNK = "1\r\nx\r\n"


async def under_way(rig, method="POST", **settings):
    await rig.start("a", slots=1, **settings)
    client, worker = await rig.get(method=method), await rig.worker()
    await worker.head()
    return client, worker


async def leave(rig, client, how):
    """Returns once the proxy has noticed."""
    [ours] = rig.proxy.port.clients
    if how == "reset":
        sockets.reset(client.writer.transport)
    else:
        client.writer.close()
    await eventually(lambda: ours.half_closed or ours not in rig.proxy.port.clients)


@pytest.mark.parametrize("how", ["close", "reset", "timeout"])
async def test_a_request_keeps_its_slot_until_the_worker_has_answered(rig, how):
    client, worker = await under_way(rig, stream_timeout=0.5 if how == "timeout" else None)
    if how == "timeout":
        assert await client.status() == 504
    else:
        await leave(rig, client, how)
    second = await rig.get()
    await eventually(lambda: rig.report.waiting == 1)
    assert (rig.report.in_flight, rig.report.active) == ({"a": 1}, 2)
    assert not worker.reader.at_eof()  # Most servers would hang up too, and go on computing.
    worker.ok("for nobody")
    (await rig.worker()).ok("second")
    assert (await second.message())[2] == "second"


async def test_a_reply_that_comes_after_a_timeout_is_not_taken_for_the_next(rig):
    client, worker = await under_way(rig, stream_timeout=0.5)
    assert await client.status() == 504
    client.send("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
    worker.ok("late")
    (await rig.worker()).ok("next")
    assert (await client.message())[2] == "next"


async def test_a_request_that_nobody_waits_for_is_reported_and_never_repeated(rig, monkeypatch):
    monkeypatch.setattr(pool_proxy, "OVERDUE_AFTER", 0)
    client, worker = await under_way(rig, "GET")
    await leave(rig, client, "reset")
    await eventually(lambda: rig.report.overdue == {"a": 1})
    worker.close()
    await eventually(lambda: not rig.report.active)
    assert (rig.arrivals.empty(), rig.report.overdue) == (True, {})


async def test_a_proxy_that_is_leaving_waits_for_the_worker_too(rig):
    client, worker = await under_way(rig)
    await leave(rig, client, "reset")
    closing = asyncio.create_task(rig.proxy.close(None, expect_workers=True))
    await eventually(lambda: not rig.proxy.is_serving)
    assert (closing.done(), rig.report.in_flight) == (False, {"a": 1})
    worker.ok()
    await asyncio.wait_for(closing, 30)


@pytest.mark.parametrize("how", ["close", "reset"])
async def test_a_server_that_cancels_on_a_disconnect_can_ask_for_one(rig, monkeypatch, how):
    monkeypatch.setattr(downstream, "_AT_ONCE", 0)
    client, worker = await under_way(rig, cancel_on_disconnect=True)
    await leave(rig, client, how)
    assert await worker.rest() == ""
    await eventually(lambda: not rig.report.in_flight)


@pytest.mark.parametrize("then", ["closes", "writes"])
@pytest.mark.parametrize("leaves_first", [True, False])
async def test_a_stream_is_cancelled_and_held_until_the_worker_reacts(rig, then, leaves_first):
    client, worker = await under_way(rig)
    if leaves_first:
        await leave(rig, client, "close")
        worker.send(STREAM)
    else:
        worker.send(STREAM + CHUNK)
        await client.until(CHUNK)
        await leave(rig, client, "close")
    assert await worker.rest() == ""
    assert rig.report.in_flight == {"a": 1}
    worker.close() if then == "closes" else worker.send(CHUNK)
    await eventually(lambda: not rig.report.in_flight)


async def test_a_worker_is_told_that_an_upload_was_cut_short(rig):
    await rig.start("a")
    client = (await rig.get("/", "Content-Length: 9", method="POST")).send("half")
    await (worker := await rig.worker()).until("half")
    client.writer.close()
    assert (await worker.rest(), rig.report.in_flight) == ("", {"a": 1})
    worker.close()
    await eventually(lambda: not rig.report.in_flight)


@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize("at_once", [0, 600])
@pytest.mark.parametrize("size", [2, 200_000])
async def test_a_half_closed_client_is_served_from_zero(rig, monkeypatch, cancels, at_once, size):
    monkeypatch.setattr(downstream, "_AT_ONCE", at_once)
    monkeypatch.setattr(downstream, "STALLED", 0 if at_once == 0 else 600)
    await rig.start(cancel_on_disconnect=cancels)
    client = (await rig.get("/", f"Content-Length: {size}", method="POST")).send("x" * size)
    client.writer.write_eof()
    await eventually(
        lambda: any(each.half_closed or each.is_paused for each in rig.proxy.port.clients)
    )
    await rig.assign("a")
    worker = await rig.worker()
    assert len((await worker.message())[2]) == size
    worker.ok()
    assert (await client.status(), await client.rest()) == (200, "")


async def test_a_client_that_half_closes_in_a_stream_gets_all_of_it(rig, monkeypatch):
    monkeypatch.setattr(sockets, "_SILENCE", 600)
    client, worker = await under_way(rig)
    worker.send(STREAM)
    await client.head()
    client.writer.write_eof()
    await eventually(lambda: next(iter(rig.proxy.port.clients)).half_closed)
    worker.send(f"{CHUNK}0\r\n\r\n")
    assert await client.rest() == f"{CHUNK}0\r\n\r\n"


async def test_a_half_closed_client_gets_a_reply_to_each_pipelined_request(rig):
    await rig.start("a")
    client = await rig.client("POST / HTTP/1.1\r\nHost: h\r\n\r\n" * 3)
    client.writer.write_eof()
    for body in "abc":
        (await rig.worker()).ok(body)
        assert (await client.message())[2] == body
    assert await client.rest() == ""
