"""What the benchmarks share: a real controller, and a verdict."""

import contextlib
import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import psutil
import yaml

from ebbtide import Client
from ebbtide.model.errors import EbbtideError

TIMEOUT = 300

# Controllers would otherwise leave their state in the real home.
_STATE_HOME = tempfile.TemporaryDirectory(prefix="ebbtide-benchmarks-")
os.environ["XDG_STATE_HOME"] = _STATE_HOME.name


class Controller(NamedTuple):
    home: Path
    pid: int
    client: Client


@contextlib.contextmanager
def running(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def write(home: Path, pools: dict[str, Any], **keys: Any) -> None:
    """As a person would lay it out, and in one step, since a controller may be watching."""
    # Through JSON, so that what is used twice is written twice and not as an alias.
    data = json.loads(json.dumps({**keys, "pools": pools}))
    (home / "next.yaml").write_text(yaml.dump(data, Dumper=yaml.CSafeDumper, sort_keys=False))
    (home / "next.yaml").replace(home / "ebbtide.yaml")


@contextlib.contextmanager
def up(home: Path, *options: str) -> Iterator[Controller]:
    """Runs the file that is there, and returns once the pools are up. It may be used again."""
    endpoint = home / ".ebbtide/endpoint.json"
    endpoint.unlink(missing_ok=True)
    command = [sys.executable, "-m", "ebbtide", "up", "--listen", "127.0.0.1:0", *options]
    # Linux shares the processors among sessions, so the load must not be in the controller's.
    with (
        (home / "log").open("w") as log,
        running(*command, cwd=home, stdout=log, start_new_session=True) as process,
    ):
        until(lambda: process.poll() is not None or endpoint.exists())
        if process.poll() is not None:
            sys.exit(f"the controller did not start:\n{(home / 'log').read_text()}")
        client = Client(state=home / ".ebbtide", timeout=TIMEOUT)
        client.projects()  # Like every request, it waits for the pools.
        yield Controller(home, process.pid, client)


@contextlib.contextmanager
def directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextlib.contextmanager
def controller(pools: dict[str, Any], **keys: Any) -> Iterator[Controller]:
    with directory() as home:
        write(home, pools, **keys)
        with up(home) as started:
            yield started


class Probe:
    """A pool whose one worker writes to a pipe as its first act."""

    def __init__(self, home: Path, name: str) -> None:
        self.name = name
        self.pool: dict[str, Any] = {
            "run": f"printf . > {name}; exec sleep 600",
            "max_replicas": 1,
            "downscale_delay": 0,
            "rules": [{"type": "event", "name": name, "target": 1}],
        }
        os.mkfifo(home / name)
        self._pipe = os.open(home / name, os.O_RDWR)

    def start(self, client: Client) -> float:
        """Returns the `perf_counter` at which the worker was heard from."""
        client.event(self.name, 1)
        if not select.select([self._pipe], [], [], TIMEOUT)[0]:
            raise TimeoutError("the worker did not start")
        os.read(self._pipe, 1)
        return time.perf_counter()

    def stop(self, client: Client) -> None:
        client.event(self.name, 0)
        # A new controller stops nobody for ten seconds, unless it is told to.
        for worker in client.pool(self.name)["workers"]:
            with contextlib.suppress(EbbtideError):
                client.drain(self.name, worker["id"], force=True)
        until(lambda: not client.pool(self.name)["workers"])

    def close(self) -> None:
        os.close(self._pipe)


def until(condition: Callable[[], object], interval: float = 0.02) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {TIMEOUT} s")
        time.sleep(interval)


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and finer than the ticks in /proc."""
    return time.clock_gettime(~pid << 3 | 2)  # Linux's clock_getcpuclockid.


def proxy_of(controller: int) -> int:
    def found() -> list[int]:
        children = psutil.Process(controller).children()
        return [each.pid for each in children if "ebbtide.proxy" in each.cmdline()]

    until(found)
    return found()[0]


def mebibytes(pid: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


class Targets:
    def __init__(self) -> None:
        self._missed = False

    def check(self, figure: str, target: str, met: bool) -> None:
        print(f"{figure} (target {target} {verdict(met)})")
        self._missed |= not met

    def exit(self) -> NoReturn:
        sys.exit(int(self._missed))
