"""A directory in which the real `ebbtide` command runs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import uuid
from pathlib import Path

import psutil

from ebbtide import Client, EbbtideError
from ebbtide.client import _state
from tests.support.forking import Forked
from tests.support.waiting import until

EBBTIDE = str(Path(sys.executable).with_name("ebbtide"))
ROOT = Path(__file__).parents[2]
_MARK = "XDG_SESSION_ID"
"""Marks a project's processes. It must be one of the few variables that a job inherits."""


class Project:
    def __init__(self, directory, command=EBBTIDE):
        self.directory = directory
        self.command = command
        self.environment = {_MARK: uuid.uuid4().hex}
        self.client = Client(state=directory / ".ebbtide")
        self.process = None
        self.forks = sys.platform == "linux" and command == EBBTIDE
        """Off for the tests that must see the command start from nothing."""
        self._processes = []

    def write(self, text, name="ebbtide.yaml"):
        draft = self.directory / "draft"
        draft.write_text(textwrap.dedent(text))
        draft.replace(self.directory / name)

    def pool(self, run, *lines):
        """Writes a file with the pool `p`, which has one worker for each unit of `load`."""
        head = [f"run: {json.dumps(run)}", "max_replicas: 10", "downscale_delay: 0s"]
        rules = "rules: [{type: event, name: load, target: 1}]"
        self.write("pools:\n  p:\n" + "".join(f"    {line}\n" for line in (*head, rules, *lines)))

    def script(self, text):
        self.write(text, "worker.py")
        return [sys.executable, "worker.py"]

    def spawn(self, *command, **options):
        environment = {**os.environ, **self.environment}
        process = subprocess.Popen(
            command, cwd=self.directory, env=environment, text=True, **options
        )
        self._processes.append(process)
        return process

    def run(self, *arguments, code=0):
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            process = self._start(arguments, stdout, stderr)
            process.wait(timeout=120)
            stdout.seek(0)
            stderr.seek(0)
            out, err = stdout.read(), stderr.read()
        own = err if arguments[:1] == ("logs",) else out + err  # Workers may print anything.
        assert "Traceback" not in own, own
        assert process.returncode == code, out + err
        return out if code == 0 else out + err

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def up(self, *arguments):
        started = self.log.count(" from ")
        with (self.directory / "up.log").open("a") as log:
            self.process = self._start(("up", "--listen", "127.0.0.1:0", *arguments), log, log)
        until(lambda: self.process.poll() is not None or self.log.count(" from ") > started)
        assert self.process.poll() is None, self.log

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(timeout=60)

    @property
    def log(self):
        return self.read("up.log")

    @property
    def state(self):
        """The state directory that `.ebbtide` points to."""
        return _state.find(self.directory / ".ebbtide")

    @property
    def token(self):
        return self.read(self.state / "token")

    def read(self, name):
        path = self.directory / name
        return path.read_text() if path.exists() else ""

    def touch(self, name):
        (self.directory / name).touch()

    def workers(self, pool="p", **wanted):
        workers = self.client.pool(pool)["workers"]
        return [each for each in workers if all(each[key] == wanted[key] for key in wanted)]

    def wait_for(self, count, pool="p", **wanted):
        found = []

        def there():
            with contextlib.suppress(EbbtideError):
                found[:] = self.workers(pool, **wanted)
                return len(found) == count
            return False

        until(there)
        return found

    def descendants(self):
        """Every live process that this project started, however it was orphaned."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == self.environment[_MARK]:
                    found.append(process)
        return found

    def _start(self, arguments, stdout, stderr):
        if not self.forks or any(name.startswith("PYTHON") for name in self.environment):
            return self.spawn(self.command, *arguments, stdout=stdout, stderr=stderr)
        environment = {**os.environ, **self.environment}
        self._processes.append(
            Forked((EBBTIDE, *arguments), self.directory, environment, stdout, stderr)
        )
        return self._processes[-1]

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        while left := self.descendants():
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
