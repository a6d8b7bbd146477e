import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.project import EBBTIDE, ROOT
from tests.support.servers import free_port, listens
from tests.support.traffic import SERVER, Traffic, three_stories
from tests.support.waiting import until


@pytest.fixture
def write(project):
    run, port = project.script(SERVER), free_port()

    def write(**keys):
        pool = {"kind": "service", "run": run, "listen": f"127.0.0.1:{port}", "max_replicas": 3}
        pool |= {"downscale_delay": 0, "qps_window": 1, "target_concurrency": 10, **keys}
        project.write(json.dumps({"pools": {"p": pool}}))

    write.port, write.url = port, f"http://127.0.0.1:{port}"
    return write


def start_proxy(project, port):
    health = free_port()
    proxy = project.spawn(EBBTIDE, "proxy", "p", "--listen", f":{port}", "--health", f":{health}")
    until(lambda: listens(health))
    return proxy


def test_no_request_fails_in_a_burst_a_scale_in_or_an_update(project, write):
    write()
    project.up()
    three_stories(project, write, write.url)


def test_nor_through_two_proxies_of_their_own(project, write):
    write()
    project.up("--no-proxy")
    assert not listens(write.port)
    ports = free_port(), free_port()
    for port in ports:
        start_proxy(project, port)
    three_stories(project, write, *(f"http://127.0.0.1:{port}" for port in ports))


def test_proxies_share_the_limit_outlive_the_controller_and_leave_in_good_order(project, write):
    project.environment["EBBTIDE_PROXY_TOKEN"] = "for-proxies-only"
    write(concurrency=1, max_replicas=1, downscale_delay="1h")
    project.up("--no-proxy")
    ports = free_port(), free_port()
    proxies = [start_proxy(project, port) for port in ports]
    with Traffic(*(f"http://127.0.0.1:{port}" for port in ports)) as traffic:
        traffic.burst(20, seconds=0.02).result(60)
        assert {reply["most"] for reply in traffic.replies} == {1}

    write(max_replicas=1, downscale_delay="1h")
    until(lambda: "reloaded" in project.log)
    with Traffic(f"http://127.0.0.1:{ports[0]}") as traffic:
        stream, clients = traffic.stream(0), traffic.steady(2)
        traffic.flows()
        project.stop(signal.SIGKILL)
        traffic.flows()
        for client in clients:
            client.cancel()
        project.up("--no-proxy")
        project.client.pause("p", 0)
        project.wait_for(1, state="draining", holds=["requests"])

        proxies[0].send_signal(signal.SIGTERM)
        until(lambda: not listens(ports[0]))
        traffic.heard.clear()
        until(lambda: traffic.heard.total() > 3)
        stream.cancel()
        assert proxies[0].wait(60) == 0
    project.wait_for(0)
    until(lambda: project.client.pool("p")["details"]["proxies"] == 1)
    assert "is out of touch" not in project.log


def test_a_proxy_says_why_it_cannot_start(project, write):
    write()
    project.up()
    assert "there is no service 'q'" in project.run("proxy", "q", code=2)
    project.environment["EBBTIDE_PROXY_TOKEN"] = "wrong"
    assert "refuses this proxy" in project.run("proxy", code=2)


def test_an_unhealthy_worker_is_replaced_and_a_broken_version_displaces_nobody(project, write):
    probe = {"path": "/ready", "post_data": {"ping": 1}, "interval": "50ms", "timeout": 30}
    write(readiness_probe=probe, min_replicas=1)
    project.up()
    [sick] = project.wait_for(1, state="ready")
    with Traffic(write.url) as traffic:
        traffic.steady(2)
        flag = Path(f"/tmp/{sick['id']}.sick")
        flag.touch()
        project.wait_for(0, id=sick["id"])
        flag.unlink()
        [good] = project.wait_for(1, state="ready")

        write(readiness_probe=probe, min_replicas=1, run="echo broken; exit 3")
        until(lambda: [w["exit_code"] for w in project.client.pool("p")["ended"]].count(3) >= 2)
        traffic.flows()
        assert traffic.replies[-1]["worker"] == good["id"]


def test_a_health_check_wakes_nobody_and_the_load_is_shown(project, write):
    write(uncounted="/healthz", downscale_delay="1h")
    project.up()
    assert urlopen(f"{write.url}/healthz").read() == b"ok\n"
    assert "There are no requests" in project.run("explain", "p")
    assert [each["desired"] for each in project.client.explain("p")["decisions"]] == [0]
    urlopen(f"{write.url}/work").read()
    assert f"url={write.url}" in project.run("status")
    controller = json.loads(project.read(".ebbtide/endpoint.json"))["url"]
    assert b'ebbtide_service_waiting{pool="p"}' in urlopen(f"{controller}/metrics").read()


def test_a_port_that_is_taken_is_reported(project, write):
    write(listen=(address := f"127.0.0.1:{free_port()}"))
    project.up("--listen", address)
    until(lambda: f"cannot listen on {address}" in project.run("status"))


def test_a_fixed_port_works_for_one_worker_and_more_are_told_of_the_variable(project, write):
    port = free_port()
    project.write(SERVER.replace('int(os.environ["PORT"])', str(port)), "fixed.py")
    write(run=[sys.executable, "fixed.py"], port=port, min_replicas=2)
    project.up()
    until(lambda: "need `run` to listen on $PORT" in project.run("status"))
    assert urlopen(f"{write.url}/work").status == 200


@pytest.mark.parametrize(
    ("at", "qps", "desired"), [("12:00", 0, 2), ("12:00", 21, 6), ("23:00", 0, 0), ("23:00", 1, 1)]
)
def test_the_day_and_night_example_plans_as_it_says(project, at, qps, desired):
    file = ROOT / "examples/day-and-night/ebbtide.yaml"
    plan = project.json("plan", file, f"--at=2030-01-07T{at}+01:00", f"--set=qps={qps}")
    assert plan["pools"]["web"]["desired"] == desired


def test_a_cold_burst_is_served_by_a_server_with_a_short_listen_queue(project, write):
    write(run=f"{sys.executable} -m http.server $PORT --bind $HOST", readiness_probe="/")
    project.up()
    with ThreadPoolExecutor(300) as threads:
        replies = threads.map(lambda _: urlopen(write.url, timeout=40).status, range(300))
        assert set(replies) == {200}
