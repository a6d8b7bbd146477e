"""The `memory` rule: the memory of the pool's own workers."""

import math

from pydantic import field_validator

from ebbtide.model.backend import PoolOutline
from ebbtide.model.profile import Profile
from ebbtide.model.settings import SettingError
from ebbtide.model.units import Mebibytes
from ebbtide.signals._common.usage import UsageRule


class MemoryRule(UsageRule):
    """Reads the ready workers' memory usage. A worker that uses all of its memory adds 1."""

    resource = "memory"
    keda_triggers = ("memory",)
    safe_keys = "of"

    of: Mebibytes | None = None
    """This much memory, such as 2g, counts as 100%. The default is a pod's request, or the
    profile's memory."""

    @field_validator("of")
    @classmethod
    def _is_some(cls, mebibytes: int | None) -> int | None:
        if mebibytes == 0:
            raise ValueError("must be at least 1m")
        return mebibytes

    def stated(self) -> float | None:
        return self.of

    def allotted(self, profile: Profile | None) -> float | None:
        return profile.total_memory if profile else None

    @classmethod
    def spelt(cls, quantity: float) -> str:
        return f"{math.ceil(quantity / 2**20)}Mi"

    def check_pool(self, pool: PoolOutline) -> None:
        super().check_pool(pool)
        template = pool.template
        # A pod has requests, which only the cluster knows.
        is_process = template.image is None and template.run is not None
        if is_process and not (self.of or self.allotted(template.profile)):
            raise SettingError(
                "has nothing to take a share of; add 'of: 2g', or a profile with memory"
            )
