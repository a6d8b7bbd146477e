"""The proxy's CPU for gRPC beside HAProxy's, between one grpcio client and one grpcio server."""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
from harness import controller, cpu_seconds, free_port, listens, proxy_of, running, until

ROUNDS = 3
SECONDS = 2.0
CALLERS = 32
MEGABYTE = 10**6
HAPROXY = """
global
  nbthread 1
defaults
  mode http
  timeout connect 5s
  timeout client 1m
  timeout server 1m
listen only
  bind 127.0.0.1:{port} proto h2
  option forwardfor
  server origin 127.0.0.1:{origin} proto h2
"""
SERVER = """
import os
from concurrent.futures import ThreadPoolExecutor
import grpc

methods = {
    "Echo": grpc.unary_unary_rpc_method_handler(lambda message, _: message),
    "Stream": grpc.unary_stream_rpc_method_handler(lambda message, _: iter([message] * 1000)),
}
server = grpc.server(ThreadPoolExecutor(4))
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("b", methods)])
server.add_insecure_port(f"127.0.0.1:{os.environ['PORT']}")
server.start()
server.wait_for_termination()
"""
Load = Callable[[grpc.Channel], int]
"""Makes one call, and returns how many units of work that was."""


def call(channel: grpc.Channel) -> int:
    assert len(channel.unary_unary("/b/Echo")(bytes(100), timeout=60)) == 100
    return 1


def stream(channel: grpc.Channel) -> int:
    return sum(1 for _ in channel.unary_stream("/b/Stream")(bytes(100), timeout=60))


def bulk(channel: grpc.Channel) -> int:
    assert len(channel.unary_unary("/b/Echo")(bytes(MEGABYTE), timeout=60)) == MEGABYTE
    return 2


def cpu_for(load: Load, callers: int, pid: int, channel: grpc.Channel) -> float:
    def keep_calling(_: int) -> int:
        units = 0
        while time.monotonic() < end:
            units += load(channel)
        return units

    before, end = cpu_seconds(pid), time.monotonic() + SECONDS
    with ThreadPoolExecutor(callers) as threads:
        units = sum(threads.map(keep_calling, range(callers)))
    return (cpu_seconds(pid) - before) / units


def latency(channel: grpc.Channel) -> float:
    began = time.perf_counter()
    call(channel)
    return time.perf_counter() - began


def main() -> None:
    ours, haproxy, origin = (free_port() for _ in range(3))
    pool = {"kind": "service", "listen": str(ours), "protocol": "http2", "port": origin}
    pool |= {"run": [sys.executable, "-c", SERVER], "min_replicas": 1, "max_replicas": 1}
    with contextlib.ExitStack() as stack:
        home, pid, _ = stack.enter_context(controller({"p": pool}))
        (home / "peer.cfg").write_text(HAPROXY.format(port=haproxy, origin=origin))
        peer = stack.enter_context(running("haproxy", "-f", home / "peer.cfg"))
        until(lambda: all(map(listens, (ours, haproxy, origin))))
        channels = [
            stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}"))
            for port in (ours, haproxy, origin)
        ]
        list(map(call, channels))
        sides = [
            (proxy_of(pid), channels[0]),
            (peer.pid, channels[1]),
            (origin_pid(origin), channels[2]),
        ]
        for name, load, callers in (
            ("a unary call", call, CALLERS),
            ("a streamed message", stream, 4),
            ("a megabyte", bulk, 4),
        ):
            rounds = [[cpu_for(load, callers, *side) for side in sides] for _ in range(ROUNDS)]
            we, floor, server = (statistics.median(c) * 1e6 for c in zip(*rounds, strict=True))
            print(
                f"CPU for {name}: Ebbtide {we:.0f} µs, HAProxy {floor:.0f} µs: "
                f"{we / floor:.1f}x (the server itself {server:.0f} µs)"
            )
        rounds = [list(map(latency, channels)) for _ in range(1000)]
        we, floor, direct = (statistics.median(times) * 1e6 for times in zip(*rounds, strict=True))
        print(
            f"time for a lone call: Ebbtide {we:.0f} µs, HAProxy {floor:.0f} µs: "
            f"{we / floor:.1f}x (without a proxy {direct:.0f} µs)"
        )


def origin_pid(port: int) -> int:
    listening = (each for each in psutil.net_connections("tcp") if each.status == "LISTEN")
    return next(each.pid for each in listening if each.laddr and each.laddr[1] == port and each.pid)


if __name__ == "__main__":
    main()
