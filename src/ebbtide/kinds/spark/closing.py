"""Pure: which workers can be closed without losing or repeating any work.

Spark's decommissioning waits for running tasks and copies data, but it does not keep the promise
by itself. Each condition here is a case in which it would repeat tasks.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from ebbtide.kinds.spark.census import Census, Need, Placed, SparkWorker

_DISK_SHARE = 0.5
"""How much of a worker's free disk other workers' data may fill."""


class Closing:
    """Owns the choice of workers to close at one moment, and what keeps the others open.

    A worker is closed to let it leave, or to clear it of idle executors that are in the way of
    its own group's work. `cost` orders the groups, and the costliest go first.
    """

    def __init__(
        self, census: Census, cost: Callable[[str], int], finishing: Collection[str] | None = None
    ) -> None:
        """In a pool that is ending, `finishing` has the programs whose jobs are waited for."""
        self._census = census
        self._finishing = finishing
        self._readers: dict[str, list[Need]] = defaultdict(list)
        for need in census.needs:
            if need.load.reads and not self._waits_for_room(need):
                self._readers[need.program].append(need)
        self.chosen = {name for name, w in census.workers.items() if w.status.state == "closing"}
        """The workers that are closing, or can be."""
        self.obstacles: dict[str, str] = {}
        """Why each of the others that should close cannot."""
        workers = sorted(census.workers.values(), key=lambda each: -cost(each.group))
        for worker in workers:
            if worker.is_leaving and worker.is_open:
                self._choose(worker)
        for group in dict.fromkeys(worker.group for worker in workers):
            self._clear(group)

    def is_moving_input_of(self, group: str) -> bool:
        """Whether data is on the move that the group's stages would read from its old place."""
        return any(
            _may_read(need, executor)
            for need in self._census.needs
            if need.group == group
            for executor in self._leaving(need.program)
        )

    def is_being_read(self, executor: Placed) -> bool:
        """Executors remember where a stage's input was, so its tasks fail if that has moved."""
        return any(_may_read(need, executor) for need in self._readers[executor.process.program])

    def _clear(self, group: str) -> None:
        census = self._census
        short = census.shortfall(group) if census.lacks_executors(group) else 0
        for worker in filter(census.is_blocked, census.staying(group)):
            is_idle = not any(each.is_wanted for each in census.on_worker[worker.name])
            if short and (worker.name in self.chosen or (is_idle and self._choose(worker))):
                short -= 1

    def _choose(self, worker: SparkWorker) -> bool:
        obstacles = (self._obstacle(each) for each in self._census.on_worker[worker.name])
        if obstacle := next(filter(None, obstacles), None):
            self.obstacles[worker.name] = obstacle
        else:
            self.chosen.add(worker.name)
        return not obstacle

    def _obstacle(self, executor: Placed) -> str | None:
        if (program := executor.program) is None:
            return "the master does not know its executor's program"
        if self._finishing is not None:
            is_working = executor.process.program in self._finishing
            return f"{program.name} is running a job" if is_working else None
        if program.why_immovable:
            return f"only {program.name} can release its executor, since {program.why_immovable}"
        if program.is_stale:
            return f"the driver of {program.name} is slow to answer"
        # By default, a driver ignores the decommissioning of an executor that has not registered.
        if executor.use is None:
            return f"an executor of {program.name} is still starting"
        # An executor without data may still be the place where other executors' data is going.
        moving = [executor, *self._leaving(executor.process.program)]
        if not any(each.may_have_data for each in moving):
            return None
        worker = executor.worker
        peers = [
            each
            for each in self._census.of_program[executor.process.program]
            if each.use and each.worker.is_open
            if each.worker.name != worker.name and each.worker.name not in self.chosen
        ]
        if not any(peer.has_data or (peer.use and not peer.use.may_expire) for peer in peers):
            return f"{program.name} has no other executor to take its data"
        if not _has_room(peers, moving):
            return f"the other executors of {program.name} have no room for its data"
        if worker.is_preempted:  # Waiting would lose more than moving can.
            return None
        if self.is_being_read(executor):
            return f"a stage of {program.name} reads its shuffle data"
        # Spark runs a task of an active stage again if its output has moved within one host.
        shares_host = any(peer.worker.status.host == worker.status.host for peer in peers)
        if shares_host and executor.load and executor.load.may_write:
            return f"a stage of {program.name} is writing shuffle data to it"
        return None

    def _leaving(self, program: str) -> list[Placed]:
        return [e for e in self._census.of_program[program] if e.worker.name in self.chosen]

    def _waits_for_room(self, need: Need) -> bool:
        """Whether an active stage cannot start until other workers have given up their places."""
        census = self._census
        ready = (m for m in census.staying(need.group) if m.is_open and not census.is_blocked(m))
        is_short = bool(need.load.tasks and census.shortfall(need.group))
        return is_short and not census.executors_for(need) and not any(ready)


def _may_read(need: Need, executor: Placed) -> bool:
    if not (executor.process.shuffle_bytes and need.load.reads):
        return False
    has_received = bool(executor.use and executor.use.may_have_received)
    return has_received or executor.process.profile in need.load.reads


def _has_room(peers: Sequence[Placed], leaving: Iterable[Placed]) -> bool:
    """Spark spreads shuffle data evenly, and drops what a peer's disk refuses."""
    memory = disk = 0
    for executor in leaving:
        disk += executor.process.shuffle_bytes
        if use := executor.use:
            memory, disk = memory + use.cached_in_memory, disk + use.cached_on_disk
    disks = {peer.worker.status.host: peer.worker.status.free_disk for peer in peers}
    free_memory = sum(peer.use.free_memory for peer in peers if peer.use)
    return memory <= free_memory and disk <= _DISK_SHARE * len(disks) * min(disks.values())
