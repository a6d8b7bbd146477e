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


class Member(NamedTuple):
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

    member: Member
    process: ExecutorProcess
    program: SparkProgram | None
    """None if the master does not know the program, as after the master has been replaced."""
    is_at_home: bool = False
    """The worker's group is the one for this shape. The master uses any worker that has room."""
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
    def has_state(self) -> bool:
        """Whether it has data or may make some. A driver's count of its tasks can be 10 s old."""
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
    def now(self) -> int:
        return max(self.for_tasks, self.keeps_data)


class Census:
    """Owns one moment's view of a pool. `home` gives a shape's group, and how many fit a worker."""

    def __init__(
        self,
        programs: Mapping[str, SparkProgram],
        members: Sequence[Member],
        home: Callable[[Executor], tuple[str, int]],
        ratio: Decimal = Decimal(1),
    ) -> None:
        self.members = {member.name: member for member in members}
        self.on_worker: dict[str, list[Placed]] = {}
        self.of_program: dict[str, list[Placed]] = defaultdict(list)
        for member in members:
            self.on_worker[member.name] = own = [
                Placed(member, process, programs.get(process.program))
                for process in member.status.executors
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
            self._match(needs, self.of_program[name], can_move=not program.immovable)

    def workers_for(self, group: str, executors: Callable[[Need], int]) -> int:
        own = (need for need in self.needs if need.group == group)
        return math.ceil(sum(Fraction(executors(need), need.per_worker) for need in own))

    def staying(self, group: str) -> list[Member]:
        return [m for m in self.members.values() if m.group == group and not m.is_leaving]

    def is_taken(self, member: Member) -> bool:
        """Whether the worker has executors, and its own group's work has no use for any of them."""
        executors = self.on_worker[member.name]
        return bool(executors) and not any(e.is_wanted and e.is_at_home for e in executors)

    def lacks_executors(self, group: str) -> bool:
        return any(need.missing for need in self.needs if need.group == group)

    def shortfall(self, group: str) -> int:
        """How many more workers the group's work needs, not counting those that are taken."""
        usable = sum(not self.is_taken(member) for member in self.staying(group))
        return max(0, self.workers_for(group, lambda need: need.now) - usable)

    def executors_for(self, need: Need) -> list[Placed]:
        return [e for e in self.of_program[need.program] if e.process.profile == need.profile]

    def _match(self, needs: Mapping[int, Need], executors: list[Placed], *, can_move: bool) -> None:
        for executor in executors:
            need = needs.get(executor.process.profile)
            executor.is_at_home = bool(need and need.group == executor.member.group)
        if can_move and DEFAULT_PROFILE in needs:
            needs[DEFAULT_PROFILE].keeps_data = _needs_default_executor(executors)
        for need in needs.values():
            own = [e for e in self.executors_for(need) if e.member.is_serving]
            own.sort(key=lambda e: (e.is_at_home, bool(e.use and e.use.tasks), e.has_data))
            wanted = own[::-1][: need.now]
            if not need.for_tasks:  # Data must not keep a costly worker of another shape.
                wanted = [executor for executor in wanted if executor.is_at_home]
            for executor in wanted:
                executor.is_wanted = True
            need.missing = need.now - len(wanted)


def _needs_default_executor(executors: Sequence[Placed]) -> bool:
    """Data moves only between a program's own executors, so one of them has to stay."""
    default = [each for each in executors if each.process.profile == DEFAULT_PROFILE]
    others = [each for each in executors if each.process.profile != DEFAULT_PROFILE]
    another_stays = any(each.is_at_home and each.member.is_serving for each in others)
    return any(each.has_data for each in default) or (
        any(each.has_state for each in executors) and not another_stays
    )
