"""A real controller with pools of several kinds, short of memory and of descriptors.

No pool has an evaluator, so no job that a test submits is ever run.
"""

import contextlib
import json
import re
import resource
import socket
import sys
from http.client import HTTPConnection

import psutil

from tests.support.project import EBBTIDE, Project
from tests.support.waiting import TIMEOUT, until

MEMORY = 768 * 2**20
DESCRIPTORS = 1024
EVENT_TOKEN, PROXY_TOKEN = "token-of-the-event", "token-of-the-proxies"
IDLER = "exec sleep 3000"
FILE = f"""
pools:
  plain: {{run: {IDLER}, min_replicas: 2, max_replicas: 2}}
  woken:
    run: {IDLER}
    max_replicas: 1
    downscale_delay: 0s
    rules:
      - {{type: event, name: wake, target: 1}}
  deaf:
    run: {IDLER}
    max_replicas: 0
    rules:
      - {{type: event, name: load, target: 1, token: {EVENT_TOKEN}}}
      - {{type: event, name: hook, target: 1, signing_secret: secret-of-the-hook, add: items.#}}
  web:
    kind: service
    run: exec {sys.executable} -m http.server $PORT --bind $HOST --directory public
    listen: 127.0.0.1:0
    concurrency: 4
    min_replicas: 1
    max_replicas: 1
  solver:
    {{kind: jobs, mode: deployment, application: solver, run: {IDLER}, min_replicas: 2,
      max_replicas: 2, lease: 1h}}
  batch: {{kind: jobs, run: {IDLER}, max_replicas: 0}}
  shards: {{kind: shards, run: {IDLER}, capacity: 10, lease: 1h, min_replicas: 2, max_replicas: 2}}
"""
DASK = """\
  etl: {kind: dask, max_replicas: 0, env: {DASK_DISTRIBUTED__SCHEDULER__PRELOAD: '["tell.py"]'}}
"""
TELL = """
import os
with open(os.environ["EBBTIDE_WORKER"] + ".token", "w") as file:
    file.write(os.environ["EBBTIDE_WORKER_TOKEN"])
"""


def capped(memory, descriptors=None):
    """For `preexec_fn`. RLIMIT_AS would also count address space that is merely reserved."""

    def apply():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        if descriptors:
            resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

    return apply


class Live:
    def __init__(self, project):
        self.project, self.client = project, project.client
        self.process = psutil.Process(project.process.pid)
        self.url = json.loads(project.read(".ebbtide/endpoint.json"))["url"]
        self.admin = project.token
        self.ports = {
            name: int(re.search(rf"{words}127.0.0.1:(\d+)", project.log)[1])
            for name, words in (
                ("api", "yaml at http://"),
                ("keda", "serving KEDA at "),
                ("service", "takes requests at http://"),
            )
        }

    def send(self, method, path, body=None, token=None, headers=(), port="api"):
        """The status, and the reply's JSON or text."""
        connection = HTTPConnection("127.0.0.1", self.ports[port], timeout=TIMEOUT)
        headers = {**dict(headers), **({"Authorization": f"Bearer {token}"} if token else {})}
        with contextlib.closing(connection):
            data = json.dumps(body) if isinstance(body, dict | list) else body
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if text.startswith("{") else text

    def connect(self, port="api"):
        return socket.create_connection(("127.0.0.1", self.ports[port]), TIMEOUT)

    def worker(self, pool, index=0):
        """Its name and its token."""

        def found():
            names = sorted(each["id"] for each in self.project.workers(pool, state="ready"))
            for child in self.process.children() if len(names) > index else ():
                with contextlib.suppress(psutil.Error):
                    if (variables := child.environ()).get("EBBTIDE_WORKER") == names[index]:
                        return names[index], variables["EBBTIDE_WORKER_TOKEN"]
            return None

        return until(found)

    def schedulers_token(self):
        """It is forked, so this cannot be read from outside."""

        def found():
            details = self.client.pool("etl")["details"]
            return details["address"] and self.project.read(f"{details['scheduler']}.token")

        return until(found)

    def acts_on_an_event(self):
        for count in (1, 0):
            self.client.event("wake", count)
            self.project.wait_for(count, "woken", **({"state": "ready"} if count else {}))

    def check_log(self):
        assert self.project.process.poll() is None, self.project.log[-5000:]
        for trouble in ("Traceback", "Warning", "Too many open files", "MemoryError"):
            _, found, rest = self.project.log.partition(trouble)
            assert not found, found + rest[:6000]


@contextlib.contextmanager
def running(directory, more=""):
    """`more` is added to the file."""
    project = Project(directory)
    project.write(FILE + more)
    project.write(TELL, "tell.py")
    (directory / "public").mkdir()
    with (directory / "public" / "large").open("wb") as large:
        large.truncate(64 * 2**20)
    project.environment["EBBTIDE_PROXY_TOKEN"] = PROXY_TOKEN
    ports = "--listen", "127.0.0.1:0", "--keda-listen", "127.0.0.1:0"
    with contextlib.closing(project), (directory / "up.log").open("a") as log:
        options = {"stdout": log, "stderr": log, "preexec_fn": capped(MEMORY, DESCRIPTORS)}
        project.process = project.spawn(EBBTIDE, "up", *ports, **options)
        until(lambda: project.process.poll() is not None or " from " in project.log)
        assert project.process.poll() is None, project.log
        live = Live(project)
        project.wait_for(1, "web", state="ready")
        yield live
        live.check_log()
