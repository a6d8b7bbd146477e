"""What must work on every cluster whose workers are run by launchers.

Subclass `Stories` as `TestSomething`, and give it a fixture `site`. That moves the test into the
cluster's network, and has these members:

- `backend`, the backend's name, and `keys`, which are added to every pool;
- `host`, an address of this machine that the nodes can reach;
- `workers(pool)`, the names of the workers that the scheduler has as pending or running.
"""

import contextlib
import json
import signal
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection

import yaml

from tests.support.clocks import Clocks
from tests.support.project import ROOT
from tests.support.servers import free_port, program
from tests.support.shards import CONSUMER, History
from tests.support.waiting import until

WORKER = """
import json, os, socket
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from ebbtide.worker import hold

held = hold("work")

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/hold":
            held.__enter__()
        facts = {"pid": os.getpid(), "node": socket.gethostname(), "env": dict(os.environ)}
        body = json.dumps(facts).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        if self.path == "/drop":  # It answers first, since it may then be stopped at once.
            held.__exit__()
        if self.path == "/exit":
            os._exit(0)

    def log_message(self, *_):
        pass

print("hello from", os.environ["EBBTIDE_WORKER"])
TCPServer((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
"""
SERVER = {"run": ["python", "-c", WORKER], "readiness_probe": {"path": "/", "timeout": 60}}
TIMEOUT = 150


def tell(worker, order=""):
    connection = HTTPConnection(worker["host"], worker["port"], timeout=TIMEOUT)
    connection.request("GET", f"/{order}")
    return json.load(connection.getresponse())


def on_event(name, **keys):
    """A pool with one worker for each unit of the event."""
    return {"rules": [{"type": "event", "name": name, "target": 1}], **keys}


def file_for(site, pools, **top):
    usual = {"max_replicas": 3, "downscale_delay": 0, **site.keys}
    return {"backend": site.backend, "pools": {n: usual | pools[n] for n in pools}, **top}


def up(site, project, pools, *flags, **top):
    """Starts a controller. Returns the arguments with which to start it again."""
    project.write(json.dumps(file_for(site, pools, **top)))
    arguments = "--listen", f"{site.host}:{free_port(site.host)}", *flags
    project.up(*arguments)
    return arguments


def back_to_zero(site, project, pool):
    until(lambda: not (project.workers(pool) or site.workers(pool)), TIMEOUT)
    assert project.client.pool(pool)["problems"] == []


def side_by_side(*stories):
    with ThreadPoolExecutor(len(stories)) as threads:
        for result in [threads.submit(story) for story in stories]:
            result.result()


