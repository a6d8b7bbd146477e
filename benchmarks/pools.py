"""What 10, 1,000 and 10,000 pools at zero cost: memory, idle CPU, a restart, and an event's delay.

With the argument `others`, it measures 1,000 pools with polled rules, and of each other kind.
"""

import contextlib
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from harness import (
    Controller,
    Probe,
    Targets,
    cpu_seconds,
    directory,
    free_port,
    listens,
    mebibytes,
    running,
    until,
    up,
    write,
)

IDLE = 60.0
"""No periodic work of the controller comes more rarely."""
EVENTS = 60
ZONES = ("UTC", "Europe/Berlin", "America/New_York", "America/Los_Angeles", "Asia/Tokyo")

Make = Callable[[int], dict[str, Any]]


@dataclass
class Subject:
    running: Controller
    probe: Probe
    first_start: float
    restart: float
    restart_cpu: float
    idle_share: float = 0.0
    memory: float = 0.0
    peak: float = 0.0

    def __str__(self) -> str:
        return (
            f"{self.memory:.0f} MiB (at its peak {self.peak:.0f}), {self.idle_share:.2%} of a "
            f"core, restart {self.restart:.1f} s ({self.restart_cpu:.1f} s of CPU), "
            f"first start {self.first_start:.1f} s"
        )


def window(chance: random.Random) -> dict[str, Any]:
    """One of thousands of daily schedules, which is not active within the next hour."""
    zone, days = chance.choice(ZONES), chance.choice(("*", "1-5", "1-6"))
    opens = datetime.now(ZoneInfo(zone)).hour + chance.randint(2, 14)
    hours = opens % 24, (opens + chance.randint(1, 8)) % 24
    if hours[1] < hours[0]:  # Past midnight, it would stay open through the days left out.
        days = "*"
    start, end = (f"{chance.randrange(0, 60, 5)} {hour} * * {days}" for hour in hours)
    return {"type": "cron", "timezone": zone, "start": start, "end": end, "min_replicas": 2}


def usual(number: int) -> dict[str, Any]:
    """All have an event of their own, half a schedule, and a quarter share a second event."""
    rules = [{"type": "event", "name": f"work-{number}", "target": 10}]
    if number % 2 == 0:
        rules.append(window(random.Random(number)))
    if number % 4 == 1:
        rules.append({"type": "event", "name": f"team-{number // 40}", "target": 5, "ttl": "5m"})
    return {
        "run": f"exec python worker.py --queue work-{number}",
        "env": {"TEAM": f"team-{number // 40}"},
        "max_replicas": 20,
        "downscale_delay": "30s",
        "rules": rules,
    }


@contextlib.contextmanager
def restarted(make: Make, count: int) -> Iterator[Subject]:
    """It is ready once an event has started a worker of the last pool in the file."""
    with directory() as home, contextlib.closing(Probe(home, "probe")) as probe:
        pools = {f"pool-{number}": make(number) for number in range(count - 1)}
        write(home, {**pools, probe.name: probe.pool})
        began = time.perf_counter()
        with up(home) as first:
            first_start = probe.start(first.client) - began
            probe.stop(first.client)
        began = time.perf_counter()
        with up(home) as second:
            restart = probe.start(second.client) - began
            subject = Subject(second, probe, first_start, restart, cpu_seconds(second.pid))
            probe.stop(second.client)
            yield subject
            found = second.client.pools()
            assert len(found) == count, len(found)
            assert not [pool for pool in found if pool["desired"] or pool["problems"]]


def rest(subjects: list[Subject]) -> None:
    time.sleep(3)
    before = [cpu_seconds(each.running.pid) for each in subjects]
    time.sleep(IDLE)
    for each, used in zip(subjects, before, strict=True):
        pid = each.running.pid
        each.idle_share = (cpu_seconds(pid) - used) / IDLE
        each.memory, each.peak = mebibytes(pid), mebibytes(pid, "VmHWM")


def reaction(subject: Subject) -> float:
    time.sleep(0.05)
    began = time.perf_counter()
    seconds = subject.probe.start(subject.running.client) - began
    subject.probe.stop(subject.running.client)
    return seconds * 1000


def growth() -> None:
    counts, targets = (10, 1000, 10_000), Targets()
    with contextlib.ExitStack() as stack:
        subjects = [stack.enter_context(restarted(usual, count)) for count in counts]
        rest(subjects)
        rounds = [list(map(reaction, subjects)) for _ in range(EVENTS)]
    times = list(zip(*rounds, strict=True))
    for count, subject, own in zip(counts, subjects, times, strict=True):
        print(f"{count:,} pools: {subject}")
        print(f"  from an event to a worker: {statistics.median(own):.1f} ms, worst {max(own):.1f}")

    few, some, many = subjects
    print("with 1,000:")
    targets.check(f"  {some.peak:.0f} MiB at the peak", "150", some.peak < 150)
    targets.check(f"  {some.idle_share:.2%} of a core", "2%", some.idle_share < 0.02)
    targets.check(f"  ready in {some.restart:.1f} s", "5", some.restart < 5)
    print("with 10,000, against 1,000:")
    for name, unit, scale in (
        ("memory", "KiB", 1024),
        ("idle_share", "µs a second", 1e6),
        ("restart", "ms", 1000),
    ):
        base, middle, top = (getattr(each, name) for each in (few, some, many))
        each = f"{(top - base) / 9990 * scale:.2f} and {(middle - base) / 990 * scale:.2f} {unit}"
        figure = (
            f"  {name.replace('_', ' ')}: {each} for a further pool, in all {top / middle:.1f}x"
        )
        targets.check(figure, "10x", top <= 10 * middle)
    ratio = statistics.median(times[2]) / statistics.median(times[0])
    targets.check(f"  an event, against 10 pools: {ratio:.2f}x", "2x", ratio <= 2)
    targets.exit()


def others() -> None:
    port = free_port()
    plain = {"run": "exec python worker.py", "max_replicas": 20}

    def polled(number: int) -> dict[str, Any]:
        rule = {"type": "redis", "url": f"redis://127.0.0.1:{port}", "key": f"work-{number}"}
        return {**plain, "rules": [{**rule, "target": 10, "interval": "15s"}]}

    sorts: dict[str, Make] = {
        "a Redis list each, read every 15 s": polled,
        "service": lambda _: {**plain, "kind": "service", "listen": "127.0.0.1:0"},
        "jobs": lambda number: {
            "kind": "jobs",
            "mode": "deployment",
            "application": f"solver-{number}",
            "max_replicas": 20,
        },
        "shards": lambda _: {**plain, "kind": "shards", "capacity": 20},
    }
    with contextlib.ExitStack() as stack:
        server = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        home = stack.enter_context(directory())
        stack.enter_context(running(*server, stdout=subprocess.DEVNULL, cwd=home))
        until(lambda: listens(port))
        subjects = [stack.enter_context(restarted(make, 1000)) for make in sorts.values()]
        rest(subjects)
    for name, subject in zip(sorts, subjects, strict=True):
        print(f"1,000 pools, {name}: {subject}")


if __name__ == "__main__":
    others() if sys.argv[1:] == ["others"] else growth()
