"""What `ebbtide.model.backend` promises, as tests that any backend can run.

Subclass `BackendContract` as `TestSomething`, and give it a fixture `subject` that yields from
`Subject(...).running()`. This file needs only Ebbtide, pytest, and pytest-asyncio in auto mode.
"""

import asyncio
import contextlib
import json
import time

from ebbtide.model.abilities import KeepsLogs
from ebbtide.model.backend import BackendContext, Orders
from ebbtide.model.clock import Clock
from ebbtide.model.decision import Bounds
from ebbtide.model.errors import EbbtideError
from ebbtide.model.shared import Shared
from ebbtide.model.worker import GroupId, WorkerId
from ebbtide.scaling.decide import Inputs, Memory, decide
from ebbtide.store.database import Database
from ebbtide.store.state import Store

GROUP = GroupId("p", "default")
TIMEOUT = 150
"""One wait may include the start of a JVM, on a loaded machine."""

_PROGRAM = """
import http.server, json, os, signal, socketserver

signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append("SIGTERM"))

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        token = os.environ.get("EBBTIDE_WORKER_TOKEN")
        token = token or open(os.environ["EBBTIDE_WORKER_TOKEN_FILE"]).read()
        facts = {"signals": signals, "token": token, "life": life}
        facts |= {key: os.environ.get("EBBTIDE_" + key.upper()) for key in ("pool", "worker")}
        self.wfile.write(json.dumps(facts).encode())
        if self.path == "/exit":
            os._exit(7)

life = os.urandom(8).hex()
print("hello", flush=True)
socketserver.TCPServer((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
"""
ARGUMENTS = ["-c", _PROGRAM]
"""For Python. The pool under test runs this worker, which counts SIGTERMs and outlives them."""


class Subject:
    """Plays the loop for one pool. It owns the backend, its store, and the exits seen so far."""

    variables = ()
    """What tells workers where the controller is, for a backend that needs one."""

    def __init__(self, spec, directory, make_shared=Shared):
        self.spec, self.exits = spec, []
        self._directory, self._make_shared = directory, make_shared
        self._decision, _ = decide(spec.settings, Inputs(Bounds(0, 9)), Memory(), 0)
        self._changed = asyncio.Event()

    async def other_side(self):
        """Override it to play an outside autoscaler. It is called after each order."""

    async def leftovers(self):
        """What remains of a released group. Override it to look on the platform."""
        return list(await self.records.load())

    @contextlib.asynccontextmanager
    async def running(self):
        self._database = await Database.open(self._directory / "state.db")
        self.records = Store(self._database).records("backend")
        await self._open()
        try:
            yield self
        finally:
            try:
                await self.remove(*self.names())
            finally:
                await self._close()
                await self._database.close()

    async def restart(self):
        await self._close()
        await self._open()

    def view(self):
        view = self.fleet.observe()
        self.exits += view.new_exits
        return view

    def workers(self):
        return sorted(self.view().instances, key=lambda worker: worker.name)

    def names(self):
        return [worker.name for worker in self.workers()]

    async def until(self, condition, order=None):
        """Looks again only when the fleet calls `changed`, and repeats the order as a loop does."""
        async with asyncio.timeout(TIMEOUT):
            while True:
                self._changed.clear()
                if self.view().synced:
                    if condition():
                        return
                    if order:
                        await order()
                await self._changed.wait()

    async def order(self, size, **names):
        await self.until(lambda: True)
        sets = {key: frozenset(value) for key, value in names.items()}
        with contextlib.suppress(EbbtideError):  # An order may fail, and is then repeated.
            await self.fleet.apply(Orders(self._decision, size, size, **sets))
        await self.other_side()

    async def start(self, size):
        def are_ready():
            return sum(worker.ready for worker in self.workers()) >= size

        await self.until(are_ready, lambda: self.order(size))
        for worker in self.workers():
            await self.ask(worker)  # Until it answers, it may have no handler for SIGTERM.
        return self.workers()

    async def remove(self, *names):
        """As the loop does, it kills only those workers that have had their signal."""
        size = len(set(self.names()) - set(names))

        async def order():
            signalled = {worker.name for worker in self.workers() if worker.stopping} & set(names)
            await self.order(size, stop=set(names) - signalled, kill=signalled, draining=names)

        await self.until(lambda: not set(names) & set(self.names()), order)

    async def ask(self, worker, path="/", condition=bool):
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                reader, writer = await asyncio.open_connection(worker.host, worker.port)
                with contextlib.closing(writer):
                    writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                    if condition(facts := json.loads(await reader.read())):
                        return facts
            await asyncio.sleep(0.05)
        raise AssertionError(f"{worker.name} does not answer as expected")

    async def _open(self):
        spec, directory = self.spec, self._directory
        self._shared = self._make_shared()
        context = BackendContext(
            Clock(), self.records, directory, directory, dict(self.variables), shared=self._shared
        )
        self.backend = spec.backend_settings.open(context)
        await self.backend.start()
        await self.backend.prepare(spec.backend_settings)
        settings, template = spec.backend_settings, spec.template
        self.fleet = self.backend.attach(GROUP, settings, template, self._changed.set)
        self.fleet.configure(settings, template)
        await self.until(lambda: True)

    async def _close(self):
        await self.backend.close()
        await self._shared.close()


