"""How late decisions come under a busy proxy, a large placement and a flood of jobs, all at once.

Events are sent on a fixed plan, however slow the answers, and each starts a worker. Timers were set
before the load began, and each stops one. Both are timed from when they were due until the
decision, by the controller's log, and until the worker itself says so through a pipe.

The arguments name the loads to apply, by default all: proxy, placement and jobs.
`none` gives the figures of an idle controller.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import Controller, Targets, cpu_seconds, directory, free_port, until, up, write
from proxy import ORIGIN

from ebbtide import Client

PROBES = 200
SPACING = 0.2
LEAD = 6.0
"""From setting the timers until the first is due. The loads get under way in its second half."""
LOAD_SECONDS = LEAD / 2 + PROBES * SPACING
TENANTS = 10_000
TARGETS = {"the decision": 25, "worker": 100}
"""The most milliseconds at the 99th percentile, by how a figure's name ends."""
CONSUMER = "from ebbtide.worker import assignments\nfor _ in assignments(): pass"

Load = Callable[[Client, int], str]
"""Runs for `LOAD_SECONDS`, and says what it got done."""


def pools(port: int) -> dict[str, Any]:
    def probe(run: str, event: str, ttl: float) -> dict[str, Any]:
        rule = {"type": "event", "name": event, "target": 1, "ttl": round(ttl, 3)}
        return {"run": run, "max_replicas": 1, "downscale_delay": 0, "rules": [rule]}

    def fixed(kind: str, count: int, **keys: Any) -> dict[str, Any]:
        return {"kind": kind, "min_replicas": count, "max_replicas": count, **keys}

    tell, origin = "echo $EBBTIDE_POOL > pipe", free_port()
    serve = f"echo '{ORIGIN.format(port=origin)}' > origin.cfg; exec haproxy -f origin.cfg"
    tenant = {
        "vreplicas": 5,
        "max_vreplicas": 10,
        "downscale_delay": 0,
        "rules": [{"type": "event", "name": "size", "target": 1}],
    }
    found = {
        "api": fixed("service", 1, run=serve, listen=str(port), port=origin),
        "solvers": fixed("jobs", 4, mode="deployment", application="noop"),
        "consumers": fixed(
            "shards",
            30,
            run=[sys.executable, "-c", CONSUMER],
            capacity=4000,
            zones=["a", "b", "c"],
            tenants={f"t{number}": tenant for number in range(TENANTS)},
        ),
    }
    for number in range(PROBES):
        found[f"event-{number}"] = probe(f"{tell}; exec sleep 600", f"event-{number}", 5)
        last_words = f"trap '{tell}; exit' TERM; sleep 600 & wait"
        found[f"timer-{number}"] = probe(last_words, "timers", LEAD + number * SPACING)
    return found


def proxy(_: Client, port: int) -> str:
    command = ["wrk", "-t1", "-c32", f"-d{LOAD_SECONDS:.0f}s", "--timeout", "30s"]
    report = subprocess.check_output([*command, f"http://127.0.0.1:{port}/"], text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    return f"{int(re.findall(r'([0-9]+) requests in', report)[0]):,} requests"


def placement(client: Client, _: int) -> str:
    """Every tenant doubles, and halves again."""
    deadline, changes = time.monotonic() + LOAD_SECONDS, 0
    for size in itertools.cycle((10, 5)):
        client.event("size", size)
        until(lambda size=size: is_placed(client, size), interval=0.5)
        changes += 1
        if time.monotonic() > deadline:
            break
    return f"{changes} changes of {5 * TENANTS:,} vreplicas"


def is_placed(client: Client, size: int) -> bool:
    details = client.pool("consumers")["details"]
    figures = [details[key] for key in ("vreplicas", "pending", "unacknowledged")]
    return figures == [size * TENANTS, 0, 0]


def jobs(client: Client, _: int) -> str:
    deadline, count = time.monotonic() + LOAD_SECONDS, 0
    job = {"project": "p", "task_definition": "d", "applications": ["noop"], "command": ["true"]}
    while time.monotonic() < deadline:
        count += len(client.submit([job] * 2000))
    return f"{count:,} jobs submitted"


@contextlib.contextmanager
def listening(pipe: Path) -> Iterator[dict[str, float]]:
    """When each pool's worker was heard from."""
    heard: dict[str, float] = {}

    def listen(lines: Iterator[bytes]) -> None:
        while name := next(lines).decode().strip():
            heard[name] = time.time()

    with os.fdopen(os.open(pipe, os.O_RDWR), "rb") as lines:
        thread = threading.Thread(target=listen, args=[lines])
        thread.start()
        try:
            yield heard
        finally:
            pipe.write_text("\n")
            thread.join()


def decisions(log: Path) -> dict[str, float]:
    """The latest of each pool that goes the way of its probe."""
    return {
        line["pool"]: datetime.fromisoformat(line["time"]).timestamp()
        for line in map(json.loads, log.read_text().splitlines())
        if "desired" in line and line["desired"] == line["pool"].startswith("event")
    }


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.time(), 0))


