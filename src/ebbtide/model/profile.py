"""What a worker has and what one task needs. Slots are counted as Spark counts them."""

import math
import threading
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ebbtide.model.settings import Command, Frozen, FrozenDict, SettingError, Settings
from ebbtide.model.units import Amount, Mebibytes, Name, PositiveCount

_MIN_OVERHEAD_MEBIBYTES = 384
SPARK_NAMES = {
    "cores": "cores",
    "memory": "memory",
    "memory_overhead": "memoryOverhead",
    "pyspark_memory": "pyspark.memory",
    "offheap_memory": "offHeap",
}
"""An executor's own keys, and what Spark calls them."""

T = TypeVar("T", int, Decimal)


class ExecutorResourceRequest(NamedTuple):
    resourceName: str
    amount: float
    discoveryScript: Command = ""
    vendor: str = ""


class TaskResourceRequest(NamedTuple):
    resourceName: str
    amount: float


class ExecutorResource(Settings):
    amount: PositiveCount
    """How many of the resource one worker gets."""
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
    """Memory on top of `memory`. By default 10% of it, and at least 384m."""
    pyspark_memory: Mebibytes | None = None
    """Memory that is added to the total, for profiles that come from Spark."""
    offheap_memory: Mebibytes | None = None
    """Off-heap memory that is added to the total, for profiles that come from Spark."""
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
        executor = self.executor
        if executor.memory is None:
            return None
        if (overhead := executor.memory_overhead) is None:
            overhead = max(executor.memory // 10, _MIN_OVERHEAD_MEBIBYTES)
        extras = (executor.pyspark_memory or 0) + (executor.offheap_memory or 0)
        return executor.memory + overhead + extras

    @property
    def id(self) -> int:
        """The profile's number in this program. The default profile's is 0."""
        return MANAGER.id_of(self)

    @property
    def executorResources(self) -> dict[str, ExecutorResourceRequest]:
        own = {name: getattr(self.executor, key) for key, name in SPARK_NAMES.items()}
        return {
            name: ExecutorResourceRequest(name, int(amount) if amount % 1 == 0 else float(amount))
            for name, amount in own.items()
            if amount is not None
        } | {
            name: ExecutorResourceRequest(
                name, each.amount, each.discovery_script or "", each.vendor or ""
            )
            for name, each in self.executor.resources.items()
        }

    @property
    def taskResources(self) -> dict[str, TaskResourceRequest]:
        amounts = {"cpus": self.task.cpus, **self.task.resources}
        return {
            name: TaskResourceRequest(name, float(amount))
            for name, amount in amounts.items()
            if amount is not None
        }

    def executors_for(self, tasks: int, ratio: Decimal = Decimal(1)) -> int:
        """The workers that the tasks need. 100 at a ratio of 0.07 need 7, not Spark's 8."""
        return math.ceil(tasks * Fraction(ratio) / self.tasks_per_executor)

    def merge(self, other: "Profile") -> "Profile":
        """Every resource that either names, at its larger amount and with that one's script."""
        both = self, other
        executor: dict[str, Any] = {
            key: _largest(getattr(each.executor, key) for each in both) for key in SPARK_NAMES
        }
        if executor["cores"]:  # A profile that names no cores has 1, which may be the larger.
            executor["cores"] = max(each.executor.cores or 1 for each in both)
        devices = [item for each in both for item in each.executor.resources.items()]
        needs = [item for each in both for item in each.task.resources.items()]
        return Profile.model_validate(
            {
                "executor": executor | {"resources": dict(sorted(devices, key=_device_order))},
                "task": {
                    "cpus": _largest(each.task.cpus for each in both),
                    "resources": dict(sorted(needs)),
                },
            }
        )

    def __str__(self) -> str:
        def listed(requests: Mapping[str, ExecutorResourceRequest | TaskResourceRequest]) -> str:
            return ", ".join(f"{name}={each.amount:.12g}" for name, each in requests.items())

        executor, task = listed(self.executorResources), listed(self.taskResources)
        return f"executor({executor}) task({task})"

    def _slots(self) -> list[tuple[str, int]]:
        cores = Fraction(self.executor.cores or 1)
        slots = [("cpus", cores // Fraction(self.task.cpus or min(cores, Fraction(1))))]
        for name, amount in sorted(self.task.resources.items()):
            devices, need = self.executor.resources[name].amount, Fraction(amount)
            # A fraction never spans two devices: 0.34 gives two tasks on each.
            slots.append((name, devices * (1 // need) if need < 1 else devices // need))
        return slots


def _largest(amounts: Iterable[T | None]) -> T | None:
    return max((amount for amount in amounts if amount is not None), default=None)


def _device_order(item: tuple[str, ExecutorResource]) -> tuple[object, ...]:
    """Sorts so that the larger amount is last, and a tie ignores the profiles' order."""
    name, resource = item
    return name, resource.amount, str(resource.discovery_script or ""), resource.vendor or ""


class ProfileManager:
    """Owns the numbers of profiles, which it gives by their contents and never forgets."""

    def __init__(self, default: Profile | None = None) -> None:
        self._default = default
        self._ids: dict[Profile, int] = {}
        self._lock = threading.Lock()

    @property
    def default(self) -> Profile:
        return self._default or Profile()

    @default.setter
    def default(self, profile: Profile) -> None:
        self._default = profile

    def id_of(self, profile: Profile) -> int:
        if profile == self.default:
            return 0
        with self._lock:
            return self._ids.setdefault(profile, len(self._ids) + 1)

    def __getitem__(self, id: int) -> Profile:
        with self._lock:
            return {0: self.default, **{n: profile for profile, n in self._ids.items()}}[id]


MANAGER = ProfileManager()
