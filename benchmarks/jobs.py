"""The job queue: commands a second beside RQ, submitting, and claiming from a long queue.

With a PostgreSQL URL as its argument, that empty database is the store.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack

from harness import controller, free_port, listens, running, until, verdict
from redis import Redis
from rq import Queue

from ebbtide import Client
from ebbtide.client import _transport

WORKERS = 4
COMMANDS = 2000
CLAIMS = 300
STORE = {"store": sys.argv[1]} if sys.argv[1:] else {}


def jobs(count: int, application: str) -> Iterator[dict[str, object]]:
    job = {"project": "p", "task_definition": application, "applications": [application]}
    return ({**job, "command": ["true", str(number)]} for number in range(count))


def pool(application: str, count: int, **keys: object) -> dict[str, object]:
    bounds = {"min_replicas": count, "max_replicas": count}
    return {"kind": "jobs", "mode": "deployment", "application": application, **bounds, **keys}


def with_ebbtide() -> float:
    with controller({"p": pool("noop", WORKERS)}, **STORE) as (_, _, client):
        client.wait(client.submit(jobs(100, "noop")))
        began = time.perf_counter()
        states = client.wait(client.submit(jobs(COMMANDS, "noop")))
        assert set(states.values()) == {"succeeded"}
        return COMMANDS / (time.perf_counter() - began)


def with_rq() -> float:
    port = free_port()
    with ExitStack() as stack:
        options = {"cwd": stack.enter_context(tempfile.TemporaryDirectory())}
        server = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        stack.enter_context(running(*server, stdout=subprocess.DEVNULL, **options))
        until(lambda: listens(port))
        worker = [sys.executable, "-m", "rq.cli", "worker", "-q", "-u", f"redis://127.0.0.1:{port}"]
        for _ in range(WORKERS):
            stack.enter_context(running(*worker, **options))
        queue = Queue(connection=Redis("127.0.0.1", port))

        def run(count: int) -> None:
            done = queue.finished_job_registry.count
            queue.enqueue_many([Queue.prepare_data(subprocess.call, [["true"]])] * count)
            until(lambda: queue.finished_job_registry.count == done + count, interval=0.1)

        run(100)
        began = time.perf_counter()
        run(COMMANDS)
        return COMMANDS / (time.perf_counter() - began)


def claim_time(client: Client, token: str, session: str) -> float:
    """As an evaluator that runs nothing. Each report hands in one job and claims the next."""
    endpoint, spare, times, results = client._find()[0], [], [], []
    for sequence in range(CLAIMS + 1):
        slots = int(sequence < CLAIMS)
        body = {"session": session, "sequence": sequence, "slots": slots, "results": results}
        began = time.perf_counter()
        reply = _transport.request(
            endpoint, token, "POST", "/v1/evaluator", body=body, timeout=60, spare=spare
        )
        times.append(time.perf_counter() - began)
        assert len(reply["start"]) == slots
        results = [{**task, "exit_code": 0} for task in reply["start"]]
    return statistics.median(times)


def long_queues() -> None:
    idle = "echo $EBBTIDE_WORKER_TOKEN > token.new; mv token.new token; exec sleep 3600"
    with controller({"q": pool("long", 1, run=idle, lease="1h")}, **STORE) as (home, _, client):
        until((home / "token").exists)
        token = (home / "token").read_text().strip()
        client.submit(jobs(1000 + CLAIMS, "long"))
        short = claim_time(client, token, "short")
        began = time.perf_counter()
        client.submit(jobs(100_000, "long"))
        seconds = time.perf_counter() - began
        print(f"100,000 jobs submitted in {seconds:.1f} s (target 10 s {verdict(seconds < 10)})")
        client.submit(jobs(900_000, "long"))
        long = claim_time(client, token, "long")
    print(
        f"a claim: {short * 1000:.2f} ms with a thousand pending, {long * 1000:.2f} ms with a "
        f"million: {long / short:.2f}x (target 2x {verdict(long <= 2 * short)})"
    )


if __name__ == "__main__":
    ours, peer = with_ebbtide(), with_rq()
    print(
        f"no-op commands with {WORKERS} workers: {ours:.0f}/s, RQ {peer:.0f}/s: "
        f"{ours / peer:.1f}x (target 3x {verdict(ours >= 3 * peer)})"
    )
    long_queues()
