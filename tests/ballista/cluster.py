"""A real Ballista scheduler, and a table whose files arrive only when a test lets them."""

import json
import shutil
import subprocess
import threading
from urllib.request import Request, urlopen

from werkzeug import Response

from tests.ballista.client import Query
from tests.support.servers import Server, Web, missing

FILES, ROWS = 12, 1000


class Scheduler(Server):
    def __init__(self, directory, *options):
        program = shutil.which("ballista-scheduler") or missing("Ballista (make ballista)")
        super().__init__(stderr=subprocess.STDOUT)
        self._log = directory / f"scheduler-{self.port}.log"
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [program, "--bind-host", "127.0.0.1", "--external-host", "127.0.0.1"]
        self.command += ["--bind-port", str(self.port), *options]

    def start(self):
        with self._log.open("a") as self._options["stdout"]:
            return super().start()

    @property
    def log(self):
        return self._log.read_text()

    def ask(self, path, method="GET"):
        with urlopen(Request(f"{self.url}/api/{path}", method=method), timeout=60) as reply:
            return json.load(reply)

    def submit(self, sql, table, **settings):
        return Query(f"127.0.0.1:{self.port}", sql, table.urls, **settings)


class Table(Web):
    """The numbers from 0, in CSV files. A task that reads one waits for a permit."""

    def __init__(self):
        super().__init__(self._serve)
        self.urls = [f"{self.url}/{number}.csv" for number in range(FILES)]
        self.reads = []
        self._permits = threading.Semaphore(0)

    def let_through(self, reads):
        self._permits.release(reads)

    def _serve(self, environment, respond):
        number = int(environment["PATH_INFO"].strip("/").removesuffix(".csv"))
        if environment["REQUEST_METHOD"] == "GET":
            self.reads.append(number)
            self._permits.acquire()
        text = "".join(f"{n}\n" for n in range(number * ROWS, (number + 1) * ROWS))
        reply = Response(text, headers={"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"})
        reply.make_conditional(environment, accept_ranges=True, complete_length=len(text))
        return reply(environment, respond)
