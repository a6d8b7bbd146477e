"""Which group's workers serve an executor of a given shape."""

import math
from typing import NamedTuple

from ebbtide.kinds.engines.lanes import encode
from ebbtide.model.profile import Executor, Profile
from ebbtide.model.worker import DEFAULT_GROUP


class Home(NamedTuple):
    """The lane of the workers that are started for an executor, and how many fit on each."""

    lane: str
    per_worker: int


def worker_cores(profile: Profile) -> int:
    return math.ceil(profile.executor.cores or 1)


def rank(group: str, profile: Profile) -> int:
    """0 for the default group, 2 for another with devices, and 1 for the rest."""
    return 0 if group == DEFAULT_GROUP else 2 if profile.executor.resources else 1


def id_pattern(rank: int, name: str) -> str:
    """A worker's id at the master. Spark fills in the port, which differs each time it opens."""
    return f"{rank}_{name}_%3$d"


def name_in(id: str) -> str:
    return id.partition("_")[2].rpartition("_")[0]


def home_of(executor: Executor, listed: dict[str, Profile]) -> Home:
    """The smallest of the listed lanes that has room, or else a lane of the executor's own shape.

    A lane with other devices is never chosen, so that no GPU is started for work that needs none.
    """
    fitting = [
        Home(lane, count)
        for lane, worker in listed.items()
        if worker.executor.resources.keys() == executor.resources.keys()
        if (count := _how_many_fit(executor, worker))
    ]
    own = Home(encode(Profile(executor=executor)), 1)
    return min(fitting, key=lambda home: home.per_worker, default=own)


def _how_many_fit(executor: Executor, worker: Profile) -> int:
    """Counts as the master does. A profile that states no memory has enough."""
    has = worker.executor
    counts = [worker_cores(worker) // math.ceil(executor.cores or 1)]
    counts += [has.resources[name].amount // it.amount for name, it in executor.resources.items()]
    if has.memory and executor.memory:
        if (Profile(executor=executor).total_memory or 0) > (worker.total_memory or 0):
            return 0
        counts.append(has.memory // executor.memory)
    return min(counts)
