import json
import os
import pty
import signal
import subprocess
import sys
import threading

import pytest

from ebbtide import Client
from tests.support.project import EBBTIDE, ROOT
from tests.support.servers import free_port
from tests.support.waiting import until

PLANNED = """\
pools:
  a:
    run: work
    max_replicas: 10
    upscale_delay: 1h
    max_upscale_step: 1
    rules:
      - {type: command, name: queue, run: touch contacted, target: 5}
      - {type: cron, timezone: Europe/Berlin, start: 0 9 * * *, end: 0 17 * * *, min_replicas: 2}
  b:
    run: work
    max_replicas: 10
    rules: [{type: event, name: queue, target: 1, fallback: 3}]
"""
NIGHT = "--at=2030-01-07T03:00"


@pytest.mark.parametrize(
    ("flags", "desired"),
    [
        ([NIGHT], (0, 0)),
        (["--at=2030-01-07T08:00Z"], (2, 0)),
        (["--at=2030-01-07T08:00+01:00"], (0, 0)),
        ([NIGHT, "--set", "queue=21", "--replicas=1"], (5, 10)),
        ([NIGHT, "--set", "b.queue=1", "--set", "queue=21"], (5, 1)),
        ([NIGHT, "--set", "queue=unavailable", "--replicas=7"], (7, 3)),
        ([NIGHT, "--replicas=7"], (0, 0)),
    ],
)
def test_plan_gives_the_steady_state_offline(project, flags, desired):
    project.write(PLANNED)
    pools = project.json("plan", "ebbtide.yaml", *flags)["pools"]
    assert (pools["a"]["desired"], pools["b"]["groups"]["default"]["desired"]) == desired
    assert pools["a"]["reasons"][0].startswith("Rule queue")
    assert [path.name for path in project.directory.iterdir()] == ["ebbtide.yaml"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["plan", "--set", "queu=1"], 2, "did you mean 'queue'?"),
        (["plan", "--set", "queue=nan"], 2, "must be a finite number"),
        (["plan", "--set", "queue"], 2, "has no value"),
        (["plan", "--at", "noon"], 2, "is not a time;"),
        (["validate", "absent.yaml"], 2, "absent.yaml:1:1:"),
        (["up", "--listen", "nowhere"], 2, "write HOST:PORT"),
        (["up", "--state", "ebbtide.yaml"], 1, "cannot use the state directory"),
        (["status"], 1, "start one with 'ebbtide up'"),
        (["status", "--url", "127.0.0.1:1"], 1, "set EBBTIDE_TOKEN"),
    ],
)
def test_bad_input_is_named(project, arguments, code, message):
    project.write(PLANNED)
    assert message in project.run(*arguments, code=code)


def test_validate_lists_every_error_with_its_place(project):
    project.write("pools:\n  a:\n    run: x\n    max_replica: 3\n    min_replicas: -1\n")
    assert "ebbtide.yaml:4:5: " in project.run("validate", code=2)
    errors = json.loads(project.run("validate", "--json", code=2))["errors"]
    assert {4, 5} <= {error["line"] for error in errors}
    project.write(PLANNED)
    clean = {"valid": True, "pools": ["a", "b"], "errors": [], "warnings": []}
    verdict = project.json("validate")
    [note] = verdict.pop("notes")
    assert verdict == clean
    assert note.startswith("a, b have no source of holds")


def test_an_operator_steers_a_pool(project):
    project.pool("echo hello $EBBTIDE_ORDINAL; sleep 600")
    project.up()
    assert project.run("event", "load", "3") == "load reads 3\n"
    assert project.json("event", "load", "--add", "-1") == {"name": "load", "value": 2}
    worker, _ = project.wait_for(2)
    assert worker["id"] in project.run("status")
    assert "p wants 2 workers and has 2" in project.run("explain", "p")
    until(lambda: project.run("logs", "p", worker["id"]) == f"hello {worker['ordinal']}\n")
    assert project.run("pause", "p", "--replicas", "0") == "p is paused at 0 workers\n"
    project.wait_for(0)
    assert project.json("resume", "p")["desired"] == 2
    assert "did you mean 'load'" in project.run("event", "lod", "1", code=2)
    assert "must be finite" in project.run("event", "load", "nan", code=2)
    assert "no pool 'q'" in project.run("explain", "q", code=2)
    assert "no worker 'x'" in project.run("drain", "p", "x", code=2)
    assert "no log" in project.run("logs", "p", "../../token", code=2)
    assert project.stop() == 0
    assert "Connection refused; is 'ebbtide up' running?" in project.run("status", code=1)


