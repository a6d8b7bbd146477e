"""What a proxy tells the controller of its requests."""

import asyncio
import time

from ebbtide.kinds.service.kind import _tally
from ebbtide.proxy.messages import MOST_SECONDS, ProxyReport, RequestStats

UPGRADE = "Connection: Upgrade", "Upgrade: websocket"


def stats(rig):
    """The statistics, as they come off the wire."""
    report = ProxyReport.model_validate_json(rig.proxy.take_report().model_dump_json())
    return report.news or RequestStats()


def counts(rig):
    """Arrived, started, late and finished."""
    return _tally(stats(rig))[:4]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def test_a_duration_is_told_only_once_it_has_ended_and_without_the_wait(rig):
    rig.target_wait = 0.02
    await rig.start()
    before = time.time()
    client = await rig.get()
    await until(lambda: rig.report.longest_wait > 0.1)
    assert counts(rig) == (1, 0, 0, 0)
    began = time.monotonic()
    await rig.assign("a")
    worker = await rig.worker()
    await worker.head()
    assert (counts(rig), rig.report.running) == ((0, 1, 1, 0), 1)
    await asyncio.sleep(0.03)
    worker.ok()
    await client.status()
    [second] = rig.proxy.take_report().news.history()
    assert (second.arrived, second.finished) == (0, 1)
    assert 0.02 < second.work <= time.monotonic() - began + 0.01
    assert before - 1 < second.at < time.time()
    assert rig.proxy.take_report().news is None


async def test_a_refusal_is_late_and_a_client_that_leaves_early_is_not(rig):
    rig.target_wait = 600
    await rig.start(max_queue=1)
    client = await rig.get()
    await until(lambda: rig.report.waiting)
    assert await (await rig.get()).status() == 503
    assert counts(rig) == (2, 1, 1, 0)
    client.close()
    await until(lambda: not rig.report.waiting)
    assert counts(rig) == (0, 1, 0, 0)


async def test_a_request_that_is_tried_again_counts_once(rig):
    await rig.start("a", "b")
    client = await rig.get()
    await (first := await rig.worker()).head()
    first.close()
    await (second := await rig.worker()).head()
    second.ok()
    assert (await client.status(), counts(rig), rig.report.running) == (200, (1, 1, 0, 1), 0)


async def test_replies_are_counted_by_class_and_attempts_by_worker(rig):
    await rig.start("a", max_queue=0)
    for status in (200, 404, 500):
        client = await rig.get(method="POST")
        await (worker := await rig.worker()).head()
        worker.send(f"HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n")
        assert await client.status() == status
    client = await rig.get()
    for _ in range(2):  # The first try, and the second.
        await (worker := await rig.worker()).head()
        worker.close()
    assert await client.status() == 502
    await rig.assign()
    assert await (await rig.get()).status() == 503
    news = stats(rig)
    assert (news.outcomes, news.replies) == ({"a": (2, 3)}, {2: 1, 4: 1, 5: 3})
    assert (news.refusals, sum(news.waits.values())) == ({"queue_full": 1}, 5)


async def test_an_idle_connection_that_the_worker_closes_is_no_failure(rig, monkeypatch):
    monkeypatch.setattr("ebbtide.proxy.pool_proxy.KEEP_ALIVE", 600)
    await rig.start("a")
    client = await rig.get()
    await (worker := await rig.worker()).head()
    worker.ok()
    await client.status()
    client = await rig.get()
    await worker.head()
    worker.close()
    await (worker := await rig.worker()).head()
    worker.ok()
    assert (await client.status(), stats(rig).outcomes) == (200, {"a": (2, 0)})


async def test_an_uncounted_path_is_not_recorded(rig):
    await rig.start("a", uncounted=["/healthz"])
    client = await rig.get("/healthz")
    await (worker := await rig.worker()).head()
    assert rig.report.running == 0
    worker.ok()
    assert (await client.status(), rig.proxy.take_report().news) == (200, None)


async def test_a_websocket_is_a_request_only_until_its_handshake(rig):
    await rig.start("a")
    client = await rig.get("/", *UPGRADE)
    await (worker := await rig.worker()).head()
    worker.send("\r\n".join(["HTTP/1.1 101 Switching", *UPGRADE, "", ""]))
    await client.head()
    assert (counts(rig), rig.report.running, rig.report.tunnels) == ((1, 1, 0, 1), 0, 1)
    worker.writer.close()
    await client.rest()
    assert (counts(rig), rig.report.running, rig.report.tunnels) == ((0, 0, 0, 0), 0, 0)


async def test_statistics_that_nobody_takes_are_bounded(rig):
    class Request:
        arrived_at = 0.0

    for Request.arrived_at in range(2 * MOST_SECONDS):
        rig.proxy.recorder.arrived(Request)
    seconds = rig.proxy.take_report().news.history()
    assert (len(seconds), seconds[-1].at) == (MOST_SECONDS, Request.second)
