"""A proxy on loopback, between clients and workers whose every byte a test controls."""

import asyncio
import contextlib
import itertools

import pytest
import uvloop

from ebbtide.model.clock import Clock
from ebbtide.proxy.messages import UNLIMITED, ProxyAssignment, SlotGrant
from ebbtide.proxy.pool_proxy import PoolProxy
from ebbtide.proxy.settings import ProxySettings
from ebbtide.support.tasks import background


def pytest_asyncio_loop_factories(item):
    """A proxy runs on uvloop. Virtual time needs the standard loop."""
    if "rig" in item.fixturenames:
        return {"uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.new_event_loop}


class Peer:
    def __init__(self, reader, writer, worker=None):
        self.reader, self.writer, self.worker = reader, writer, worker

    def send(self, data):
        self.writer.write(data.encode() if isinstance(data, str) else data)
        return self

    async def until(self, end):
        return (await asyncio.wait_for(self.reader.readuntil(end.encode()), 60)).decode()

    async def head(self):
        first, *lines = (await self.until("\r\n\r\n")).split("\r\n")[:-2]
        fields = {}
        for name, _, value in (line.partition(": ") for line in lines):
            fields[name.lower()] = (
                f"{fields[name.lower()]}|{value}" if name.lower() in fields else value
            )
        return first, fields

    async def message(self):
        first, fields = await self.head()
        return (
            first,
            fields,
            (await self.reader.readexactly(int(fields.get("content-length", 0)))).decode(),
        )

    async def status(self):
        return int((await self.message())[0].split()[1])

    async def rest(self):
        return (await asyncio.wait_for(self.reader.read(), 60)).decode()

    def ok(self, body="ok"):
        return self.send(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}")

    def close(self):
        self.writer.transport.abort()


class Rig:
    def __init__(self):
        self.proxy = PoolProxy("p", Clock(), lambda: None)
        self.target_wait = None
        self.ports, self.servers, self.peers = {}, {}, []
        self.arrivals = asyncio.Queue()
        self._versions = itertools.count(1)

    async def start(self, *workers, slots=UNLIMITED, protocol="http1", **settings):
        self.settings = ProxySettings(**{"listen": "127.0.0.1:0", **settings})
        self.protocol = protocol
        await self.proxy.listen(self.settings)
        await self.assign(*workers, slots=slots)

    async def assign(self, *workers, slots=UNLIMITED, expect_workers=True):
        for name in set(workers) - self.ports.keys():

            def arrive(reader, writer, name=name):
                self.peers.append(peer := Peer(reader, writer, name))
                self.arrivals.put_nowait(peer)

            self.servers[name] = await asyncio.start_server(arrive, "127.0.0.1", 0)
            self.ports[name] = self.servers[name].sockets[0].getsockname()[1]
        grants = {
            name: SlotGrant(
                host="127.0.0.1", port=self.ports[name], slots=slots, protocol=self.protocol
            )
            for name in workers
        }
        self.proxy.assign(
            ProxyAssignment(
                version=next(self._versions),
                settings=self.settings,
                workers=grants,
                expect_workers=expect_workers,
                target_wait=self.target_wait,
            )
        )

    async def client(self, request="", **options):
        port = int(self.report.url.rpartition(":")[2])
        self.peers.append(
            peer := Peer(*await asyncio.open_connection("127.0.0.1", port, **options))
        )
        return peer.send(request)

    async def get(self, path="/", *lines, method="GET"):
        return await self.client(
            "\r\n".join([f"{method} {path} HTTP/1.1", "Host: h", *lines, "", ""])
        )

    async def worker(self):
        """The next connection that the proxy makes."""
        return await asyncio.wait_for(self.arrivals.get(), 60)

    @property
    def report(self):
        return self.proxy.report()


@pytest.fixture
async def rig(monkeypatch):
    # On a busy machine a quick second try would give the worker a connection that stays empty.
    monkeypatch.setattr("ebbtide.proxy.exchange._CONNECT_TIMEOUTS", (30,))
    bugs = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: bugs.append(context))
    rig = Rig()
    yield rig
    for peer in rig.peers:
        with contextlib.suppress(AttributeError):
            peer.close()

    async def hang_up_on_latecomers():
        while True:
            (await rig.arrivals.get()).close()

    async with background(hang_up_on_latecomers()):
        await rig.proxy.close(5, expect_workers=False)
    for server in rig.servers.values():
        server.close()
    await asyncio.sleep(0)
    assert not bugs
    assert (rig.report.active, rig.report.waiting, rig.report.in_flight) == (0, 0, {})
