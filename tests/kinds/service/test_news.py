"""What a proxy tells the controller of its requests."""

import asyncio
import time

from ebbtide.proxy.messages import MOST_SECONDS, ProxyReport
from ebbtide.scaling.waiting import Tally

UPGRADE = "Connection: Upgrade", "Upgrade: websocket"


def counts(rig):
    """Arrived, started, late and finished, as they come off the wire."""
    news = ProxyReport.model_validate_json(rig.proxy.take_report().model_dump_json()).news
    return (news.tally() if news else Tally())[:4]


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


async def test_an_uncounted_path_is_no_news(rig):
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


async def test_news_that_nobody_takes_is_bounded(rig):
    class Request:
        arrived_at = 0.0

    for Request.arrived_at in range(2 * MOST_SECONDS):
        rig.proxy.recorder.arrived(Request)
    seconds = rig.proxy.take_report().news.history()
    assert (len(seconds), seconds[-1].at) == (MOST_SECONDS, Request.second)
