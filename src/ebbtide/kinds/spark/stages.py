"""Pure: what a driver's stages need of each of its profiles."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from ebbtide.kinds.spark.messages import DEFAULT_PROFILE, ProfileLoad
from ebbtide.model.profile import Profile


@dataclass(frozen=True, slots=True)
class Stage:
    """A stage of a running job that has not finished."""

    output: int
    """The id of its last RDD, by which other stages name it as their input."""
    inputs: Collection[int] | None
    """None if they are not known."""
    profile: int
    is_active: bool
    tasks: int
    finished: int = 0
    task_time: float | None = None
    """The mean of the tasks that have finished."""
    since_progress: float = 0.0
    """The seconds since a task last finished."""
    has_written: bool = False
    has_read_all: bool = False
    """Every task has started and fetched its input, so that input is free to move."""

    def time_left(self, slots: int) -> float | None:
        if self.task_time is None or not slots:
            return None
        rounds = math.ceil((self.tasks - self.finished) / slots)
        return max(0.0, rounds * self.task_time - min(self.since_progress, self.task_time))


class Limits(NamedTuple):
    """A program's own bounds on the executors of each profile."""

    minimum: int = 0
    maximum: float = math.inf
    cores: float = math.inf
    ratio: Decimal = Decimal(1)

    def executors_for(self, profile: Profile, tasks: int) -> int:
        count = max(profile.executors_for(tasks, self.ratio), self.minimum)
        return int(min(count, self.maximum, self.cores / float(profile.executor.cores or 1)))


def loads(
    stages: Sequence[Stage],
    profiles: Mapping[int, Profile],
    limits: Limits,
    slots: Mapping[int, int],
    writers: Mapping[int, int],
) -> dict[int, ProfileLoad]:
    """`slots` has each profile's task slots, and `writers` the profile that made each output."""
    active = {stage.output: stage for stage in stages if stage.is_active}
    # A stage that will be skipped is listed as pending too, but never has an active input.
    coming = [s for s in stages if not s.is_active and active.keys() & set(s.inputs or ())]

    def starts_in(stage: Stage) -> float | None:
        parents = [active[output] for output in stage.inputs or () if output in active]
        times = [parent.time_left(slots.get(parent.profile, 0)) for parent in parents]
        return None if None in times else round(max(filter(None, times), default=0), 1)

    def sources(stage: Stage) -> Iterable[int]:
        if stage.has_read_all:
            return ()
        if stage.inputs is None or not all(output in writers for output in stage.inputs):
            return profiles.keys()
        return (writers[output] for output in stage.inputs)

    found = {}
    for id, profile in profiles.items():
        now = [stage for stage in stages if stage.is_active and stage.profile == id]
        later = [stage for stage in coming if stage.profile == id]
        # A stage that is still active has work, whatever its counts say.
        tasks = sum(max(1, stage.tasks - stage.finished) for stage in now)
        next_tasks = sum(stage.tasks for stage in later)
        found[id] = ProfileLoad(
            executor=profile.executor,
            tasks=tasks,
            wanted=limits.executors_for(profile, tasks) if tasks or id == DEFAULT_PROFILE else 0,
            next_tasks=next_tasks,
            next_wanted=limits.executors_for(profile, next_tasks) if later else 0,
            next_in=min((t for t in map(starts_in, later) if t is not None), default=None),
            is_active=bool(now),
            may_write=any(stage.has_written or not stage.finished for stage in now),
            reads=sorted({source for stage in (*now, *later) for source in sources(stage)}),
        )
    return found


def lingering(recent: Sequence[Mapping[int, ProfileLoad]]) -> dict[int, ProfileLoad]:
    """The last of the loads, with whatever any of them says of stages that use data."""
    merged = {}
    for id, load in recent[-1].items():
        own = [loads[id] for loads in recent if id in loads]
        changes = {
            "is_active": any(each.is_active for each in own),
            "may_write": any(each.may_write for each in own),
            "reads": sorted({source for each in own for source in each.reads}),
        }
        merged[id] = load.model_copy(update=changes)
    return merged
