"""What the benchmarks share: a real controller, and a verdict."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ebbtide import Client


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


@contextlib.contextmanager
def controller(pools: dict[str, Any], **keys: Any) -> Iterator[Controller]:
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        (home / "ebbtide.yaml").write_text(json.dumps({"pools": pools, **keys}))
        command = [sys.executable, "-m", "ebbtide", "up", "--listen", "127.0.0.1:0"]
        with (home / "log").open("w") as log, running(*command, cwd=home, stdout=log) as process:
            until(lambda: process.poll() is not None or (home / ".ebbtide/endpoint.json").exists())
            client = Client(state=home / ".ebbtide")
            client.pools()  # Answers once the pools are up.
            yield Controller(home, process.pid, client)


def until(condition: Callable[[], object], interval: float = 0.02) -> None:
    while not condition():
        time.sleep(interval)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
