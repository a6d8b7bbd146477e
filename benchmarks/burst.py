"""The time from an event to 20 started workers, against spawning the same 20 directly.

A worker has started when its own first line runs: it writes a byte to a pipe that is read here.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import controller, verdict

from ebbtide import Client

WORKERS = 20
ROUNDS = 15
TARGET = 2.0
COMMANDS: dict[str, str | list[str]] = {
    "python": [
        sys.executable,
        "-c",
        "import time; open('started', 'wb', 0).write(b'.'); time.sleep(600)",
    ],
    # Starts in about a millisecond, so it shows the controller's own cost and little else.
    "shell": "printf . > started; exec sleep 600",
}


def timed(pipe: int, start: Callable[[], object]) -> float:
    time.sleep(0.3)  # Lets the last round's exits pass.
    began, seen = time.perf_counter(), 0
    start()
    while seen < WORKERS:
        seen += len(os.read(pipe, WORKERS))
    return time.perf_counter() - began


def directly(command: str | list[str], home: Path, pipe: int) -> float:
    children: list[subprocess.Popen[bytes]] = []
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    seconds = timed(
        pipe, lambda: children.extend(subprocess.Popen(words, cwd=home) for _ in range(WORKERS))
    )
    for child in children:
        child.kill()
        child.wait()
    return seconds


def by_event(name: str, client: Client, pipe: int) -> float:
    seconds = timed(pipe, lambda: client.event(name, WORKERS))
    client.event(name, 0)
    while client.pool(name)["workers"]:
        time.sleep(0.02)
    return seconds


def measure(home: Path, client: Client) -> None:
    os.mkfifo(home / "started")
    pipe = os.open(home / "started", os.O_RDWR)
    for name, command in COMMANDS.items():
        rounds = [
            (directly(command, home, pipe), by_event(name, client, pipe)) for _ in range(ROUNDS)
        ]
        floor, ours = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(
            f"{name} workers: {ours * 1000:.0f} ms from the event, {floor * 1000:.0f} ms directly: "
            f"{ours / floor:.2f}x (target {TARGET:g}x {verdict(ours / floor <= TARGET)})"
        )


def main() -> None:
    pools = {
        name: {
            "run": command,
            "max_replicas": WORKERS,
            "downscale_delay": 0,
            "rules": [{"type": "event", "name": name, "target": 1}],
        }
        for name, command in COMMANDS.items()
    }
    with controller(pools) as (home, _, client):
        measure(home, client)


if __name__ == "__main__":
    main()
