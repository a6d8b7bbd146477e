"""Whatever a client or a worker sends, the proxy passes on only sound HTTP, and loses no slot."""

import asyncio
import contextlib

import httptools
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.kinds.service.conftest import Rig
from tests.support.fuzzing import damaged, examples
from tests.support.waiting import eventually

PIECES = [
    *"\r\n\0 \t:,;0f\xff",
    *("", "\r\n", "\r\n\r\n", "-1", "9" * 30, "HTTP/1.0", "HTTP/2.0", "101", "100", "204", "HEAD"),
    *("Content-Length: 1\r\n", "Transfer-Encoding: chunked\r\n", "Transfer-Encoding: gzip\r\n"),
    *("Connection: upgrade\r\n", "Upgrade: h2c\r\n", "Connection: content-length, host\r\n"),
    *("Expect: 100-continue\r\n", "Host: i\r\n", "http://u@h?", "CONNECT", "*"),
]
REQUESTS = [
    "POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n\r\nhiGET /b HTTP/1.1\r\nHost: h\r\n\r\n",
    "PUT / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n",
    "GET / HTTP/1.1\r\nHost: h\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nearly",
    "GET http://h/ HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
]
REPLIES = [
    "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 103 Hint\r\n\r\nHTTP/1.1 200 OK\r\n"
    "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
    "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nframe",
    "HTTP/1.0 200 OK\r\n\r\nuntil the end",
]


def messages(samples):
    return st.one_of(*(damaged(each, PIECES) for each in samples)).map(
        lambda text: text.encode("latin-1")
    )


@settings(examples(30), phases=[Phase.generate])
@given(messages(REQUESTS), messages(REPLIES), st.integers(0, 90))
def test_damaged_requests_and_replies(request_, reply, cut):
    asyncio.run(exchange(request_, reply, cut))


async def exchange(request, reply, cut):
    bugs, heard = [], []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: bugs.append(context))
    await (rig := Rig()).start("a")

    async def work():
        while worker := await rig.worker():
            with contextlib.suppress(ConnectionError):
                heard.append(await worker.reader.read(2**16))
                worker.send(reply[:cut])
                await turns()
                worker.send(reply[cut:]).writer.close()

    working = asyncio.create_task(work())
    client = await rig.client(request[:cut])
    await turns()
    client.send(request[cut:])
    await turns(40)
    client.close()
    await eventually(lambda: not rig.proxy.port.clients and not rig.report.active)
    working.cancel()
    assert (rig.report.active, rig.report.waiting, rig.report.in_flight) == (0, 0, {})
    for peer in rig.peers:
        peer.close()
    await rig.proxy.close(0, expect_workers=False)
    rig.servers["a"].close()
    await turns()

    assert not bugs
    for data in heard:
        with contextlib.suppress(httptools.HttpParserUpgrade):
            httptools.HttpRequestParser(None).feed_data(data)


async def turns(count=10):
    """On loopback, what is sent in one turn of the loop is there in the next."""
    for _ in range(count):
        await asyncio.sleep(0)
