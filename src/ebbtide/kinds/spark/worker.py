"""A worker's process. Without a controller it stays as it is, open or closed."""

import asyncio
import os
import signal
import sys
import threading
import time
from pathlib import Path

from ebbtide.kinds.engines.devices import own_devices
from ebbtide.kinds.engines.link import Link, own_address
from ebbtide.kinds.spark.daemon import Daemon
from ebbtide.kinds.spark.launching import Launch
from ebbtide.kinds.spark.messages import SparkWorkerOrders
from ebbtide.kinds.spark.scratch import scratch_directory
from ebbtide.kinds.spark.shapes import id_pattern, rank
from ebbtide.model.profile import Profile

_INTERVAL = 0.25
_FAREWELL_TIMEOUT = 3.0


def run(role: str, profile: Profile) -> None:
    link, stopping = Link("spark"), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    devices = asyncio.run(own_devices(profile, profile.executor.resources))
    pattern = id_pattern(rank(role, profile), os.environ["EBBTIDE_WORKER"])
    with scratch_directory() as directory:
        launch = Launch(directory, own_address(), pattern, profile, devices)
        daemon, has_said_farewell = Daemon(launch), threading.Event()

        def obey() -> None:
            try:
                is_last = False
                while not is_last:
                    is_last = stopping.is_set() and daemon.status().state == "closed"
                    orders = link.send("worker", daemon.status)
                    daemon.follow(SparkWorkerOrders.model_validate(orders))
            finally:  # A worker that can no longer report must leave, but not drop its tasks.
                stopping.set()
                has_said_farewell.set()

        os.mkfifo(launch.output)
        threading.Thread(target=_copy_output, args=[launch.output], daemon=True).start()
        threading.Thread(target=obey, daemon=True).start()
        while daemon.advance():
            if stopping.is_set():
                daemon.end()
            time.sleep(_INTERVAL)
        # Without a last status, the controller would report the worker's holds as lost.
        has_said_farewell.wait(_FAREWELL_TIMEOUT)


def _copy_output(pipe: Path) -> None:
    """Puts the executors' output in the worker's log. Spark would keep it in files of its own."""
    source = os.open(pipe, os.O_RDWR)  # Being a writer too keeps the pipe open between executors.
    while chunk := os.read(source, 65536):
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()