class BackendContract:
    async def test_it_starts_up_to_the_size_and_never_picks_a_worker_to_remove(self, subject):
        workers = await subject.start(2)
        for size in (2, 2, 1, 0):
            await subject.order(size)
        await subject.restart()  # A new backend reads the platform itself, not a stale view.
        assert [(each.uid, each.stopping) for each in subject.workers()] == [
            (each.uid, False) for each in workers
        ]
        assert [(await subject.ask(each))["signals"] for each in workers] == [[], []]

    async def test_a_worker_gets_one_signal_and_lives_until_it_is_killed(self, subject):
        leaving, staying = await subject.start(2)

        async def stop():
            await subject.order(1, stop=[leaving.name], draining=[leaving.name])

        await subject.until(lambda: subject.workers()[0].stopping, stop)
        await subject.ask(leaving, condition=lambda facts: facts["signals"])
        await stop()
        await subject.restart()
        await stop()
        assert (await subject.ask(leaving))["signals"] == ["SIGTERM"]

        await subject.remove(leaving.name)
        assert subject.names() == [staying.name]
        assert (await subject.ask(staying))["signals"] == []

    async def test_an_exit_is_reported_once(self, subject):
        [worker] = await subject.start(1)
        await subject.ask(worker, "/exit")
        if subject.fleet.traits.restarts_workers:
            await subject.until(lambda: subject.workers()[0].restarted_at)
            return
        await subject.until(lambda: subject.exits)
        assert subject.workers() == []
        assert [(each.uid, exit.code) for each, exit in subject.exits] == [(worker.uid, 7)]

    async def test_a_worker_keeps_its_process_and_identity_across_a_restart(self, subject):
        [worker] = await subject.start(1)
        facts, caller = await subject.ask(worker), WorkerId(GROUP, worker.name, worker.uid)
        assert (facts["pool"], facts["worker"]) == (GROUP.pool, worker.name)
        assert await subject.backend.identify(token := facts["token"]) == caller
        assert await subject.backend.identify(token[:-8] + "A" * 8) is None
        assert token not in str(await subject.records.load())
        if isinstance(subject.fleet, KeepsLogs):
            assert "hello" in (await subject.fleet.logs(worker.name, 100, None)).text

        await subject.restart()
        [adopted] = await subject.start(1)
        assert (adopted.uid, adopted.revision) == (worker.uid, subject.view().revision)
        assert await subject.ask(adopted) == facts
        assert await subject.backend.identify(token) == caller

        await subject.remove(worker.name)
        assert await subject.backend.identify(token) is None
        await subject.fleet.release()
        assert await subject.leftovers() == []
        await subject.restart()
        assert subject.workers() == []
