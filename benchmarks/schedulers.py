"""The time from an event to 20 submitted workers, against asking the scheduler directly.

The clock stops when the scheduler's own listing has all 20. Both sides' workers stay pending, so
that their starts do not compete with the submissions. Arguments choose among the schedulers.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from harness import Targets, directory, until, up, write

sys.path.insert(0, str(Path(__file__).parents[1]))  # The clusters are those of the tests.

from tests.support import slurm, yarn

WORKERS = 20
ROUNDS = 9
TARGET = 2.0


class Scheduler(Protocol):
    host: str
    keys: dict[str, Any]
    """The pool's backend, and that backend's keys."""

    def ask_directly(self, count: int) -> None: ...

    def listed(self) -> int:
        """How many workers the scheduler has, from either side."""

    def withdraw(self) -> None:
        """Takes back what `ask_directly` asked for."""


class Slurm:
    """Directly is one sbatch after another, as in a shell's loop."""

    def __init__(self, cluster: slurm.Slurm) -> None:
        self.host = cluster.host
        self.keys = {"backend": "slurm", "slurm": {"options": ["--hold"]}}
        self.withdraw = cluster.cancel_all
        self._cluster = cluster

    def ask_directly(self, count: int) -> None:
        command = ["sbatch", "--quiet", "--hold", f"--output={os.devnull}", "--wrap=sleep 600"]
        for _ in range(count):
            subprocess.run(command, check=True)

    def listed(self) -> int:
        return len(self._cluster.run("squeue", "--noheader", "--format=%i").split())


@contextlib.contextmanager
def on_slurm() -> Iterator[Scheduler]:
    with slurm.started() as cluster, cluster.entered():
        yield Slurm(cluster)


class Yarn:
    """Directly is one call of Hadoop's own client, in an application that is running already."""

    def __init__(self, cluster: yarn.YarnCluster, application: subprocess.Popen[str]) -> None:
        self.host = cluster.host
        self.keys = {"backend": "yarn", **cluster.keys}
        self._cluster = cluster
        self._application = application

    def ask_directly(self, count: int) -> None:
        print(count, file=self._application.stdin, flush=True)

    def listed(self) -> int:
        running = self._cluster.applications("RUNNING")
        return sum(each["numContainers"] for it in running for each in yarn.requests_in(it))

    def withdraw(self) -> None:
        self.ask_directly(0)


@contextlib.contextmanager
def on_yarn() -> Iterator[Scheduler]:
    with directory() as home, contextlib.closing(yarn.YarnCluster(home)) as cluster:
        source = Path(__file__).with_name("AskYarn.java")
        command = ["java", "-cp", f"{home / 'manager'}:{yarn.jars()}/*", source]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with cluster.network(), subprocess.Popen(command, text=True, **pipes) as application:
            assert application.stdout.readline() == "ready\n"
            yield Yarn(cluster, application)


SCHEDULERS = {"slurm": on_slurm, "yarn": on_yarn}


def timed(scheduler: Scheduler, start: Callable[[], object], stop: Callable[[], object]) -> float:
    began = time.perf_counter()
    start()
    until(lambda: scheduler.listed() >= WORKERS, interval=0.01)
    seconds = time.perf_counter() - began
    stop()
    until(lambda: not scheduler.listed(), interval=0.2)
    time.sleep(3)  # Lets the controller see that the queue is empty.
    return seconds


def measure(scheduler: Scheduler) -> tuple[float, float]:
    """The median times, directly and from an event."""
    rules = [{"type": "event", "name": "load", "target": 1}]
    pool = {"run": "sleep 600", "max_replicas": WORKERS, "downscale_delay": 0, "rules": rules}
    with directory() as home:
        write(home, {"p": pool | scheduler.keys})
        with up(home, "--listen", f"{scheduler.host}:0") as (_, _, client):
            time.sleep(10)  # A new controller withdraws nothing for this long.
            rounds = [
                (
                    timed(scheduler, lambda: scheduler.ask_directly(WORKERS), scheduler.withdraw),
                    timed(
                        scheduler,
                        lambda: client.event("load", WORKERS),
                        lambda: client.event("load", 0),
                    ),
                )
                for _ in range(ROUNDS)
            ]
    floor, ours = (statistics.median(times) for times in zip(*rounds, strict=True))
    return floor, ours


def main() -> None:
    targets = Targets()
    for name in sys.argv[1:] or SCHEDULERS:
        with SCHEDULERS[name]() as scheduler:
            floor, ours = measure(scheduler)
        figure = f"{name}: {ours * 1000:.0f} ms from the event, {floor * 1000:.0f} ms directly"
        targets.check(f"{figure}: {ours / floor:.2f}x", f"{TARGET:g}x", ours / floor <= TARGET)
    targets.exit()


if __name__ == "__main__":
    main()
