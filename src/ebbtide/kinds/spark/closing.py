"""Pure: which workers can be closed without losing or repeating any work.

Spark's decommissioning waits for running tasks and copies data, but it does not keep the promise
by itself. Each condition here is a case in which it would repeat tasks.
"""

from collections import defaultdict
from collections.abc import Callable, Collection

from ebbtide.kinds.spark.census import Census, Need, Placed, SparkWorker
from ebbtide.kinds.spark.migration import Migration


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
        self._migrations = {name: Migration(own) for name, own in census.of_program.items()}
        self.chosen: set[str] = set()
        """The workers that are closing, or can be."""
        self.obstacles: dict[str, str] = {}
        """Why each of the others that should close cannot."""
        workers = sorted(census.workers.values(), key=lambda each: -cost(each.group))
        for worker in workers:
            if worker.status.state == "closing":
                self._close(worker)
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
            if need.group == group and need.load.reads and need.program in self._migrations
            for executor in self._migrations[need.program].leaving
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
            self._close(worker)
        return not obstacle

    def _close(self, worker: SparkWorker) -> None:
        self.chosen.add(worker.name)
        for executor in self._census.on_worker[worker.name]:
            self._migrations[executor.process.program].leave(executor)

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
        worker, migration = executor.worker, self._migrations[executor.process.program]
        # An executor without data may still be the place where other executors' data is going.
        if not (executor.may_have_data or migration.may_have_data):
            return None
        if not migration.has_lasting_peer(worker):
            return f"{program.name} has no other executor to take its data"
        if not migration.has_room_for(executor):
            return f"the other executors of {program.name} have no room for its data"
        if worker.is_preempted:  # Waiting would lose more than moving can.
            return None
        if self.is_being_read(executor):
            return f"a stage of {program.name} reads its shuffle data"
        # Spark runs a task of an active stage again if its output has moved within one host.
        if migration.has_peer_on_host(worker) and executor.load and executor.load.may_write:
            return f"a stage of {program.name} is writing shuffle data to it"
        return None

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
