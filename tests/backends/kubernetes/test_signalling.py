"""The script that delivers SIGTERM, against real processes that have a process 1 of their own."""

import shlex
import shutil
import subprocess
import sys

import psutil
import pytest

from ebbtide.backends.kubernetes.command import KILL, delivering_sigterm
from tests.support.servers import missing
from tests.support.waiting import until

# It notes each signal, and after the first one finishes its task once the test lets it.
WORKER = """
import os, signal, time
def note(word):
    with open("notes", "a") as notes:
        print(word, file=notes)
def wait_for(condition):
    while not condition():
        time.sleep(0.01)
signals = []
wait_for(lambda: not os.path.exists("booting"))
signal.signal(signal.SIGTERM, lambda *_: (signals.append(1), note("signalled")))
note("started")
wait_for(lambda: signals and os.path.exists("finish"))
open("booting", "w").close()
note("finished")
"""
# Like tini, it blocks the signals that it passes on, and so has no handler for them.
INIT = """
import os, signal, sys
open("/proc/self/comm", "w").write("tini")
awaited = {signal.SIGTERM, signal.SIGCHLD}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, setsigmask=())
while not os.waitpid(child, os.WNOHANG)[0]:
    if signal.sigwait(awaited) == signal.SIGTERM:
        os.kill(child, signal.SIGTERM)
"""
RUN = [sys.executable, "-S", "worker.py"]
WORK = shlex.join(RUN)
UNDER_INIT = [sys.executable, "-S", "-c", INIT]
# A test that runs in the background inherits an ignored SIGINT, and a container does not.
ISOLATED = ["env", "--default-signal", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Container:
    def __init__(self, directory):
        self.directory, self.processes = directory, []
        (directory / "worker.py").write_text(WORKER)
        (directory / "notes").touch()

    def start(self, command):
        mounting = ["sh", "-c", 'mount -t tmpfs none /dev/shm && touch mounted && exec "$@"', "sh"]
        self.main = self._spawn([*ISOLATED, *mounting, *command])
        until((self.directory / "mounted").exists)
        [self._first] = psutil.Process(self.main.pid).children()
        until(lambda: "mounted" not in " ".join(self._first.cmdline() or ["mounted"]))

    def execute(self, command):
        enter = ["nsenter", f"--target={self._first.pid}", "--pid", "--mount"]
        return self._spawn([*enter, *command], stderr=subprocess.PIPE)

    def deliver(self, *, always=False):
        return self.execute(delivering_sigterm(always=always))

    def shows(self, *notes):
        until(lambda: (self.directory / "notes").read_text().split() == list(notes), 20)

    def finishes_after_one_signal(self):
        self.shows("started", "signalled")
        assert self.main.poll() is None
        (self.directory / "finish").touch()
        self.main.wait(20)
        self.shows("started", "signalled", "finished")

    def _spawn(self, command, **options):
        self.processes.append(subprocess.Popen(command, cwd=self.directory, **options))
        return self.processes[-1]


@pytest.fixture
def container(tmp_path):
    if not shutil.which("nsenter") or subprocess.run([*ISOLATED, "true"]).returncode:
        missing("util-linux, and run as root on a machine that allows process namespaces")
    yield (container := Container(tmp_path))
    for process in container.processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    "command",
    [
        ["dash", "-c", f"{WORK}; sleep 1000; exit"],
        ["bash", "-c", f"{WORK}; sleep 1000; exit"],
        ["dash", "-c", f"while :; do {WORK}; done"],
        ["bash", "-c", f"while :; do {WORK}; done"],
        ["dash", "-c", f'bash -c "{WORK}; sleep 1000; exit"; exit'],
        ["dash", "-c", f"{WORK} | cat"],
        [*UNDER_INIT, "dash", "-c", f"{WORK}; sleep 1000"],
        ["bash", "-c", f"trap true EXIT; {WORK}; sleep 1000"],
    ],
    ids=["dash", "bash", "dash-loop", "bash-loop", "nested", "pipe", "under-init", "exit-trap"],
)
def test_a_worker_under_a_shell_is_signalled_once_and_its_container_then_ends(container, command):
    container.start(command)
    container.shows("started")
    # The script prints once it has signalled. A second run must only wait.
    for _ in range(2):
        assert container.deliver().stderr.read(1) == b"\n"
    container.finishes_after_one_signal()


@pytest.mark.parametrize("command", [RUN, [*UNDER_INIT, *RUN]], ids=["alone", "under-init"])
def test_a_worker_that_the_kubelet_can_reach_is_signalled_only_on_request(container, command):
    container.start(command)
    container.shows("started")
    assert container.deliver().wait(20) == 0
    container.shows("started")
    container.deliver(always=True)
    container.finishes_after_one_signal()


def test_the_signal_waits_for_a_handler_that_is_installed_late(container):
    (booting := container.directory / "booting").touch()
    container.start(RUN)
    script = psutil.Process(container.deliver(always=True).pid)
    until(lambda: len(script.children(recursive=True)) > 1)
    booting.unlink()
    until(lambda: "signalled" in (container.directory / "notes").read_text())
    (container.directory / "finish").touch()
    assert container.main.wait(20) == 0


def test_killing_ends_a_worker_whose_process_1_takes_no_signal(container):
    container.start(["dash", "-c", f"trap '' INT; {WORK}; exit"])
    container.shows("started")
    container.execute(KILL)
    assert container.main.wait(20) == 128 + 9
