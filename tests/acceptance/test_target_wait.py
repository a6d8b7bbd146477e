import contextlib
import csv
import json
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from tests.support.project import EBBTIDE
from tests.support.servers import free_port, listens
from tests.support.waiting import until

SERVER = """
import os, time
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.1)
        self.send_response(204)
        self.end_headers()

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_pools_learn_remember_after_a_crash_and_export_what_simulate_reads(project):
    port, client = free_port(), project.client
    service = {"kind": "service", "run": project.script(SERVER), "listen": f"127.0.0.1:{port}"}
    limits = {"max_replicas": 2, "target_wait": "1s"}
    pools = {
        "api": {**service, **limits, "uncounted": "/healthz"},
        "solvers": {"kind": "jobs", **limits},
        "plain": {"run": "true", "max_replicas": 0},
    }
    project.write(json.dumps({"pools": pools}))
    project.up("--no-proxy")
    project.spawn(EBBTIDE, "proxy")
    client.wait(
        client.submit([{"project": "a", "task_definition": "t", "command": ["sleep", "0.1"]}] * 3)
    )
    until(lambda: listens(port))
    with ThreadPoolExecutor(4) as threads:
        urls = [f"http://127.0.0.1:{port}/{path}" for path in ["healthz"] * 2 + ["work"] * 8]
        list(threads.map(lambda url: urlopen(url, timeout=60).close(), urls))

    def recorded(pool):
        return sum(each["count"] for each in client.history(pool) if each["duration"])

    def saved():
        with contextlib.closing(sqlite3.connect(project.state / "state.db")) as db:
            values = db.execute("SELECT value FROM records WHERE key LIKE 'learnt/%'").fetchall()
        return sum(json.loads(value)["policy"]["service"]["finished"] > 0 for (value,) in values)

    until(lambda: (recorded("api"), recorded("solvers"), saved()) == (8, 3, 2))
    project.stop(signal.SIGKILL)
    project.up("--no-proxy")
    assert "to start" in project.run("explain", "api")

    for pool, count in ("api", 8), ("solvers", 3):
        details = client.pool(pool)["details"]
        assert details["service_time"] >= 0.09 and details["start_delay"] > 0
        project.write(project.run("export", pool), "trace.csv")
        rows = list(csv.DictReader(project.read("trace.csv").splitlines()))
        work = sum(int(row["count"]) * float(row["duration"]) for row in rows)
        replayed = project.json("simulate", "--pool", pool, "--trace", "trace.csv", "--warmup", "0")
        assert (replayed["requests"], replayed["work_seconds"]) == (
            count,
            pytest.approx(work, abs=0.01),
        )
        assert work >= 0.09 * count
    exported = project.json("export", "solvers", "--since", "1h")["rows"]
    assert [each["timestamp"] for each in exported] == [row["timestamp"] for row in rows]
    assert "only a service or jobs pool" in project.run("export", "plain", code=2)
