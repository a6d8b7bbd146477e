"""A web server to scale, and the three stories that every backend must get through."""

import asyncio
import contextlib
import threading
from collections import Counter
from datetime import UTC, datetime

import aiohttp

from tests.support.waiting import until

SERVER = """
import asyncio, os
from aiohttp import web

NAME, VERSION = os.environ["EBBTIDE_WORKER"], os.environ.get("VERSION", "1")
busy = most = 0

async def work(request):
    global busy, most
    most = max(most, busy := busy + 1)
    await asyncio.sleep(float(request.query.get("seconds", 0)))
    busy -= 1
    return web.json_response({"worker": NAME, "version": VERSION, "most": most})

async def ready(request):
    is_post = request.method == "POST" and await request.json() == {"ping": 1}
    return web.Response(status=200 if is_post and not os.path.exists(f"/tmp/{NAME}.sick") else 503)

async def events(request):
    reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await reply.prepare(request)
    while True:
        await reply.write(f"data: {NAME}\\n\\n".encode())
        await asyncio.sleep(0.1)

async def echo(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for _ in socket:
        await socket.send_str(NAME)
    return socket

app = web.Application()
app.add_routes([web.route("*", f"/{each.__name__}", each) for each in (work, ready, events, echo)])
# Without a handler, SIGTERM ends it at once: only the drain can save a request.
host, port = os.environ["HOST"], int(os.environ["PORT"])
web.run_app(app, host=host, port=port, handle_signals=False, handler_cancellation=True)
"""


class Traffic:
    """Clients in a thread of their own. Every failure is kept."""

    def __init__(self, *urls):
        self.urls = urls
        self.failures, self.replies, self.heard = [], [], Counter()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        async def stop():
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self._start(stop()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert not self.failures, self.failures

    def burst(self, count, seconds=0.0):
        async def all_at_once():
            async with self._session() as session:
                await asyncio.gather(*(self._post(session, n, seconds) for n in range(count)))

        return self._start(all_at_once())

    def steady(self, clients, seconds=0.05):
        async def one(number):
            async with self._session() as session:
                while True:
                    await self._post(session, number, seconds)

        return [self._start(one(number)) for number in range(clients)]

    def stream(self, number):
        """Server-sent events or a WebSocket, by turns, until it is cancelled."""

        async def listen():
            url = self.urls[number % len(self.urls)]
            with self._recording():
                async with self._session() as session:
                    if number % 2:
                        async with session.get(f"{url}/events") as reply:
                            async for line in reply.content:
                                self.heard[line.decode()[6:].strip()] += 1
                    else:
                        async with session.ws_connect(f"{url}/echo") as socket:
                            while True:
                                await socket.send_str("?")
                                self.heard[await socket.receive_str()] += 1
                                await asyncio.sleep(0.1)
                raise EOFError("the stream ended")

        return self._start(listen())

    def flows(self, count=20):
        before = len(self.replies)
        until(lambda: self.failures or len(self.replies) >= before + count)
        assert not self.failures, self.failures

    def _start(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _session(self):
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)

    async def _post(self, session, number, seconds):
        # A POST, which nobody may repeat once it has been sent.
        with self._recording():
            url = f"{self.urls[number % len(self.urls)]}/work?seconds={seconds}"
            async with session.post(url, data=b"x" * 100) as reply:
                self.replies.append(await reply.json())

    @contextlib.contextmanager
    def _recording(self):
        try:
            yield
        except Exception as error:
            self.failures.append(f"{datetime.now(UTC):%X} {type(error).__name__}: {error}")


def three_stories(project, write, *urls):
    """`write(**keys)` writes the pool `p`, which has at most 3 workers and no delay."""
    with Traffic(*urls) as traffic:
        # A burst at a sleeping service.
        assert project.workers() == []
        traffic.burst(60, seconds=0.1).result(120)
        assert (
            len(traffic.replies),
            project.client.explain("p")["decisions"][-2]["desired"] > 0,
        ) == (60, True)

        # A scale-in under load, with a long stream open on every worker.
        project.client.pause("p", 3)
        workers = {worker["id"] for worker in project.wait_for(3, state="ready")}
        streams = []
        while not workers <= traffic.heard.keys():
            before = traffic.heard.total()
            streams.append(traffic.stream(len(streams)))
            until(
                lambda before=before: (
                    traffic.failures or traffic.heard.total() > before + 2 * len(streams)
                )
            )
            assert not traffic.failures, traffic.failures
        clients = traffic.steady(6)
        project.client.pause("p", 1)
        project.wait_for(2, state="draining", holds=["requests"])
        traffic.heard.clear()
        traffic.flows(60)
        until(lambda: workers <= traffic.heard.keys())
        for stream in streams:
            stream.cancel()
        project.wait_for(1)

        # A rolling update.
        project.client.pause("p", 2)
        old = {worker["id"] for worker in project.wait_for(2, state="ready")}
        write(env={"VERSION": "2"})
        until(lambda: not old & {worker["id"] for worker in project.workers()})
        traffic.flows()
        assert traffic.replies[-1]["version"] == "2"
        for client in clients:
            client.cancel()
    project.client.resume("p")
    project.wait_for(0)
