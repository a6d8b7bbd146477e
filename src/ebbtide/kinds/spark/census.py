"""Pure: where a pool's executors are, and which of them their programs still want."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from ebbtide.kinds.spark.messages import (
    DEFAULT_PROFILE,
    ExecutorProcess,
    ExecutorUse,
    ProfileLoad,
    SparkProgram,
    SparkWorkerStatus,
)
from ebbtide.model.profile import Executor


class SparkWorker(NamedTuple):
    """One of the pool's workers."""

    name: str
    group: str
    status: SparkWorkerStatus
    is_leaving: bool = False
    is_preempted: bool = False

    @property
    def is_open(self) -> bool:
        return self.status.state == "open"

    @property
    def is_serving(self) -> bool:
        return self.is_open and not self.is_leaving


@dataclass(eq=False, slots=True)
class Placed:
    """An executor, with what its worker and its driver know of it."""

    worker: SparkWorker
    process: ExecutorProcess
    program: SparkProgram | None
    """None if the master does not know the program, as after the master has been replaced."""
    is_at_home: bool = False
    """The worker's group is the one for this shape. The master uses any worker that has room."""
    share: Fraction = Fraction(1)
    """The fraction of its worker that the executor occupies."""
    is_wanted: bool = False

    @property
    def use(self) -> ExecutorUse | None:
        """None until the executor has registered with its driver."""
        return self.program.executors.get(self.process.id) if self.program else None

    @property
    def load(self) -> ProfileLoad | None:
        return self.program.loads.get(self.process.profile) if self.program else None

    @property
    def has_data(self) -> bool:
        return bool(self.process.shuffle_bytes or (self.use and self.use.cached_blocks))

    @property
    def may_have_data(self) -> bool:
        """Whether the executor has data or may make some. A driver's counts can be 10 s old."""
        return self.has_data or bool(self.load and self.load.is_active)


@dataclass(slots=True)
class Need:
    """The executors that one program needs of one of its profiles."""

    program: str
    profile: int
    load: ProfileLoad
    group: str
    per_worker: int
    for_tasks: int
    for_next_stage: int
    keeps_data: bool = False
    """One executor is needed even without tasks, as a place for the program's data."""
    missing: int = 0

    @property
    def count(self) -> int:
        """The executors that are needed now."""
        return max(self.for_tasks, self.keeps_data)


class Census:
    """Owns one moment's view of a pool. `home` gives a shape's group, and how many fit a worker."""

    def __init__(
        self,
        programs: Mapping[str, SparkProgram],
        workers: Sequence[SparkWorker],
        home: Callable[[Executor], tuple[str, int]],
        ratio: Decimal = Decimal(1),
    ) -> None:
        self.workers = {worker.name: worker for worker in workers}
        self.on_worker: dict[str, list[Placed]] = {}
        self.of_program: dict[str, list[Placed]] = defaultdict(list)
        for worker in workers:
            self.on_worker[worker.name] = own = [
                Placed(worker, process, programs.get(process.program))
                for process in worker.status.executors
            ]
            for executor in own:
                self.of_program[executor.process.program].append(executor)

        self.needs: list[Need] = []
        for name, program in programs.items():
            needs = {
                profile: Need(
                    *(name, profile, load, *home(load.executor)),
                    for_tasks=math.ceil(load.wanted * ratio),
                    for_next_stage=math.ceil(load.next_wanted * ratio),
                )
                for profile, load in program.loads.items()
            }
            self.needs += needs.values()
            self._match(needs, self.of_program[name], can_move=not program.why_immovable)

    def workers_for(self, group: str, executors: Callable[[Need], int]) -> int:
        own = (need for need in self.needs if need.group == group)
        return math.ceil(sum(Fraction(executors(need), need.per_worker) for need in own))

    def staying(self, group: str) -> list[SparkWorker]:
        return [m for m in self.workers.values() if m.group == group and not m.is_leaving]

    def is_blocked(self, worker: SparkWorker) -> bool:
        """Whether the worker has executors, and its own group's work has no use for any of them."""
        executors = self.on_worker[worker.name]
        return bool(executors) and not any(e.is_wanted and e.is_at_home for e in executors)

    def lacks_executors(self, group: str) -> bool:
        return any(need.missing for need in self.needs if need.group == group)

    def workers_needed(self, group: str) -> int:
        """The workers for the group's present needs, not counting those that are blocked."""
        usable = [worker for worker in self.staying(group) if not self.is_blocked(worker)]
        in_use = sum(bool(self.on_worker[worker.name]) for worker in usable)
        count = max(self.workers_for(group, lambda need: need.count), in_use)
        # Count what is really free, since idle executors can fill a worker beside a wanted one.
        needs = (need for need in self.needs if need.group == group)
        missing = sum(Fraction(need.missing, need.per_worker) for need in needs)
        return max(count, math.ceil(sum(map(self.occupancy, usable)) + missing))

    def shortfall(self, group: str) -> int:
        usable = sum(not self.is_blocked(worker) for worker in self.staying(group))
        return max(0, self.workers_needed(group) - usable)

    def occupancy(self, worker: SparkWorker) -> Fraction:
        return min(
            sum((each.share for each in self.on_worker[worker.name]), Fraction()), Fraction(1)
        )

    def executors_for(self, need: Need) -> list[Placed]:
        return [e for e in self.of_program[need.program] if e.process.profile == need.profile]

    def _match(self, needs: Mapping[int, Need], executors: list[Placed], *, can_move: bool) -> None:
        for executor in executors:
            need, worker = needs.get(executor.process.profile), executor.worker
            executor.share = Fraction(executor.process.cores, worker.status.cores)
            if need and need.group == worker.group:
                executor.is_at_home = True
                executor.share = max(executor.share, Fraction(1, need.per_worker))
        if can_move and DEFAULT_PROFILE in needs:
            needs[DEFAULT_PROFILE].keeps_data = _needs_default_executor(executors)
        for need in needs.values():
            need.missing = need.count
            own = (each for each in self.executors_for(need) if each.worker.is_serving)
            for executor in sorted(own, key=_worth, reverse=True):
                # Data alone must not keep a costly worker of another shape.
                if need.missing and (need.for_tasks or executor.is_at_home):
                    executor.is_wanted = True
                    # Without `spark.executor.cores`, one executor takes all of a worker's cores.
                    counts_as = executor.process.cores // math.ceil(need.load.executor.cores or 1)
                    need.missing = max(0, need.missing - max(1, counts_as))


def _worth(executor: Placed) -> tuple[bool, bool, bool]:
    return executor.is_at_home, bool(executor.use and executor.use.tasks), executor.has_data


def _needs_default_executor(executors: Sequence[Placed]) -> bool:
    """Data moves only between a program's own executors, so one of them has to stay."""
    default = [each for each in executors if each.process.profile == DEFAULT_PROFILE]
    others = [each for each in executors if each.process.profile != DEFAULT_PROFILE]
    another_stays = any(each.is_at_home and each.worker.is_serving for each in others)
    return any(each.has_data for each in default) or (
        any(each.may_have_data for each in executors) and not another_stays
    )
