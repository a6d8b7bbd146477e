"""Spark's worker process: opening it, closing it, and what its executors have."""

import contextlib
import glob
import os
import shutil
import subprocess
import threading
from itertools import pairwise
from pathlib import Path

import psutil

from ebbtide.kinds.spark.launching import DECOMMISSION_SIGNAL, Launch
from ebbtide.kinds.spark.messages import (
    ExecutorProcess,
    MasterAccess,
    SparkWorkerOrders,
    SparkWorkerStatus,
)
from ebbtide.kinds.spark.shapes import worker_cores
from ebbtide.model.errors import EbbtideError


class Daemon:
    """Owns the worker's JVM. Spark cannot undo a decommissioning, so each opening starts one."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._lock = threading.RLock()
        self._jvm: subprocess.Popen[bytes] | None = None
        self._master: MasterAccess | None = None
        self._is_closing = False
        self._is_ending = False
        self._reported = SparkWorkerStatus()

    def status(self) -> SparkWorkerStatus:
        with self._lock:
            self._reported = self._status()
            return self._reported

    def follow(self, orders: SparkWorkerOrders) -> None:
        with self._lock:
            if self._jvm is None:
                if orders.is_open and orders.master and not self._is_ending:
                    self._open(orders.master)
                return
            # The order rests on the last status. An executor may have come or got data since.
            status = self._status()
            may_close = not orders.is_open and status.essentials() == self._reported.essentials()
            # The programs of a master that has died can still finish on the executors they have.
            is_orphaned = orders.master not in (None, self._master) and not status.executors
            if may_close or is_orphaned:
                self._close()

    def end(self) -> None:
        with self._lock:
            self._is_ending = True
            self._close()

    def advance(self) -> bool:
        """Stops a JVM that has been decommissioned. Returns whether the worker is to go on."""
        with self._lock:
            if (jvm := self._jvm) and self._is_closing and not self._children():
                jvm.terminate()
                jvm.wait()
                self._jvm, self._is_closing = None, False
            elif jvm and (code := jvm.poll()) is not None:
                raise EbbtideError(f"Spark's worker has exited with code {code}")
            return bool(self._jvm) or not self._is_ending

    def _open(self, master: MasterAccess) -> None:
        launch, self._master = self._launch, master
        # A signal to this process's group must not reach the JVM, which would kill its executors.
        self._jvm = subprocess.Popen(
            launch.command(master), env=launch.variables(), process_group=0
        )

    def _close(self) -> None:
        # Never signal an executor too. One that the driver decommissions meanwhile crashes.
        if self._jvm and not self._is_closing:
            self._is_closing = True
            self._jvm.send_signal(DECOMMISSION_SIGNAL)

    def _children(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self._jvm.pid).children() if self._jvm else []
        return []

    def _status(self) -> SparkWorkerStatus:
        directories = os.environ.get("SPARK_LOCAL_DIRS", str(self._launch.directory)).split(",")
        executors = filter(None, map(_executor, self._children()))
        return SparkWorkerStatus(
            state="closing" if self._is_closing else "open" if self._jvm else "closed",
            cores=worker_cores(self._launch.profile),
            host=self._launch.host,
            executors=sorted(executors, key=lambda each: (each.program, each.id)),
            free_disk=sum(shutil.disk_usage(d).free for d in directories if Path(d).exists()),
        )


def _executor(process: psutil.Process) -> ExecutorProcess | None:
    """None for a process that has ended, or has yet to become an executor."""
    try:
        words, variables = process.cmdline(), process.environ()
        options = dict(pairwise(words))
        return ExecutorProcess(
            program=options["--app-id"],
            id=options["--executor-id"],
            profile=int(options["--resourceProfileId"]),
            cores=int(options["--cores"]),
            shuffle_bytes=sum(map(_shuffle_bytes, variables["SPARK_EXECUTOR_DIRS"].split(":"))),
        )
    except (psutil.Error, KeyError):
        return None


def _shuffle_bytes(directory: str) -> int:
    """Only the files show data that has moved here, or that the driver has since let go."""
    size = 0
    # Unlike `Path.glob`, this does not raise when an executor deletes its directories meanwhile.
    for name in glob.iglob("blockmgr-*/*/shuffle_*", root_dir=directory):  # noqa: PTH207
        with contextlib.suppress(FileNotFoundError):
            size += Path(directory, name).stat().st_size
    return size
