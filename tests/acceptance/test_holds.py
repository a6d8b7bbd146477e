import os
import signal
import subprocess
import sys

import psutil
import pytest

from ebbtide.model.errors import BadInput
from ebbtide.worker import hold
from tests.support.servers import free_port, program
from tests.support.waiting import until

PRELUDE = """
import asyncio, os, time
from pathlib import Path
from ebbtide.worker import Draining, hold

def wait(name):
    while not Path(name).exists():
        time.sleep(0.02)
"""
ONE_TASK = f"""{PRELUDE}
wait("begin")
with hold("task 1/2 {{é}}?"):
    Path("began").write_text("yes")
    wait("finish")
    Path("finished").write_text("yes")
Path("left").write_text("yes")
wait("never")
"""
HELD = ["task 1/2 {é}?"]


def start(project, run, *lines, flags=()):
    project.pool(run, *lines)
    project.up(*flags)
    project.client.event("load", 1)
    return project.wait_for(1)[0]


def finishes_while_draining(project, holds):
    project.wait_for(1, holds=holds)
    project.client.event("load", 0)
    project.wait_for(1, state="draining", holds=holds)
    project.touch("finish")
    project.wait_for(0)
    return project.read("finished").strip() == "yes"


def test_a_hold_outlasts_scale_in(project):
    project.touch("begin")
    start(project, project.script(ONE_TASK))
    assert finishes_while_draining(project, HELD)


def test_a_draining_worker_is_refused(project):
    script = f"""{PRELUDE}
with hold("outer"):
    wait("try")
    try:
        with hold("inner"):
            print("took it")
    except Draining as error:
        print("refused:", error)
    wait("never")
"""
    worker = start(project, project.script(script))
    project.wait_for(1, holds=["outer"])
    assert "no longer holds outer" in project.run("drain", "p", worker["id"])
    project.touch("try")
    until(lambda: f"refused: {worker['id']} is draining" in project.run("logs", "p"))
    project.run("drain", "p", worker["id"], "--force")
    project.wait_for(0, id=worker["id"])


def test_a_draining_worker_takes_no_task_while_the_controller_is_away(project):
    """The controller may have ordered the worker's stop just before it died."""
    script = f"""{PRELUDE}
import signal
signal.signal(signal.SIGTERM, lambda *_: None)
with hold():
    wait("finish")
Path("finished").write_text("yes")
wait("try")
try:
    with hold():
        Path("outcome").write_text("worked")
except Draining:
    with hold(running=True):
        Path("outcome").write_text("refused")
"""
    start(project, project.script(script))
    project.wait_for(1, holds=["work"])
    project.client.event("load", 0)
    project.wait_for(1, state="draining")
    project.touch("finish")
    until(lambda: project.read("finished"))
    project.stop(signal.SIGKILL)
    project.touch("try")
    assert until(lambda: project.read("outcome")) == "refused"


def test_threads_coroutines_and_forks_each_keep_their_own_hold(project):
    script = f"""{PRELUDE}
@hold()
def quick():
    if os.fork() == 0:
        return True
    os.wait()

@hold()
async def slow():
    await asyncio.to_thread(quick_then_wait)

def quick_then_wait():
    if quick():
        os._exit(0)
    Path("began").write_text("yes")
    wait("finish")
    Path("finished").write_text("yes")

asyncio.run(slow())
wait("never")
"""
    start(project, project.script(script))
    until(lambda: project.read("began"))
    assert finishes_while_draining(project, ["work"])


def test_a_shell_worker_holds_through_the_command(project):
    task = "until [ -e finish ]; do sleep 0.05; done; echo yes > finished"
    start(project, f"ebbtide hold --name job -- sh -c '{task}'; sleep 600")
    assert finishes_while_draining(project, ["job"])


def test_a_busy_probe_holds_a_worker_that_declares_nothing(project):
    task = "until [ -e finish ]; do sleep 0.05; done; echo yes > finished"
    run = f"touch busy; {task}; rm busy; sleep 600"
    start(project, run, "busy_probe: {run: test -e busy, interval: 50ms}")
    assert finishes_while_draining(project, ["busy_probe"])


def test_a_worker_that_declares_nothing_gets_sigterm_and_time(project):
    script = f"""{PRELUDE}
import signal
signal.signal(signal.SIGTERM, lambda *_: Path("term").write_text("yes"))
Path("began").write_text("yes")
wait("finish")
"""
    start(project, project.script(script))
    until(lambda: project.read("began"))
    project.client.event("load", 0)
    until(lambda: project.read("term"))
    assert "to exit: it has had SIGTERM." in project.run("explain", "p")
    project.touch("finish")
    project.wait_for(0)
    assert project.client.pool("p")["ended"][0]["exit_code"] == 0


def test_a_hold_taken_while_the_controller_is_away_is_honoured_at_its_new_port(project):
    worker = start(project, project.script(ONE_TASK))
    project.stop(signal.SIGKILL)
    project.touch("begin")
    until(lambda: project.read("began"))
    project.up()
    assert project.workers()[0]["pid"] == worker["pid"]
    assert finishes_while_draining(project, HELD)


def test_a_hold_survives_a_restart_and_a_drop_in_between_arrives(project):
    project.touch("begin")
    start(project, project.script(ONE_TASK))
    until(lambda: project.read("began"))
    project.stop(signal.SIGKILL)
    project.up()
    assert project.workers()[0]["holds"] == HELD
    project.stop(signal.SIGKILL)
    project.touch("finish")
    until(lambda: project.read("left"))
    project.up()
    project.wait_for(1, holds=[])


