"""Stopping workers that take their tasks before Ebbtide hears of them."""

import json
import os
import signal
import subprocess
import sys
from http.client import HTTPConnection
from urllib.request import urlopen

import pytest

from tests.support.servers import free_port
from tests.support.waiting import until

HUEY_APP = """
import os, time
from pathlib import Path
from huey import RedisHuey
from ebbtide.worker import hold

huey = RedisHuey("h", url=os.environ["BROKER"])

def record(name):
    with open("done", "a") as ledger:
        ledger.write(name + "\\n")
    return name

@huey.task()
@hold()
def long(name):
    while not Path("finish").exists():
        time.sleep(0.02)
    return record(name)

@huey.task()
@hold()
def decorated():
    return record("decorated")

@huey.task()
def with_block():
    with hold():
        return record("with_block")
"""
WAITS = """
import os, time
from pathlib import Path
from ebbtide.worker import Draining, hold

def wait(name):
    while not Path(name).exists():
        time.sleep(0.02)
"""
HEARS_SIGINT = f"""{WAITS}
import signal
signal.signal(signal.SIGINT, lambda *_: Path("heard").write_text("SIGINT"))
Path("began").write_text("yes")
wait("heard")
"""


def start(project, run, *lines):
    project.pool(run, *lines)
    project.up()
    project.client.event("load", 1)
    return project.wait_for(1)[0]


def huey_worker(project, redis_server, *lines):
    project.write(HUEY_APP, "app.py")
    project.environment["BROKER"] = redis_server.url
    start(project, "huey_consumer app.huey -w 2", *lines)
    ask(project, "app.long('long')")
    project.wait_for(1, holds=["work"])
    project.client.event("load", 0)
    project.wait_for(1, state="draining")


def ask(project, code):
    command = sys.executable, "-c", f"import app; {code}"
    return project.spawn(*command, stdout=subprocess.PIPE).communicate(timeout=60)[0].strip()


def test_a_draining_huey_worker_runs_every_task_that_it_takes(project, redis_server):
    huey_worker(project, redis_server)
    ask(project, "[task() for task in [app.decorated, app.with_block] * 5]")
    until(lambda: len(project.read("done").split()) == 10)
    project.touch("finish")
    project.wait_for(0)
    assert ask(project, "print(app.huey.result_count())") == "11"
    assert project.client.pool("p")["problems"] == []


def test_huey_on_its_own_stop_signal_finishes_its_task_and_takes_no_other(project, redis_server):
    huey_worker(project, redis_server, "stop_signal: SIGINT", "finishes_on_sigterm: true")
    until(lambda: "Shutting down gracefully" in project.run("logs", "p"))
    project.touch("finish")
    project.wait_for(0)
    assert project.read("done") == "long\n"
    assert project.client.pool("p")["problems"] == []


def test_only_a_hold_that_comes_before_its_work_is_refused(project):
    script = f"""{WAITS}
@hold()
def handed_a_task(task):
    with hold("inner"):
        return task

@hold()
def fetches_its_own():
    return "ran"

with hold("outer"):
    wait("try")
    results = [handed_a_task("ran")]
    with hold(running=True):
        results.append("ran")
    try:
        results.append(fetches_its_own())
    except Draining:
        results.append("refused")
    # The drained worker's replacement runs this too, and is refused nothing.
    Path(os.environ["EBBTIDE_WORKER"]).write_text(" ".join(results))
"""
    worker = start(project, project.script(script))
    project.wait_for(1, holds=["outer"])
    project.run("drain", "p", worker["id"])
    project.touch("try")
    assert until(lambda: project.read(worker["id"])) == "ran ran refused"


@pytest.mark.parametrize(
    "line",
    [
        "{python} worker.py",
        "cd . && {python} worker.py; echo never > next",
        "trap 'echo SIGINT > heard; exit' INT; echo yes > began; while :; do sleep 0.05; done",
    ],
)
def test_the_stop_signal_reaches_the_program_of_a_running_worker(project, line):
    project.script(HEARS_SIGINT)
    line = line.format(python=sys.executable)
    worker = start(project, line)
    until(lambda: project.read("began"))
    project.pool(line, "stop_signal: SIGINT")
    until(lambda: "reloaded" in project.log)
    assert [each["id"] for each in project.workers()] == [worker["id"]]
    project.client.event("load", 0)
    project.wait_for(0)
    assert (project.read("heard").strip(), project.read("next")) == ("SIGINT", "")


def test_an_old_worker_keeps_its_stop_signal_through_a_restart_and_an_update(project):
    worker = start(project, project.script(HEARS_SIGINT), "stop_signal: SIGINT")
    until(lambda: project.read("began"))
    project.stop(signal.SIGKILL)
    project.pool("sleep 600")
    project.up()
    project.wait_for(0, id=worker["id"])
    assert project.read("heard") == "SIGINT"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("run: x, stop_signal: SIGKILL", "SIGINT"),
        ("kind: jobs, stop_signal: SIGINT", "Ebbtide's own program"),
        ("backend: kubernetes, workload: {kind: Deployment, name: a}, stop_signal: SIGINT", "own"),
    ],
)
def test_a_stop_signal_that_could_not_work_is_refused(project, keys, message):
    project.write(f"pools: {{p: {{max_replicas: 1, {keys}}}}}")
    assert message in project.run("validate", code=2)


def test_a_server_that_crashes_in_a_request_is_reported(project):
    script = f"""{WAITS}
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        wait("crash")
        os._exit(3)

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
    port = free_port()
    pool = {"kind": "service", "run": project.script(script), "listen": f"127.0.0.1:{port}"}
    project.write(json.dumps({"pools": {"p": {**pool, "max_replicas": 1}}}))
    project.up()
    client = HTTPConnection("127.0.0.1", port, timeout=60)
    client.request("POST", "/")
    project.wait_for(1, holds=["requests"])
    project.touch("crash")
    assert client.getresponse().status == 502
    until(lambda: "exited while it held 'requests'" in project.log)


def test_a_held_worker_that_is_killed_is_logged_listed_and_counted(project):
    worker = start(project, "ebbtide hold --name job-7 -- sleep 600")
    project.wait_for(1, holds=["job-7"])
    os.kill(worker["pid"], signal.SIGKILL)
    sentence = "got SIGKILL from something other than Ebbtide while it held 'job-7'"
    until(lambda: sentence in project.log)
    assert "held 'job-7'" in " ".join(project.run("status", "p").split())
    url = project.log.split(" at ")[1].split()[0]
    with urlopen(f"{url}/metrics") as reply:
        lost = [line for line in reply.read().decode().splitlines() if "lost_holds_total{" in line]
    assert lost == ['ebbtide_lost_holds_total{cause="killed",group="default",pool="p"} 1.0']
