"""A real server that answers nothing while it computes, and goes on when its client leaves."""

import json
import os
import signal
import socket
from urllib.request import urlopen

import pytest

from tests.support.project import EBBTIDE
from tests.support.servers import free_port, listens
from tests.support.waiting import until

SERVER = """
import os, pathlib, time
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ["EBBTIDE_WORKER"].encode())

    def do_POST(self):
        pathlib.Path("begun").touch()
        while not os.path.exists("finish"):
            time.sleep(0.02)
        pathlib.Path("finished").touch()
        self.do_GET()

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
PROBE = {"path": "/", "interval": "100ms", "timeout": 1, "failures": 2}


def start(project, *flags, **keys):
    port = free_port()
    pool = {"kind": "service", "run": project.script(SERVER), "listen": f"127.0.0.1:{port}"}
    project.write(json.dumps({"pools": {"p": {**pool, "max_replicas": 2, **keys}}}))
    project.up(*flags)
    if flags:
        project.spawn(EBBTIDE, "proxy")
    until(lambda: listens(port))
    return port


def begin_and_give_up(project, port):
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: h\r\n\r\n")
        until((project.directory / "begun").exists)
    return project.wait_for(1, holds=["requests"])[0]


@pytest.mark.parametrize("flags", [(), ("--no-proxy",)])
def test_a_worker_is_not_stopped_in_a_request_whose_client_gave_up(project, flags):
    port = start(project, *flags, concurrency=1, max_replicas=1)
    begin_and_give_up(project, port)
    with socket.create_connection(("127.0.0.1", port)) as second:
        second.sendall(b"GET / HTTP/1.1\r\nHost: h\r\n\r\n")
        until(lambda: project.client.pool("p")["details"]["waiting"] == 1)
    project.client.pause("p", 0)
    until(lambda: project.client.pool("p")["details"]["waiting"] == 0)
    project.wait_for(1, state="draining", holds=["requests"])
    (project.directory / "finish").touch()
    project.wait_for(0)
    assert (project.directory / "finished").exists()


def test_a_busy_server_is_passed_over_and_kept_and_a_frozen_one_is_replaced(project):
    port = start(project, readiness_probe=PROBE, downscale_delay="1h")
    busy = begin_and_give_up(project, port)
    until(lambda: f"{busy['id']}: it misses its readiness probe" in project.run("status"))
    assert urlopen(f"http://127.0.0.1:{port}/", timeout=30).read().decode() != busy["id"]
    (project.directory / "finish").touch()
    project.wait_for(1, id=busy["id"], state="ready")
    assert f"{busy['id']} is draining" not in project.log

    os.killpg(busy["pid"], signal.SIGSTOP)
    try:
        until(lambda: f"{busy['id']} is draining (its readiness probe failed" in project.log)
    finally:
        os.killpg(busy["pid"], signal.SIGCONT)
