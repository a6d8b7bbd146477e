"""Real workers that are rolled back, and that take turns on a GPU."""

import json
import signal
from urllib.error import HTTPError
from urllib.request import urlopen

from tests.support.servers import free_port
from tests.support.waiting import until

SERVER = """
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        version = os.environ["VERSION"]
        self.send_response(500 if version == "bad" else 200)
        self.end_headers()
        self.wfile.write(version.encode())

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def ask(port):
    try:
        with urlopen(f"http://127.0.0.1:{port}", timeout=100) as reply:
            return reply.read().decode()
    except HTTPError as error:
        with error:
            return error.read().decode()


def service(project, port, version, **keys):
    pool = {"kind": "service", "run": project.script(SERVER), "listen": f"127.0.0.1:{port}"}
    return {**pool, "max_replicas": 1, "env": {"VERSION": version, "DB": "${DB:-}"}, **keys}


def test_a_service_goes_back_by_itself_and_on_command(project):
    def deploy(version):
        project.write(json.dumps({"pools": {"p": service(project, port, version, min_replicas=1)}}))

    def state():
        for _ in range(20):  # The versions are judged by their replies.
            ask(port)
        return (project.client.pool("p")["update"] or {}).get("state")

    def serves_only(version):
        until(lambda: len(project.workers()) == 1 and ask(port) == version)

    port, project.environment["DB"] = free_port(), "an-unguessable-value"
    deploy("good")
    project.up()
    [good] = project.wait_for(1, state="ready")
    assert "no earlier version of it has worked" in project.run("rollback", "p", code=2)

    deploy("bad")
    until(lambda: state() == "rolled_back")
    serves_only("good")
    assert "because the new version failed" in project.run("status")
    deploy("better")
    until(lambda: state() == "watching")
    serves_only("better")
    project.wait_for(0, id=good["id"])

    assert "goes back to its last good version" in project.run("rollback", "p")
    project.stop(signal.SIGKILL)
    project.up()
    assert state() == "rolled_back"
    until(lambda: ask(port) == "good")
    stored = b"".join(path.read_bytes() for path in project.state.glob("*.db*"))
    assert b"${DB:-}" in stored
    assert b"an-unguessable-value" not in stored


def test_a_jobs_pool_goes_back_although_its_group_ends_with_each_job(project):
    def run_a_job():
        project.run("submit", "--project", "a", "--task-definition", "t", "--wait", "--", "true")
        return (project.client.pool("p")["update"] or {}).get("state")

    project.write("pools: {p: {kind: jobs, max_replicas: 1}}")
    project.up()
    project.write("pools: {p: {kind: jobs, max_replicas: 1, env: {PYTHONHOME: /nowhere}}}")
    until(lambda: "reloaded" in project.log)
    until(lambda: run_a_job() == "rolled_back", timeout=120)


def test_two_models_take_turns_on_one_gpu_without_waiting_for_the_delay(project):
    ports = {"a": free_port(), "b": free_port()}
    keys = {"profile": "gpu", "downscale_delay": "1h", "qps_window": "1h"}
    pools = {name: service(project, port, name, **keys) for name, port in ports.items()}
    profiles = {"gpu": {"executor": {"resources": {"gpu": 1}}}}
    project.environment["CUDA_VISIBLE_DEVICES"] = "0"
    project.write(json.dumps({"profiles": profiles, "pools": pools}))
    project.up()
    assert [ask(ports[name]) for name in "aba"] == list("aba")