def test_logs_can_be_followed(project):
    project.pool("echo one; until [ -e more ]; do sleep 0.05; done; echo two; sleep 600")
    project.up()
    project.client.event("load", 1)
    follower = project.spawn(EBBTIDE, "logs", "p", "-f", "--json", stdout=subprocess.PIPE)
    assert json.loads(follower.stdout.readline())["line"] == "one"
    project.touch("more")
    assert json.loads(follower.stdout.readline())["line"] == "two"


def test_a_crash_loop_shows_its_exit_code_and_output_but_no_secret_or_escape(project):
    project.environment["SECRET"] = "swordfish"
    project.environment["INHERITED_PASSWORD"] = "inherited"
    project.pool(
        r"printf '\033[2J[bold]no %s\n' $API_KEY $EBBTIDE_WORKER_TOKEN; env | grep ^INH; exit 7",
        "min_replicas: 1",
        'env: {API_KEY: "${SECRET}"}',
    )
    project.up()
    until(lambda: project.client.pool("p")["ended"])
    shown = project.run("status")
    assert "exited with code 7" in shown
    assert r"\x1b[2J[bold]no ***" in shown
    everything = shown + project.log + project.run("logs", "p")
    assert not [
        secret for secret in ("swordfish", "inherited", "ebbtide_w_") if secret in everything
    ]


def test_a_changed_file_rolls_and_a_broken_one_changes_nothing(project):
    project.pool("sleep 600", "min_replicas: 1")
    project.up()
    [old] = project.wait_for(1)
    project.pool("sleep 600", "min_replica: 5")
    [problem] = until(lambda: project.client.status()["problems"])
    assert "last good one stays" in problem
    assert "did you mean 'min_replicas'" in project.run("status")
    assert [worker["id"] for worker in project.workers()] == [old["id"]]
    project.pool("sleep 601", "min_replicas: 1")
    project.wait_for(0, id=old["id"])
    assert (len(project.workers()), project.client.status()["problems"]) == (1, [])


def test_a_second_controller_is_refused(project):
    project.pool("sleep 600")
    project.up()
    assert f"another controller (pid {project.process.pid})" in project.run("up", code=1)
    assert project.client.pools()[0]["name"] == "p"


def test_a_state_directory_elsewhere_is_found_and_private(project):
    project.pool("sleep 600")
    project.up("--state", "var/state")
    until(lambda: project.read(".ebbtide/elsewhere"))
    assert project.json("status")["pools"][0]["name"] == "p"
    assert (project.directory / "var/state/token").stat().st_mode & 0o777 == 0o600
    project.stop()
    assert not (project.directory / ".ebbtide").exists()


def test_a_worker_never_gets_the_administrators_token(project):
    project.environment["EBBTIDE_TOKEN"] = "the-administrator"
    project.pool("env > draft.env; mv draft.env seen; sleep 600", "min_replicas: 1")
    project.up("--listen", address := f"127.0.0.1:{free_port()}")
    seen = until(lambda: project.read("seen"))
    assert "EBBTIDE_WORKER_TOKEN=" in seen
    assert "the-administrator" not in seen
    assert Client(address, "the-administrator").pool("p")["desired"] == 1


def test_a_dry_run_logs_json_and_starts_nothing(project):
    project.pool("touch started; sleep 600")
    project.up("--dry-run", "--json")
    project.client.event("load", 4)
    until(lambda: project.client.pool("p")["desired"] == 4)
    assert project.stop() == 0
    lines = [json.loads(line) for line in project.log.splitlines()]
    assert any(line.get("desired") == 4 and line["pool"] == "p" for line in lines)
    assert not (project.directory / "started").exists()


def test_a_terminal_shows_a_live_table(project):
    project.pool("sleep 600", "min_replicas: 2")
    project.environment["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    process = project.spawn(EBBTIDE, "up", "--listen", ":0", stdout=theirs, stderr=theirs)
    screen = bytearray()

    def watch():
        while process.poll() is None:
            screen.extend(os.read(ours, 4096))

    threading.Thread(target=watch, daemon=True).start()
    until(lambda: b"DESIRED" in screen and b"load=0" in screen and b"is ready" in screen)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == 0


def test_the_light_entrances_load_nothing_heavy():
    benchmark = subprocess.run(
        [sys.executable, ROOT / "benchmarks/imports.py"], capture_output=True
    )
    assert benchmark.returncode == 0, benchmark.stdout
