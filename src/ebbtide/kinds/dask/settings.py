"""A dask pool's keys."""

import math
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Annotated, ClassVar

from pydantic import AfterValidator

from ebbtide.model.decision import Demand
from ebbtide.model.kind import KindSettings
from ebbtide.model.plugins import Extra
from ebbtide.model.pool import Image
from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.profile import Profile
from ebbtide.model.reading import Reading, Unavailable
from ebbtide.model.settings import Flag, Frozen, FrozenDict, SettingError, Settings
from ebbtide.model.template import Template
from ebbtide.model.units import Amount, Count, Name, Period, PositiveCount
from ebbtide.model.worker import DEFAULT_GROUP
from ebbtide.support.text import plural, suggest

SCHEDULER_GROUP = "scheduler"
PROGRAM = ("python", "-m", "ebbtide.kinds.dask.program")
# Dask's nanny would set these. Without a fixed seed, two workers would hash a key differently.
_VARIABLES = {
    "PYTHONHASHSEED": "6640",
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def _at_most_one(ratio: Decimal) -> Decimal:
    if ratio > 1:
        raise ValueError("is more than 1; write a fraction such as 0.5")
    return ratio


class GroupSettings(Settings):
    safe_keys = "max_replicas image"

    max_replicas: Count | None = None
    """The most workers with this profile."""
    image: Image | None = None
    """The image for this profile's workers, in place of the pool's."""


class DaskSettings(KindSettings):
    # Importing `link` checks for both Dask and cryptography.
    needs: ClassVar[Extra | None] = Extra("ebbtide.kinds.dask.link", "dask")
    plugin: ClassVar[str | None] = "ebbtide.kinds.dask.controller_plugin:DaskPlugin"
    measures: ClassVar[tuple[str, ...]] = ("tasks",)
    chooses_profiles: ClassVar[bool] = True
    runs_submitted_code: ClassVar[bool] = True
    safe_keys = (
        "profiles max_replicas_per_group allocation_ratio merge_conflicts start_timeout "
        "scheduler_profile"
    )

    profiles: Frozen[Name, GroupSettings] = FrozenDict()
    """Settings for the group of `default`, or of one of the file's profiles."""
    max_replicas_per_group: PositiveCount | None = None
    """The most workers for a profile that has no maximum of its own."""
    allocation_ratio: Annotated[Amount, AfterValidator(_at_most_one)] = Decimal(1)
    """The share of the outstanding tasks for which there should be slots."""
    merge_conflicts: Flag = False
    """A stage with two profiles gets the larger of each resource, instead of failing."""
    start_timeout: Period = 600.0
    """Tasks fail if their profile has no worker, and one has been starting for this long."""
    scheduler_profile: Name | None = None
    """The profile whose cores and memory the scheduler's pod asks for."""

    def check_profiles(self, names: Collection[str]) -> None:
        for name in self.profiles:
            if name == SCHEDULER_GROUP:
                raise SettingError("is the scheduler's group; rename the profile", "profiles", name)
            if name not in (DEFAULT_GROUP, *names):
                advice = suggest(name, {DEFAULT_GROUP, *names})
                raise SettingError(f"is not one of the file's profiles; {advice}", "profiles", name)
        if (name := self.scheduler_profile or "") and name not in names:
            raise SettingError("is not one of the file's profiles; add it", "scheduler_profile")

    def template(self, profile: Profile | None) -> Template:
        if self.run:
            raise SettingError("has no effect, since Ebbtide starts Dask itself; remove it", "run")
        probe = self.readiness_probe or ReadinessProbe(tcp=True)
        return Template(
            run=PROGRAM,
            forks=True,
            image=self.image,
            env=_VARIABLES | dict(self.env),
            workdir=self.workdir,
            profile=profile,
            readiness_probe=probe,
            stop_timeout=self.stop_timeout,
        )

    def cap(self, group: str) -> int | None:
        own = self.profiles.get(group, GroupSettings()).max_replicas
        return self.max_replicas_per_group if own is None else own

    def planned_demand(self, readings: Mapping[str, Reading], profile: Profile | None) -> Demand:
        if isinstance(reading := readings["tasks"], Unavailable):
            return Demand("tasks", None, "the number of tasks is unavailable")
        tasks = math.ceil(reading.value)
        replicas = (profile or Profile()).executors_for(tasks, self.allocation_ratio)
        reason = f"its work is {plural(tasks, 'task')}"
        cap = self.cap(DEFAULT_GROUP)
        return Demand("tasks", replicas if cap is None else min(replicas, cap), reason)