def waiting_seconds(pid: int) -> float:
    """How long the main thread has been ready to run, and had no core."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9


def measure(running: Controller, port: int, loads: list[Load]) -> dict[str, list[float]]:
    (home, pid, client), chance = running, random.Random(0)
    # The loads have processes of their own, or they would hold up the probes here.
    with multiprocessing.Pool(3) as others, listening(home / "pipe") as heard:
        first = time.time() + LEAD
        client.event("timers", 1)
        due = {f"timer-{number}": first + number * SPACING for number in range(PROBES)}
        events = {f"event-{n}": first + (n + chance.random()) * SPACING for n in range(PROBES)}
        due |= events
        sleep_until(first - LEAD / 2)
        results = [others.apply_async(load, (client, port)) for load in loads]
        sleep_until(first)
        used, waited = cpu_seconds(pid), waiting_seconds(pid)
        with ThreadPoolExecutor(PROBES) as threads:
            for name, moment in events.items():
                sleep_until(moment)
                threads.submit(client.event, name, 1)
        share = (cpu_seconds(pid) - used) / (time.time() - first)
        starved = (waiting_seconds(pid) - waited) / (time.time() - first)
        done = ", ".join(result.get() for result in results) or "no load"
        until(lambda: len(heard) == len(due))
    print(f"{done}; the controller used {share:.0%} of a core")
    print(f"  its loop waited for a free core {starved:.0%} of the time")
    decided = decisions(home / "log")
    return {
        f"{cause} to {what}": [(times[n] - due[n]) * 1000 for n in due if n.startswith(cause)]
        for cause, effect in (("event", "a started worker"), ("timer", "a stopped worker"))
        for what, times in (("the decision", decided), (effect, heard))
    }


def p99(delays: list[float]) -> float:
    return statistics.quantiles(delays, n=100, method="inclusive")[-1]


def summary(delays: list[float]) -> str:
    median = statistics.median(delays)
    return f"median {median:.0f}, p99 {p99(delays):.0f}, worst {max(delays):.0f} ms"


def main() -> None:
    known: dict[str, Load] = {"proxy": proxy, "placement": placement, "jobs": jobs}
    loads = [known[name] for name in sys.argv[1:] or known if name != "none"]
    port, targets = free_port(), Targets()
    with directory() as home:
        write(home, pools(port))
        os.mkfifo(home / "pipe")
        with up(home, "--json") as running:
            until(lambda: is_placed(running.client, 5), interval=0.5)
            running.client.event("size", 5)  # A first event is slow, and would shift every timer.
            for name, delays in measure(running, port, loads).items():
                most = next(ms for end, ms in TARGETS.items() if name.endswith(end))
                targets.check(f"  {name}: {summary(delays)}", f"{most} ms", p99(delays) <= most)
    targets.exit()


if __name__ == "__main__":
    main()
