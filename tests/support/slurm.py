"""A real Slurm with three nodes. Its tests share it, and so run in one process of pytest."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import _enter, _run
from tests.support.project import ROOT
from tests.support.servers import missing, program

ON_SLURM = pytest.mark.xdist_group("slurm")


class Slurm:
    """Owns the cluster's processes, which end when this one does."""

    backend = "slurm"
    host = "10.201.0.1"
    """The login node's address."""

    def __init__(self, directory):
        self.directory = directory
        self.keys = {}
        reachable = sys.base_prefix, sys.prefix, ROOT, tempfile.gettempdir()
        self._process = subprocess.Popen(
            [ROOT / "tools/test-slurm", directory, *reachable],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout.readline() == "ready\n"
        [self._init] = psutil.Process(self._process.pid).children()

    @contextlib.contextmanager
    def entered(self):
        """Moves this thread, and what it starts, to the login node's network."""
        with (
            Path("/proc/thread-self/ns/net").open() as home,
            Path(f"/proc/{self._init.pid}/ns/net").open() as inside,
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setenv("SLURM_CONF", str(self.directory / "slurm.conf"))
            _enter(inside)
            try:
                yield self
            finally:
                _enter(home)

    def as_ada(self, *command):
        """The command line that runs a command as the cluster's ordinary user."""
        enter = "nsenter", f"--target={self._init.pid}", "--mount", "--pid", "--uts"
        user = "--reuid=ada", "--regid=ada", "--clear-groups"
        home = self.directory / "ada"
        return [*enter, "setpriv", *user, "env", f"--chdir={home}", f"HOME={home}", *command]

    def run(self, *command):
        return _run(command)

    def jobs(self, pool, states="pending,running"):
        """By worker, the id and the state of each job of a pool."""
        listed = self.run("squeue", "--noheader", f"--states={states}", "--format=%j %i %T")
        rows = (line.split() for line in listed.splitlines())
        found = {name.partition("@")[0]: (id, state) for name, id, state in rows}
        return {name: job for name, job in found.items() if name.rpartition("-")[0] == pool}

    def workers(self, pool):
        return set(self.jobs(pool))

    def show(self, worker):
        """What `scontrol show job` says of a worker's job."""
        id, _ = self.jobs(worker.rpartition("-")[0], "all")[worker]
        words = self.run("scontrol", "show", "job", id).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def cancel_all(self):
        if ids := self.run("squeue", "--noheader", "--format=%i").split():
            self.run("scancel", "--quiet", *ids)

    def order(self, line):
        print(line, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "done\n"

    def close(self):
        self._process.communicate()


@contextlib.contextmanager
def started():
    for name, package in (("slurmctld", "slurmctld"), ("slurmd", "slurmd"), ("munged", "munge")):
        program(name, package)
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"]).returncode:
        missing("Slurm on a machine that allows network namespaces, and run as root")
    with (
        tempfile.TemporaryDirectory(prefix="ebbtide-slurm-") as directory,
        contextlib.closing(Slurm(Path(directory))) as slurm,
    ):
        yield slurm