def test_the_drop_of_a_process_that_has_exited_still_arrives(project):
    project.touch("begin")
    # The controller cannot follow this process, just as in a pod.
    unseen = "from ebbtide.client import _transport; _transport.pid_namespace = lambda: 'elsewhere'"
    project.script(unseen + ONE_TASK.replace('wait("never")', ""))
    start(project, f"setsid -w {sys.executable} worker.py; echo yes > exited; sleep 600")
    until(lambda: project.read("began"))
    project.stop(signal.SIGKILL)
    project.touch("finish")
    until(lambda: project.read("exited"))
    project.up()
    project.wait_for(1, holds=[])


def test_a_hold_is_registered_although_its_task_keeps_the_interpreter(project):
    task = ONE_TASK.replace('wait("finish")', "import ctypes; ctypes.PyDLL(None).sleep(600)")
    start(project, project.script(task))
    project.stop(signal.SIGKILL)
    project.touch("begin")
    until(lambda: project.read("began"))
    project.up()
    project.wait_for(1, holds=HELD)


def test_a_hold_goes_with_its_process_even_in_another_session(project):
    start(project, "setsid -w ebbtide hold -- sh -c 'echo $PPID > pid; sleep 600'; sleep 600")
    os.kill(int(until(lambda: project.read("pid"))), signal.SIGKILL)
    project.wait_for(1, holds=[])


@pytest.mark.parametrize("restart", [False, True])
def test_old_workers_are_judged_as_they_were_started(project, restart):
    for version in ("one", "two"):
        (project.directory / version).mkdir()
    project.touch("one/busy")
    old = start(
        project, "sleep 600", "workdir: one", "env: {F: busy}", "busy_probe: {run: test -e $F}"
    )
    if restart:
        project.stop(signal.SIGKILL)
    newer = "workdir: two", "env: {F: x}", "busy_probe: {run: 'false'}", "finishes_on_sigterm: true"
    project.pool("sleep 600", *newer)
    if restart:
        project.up()
    until(
        lambda: f"{old['id']} to finish: it holds busy_probe (busy" in project.run("explain", "p")
    )
    assert "has had SIGTERM" not in project.run("explain", "p")
    (project.directory / "one/busy").unlink()
    project.wait_for(0, id=old["id"])


def test_a_probe_whose_variable_changed_meanwhile_holds_the_old_workers(project):
    lines = 'env: {A: "${V}"}', 'busy_probe: {path: /busy, headers: {X: "${V}"}}'
    project.environment["V"] = "one"
    start(project, "sleep 600", *lines)
    project.stop(signal.SIGKILL)
    project.environment["V"] = "two"
    project.up()
    until(lambda: "its settings changed while no controller ran" in project.run("explain", "p"))


def test_a_removed_pool_is_drained_although_its_variable_is_gone(project):
    project.environment["OLD"] = "value"
    worker = start(project, "sleep 600", 'env: {A: "${OLD}"}', flags=["--keep-workers"])
    project.stop()
    del project.environment["OLD"]
    project.write("pools: {}")
    project.up()
    assert project.workers()[0]["id"] == worker["id"]
    until(lambda: project.client.pools() == [])


def test_a_dead_workers_holds_go_with_it(project):
    project.touch("begin")
    worker = start(project, project.script(ONE_TASK))
    project.wait_for(1, holds=HELD)
    project.client.event("load", 0)
    project.wait_for(1, state="draining")
    os.kill(worker["pid"], signal.SIGKILL)
    project.wait_for(0)
    assert project.stop() == 0


def test_a_signal_drains_and_a_forced_drain_ends_the_wait(project):
    project.touch("begin")
    worker = start(project, project.script(ONE_TASK))
    project.wait_for(1, holds=HELD)
    project.process.send_signal(signal.SIGINT)
    project.wait_for(1, state="draining", holds=HELD)
    project.run("drain", "p", worker["id"], "--force")
    assert project.process.wait(timeout=60) == 0
    assert project.descendants() == []


def test_workers_can_be_kept_for_the_next_start(project):
    worker = start(project, "sleep 600", flags=["--keep-workers"])
    assert project.stop() == 0
    assert psutil.pid_exists(worker["pid"])
    project.up()
    assert [each["id"] for each in project.workers()] == [worker["id"]]


def test_holds_work_over_tls_and_a_certificate_for_another_host_is_refused(project):
    subprocess.run(
        [
            *(program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", "/CN=test"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-addext", "subjectAltName=DNS:localhost", "-keyout", "key", "-out", "cert"),
        ],
        cwd=project.directory,
        check=True,
        capture_output=True,
    )
    flags = ["--tls-cert", "cert", "--tls-key", "key"]
    project.touch("begin")
    project.pool("true")
    assert "--advertise" in project.run("up", "--listen", f":{free_port()}", *flags, code=2)
    start(project, project.script(ONE_TASK), flags=[*flags, "--advertise", "localhost"])
    assert "https://localhost" in project.log
    assert finishes_while_draining(project, HELD)


def test_outside_ebbtide_a_hold_does_nothing(project):
    assert hold()(lambda: 7)() == 7
    assert project.run("hold", "--", "echo", "$HOME --json") == "$HOME --json\n"
    project.run("hold", sys.executable, "-c", "raise SystemExit(9)", code=9)
    assert "cannot run 'no-such-program'" in project.run("hold", "no-such-program", code=2)


def test_a_hold_that_could_not_work_is_refused():
    with pytest.raises(BadInput, match="printable"):
        hold("a\nb")
    with pytest.raises(TypeError, match="generator"):
        hold()(lambda: (yield))