def tls_flags(directory, host):
    certificate, key = directory / "controller.crt", directory / "controller.key"
    command = [program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", "/CN=controller"]
    command += ["-newkey", "ed25519", "-addext", f"subjectAltName=IP:{host}"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return "--tls-cert", str(certificate), "--tls-key", str(key)


def check_default_tls(project, address, variables):
    """Workers and commands verify the controller, and a browser still gets plain HTTP."""
    assert variables["EBBTIDE_URL"] == project.client._find()[0].url == f"https://{address}"
    strict = ssl.create_default_context(cadata=project.read(project.state / "certificate.pem"))
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    assert project.run("page").startswith(f"http://{address}/")
    for connection in (HTTPConnection(address), HTTPSConnection(address, context=strict)):
        with contextlib.closing(connection):
            connection.request("GET", "/")
            assert connection.getresponse().status == 200


class Stories:
    def test_every_kind_goes_from_zero_and_back(self, site, project):
        history, port = History(project.directory / "history"), free_port()
        example = yaml.safe_load((ROOT / "examples/stages/ebbtide.yaml").read_text())
        etl = {key: example["pools"]["etl"][key] for key in ("kind", "max_replicas", "profiles")}
        example["profiles"]["gpu"]["executor"] |= {"cores": 2, "memory": "1g"}
        busy = project.directory / "busy"
        pools = {
            # The worker knows nothing of Ebbtide, and its program is not the line's main process.
            "plain": on_event(
                "plain",
                run="cd / && echo $EBBTIDE_ORDINAL on $HOST && sleep 600",
                readiness_probe={"run": 'kill -0 "$EBBTIDE_PID"', "timeout": 60},
                busy_probe={"run": f"test -e {busy}$EBBTIDE_ORDINAL", "timeout": 60},
            ),
            "web": {"kind": "service", "listen": f"127.0.0.1:{port}", **SERVER},
            "sweep": {"kind": "jobs"},
            "parts": {
                "kind": "shards",
                "run": ["python", "-c", CONSUMER],
                "env": {"HISTORY": str(history.path)},
                "capacity": 2,
                "handoff": "exclusive",
            },
            "etl": {**etl, "downscale_delay": 2},
        }
        up(site, project, pools, profiles=example["profiles"])
        client = project.client

        def workers():
            busy.with_name("busy1").touch()
            client.event("plain", 2)
            until(lambda: len(project.workers("plain", state="ready")) == 2, TIMEOUT)
            [held] = project.workers("plain", ordinal=1)
            until(lambda: f"1 on {held['host']}" in project.run("logs", "plain", held["id"]))
            client.event("plain", 0)
            until(lambda: site.workers("plain") == {held["id"]}, TIMEOUT)
            assert project.workers("plain", id=held["id"], state="draining")
            busy.with_name("busy1").unlink()
            back_to_zero(site, project, "plain")

        def service():
            assert tell({"host": "127.0.0.1", "port": port})["env"]["EBBTIDE_POOL"] == "web"
            back_to_zero(site, project, "web")

        def jobs():
            job = {"project": "wing", "task_definition": "lift"}
            ids = client.submit([{**job, "command": ["echo", str(n)]} for n in range(3)])
            assert set(client.wait(ids, TIMEOUT).values()) == {"succeeded"}
            assert [client.output(id) for id in ids] == ["0\n", "1\n", "2\n"]
            back_to_zero(site, project, "sweep")

        def shards():
            client.set_tenant("parts", "orders", 4)
            until(lambda: len(history.check_one_owner()) == 4, TIMEOUT)
            assert len(set(history.check_one_owner().values())) == 2
            client.remove_tenant("parts", "orders")
            back_to_zero(site, project, "parts")
            assert history.check_one_owner() == {}

        def stages():
            # The program itself compares its result with that of pandas.
            assert (
                project.spawn(sys.executable, ROOT / "examples/stages/pipeline.py").wait(TIMEOUT)
                == 0
            )
            until(lambda: not project.workers("etl") and len(site.workers("etl")) == 1, TIMEOUT)
            ended = client.pool("etl")["ended"]
            assert {(each["group"], each["state"]) for each in ended} == {
                ("default", "stopped"),
                ("gpu", "stopped"),
            }
            self.check_shapes(site, {each["id"]: each["group"] for each in ended})

        side_by_side(workers, service, jobs, shards, stages)
        assert "may have been lost" not in project.log

    def check_shapes(self, site, groups):
        """Override it to ask the scheduler what each Dask worker had. `groups` is by worker.

        Those of `gpu` have 2 cores, 1408 MiB and a GPU. Those of `default` have a core.
        """

    def test_a_held_worker_outlives_scale_in_and_the_controllers_death(self, site, project):
        clocks = Clocks(project.directory / "clocks")
        pools = {"held": on_event("load", **SERVER)}
        pools["brief"] = on_event("brief", **SERVER | clocks.run(WORKER))
        arguments = up(site, project, pools)
        project.client.event("load", 2)
        project.client.event("brief", 1)
        until(lambda: len(project.workers("held", state="ready")) == 2, TIMEOUT)
        held, _ = project.workers("held")
        before = tell(held, "hold")
        check_default_tls(project, arguments[1], before["env"])
        project.client.event("load", 0)
        until(lambda: site.workers("held") == {held["id"]}, TIMEOUT)

        # The other pool's worker ends while no controller runs, and is counted until its end.
        [brief] = until(lambda: project.workers("brief", state="ready"), TIMEOUT)
        tell(brief, "hold")
        project.client.pause("brief", 0)
        project.client.cost()  # This stores the workers' time so far.
        project.stop(signal.SIGKILL)
        tell(brief, "exit")
        until(lambda: not site.workers("brief"), TIMEOUT)
        project.up(*arguments)
        project.wait_for(1, "held", id=held["id"], state="draining", holds=["work"])
        until(lambda: "only listens" not in str(project.client.explain("held")["waiting_for"]))
        assert site.workers("held") == {held["id"]}
        assert tell(held, "drop") == before
        back_to_zero(site, project, "held")
        [ended] = project.client.pool("held")["ended"]
        assert (ended["id"], ended["state"], ended["exit_code"]) == (held["id"], "stopped", -15)
        until(lambda: not project.workers("brief"), TIMEOUT)
        assert clocks.check(project.client, "brief")["estimated_seconds"] == 0
