"""Twenty minutes of all five kinds at work, to see whether anything piles up in the controller.

Every round takes each pool up from zero and back. Tenants, task definitions, events and a pool get
new names each time, so that whatever is kept by name would show. The argument is another number
of minutes.
"""

import contextlib
import http.client
import sqlite3
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import dask.bag
import distributed
import psutil
from harness import (
    Controller,
    Targets,
    controller,
    cpu_seconds,
    free_port,
    mebibytes,
    until,
    write,
)

from ebbtide import Client
from ebbtide.client import _state
from ebbtide.dask import Cluster

ROUND = 12.0
HISTORY = ("history", "chart_pieces", "worker_time")
"""These tables record the past, and are thinned out only after hours or days."""
SERVER = """
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
HOLDER = """
import time
from ebbtide.worker import hold

while True:
    with hold():
        time.sleep(0.2)
"""
CONSUMER = "from ebbtide.worker import assignments\nfor _ in assignments(): pass"


class Sample(NamedTuple):
    memory: float
    descriptors: int
    threads: int
    store: float
    """KiB in use, without the history."""
    history: float
    files: float
    """The database and its write-ahead log, in KiB."""


def pools(port: int, number: int) -> dict[str, Any]:
    def pool(kind: str, most: int, code: str | None = None, **keys: Any) -> dict[str, Any]:
        run = {"run": [sys.executable, "-c", code]} if code else {}
        return {"kind": kind, "max_replicas": most, "downscale_delay": "1s", **run, **keys}

    def on(event: str) -> list[dict[str, Any]]:
        return [{"type": "event", "name": event, "target": 1}]

    return {
        "holders": pool("workers", 2, HOLDER, rules=on("tasks")),
        "api": pool("service", 2, SERVER, listen=str(port), qps_window=2, target_qps_per_replica=9),
        "solvers": pool("jobs", 2, keep_finished="30s"),
        "consumers": pool("shards", 3, CONSUMER, capacity=10),
        "etl": pool("dask", 1),
        "rolled": pool("workers", 1, run=f"exec sleep {1000 + number}", min_replicas=1),
        f"guest-{number}": pool("workers", 3, run="exec sleep 1000", rules=on(f"guest-{number}")),
    }


class Rounds:
    def __init__(self, running: Controller, port: int) -> None:
        self.done = Counter[str]()
        self._home, _, self._client = running
        self._port = port

    def play(self, number: int) -> None:
        loads: list[Callable[[int], None]] = [
            *(self._reload, self._events, self._requests),
            *(self._jobs, self._tenants, self._graph),
        ]
        with ThreadPoolExecutor(len(loads)) as threads:
            list(threads.map(lambda load: load(number), loads))
        until(self._is_at_rest, interval=0.5)

    def _is_at_rest(self) -> bool:
        busy = [pool for pool in self._client.pools() if pool["name"] != "rolled"]
        return not any(map(_workers, busy))

    def _until_it_has(self, pool: str, count: int) -> None:
        until(lambda: _workers(self._client.pool(pool)) == count, interval=0.2)

    def _reload(self, number: int) -> None:
        write(self._home, pools(self._port, number))
        guest = f"guest-{number}"
        until(lambda: any(pool["name"] == guest for pool in self._client.pools()), interval=0.5)
        self._client.event(guest, 3)
        self._until_it_has(guest, 3)
        self._client.event(guest, 0)
        self.done["reloads"] += 1

    def _events(self, _: int) -> None:
        for step in range(20):
            self._client.event("tasks", 1 + step // 5 % 2)
            self.done["events"] += 1
            time.sleep(0.15)
        self._client.event("tasks", 0)

    def _requests(self, _: int) -> None:
        for _ in range(60):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as line:
                line.request("GET", "/")
                assert line.getresponse().status == 204
            self.done["requests"] += 1
            time.sleep(0.04)

    def _jobs(self, number: int) -> None:
        job = {"project": f"p{number}", "task_definition": f"d{number}"}
        ids = self._client.submit({**job, "command": ["seq", "100"]} for _ in range(30))
        assert set(self._client.wait(ids, timeout=120).values()) == {"succeeded"}
        self.done["jobs"] += len(ids)

    def _tenants(self, number: int) -> None:
        names = [f"t{number}-{each}" for each in range(8)]
        for name in names:
            self._client.set_tenant("consumers", name, 2, config={"topic": name})
        until(lambda: _are_placed(self._client), interval=0.5)
        for name in names:
            self._client.remove_tenant("consumers", name)
        self.done["tenants"] += len(names)

    def _graph(self, _: int) -> None:
        assert dask.bag.range(100, npartitions=10).sum().compute() == 4950
        self.done["Dask graphs"] += 1


def _workers(pool: dict[str, Any]) -> int:
    return sum(worker["group"] != "scheduler" for worker in pool["workers"])


def _are_placed(client: Client) -> bool:
    return not any(tenant["pending"] for tenant in client.tenants("consumers"))


def sample(home: Path, pid: int) -> Sample:
    [path] = _state.find(home / ".ebbtide").glob("*.db")
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as store:
        sizes = dict(store.execute("SELECT name, sum(pgsize) / 1024 FROM dbstat GROUP BY name"))
    history = sum(size for name, size in sizes.items() if any(h in name for h in HISTORY))
    files = sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*")) / 1024
    process = psutil.Process(pid)
    counts = process.num_fds(), process.num_threads()
    return Sample(mebibytes(pid), *counts, sum(sizes.values()) - history, history, files)


def soak(minutes: float) -> list[Sample]:
    port, samples = free_port(), []
    with controller(pools(port, 0)) as running:
        home, pid, _ = running
        rounds, began = Rounds(running, port), time.monotonic()
        with (
            Cluster.connect("etl", state=home / ".ebbtide") as cluster,
            distributed.Client(cluster),
        ):
            while (now := time.monotonic()) < began + minutes * 60:
                rounds.play(len(samples) + 1)
                time.sleep(max(now + ROUND - time.monotonic(), 0))
                samples.append(sample(home, pid))
                if len(samples) % 5 == 0:
                    figures = (f"{k} {v:.5g}" for k, v in samples[-1]._asdict().items())
                    print(f"{(time.monotonic() - began) / 60:4.1f} min: {', '.join(figures)}")
        print(", ".join(f"{count:,} {what}" for what, count in rounds.done.items()))
        print(f"the controller used {cpu_seconds(pid) / minutes / 60:.1%} of a core")
        for line in (home / "log").read_text().splitlines():
            if " error: " in line or " warning: " in line:
                print(line)
    return samples


def main() -> None:
    samples = soak(float(sys.argv[1]) if sys.argv[1:] else 20)
    # The first half is for whatever is bounded to fill up, such as the last 100 decisions.
    quarter, targets = len(samples) // 4, Targets()
    early, late = (
        Sample(*map(statistics.median, zip(*part, strict=True)))
        for part in (samples[-2 * quarter : -quarter], samples[-quarter:])
    )
    print("from the third quarter's median to the last one's:")
    for name, unit, allowed in (
        ("memory", " MiB", 0.5),
        ("descriptors", "", 0),
        ("store", " KiB", 8),
    ):
        before, after = getattr(early, name), getattr(late, name)
        figure = f"  {name}: {before:.5g} to {after:.5g}{unit}"
        targets.check(figure, f"+{allowed}{unit}", after - before <= allowed)
    print(f"  history, charts and cost: {early.history:.5g} to {late.history:.5g} KiB")
    print(f"  the store's files: {early.files:.5g} to {late.files:.5g} KiB")
    targets.exit()


if __name__ == "__main__":
    main()
