"""One request to stop loses no work, however often it arrives. A second Ctrl-C forces the stop."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.estate import HOLDER, SOLVE, Estate, job
from tests.support.project import EBBTIDE
from tests.support.servers import listens
from tests.support.terminal import Terminal
from tests.support.waiting import until

HINT = "press Ctrl-C again"
UP = (EBBTIDE, "up", "--plain", "--listen", "127.0.0.1:0")
RELAY = '"$@" & trap "kill -TERM $!; kill -INT $!" INT TERM HUP; until wait; do :; done'
COUNTER = """
import signal, time
from pathlib import Path

def note(number, _):
    with open("signals", "a") as file:
        print(signal.Signals(number).name, file=file)

for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, note)
Path("ready").touch()
while not Path("open").exists():
    time.sleep(0.01)
"""


def repeat_signals(pid):
    """Returns once the process has taken each of them."""
    status = Path(f"/proc/{pid}/status")
    for number in (signal.SIGTERM, signal.SIGINT) * 2:
        os.kill(pid, number)
        until(lambda: "ShdPnd:\t0000000000000000" in status.read_text())


@contextlib.contextmanager
def held_on_a_terminal(project, *wrapper):
    project.pool(project.script(HOLDER), "min_replicas: 1")
    with contextlib.closing(Terminal(project, *wrapper, *UP)) as terminal:
        project.wait_for(1, holds=["task"])
        yield terminal, int(project.read(".ebbtide/lock"))


def assert_the_task_finishes(project):
    project.wait_for(1, state="draining", holds=["task"])
    project.touch("open")
    until(lambda: not project.descendants())
    assert (project.directory / "finished").exists()


@pytest.mark.parametrize(
    "wrapper", [("timeout", "8h"), ("sh", "-c", RELAY, "sh")], ids=["timeout", "trap"]
)
def test_a_ctrl_c_that_is_relayed_and_repeated_kills_no_held_worker(project, wrapper):
    with held_on_a_terminal(project, *wrapper) as (terminal, controller):
        terminal.press_ctrl_c()
        terminal.shows(HINT)
        os.killpg(terminal.process.pid, signal.SIGINT)
        repeat_signals(controller)
        assert_the_task_finishes(project)
        assert "killing" not in terminal.screen


def test_nor_does_closing_the_terminal(project):
    with held_on_a_terminal(project, "sh", "-c", RELAY, "sh") as (terminal, controller):
        terminal.close()
        project.wait_for(1, state="draining")
        repeat_signals(controller)
        assert_the_task_finishes(project)


def test_a_second_ctrl_c_kills_and_is_offered_although_the_log_is_redirected(project):
    with held_on_a_terminal(project, "sh", "-c", 'exec "$@" > up.log', "sh") as (terminal, _):
        terminal.press_ctrl_c()
        terminal.shows(HINT)
        terminal.press_ctrl_c()
        assert terminal.process.wait(timeout=60) == 0
    until(lambda: not project.descendants())
    assert "killing the workers" in project.log and not (project.directory / "finished").exists()


@pytest.mark.parametrize("is_forced", [False, True])
def test_a_proxy_cuts_requests_off_only_on_a_second_ctrl_c(project, is_forced):
    with contextlib.closing(Estate(project)) as estate:
        estate.pools = {"api": estate.pools["api"]}
        estate.write()
        project.up("--no-proxy")
        with contextlib.closing(Terminal(project, "timeout", "8h", EBBTIDE, "proxy")) as terminal:
            server = estate.get()
            request = estate.request()
            [proxy] = psutil.Process(terminal.process.pid).children()
            terminal.press_ctrl_c()
            terminal.shows(HINT)
            until(lambda: not listens(estate.port))
            repeat_signals(proxy.pid)
            if is_forced:
                terminal.press_ctrl_c()
                assert request.exception(60)
            else:
                project.touch("open")
                assert request.result(60) == server
            terminal.process.wait(timeout=60)
            assert "Traceback" not in terminal.screen


def test_an_evaluator_finishes_its_job_however_often_it_is_signalled(project):
    project.write("pools: {p: {kind: jobs, max_replicas: 1}}")
    project.up()
    [id] = project.client.submit([job(SOLVE)])
    until(lambda: project.read("runs"))
    repeat_signals(project.workers()[0]["pid"])
    project.touch("open")
    assert (project.client.wait([id], timeout=60), project.read("runs")) == (
        {id: "succeeded"},
        "1\n",
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_command_under_hold_gets_one_signal(project, send, number):
    project.write(COUNTER, "counter.py")
    with contextlib.closing(
        Terminal(project, EBBTIDE, "hold", sys.executable, "counter.py")
    ) as terminal:
        pid = terminal.process.pid
        until((project.directory / "ready").exists)
        send(pid, number)
        until(lambda: project.read("signals"))
        repeat_signals(pid)
        os.kill(pid, signal.SIGHUP)  # It is passed on after any that came before it.
        until(lambda: "SIGHUP" in project.read("signals"))
        project.touch("open")
        assert terminal.process.wait(timeout=60) == 0
    assert project.read("signals").split() == [number.name, "SIGHUP"]
