"""The local backend with a real store, driven by hand in place of the loop."""

import contextlib
import os
import signal

from ebbtide.backends.local import LocalSettings
from ebbtide.backends.processes import system
from ebbtide.model.backend import BackendContext, Orders
from ebbtide.model.clock import Clock
from ebbtide.model.template import Template
from ebbtide.model.worker import GroupId
from ebbtide.store.database import Database
from ebbtide.store.state import Store
from tests.probes.processes import pid_in
from tests.support.waiting import eventually

IDLE = "sleep 300"
# Notes each SIGTERM, and goes on until the file `go` exists.
PATIENT = """
trap 'echo term >> terms' TERM
echo $$ > worker.pid
until [ -e go ]; do sleep 0.02; done
"""


class Pool:
    def __init__(self, backend, name, template):
        self.wakes = 0
        self._ended = []
        self.fleet = backend.attach(GroupId(name, "default"), LocalSettings(), template, self._wake)

    def _wake(self):
        self.wakes += 1

    def view(self):
        view = self.fleet.observe()
        self._ended += view.new_exits
        return view

    @property
    def workers(self):
        return list(self.view().instances)

    async def scale(self, size):
        self.view()
        await self.fleet.apply(Orders(None, size))
        return self.workers

    async def stop(self, *workers):
        await self.fleet.apply(Orders(None, 0, stop=frozenset(w.name for w in workers)))

    async def kill(self, *workers):
        await self.fleet.apply(Orders(None, 0, kill=frozenset(w.name for w in workers)))

    async def exits(self, count):
        await eventually(lambda: self.view() and len(self._ended) >= count)
        return [exit for _, exit in self._ended]

    def log(self, name):
        return self.fleet._log(name).read_text()


class Host:
    """One controller after another in a directory. Whatever they started ends with it."""

    def __init__(self, directory):
        self.directory = directory
        self._births = {}

    async def __aenter__(self):
        self.database = await Database.open(self.directory / "state.db")
        self.records = Store(self.database).records("local")
        await self._start()
        return self

    async def __aexit__(self, *exception):
        await self._close()
        await self.database.close()
        for pid, born in self._births.items():
            if system.birth(pid) in (born, None):
                system.send(system.with_descendants(system.members(pid)), signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

    async def _start(self, dry_run=False):
        variables = {"EBBTIDE_URL": "http://controller.invalid"}
        directory = self.directory
        context = BackendContext(Clock(), self.records, directory, directory, variables, dry_run)
        self.backend = LocalSettings.open(context)
        await self.backend.start()

    async def _close(self):
        await self.backend.close()
        fleets, unclaimed = self.backend._fleets, self.backend._unclaimed.values()
        for processes in (*unclaimed, *(fleet._processes.values() for fleet in fleets)):
            self._births |= {each.record.pid: each.record.birth for each in processes}

    async def restart(self, meanwhile=None, *, dry_run=False):
        await self._close()
        if meanwhile:
            await meanwhile()
        await self._start(dry_run)

    def pool(self, run=IDLE, name="pool", **keys):
        return Pool(self.backend, name, Template(run=run, **keys))

    def script(self, name, text):
        (self.directory / name).write_text(f"#!/bin/sh\n{text}")
        (self.directory / name).chmod(0o755)

    def touch(self, name):
        (self.directory / name).touch()

    def lines(self, name):
        path = self.directory / name
        return path.read_text().splitlines() if path.exists() else []

    async def pid(self, name):
        return await pid_in(self.directory / name)
