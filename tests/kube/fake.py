"""A loopback server that the test answers by hand, for races and faults."""

import asyncio
import json

from aiohttp import web


class Call:
    def __init__(self, request):
        self.request = request
        self.query = request.query
        self.response = web.StreamResponse()
        self.done = asyncio.Event()

    async def send(self, data=b""):
        await self.response.prepare(self.request)
        await self.response.write(data)

    async def event(self, kind, item):
        await self.send(json.dumps({"type": kind, "object": item}).encode() + b"\n")

    def reply(self, body, status=200, headers=None):
        self.response = web.json_response(body, status=status, headers=headers)
        self.end()

    def end(self):
        self.done.set()

    def cut(self):
        self.request.transport.abort()


class Fake:
    def __init__(self):
        self.calls = asyncio.Queue()
        self._open = set()
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True))

    async def __aenter__(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        for call in self._open:
            call.end()
        await self._runner.cleanup()

    async def next(self):
        return await asyncio.wait_for(self.calls.get(), 60)

    async def list(self, version, *items):
        call = await self.next()
        assert "watch" not in call.query
        call.reply({"metadata": {"resourceVersion": str(version)}, "items": items})

    async def watch(self, version):
        call = await self.next()
        assert (call.query["watch"], call.query["resourceVersion"]) == ("true", str(version))
        await call.send()
        return call

    async def _handle(self, request):
        call = Call(request)
        self._open.add(call)
        self.calls.put_nowait(call)
        try:
            await call.done.wait()
        finally:
            call.end()
        return call.response
