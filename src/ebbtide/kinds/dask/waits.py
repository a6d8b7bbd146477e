"""What becomes of a group's tasks when the group can get no worker.

A worker is anchored if it has an actor, or a result that cannot be sent. It keeps its place in the
pool for as long as the program likes, so waiting for that place could be waiting for ever.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ebbtide.kinds.dask.processes import Processes
from ebbtide.kinds.dask.settings import DaskSettings
from ebbtide.kinds.engines.groups import Groups
from ebbtide.model.profile import Profile
from ebbtide.model.worker import DEFAULT_GROUP

ANCHORED_TIMEOUT = 5.0
"""How long tasks wait before anchored workers stand in, or else the program is told why not."""
SILENT_TIMEOUT = 30.0
"""How long tasks wait for any other reason before the program is told."""


class Wait(NamedTuple):
    stand_ins: tuple[str, ...] = ()
    """The anchored workers that can run the tasks meanwhile."""
    reason: str | None = None
    """What to tell the program and `status`."""
    refusal: str | None = None
    """Why the tasks should fail."""


class WaitTimes:
    """Owns the time since which each group has had work and no worker to give it to."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._since: dict[str, float] = {}

    def review(
        self, groups: Groups[DaskSettings], with_work: Iterable[str], now: float
    ) -> dict[str, Wait]:
        waiting = (group for group in with_work if not self._processes.staying(group))
        self._since = {group: self._since.get(group, now) for group in waiting}
        return {
            group: self._wait(groups, group, now - since) for group, since in self._since.items()
        }

    def _wait(self, groups: Groups[DaskSettings], group: str, waited: float) -> Wait:
        settings, anchored = groups.settings, self._anchored(groups)
        if settings.cap(group) == 0:  # The group's tasks fail, so they do not wait.
            return Wait()
        waited -= settings.upscale_delay
        subject = f"tasks of group {group} are waiting for a worker"
        is_full = len(anchored) >= settings.max_replicas
        if anchored and (is_full or waited >= ANCHORED_TIMEOUT):
            able = (name for name, of in anchored.items() if _can_stand_in(groups, of, group))
            if stand_ins := tuple(able):
                return Wait(stand_ins)
            cause = (
                f"actors or results that cannot be pickled keep {', '.join(anchored)}; "
                "release them, or allow more workers"
            )
            gives_up = is_full and waited >= settings.start_timeout
            return Wait(reason=f"{subject}: {cause}", refusal=cause if gives_up else None)
        if waited >= SILENT_TIMEOUT:
            return Wait(reason=f"{subject}, and none can start; `ebbtide explain` says why")
        return Wait()

    def _anchored(self, groups: Groups[DaskSettings]) -> dict[str, str]:
        """Returns the group of each anchored worker, by the worker's name."""
        usage = self._processes.report.workers if self._processes.report else {}
        return {
            name: group
            for group in groups.lanes
            for name in self._processes.members(group)
            if name in usage and (usage[name].actors or usage[name].immovable)
        }


def _can_stand_in(groups: Groups[DaskSettings], donor: str, group: str) -> bool:
    has, needs = groups.profile(donor), groups.profile(group)
    devices = has.task.resources
    if any(devices.get(name, 0) < amount for name, amount in needs.task.resources.items()):
        return False
    # Tasks without a profile have asked for nothing, and stock Dask would run them anywhere.
    return group == DEFAULT_GROUP or all(
        own >= wanted for own, wanted in zip(_size(has), _size(needs), strict=True)
    )


def _size(profile: Profile) -> tuple[float, float, int]:
    cores, cpus = profile.executor.cores or 1, profile.task.cpus or 1
    return float(cores), float(cpus), profile.total_memory or 0
