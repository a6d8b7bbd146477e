"""What local workers use, with every process that they have started."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import psutil

from ebbtide.backends.processes import system
from ebbtide.model.clock import Clock
from ebbtide.model.usage import Usage, Use
from ebbtide.model.worker import Instance


class Times(NamedTuple):
    """A process's seconds on a processor."""

    own: float
    reaped: float
    """The seconds of the children that the process has reaped."""


class CpuMeter:
    """Owns each worker's last sample, and averages since then. A first read gives nothing."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last: dict[str, tuple[float, dict[int, Times]]] = {}

    async def read(self, workers: Sequence[Instance]) -> Usage:
        samples = await asyncio.to_thread(self._sample, workers)
        last, self._last = self._last, samples
        uses = {}
        for name in last.keys() & samples.keys():
            (since, before), (now, after) = last[name], samples[name]
            uses[name] = Use(spent(before, after) / (now - since), since)
        return Usage(uses)

    def _sample(self, workers: Sequence[Instance]) -> dict[str, tuple[float, dict[int, Times]]]:
        return {name: (self._clock.now(), _times(tree)) for name, tree in _trees(workers).items()}


class MemoryMeter:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    async def read(self, workers: Sequence[Instance]) -> Usage:
        return await asyncio.to_thread(self._sample, workers)

    def _sample(self, workers: Sequence[Instance]) -> Usage:
        now = self._clock.now()
        sizes = {name: sum(map(_bytes, tree)) for name, tree in _trees(workers).items()}
        return Usage({name: Use(size / 2**20, now) for name, size in sizes.items() if size})


def spent(before: Mapping[int, Times], after: Mapping[int, Times]) -> float:
    """The processor seconds that a process tree used between two samples."""
    same = {pid for pid in before.keys() & after.keys() if after[pid].own >= before[pid].own}
    own = sum(each.own for each in after.values()) - sum(before[pid].own for pid in same)
    reaped = sum(each.reaped for each in after.values()) - sum(before[pid].reaped for pid in same)
    # A reaped child adds all its time to its parent, though part was already counted. An orphan
    # adds none.
    counted = sum(sum(before[pid]) for pid in before.keys() - same)
    return max(own, 0) + max(reaped - counted, 0)


def _trees(workers: Sequence[Instance]) -> dict[str, list[psutil.Process]]:
    """Each worker's session and all that descends from it, with parents before their children."""
    children = defaultdict(list)
    sessions: dict[int | None, dict[int, tuple[int, psutil.Process]]] = defaultdict(dict)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            children[parent := process.ppid()].append(process)
            sessions[system.session_of(pid)][pid] = parent, process
    trees = {}
    for worker in workers:
        members = sessions[worker.pid]
        if tree := [process for parent, process in members.values() if parent not in members]:
            for process in tree:
                tree += children.pop(process.pid, ())
            trees[worker.name] = tree
    return trees


def _times(tree: list[psutil.Process]) -> dict[int, Times]:
    """Reads a tree's times. It starts over if a child ends, whose time could be missed."""
    while True:
        times, left = {}, []
        for process in tree:
            with contextlib.suppress(psutil.Error):
                each = process.cpu_times()
                reaped = each.children_user + each.children_system
                times[process.pid] = Times(each.user + each.system, reaped)
                left.append(process)
        if len(left) == len(tree):
            return times
        tree = left


def _bytes(process: psutil.Process) -> int:
    """A page that n processes share counts 1/n for each, where the system will say."""
    with contextlib.suppress(psutil.Error):
        try:
            memory = process.memory_full_info()
        except psutil.AccessDenied:
            return process.memory_info().rss
        return getattr(memory, "pss", memory.uss)
    return 0
