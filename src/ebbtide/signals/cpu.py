"""The `cpu` rule: the processor time of the pool's own workers."""

from ebbtide.model.profile import Profile
from ebbtide.model.units import PositiveNumber
from ebbtide.signals._common.usage import UsageRule


class CpuRule(UsageRule):
    """Reads the ready workers' CPU usage. A worker that uses all of its cores adds 1."""

    resource = "cpu"
    keda_triggers = ("cpu",)
    safe_keys = "of"

    of: PositiveNumber | None = None
    """This many cores count as 100%. The default is a pod's request, the profile's cores, or 1."""

    def stated(self) -> float | None:
        return self.of

    def allotted(self, profile: Profile | None) -> float:
        return float((profile.executor.cores if profile else None) or 1)

    @classmethod
    def spelt(cls, quantity: float) -> float:
        return quantity
