"""The proxy processes that `up` runs."""

import contextlib
import json
import shutil
import signal
import socket
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
import pytest

import ebbtide
from tests.support.servers import free_port, listens
from tests.support.traffic import SERVER, Traffic
from tests.support.waiting import until

STATIC = f"{sys.executable} -S -m http.server $PORT --bind $HOST"


def write(project, **pools):
    usual = {"kind": "service", "run": STATIC, "max_replicas": 1, "downscale_delay": "1h"}
    project.write(json.dumps({"pools": {name: usual | keys for name, keys in pools.items()}}))


def proxies(project):
    found = set()
    for process in project.descendants():
        with contextlib.suppress(psutil.Error):
            if "ebbtide.proxy" in process.cmdline():
                found.add(process)
    return found


def url_of(project, pool):
    return project.client.pool(pool)["details"]["url"]


def metrics(project):
    controller = json.loads(project.read(".ebbtide/endpoint.json"))["url"]
    lines = urlopen(f"{controller}/metrics").read().decode().splitlines()
    return dict(line.rsplit(" ", 1) for line in lines if line.startswith("ebbtide_service"))


def test_no_request_fails_when_the_controller_is_killed_restarted_or_upgraded(project, tmp_path):
    keys = {"run": project.script(SERVER), "listen": "127.0.0.1:0", "concurrency": 3}
    write(project, p=keys)
    project.up()
    url, [first] = url_of(project, "p"), until(lambda: proxies(project))
    with Traffic(url) as traffic:
        stream = traffic.stream(0)
        until(traffic.heard.total)
        traffic.steady(4, seconds=0.01)
        traffic.flows()

        project.stop(signal.SIGKILL)
        traffic.flows()
        project.up("--keep-workers", "--proxies", "2")
        until(lambda: project.client.pool("p")["details"]["proxies"] == 2)
        traffic.burst(30, seconds=0.01).result(120)
        old = proxies(project)
        assert (len(old), first in old, url_of(project, "p")) == (2, True, url)

        assert project.stop() == 0
        assert "the proxy goes on serving p until the next start" in project.log
        release = tmp_path / "next-release"
        shutil.copytree(Path(ebbtide.__file__).parent, release / "ebbtide")
        project.environment["PYTHONPATH"] = str(release)
        project.up()
        # The old proxy that has the stream stays for it, and holds its worker.
        until(lambda: proxies(project) & old == {first} and proxies(project) - old)
        traffic.flows()
        traffic.heard.clear()
        until(lambda: traffic.heard.total() > 2)
        stream.cancel()
        until(lambda: not proxies(project) & old)
        traffic.flows()
        assert max(reply["most"] for reply in traffic.replies) <= 3

    # A restarted controller would wait for 10 s before it stopped the worker by itself.
    project.client.pause("p", 0)
    project.client.drain("p", traffic.replies[-1]["worker"], force=True)
    assert project.stop() == 0
    assert (project.descendants(), "error" in project.log) == ([], False)


def test_pools_come_move_and_go_and_a_dead_proxy_is_replaced(project):
    first, second = free_port(), free_port()
    write(project, a={"listen": f"127.0.0.1:{first}"})
    project.up()
    assert urlopen(f"http://127.0.0.1:{first}").status == 200
    until(lambda: metrics(project)['ebbtide_service_replies_total{class="2xx",pool="a"}'] == "1.0")
    assert metrics(project)['ebbtide_service_wait_seconds_count{pool="a"}'] == "1.0"

    [dead] = proxies(project)
    dead.kill()
    until(lambda: dead not in proxies(project))
    assert urlopen(f"http://127.0.0.1:{first}").status == 200  # No connection is refused.
    assert f"proxy {dead.pid} has died" in project.log
    [proxy] = proxies(project)

    broken = {"listen": "127.0.0.1:0", "run": "echo private words; exit 3"}
    with socket.create_server(("127.0.0.1", second)):
        write(project, a={"listen": f"127.0.0.1:{second}"}, b=broken)
        until(lambda: f"cannot listen on 127.0.0.1:{second}" in project.log)
        assert f"cannot listen on 127.0.0.1:{second}" in project.run("status")
        assert urlopen(f"http://127.0.0.1:{first}").status == 200
    until(lambda: not listens(first))
    assert urlopen(f"http://127.0.0.1:{second}").status == 200

    write(project, a={"listen": f"localhost:{second}"}, b=broken)
    with pytest.raises(HTTPError, match="503") as refusal:
        urlopen(url_of(project, "b"))
    words = refusal.value.read().decode()
    assert words.endswith("exited with code 3\n") and "workers fail to start" in words
    refusals = 'ebbtide_service_refusals_total{cause="workers_failing",pool="b"}'
    until(lambda: metrics(project)[refusals] == "1.0")
    until(lambda: url_of(project, "a") == f"http://localhost:{second}")
    assert urlopen(f"http://127.0.0.1:{second}").status == 200
    assert proxies(project) == {proxy}

    project.write(json.dumps({"pools": {"w": {"run": "true", "max_replicas": 1}}}))
    until(lambda: not proxies(project))
    assert not listens(second)


def test_a_proxy_that_was_left_serves_until_it_is_not_wanted_or_cannot_be_found(project):
    write(project, p={"listen": f"127.0.0.1:{(port := free_port())}", "uncounted": "/up"})

    def leave_a_proxy():
        project.up("--keep-workers")
        until(lambda: project.client.pool("p")["details"]["proxies"])
        assert project.stop() == 0
        assert urlopen(f"http://127.0.0.1:{port}/up").status == 200
        return proxies(project)

    assert leave_a_proxy() == leave_a_proxy()
    project.up("--no-proxy")
    until(lambda: not proxies(project))
    assert (listens(port), project.stop()) == (False, 0)

    leave_a_proxy()
    shutil.rmtree(project.state)
    until(lambda: not proxies(project))
