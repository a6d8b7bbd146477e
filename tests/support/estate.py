"""One real controller with a pool of each kind, each with work in hand."""

import contextlib
import itertools
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

from ebbtide import Client, EbbtideError
from tests.support.project import ROOT
from tests.support.servers import free_port, listens
from tests.support.shards import CONSUMER, History
from tests.support.stages import Etl, arrivals, wait_at
from tests.support.waiting import until

_WAIT = """
import os, time
from pathlib import Path

def wait(name):
    while not Path(name).exists():
        time.sleep(0.1)
"""
HOLDER = f"""{_WAIT}
from ebbtide.worker import hold

with hold("task"):
    wait("open")
    Path("finished").touch()
wait("never")
"""
SERVER = f"""{_WAIT}
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/slow":
            wait("open")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ["EBBTIDE_WORKER"].encode())

    def log_message(self, *_):
        pass

ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
SOLVE = 'echo "$EBBTIDE_ATTEMPT" >> runs; until [ -e open ]; do sleep 0.2; done; echo solved'


def job(script, project="wing", **keys):
    return {"project": project, "task_definition": "solve", "command": ["sh", "-c", script], **keys}


class Estate:
    """All its work lasts until `finish`."""

    def __init__(self, project):
        self.project, self.client = project, project.client
        self.history = History(project.directory / "history")
        self.etl = Etl(project)
        self.port = free_port()
        for name, text in {"holder": HOLDER, "server": SERVER, "consumer": CONSUMER}.items():
            project.write(text, f"{name}.py")
        project.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        project.environment["CHECKOUT"] = str(ROOT)
        load = [{"type": "event", "name": name, "target": 1} for name in ("load", "sent")]
        self.pools = {
            "tasks": {"run": "python holder.py", "rules": load[:1], "downscale_delay": 0},
            "paused": {"run": "sleep 600", "rules": load},
            "api": {"kind": "service", "run": "python server.py", "min_replicas": 1},
            "solvers": {"kind": "jobs"},
            "consumers": {"kind": "shards", "run": "python consumer.py", "capacity": 4},
            "etl": {"kind": "dask", "env": {"PYTHONPATH": "${CHECKOUT}"}},
        }
        self.pools["api"]["listen"] = f"127.0.0.1:{self.port}"
        self.pools["consumers"]["env"] = {"HISTORY": "history"}
        self._threads = ThreadPoolExecutor(1)

    def set_leases(self, seconds):
        for name in ("solvers", "consumers"):
            self.pools[name]["lease"] = seconds

    def write(self, **top):
        pools = {name: {"max_replicas": 1, **pool} for name, pool in self.pools.items()}
        self.project.write(json.dumps({**top, "pools": pools}, indent=1))

    def get(self, path="/"):
        until(lambda: listens(self.port))
        with urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=200) as reply:
            return reply.read().decode()

    def begin(self):
        client, project = self.client, self.project
        client.pause("paused", 0)
        client.event("load", 1)
        client.set_project("later", paused=True)
        [self.job] = client.submit([job(SOLVE)])
        client.set_tenant("consumers", "orders", 3, config={"topic": "orders"})
        self.server = self.get()
        if "etl" in self.pools:
            self.task = self.etl.connect().submit(wait_at, project.directory, "computed")
            until(lambda: arrivals(project.directory))
        project.wait_for(1, "tasks", holds=["task"])
        client.event("load", 0)
        project.wait_for(1, "tasks", state="draining")  # Only its hold keeps it now.
        until(lambda: project.read("runs") and len(self.history.starts()) == 3)
        self.workers = {
            name: project.wait_for(1, name)[0] for name in self.pools.keys() - {"paused"}
        }

    def request(self):
        """One that is in flight until `finish`."""
        reply = self._threads.submit(self.get, "/slow")
        until(lambda: self.project.workers("api")[0]["holds"])
        return reply

    def assert_undisturbed(self):
        client, project = self.client, self.project
        for name, worker in self.workers.items():
            state = "draining" if name == "tasks" else "ready"
            project.wait_for(1, name, id=worker["id"], state=state)
        project.wait_for(1, "tasks", holds=["task"])
        project.wait_for(1, "solvers", holds=[f"job-{self.job}"])
        until(lambda: client.tenant("consumers", "orders")["running"] == 3)
        assert client.tenant("consumers", "orders")["config"] == {"topic": "orders"}
        assert (client.pool("paused")["desired"], project.workers("paused")) == (0, [])
        assert [event for _, event, *_ in self.history.events()] == ["start"] * 3
        assert self.get() == self.server

    def finish(self):
        """Each piece of work ends well, having begun once."""
        project = self.project
        project.touch("open")
        assert self.client.wait([self.job], timeout=60) == {self.job: "succeeded"}
        assert (project.read("runs"), self.client.output(self.job)) == ("1\n", "solved\n")
        until((project.directory / "finished").exists)
        if "etl" in self.pools:
            assert (self.task.result(60), len(arrivals(project.directory))) == ("computed", 1)

    def close(self):
        self.project.touch("open")
        self.etl.close()
        self._threads.shutdown(wait=False)


class Sender:
    """Goes on writing from a thread, and notes what is acknowledged."""

    def __init__(self, project):
        self.jobs, self.tenants, self.failures = {}, [], []
        self.added = self.unanswered = 0
        self._client = Client(state=project.directory / ".ebbtide")
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._send)

    def goes_on(self):
        before = len(self.tenants)
        until(lambda: len(self.tenants) > before + 1)

    def stop(self):
        self._stop.set()
        self._thread.join()

    def assert_nothing_is_lost(self):
        client = self._client
        stored = {each["id"]: each["key"] for each in client.jobs("later")}
        assert self.jobs and self.jobs.items() <= stored.items()
        assert set(self.tenants) <= {each["name"] for each in client.tenants("consumers")}
        assert self.added <= client.event("sent", add=0) <= self.added + self.unanswered

    def _send(self):
        for number in map(str, itertools.count()):
            if self._stop.wait(0.05):
                return
            with self._trying():
                [id] = self._client.submit([job(":", "later", key=number)])
                self.jobs[id] = number if id not in self.jobs else "an id was given twice"
            with self._trying():
                self.unanswered += 1
                self._client.event("sent", add=1)
                self.added, self.unanswered = self.added + 1, self.unanswered - 1
            with self._trying():
                self._client.set_tenant("consumers", number, 0)
                self.tenants.append(number)

    @contextlib.contextmanager
    def _trying(self):
        try:
            yield
        except EbbtideError as error:
            self.failures.append(str(error))
            self._stop.wait(0.1)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.stop()
