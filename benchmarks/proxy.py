"""The proxy's CPU for each request, the cost of a cold start, and its memory under 1 GB.

The arguments name the parts to run, by default all: cpu, cold and memory.
"""

import contextlib
import http.client
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import (
    Targets,
    controller,
    cpu_seconds,
    free_port,
    listens,
    mebibytes,
    proxy_of,
    running,
    until,
)

ROUNDS = 5
COLD_ROUNDS = 15
GIGABYTE = 10**9
_HAPROXY = """
global
  nbthread 1
defaults
  mode http
  timeout connect 5s
  timeout client 1m
  timeout server 1m
listen only
  bind 127.0.0.1:{port}
"""
ORIGIN = _HAPROXY + "  http-request return status 200 content-type text/plain string ok\n"
HAPROXY = _HAPROXY + "  option forwardfor\n  server origin 127.0.0.1:{origin}\n"
MIRROR = """
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):  # Reads the body, and sends as much back.
        size = left = int(self.headers["Content-Length"])
        while left:
            left -= len(self.rfile.read(min(left, 100_000)))
        self.send_response(200)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        for _ in range(size // 100_000):
            self.wfile.write(bytes(100_000))

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def service(listen: int, run: object, **keys: object) -> dict[str, object]:
    return {"p": {"kind": "service", "listen": str(listen), "run": run, "max_replicas": 1, **keys}}


def cpu_per_request(pids: list[int], port: int) -> float:
    before = sum(map(cpu_seconds, pids))
    command = ["wrk", "-t1", "-c32", "-d4s", "--timeout", "30s", f"http://127.0.0.1:{port}/"]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    requests = int(re.findall(r"(\d+) requests in", report)[0])
    return (sum(map(cpu_seconds, pids)) - before) / requests


def cpu(targets: Targets) -> None:
    ours, haproxy, fastapi, origin = (free_port() for _ in range(4))
    run = f"echo '{ORIGIN.format(port=origin)}' > origin.cfg; exec haproxy -f origin.cfg"
    with contextlib.ExitStack() as stack:
        home, pid, client = stack.enter_context(
            controller(service(ours, run, port=origin, min_replicas=1))
        )
        (home / "peer.cfg").write_text(HAPROXY.format(port=haproxy, origin=origin))
        uvicorn = [sys.executable, "-m", "uvicorn", "peer_proxy:app", "--log-level", "warning"]
        variables = {**os.environ, "ORIGIN": f"http://127.0.0.1:{origin}"}
        peers = (
            running("haproxy", "-f", home / "peer.cfg"),
            running(*uvicorn, "--port", str(fastapi), cwd=Path(__file__).parent, env=variables),
        )
        # The controller counts too, since it reads the proxy's reports.
        pids = [[pid, proxy_of(pid)], *([stack.enter_context(peer).pid] for peer in peers)]
        ports = [ours, haproxy, fastapi]
        until(lambda: all(map(listens, [*ports, origin])) and client.pool("p")["workers"])
        rounds = [list(map(cpu_per_request, pids, ports)) for _ in range(ROUNDS)]
    we, floor, peer = (statistics.median(costs) * 1e6 for costs in zip(*rounds, strict=True))
    print(f"CPU per request: Ebbtide {we:.0f} µs, HAProxy {floor:.0f} µs, FastAPI {peer:.0f} µs")
    targets.check(f"  {we / peer:.3f}x FastAPI and httpx", "0.1x", we <= peer / 10)
    targets.check(f"  {we / floor:.2f}x HAProxy", "2x", we <= floor * 2)


def post(port: int, size: int = 0) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        body = (bytes(100_000) for _ in range(size // 100_000))
        connection.request("POST", "/", body, {"Content-Length": str(size)})
        reply = connection.getresponse()
        received = sum(iter(lambda: len(reply.read(2**20)), 0))
    assert (reply.status, received) == (200, size)


def cold_start(targets: Targets) -> None:
    port, run = free_port(), [sys.executable, "-c", MIRROR]

    def directly() -> float:
        own, began = free_port(), time.perf_counter()
        with running(*run, env={**os.environ, "PORT": str(own)}, stderr=subprocess.DEVNULL):
            until(lambda: listens(own), interval=0.001)
            post(own)
            return time.perf_counter() - began

    with controller(service(port, run, downscale_delay=0, qps_window=1)) as (_, _, client):

        def from_zero() -> float:
            began = time.perf_counter()
            post(port)
            seconds = time.perf_counter() - began
            until(lambda: not client.pool("p")["workers"], interval=0.2)
            return seconds

        rounds = [(directly(), from_zero()) for _ in range(COLD_ROUNDS)]
    floor, ours = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
    figures = f"{ours:.0f} ms, the server's own start {floor:.0f} ms: {ours - floor:+.0f} ms"
    targets.check(f"cold request: {figures}", "+50 ms", ours - floor <= 50)


def memory(targets: Targets) -> None:
    port = free_port()
    with controller(service(port, [sys.executable, "-c", MIRROR])) as (_, pid, _):

        def peak_after(size: int) -> float:
            post(port, size)
            return mebibytes(proxy_of(pid), "VmHWM")

        small, large = peak_after(GIGABYTE // 1000), peak_after(GIGABYTE)
    figures = f"{small:.1f} MiB after 1 MB each way, {large:.1f} MiB after 1 GB"
    targets.check(f"peak memory: {figures}: {large / small:.2f}x", "1.1x", large <= small * 1.1)


def main() -> None:
    parts, targets = {"cpu": cpu, "cold": cold_start, "memory": memory}, Targets()
    for name in sys.argv[1:] or parts:
        parts[name](targets)
    targets.exit()


if __name__ == "__main__":
    main()
