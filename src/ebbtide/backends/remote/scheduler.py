"""What a backend for a cluster's scheduler has to supply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, NamedTuple, Protocol, TypeVar

from ebbtide.backends.remote.ticket import Ticket
from ebbtide.model.backend import BackendContext, BackendSettings, LogChunk
from ebbtide.model.errors import EbbtideError
from ebbtide.model.profile import Profile
from ebbtide.model.template import Template
from ebbtide.model.worker import Exit, GroupId


class RemoteSettings(BackendSettings):
    """Pools with the same `identity` share one `Scheduler`."""

    def check(self, template: Template) -> None:
        template.require_command()

    def of_workers(self) -> object:
        """As JSON, the settings that workers are started with. A change replaces the workers."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def survey_interval(self) -> float:
        """The time between two surveys while nothing is known to be changing."""
        return 60.0


S = TypeVar("S", bound=RemoteSettings)


class TryLater(EbbtideError):
    """Nothing was submitted, and the profile is not at fault, as at a limit or in an outage."""


class InDoubt(EbbtideError):
    """A submission got no answer, and may have worked."""


@dataclass(frozen=True, slots=True)
class WorkerRequest(Generic[S]):
    """One worker to ask a scheduler for."""

    name: str
    group: GroupId
    settings: S
    profile: Profile | None
    ticket: Ticket
    """The ticket's `workdir` is the pool's, as it was written."""


class AllocationPhase(Enum):
    PENDING = auto()
    RUNNING = auto()
    """An unknown state counts as running too, so that the worker keeps counting."""
    ENDED = auto()


@dataclass(frozen=True, slots=True)
class Allocation:
    """What a scheduler says of one worker."""

    id: str
    """The scheduler's id for the job or container."""
    phase: AllocationPhase
    node: str | None = None
    reason: str | None = None
    """A clause on why it waits or has ended, such as "Slurm job 7 is pending (Resources)"."""
    is_impossible: bool = False
    """Whether the worker is pending, and could never run."""
    ends_at: float | None = None
    """When the allocation's time limit runs out, on the wall clock."""
    is_preempted: bool = False
    """The scheduler has given notice, of a preemption or of the node's removal."""
    is_removed: bool = False
    """The scheduler or an operator is ending the allocation, or has done so."""
    exit: Exit | None = None
    """How the worker ended. The code is None unless its processes are known to be gone."""
    ended_at: float | None = None
    """When the worker ended, on the wall clock, if the scheduler says."""


class SchedulerContext(NamedTuple):
    backend: BackendContext
    """The records' keys "installation", "worker/..." and "work/..." are taken."""
    installation: str
    """An id that tells this controller's workers from those of other controllers."""
    changed: Callable[[], None]
    """Asks for a survey soon."""


class Scheduler(Protocol[S]):
    """One cluster. Each method raises `EbbtideError`, with the scheduler's own words."""

    @property
    def min_interval(self) -> float:
        """The least time between two surveys."""

    @property
    def parallel_submissions(self) -> int: ...

    async def prepare(self, settings: S) -> None:
        """Raises if a pool with these settings cannot work from this machine."""

    async def submit(self, request: WorkerRequest[S]) -> str:
        """Asks for a launcher to be run with the ticket, and returns the allocation's id.

        Any error but `TryLater` and `InDoubt` is a refusal, which counts against the pool.
        """

    async def survey(self) -> Mapping[str, Allocation]:
        """This installation's allocations, by worker name. One that is left out has vanished."""

    async def cancel(self, allocations: Sequence[Allocation]) -> None:
        """Withdraws or ends allocations that the last survey listed. It may be repeated."""

    async def logs(
        self, settings: S, group: GroupId, worker: str, lines: int, cursor: str | None
    ) -> LogChunk:
        """A launcher's output, which includes its worker's. Raises `NotFound` without any."""

    async def close(self) -> None:
        """Lets go of the cluster, and leaves the workers running."""
