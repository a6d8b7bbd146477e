"""What a worker has and what one task needs. Slots are counted as Spark counts them."""

from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ebbtide.model.settings import Command, Frozen, FrozenDict, SettingError, Settings
from ebbtide.model.units import Amount, Mebibytes, Name, PositiveCount

MIN_OVERHEAD_MEBIBYTES = 384


class ExecutorResource(Settings):
    amount: PositiveCount
    """How many one worker gets."""
    discovery_script: Command | None = None
    """A command that prints the machine's devices: {"name": "gpu", "addresses": ["0", "1"]}."""
    vendor: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,252}$")] | None = None
    """On Kubernetes the resource is VENDOR/NAME. For `gpu` it is nvidia.com by default."""


def _amount_alone(value: Any) -> Any:
    return value if isinstance(value, dict | ExecutorResource) else {"amount": value}


def _whole_or_shared(amount: Decimal) -> Decimal:
    if amount > Decimal("0.5") and amount != int(amount):
        raise ValueError("cannot be split between devices; write a whole number, or at most 0.5")
    return amount


_Resource = Annotated[
    ExecutorResource,
    BeforeValidator(_amount_alone, json_schema_input_type=ExecutorResource | PositiveCount),
]


class Executor(Settings):
    cores: Amount | None = None
    """Processor cores. Counts as 1 when it is left out."""
    memory: Mebibytes | None = None
    """Memory, such as 6g."""
    memory_overhead: Mebibytes | None = None
    """Memory on top of that. By default 10% of it, and at least 384m."""
    resources: Frozen[Name, _Resource] = FrozenDict()
    """Devices and licences by name: an amount, or a map."""


class Task(Settings):
    cpus: Amount | None = None
    """Cores for one task. By default 1, or all of a worker that has less."""
    resources: Frozen[Name, Annotated[Amount, AfterValidator(_whole_or_shared)]] = FrozenDict()
    """Devices for one task. With 0.25, four tasks share a device."""


class Profile(Settings):
    """Immutable. Profiles with equal contents are equal."""

    executor: Executor = Executor()
    """What one worker has."""
    task: Task = Task()
    """What one task needs."""

    @model_validator(mode="after")
    def _a_task_fits(self) -> Self:
        for name in self.task.resources:
            if name not in self.executor.resources:
                message = "is not among the executor's resources; add it there"
                raise SettingError(message, "task", "resources", name)
        if self.tasks_per_executor == 0:
            name = self.limiting_resource
            path = ("resources", name) if name in self.task.resources else ("cpus",)
            raise SettingError("is more than the executor has; lower it", "task", *path)
        return self

    @property
    def tasks_per_executor(self) -> int:
        return min(slots for _, slots in self._slots())

    @property
    def limiting_resource(self) -> str:
        """The resource that runs out first. In a tie it is `cpus`."""
        return min(self._slots(), key=lambda pair: pair[1])[0]

    @property
    def total_memory(self) -> int | None:
        """Mebibytes with the overhead, or None if the profile says nothing of memory."""
        memory, overhead = self.executor.memory, self.executor.memory_overhead
        if memory is None:
            return None
        return memory + (
            max(memory // 10, MIN_OVERHEAD_MEBIBYTES) if overhead is None else overhead
        )

    def _slots(self) -> list[tuple[str, int]]:
        cores = Fraction(self.executor.cores or 1)
        slots = [("cpus", cores // Fraction(self.task.cpus or min(cores, Fraction(1))))]
        for name, amount in sorted(self.task.resources.items()):
            devices, need = self.executor.resources[name].amount, Fraction(amount)
            # A fraction never spans two devices: 0.34 gives two tasks on each.
            slots.append((name, devices * (1 // need) if need < 1 else devices // need))
        return slots
