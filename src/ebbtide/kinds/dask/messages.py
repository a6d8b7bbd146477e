"""What the controller and a pool's processes tell each other."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ebbtide.kinds.engines.lanes import DEFAULT_LANE, decode, encode
from ebbtide.model.described import Described
from ebbtide.model.profile import Profile

LEAVE = "ebbtide_leave"
"""What a worker asks of the scheduler when it gets SIGTERM."""
SCALE = "ebbtide_scale"
WAIT = "ebbtide_wait"
"""What a `Cluster` asks of the scheduler for `scale` and `adapt`, and for `wait_for_workers`."""
CLUSTER_CLIENT = "ebbtide-cluster"
"""The name of the client that a `Cluster` uses, which does not count as a program."""


def _lane(text: str) -> str:
    try:
        return text if text == DEFAULT_LANE else encode(decode(text))
    except RecursionError:
        raise ValueError("is nested too deeply") from None


_Count = Annotated[int, Field(ge=0, le=2**40)]


class DaskMessage(Described):
    """The base of the dask kind's messages. Unknown keys are ignored."""


class LaneLoad(DaskMessage):
    waiting: _Count = 0
    """Tasks that lack an input."""
    ready: _Count = 0
    running: _Count = 0
    due: _Count = 0
    """The most tasks ready or running within one start time, going by measured durations."""
    expected: _Count = 0
    """Like `due`, but with guessed durations too. It can keep a worker, but not start one."""


class WorkerUsage(DaskMessage):
    """What one worker is running and holding."""

    running: _Count = 0
    results: _Count = 0
    shuffles: _Count = 0
    actors: _Count = 0
    immovable: _Count = 0
    """Results that could not be sent to another worker."""
    paused: bool = False
    """Whether Dask has paused the worker, since its memory is nearly full."""


class SchedulerReport(DaskMessage):
    address: str
    dashboard_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    lanes: dict[Annotated[str, AfterValidator(_lane)], LaneLoad] = {}
    workers: dict[str, WorkerUsage] = {}
    released: dict[str, str] = {}
    """The tickets of the draining workers that have nothing, and will be given nothing."""
    keepers: _Count = 0
    """How many default workers it takes to keep the results in memory."""
    clients: _Count = 0
    restarting: list[str] = []
    """The workers that `Client.restart` wants replaced."""
    minimum: _Count = 0
    maximum: _Count | None = None
    """The bounds that programs have asked for, on the number of default workers. A maximum of
    zero only lets idle workers go at once, or the next task would wait for ever."""
    session: str = ""
    """An id that differs for each scheduler process."""
    sequence: int = 0
    """A number that rises with each report that the process sends."""

    def precedes(self, other: "SchedulerReport") -> bool:
        return self.session == other.session and self.sequence < other.sequence


class Supply(DaskMessage):
    """The state of one lane's workers."""

    start_time: float = 0.0
    starting: int = 0
    refusal: str | None = None
    """Why the lane will get no worker."""
    delay: str | None = None
    """Why the lane has no worker at present. Programs get this as a warning."""
    stand_ins: list[str] = []
    """Workers that cannot leave, and may run the lane's tasks since it has none of its own."""


class SchedulerInstructions(DaskMessage):
    version: str = ""
    default: Profile
    named: dict[str, Profile] = {}
    merge_conflicts: bool = False
    max_replicas: int
    max_default: int | None = None
    """The default group's own maximum."""
    lanes: dict[str, Supply] = {}
    draining: dict[str, str] = {}
    """By worker, a ticket that is new for each drain."""
    ending: bool = False
    """The whole pool is stopping, so only running tasks are waited for."""
    is_full: bool = False
    """No further default worker can start."""
    wants_report: bool = False
    """Whether this controller has had no report yet."""
    revoked: list[str] = []
    """The names in the certificates of programs whose tokens have been revoked."""


class Known(DaskMessage):
    version: str = ""
    """The version of the last instructions that the scheduler received."""


class Applicant(DaskMessage):
    public_key: Annotated[str, Field(max_length=2000)]
    """The public key as PEM. The private key never leaves the process that made it."""


class Admission(DaskMessage):
    address: str | None
    """The scheduler's address. None in the reply to the scheduler itself."""
    authority: str
    """The certificate of the pool's authority, as PEM."""
    certificate: str
    """A certificate for the caller's public key, as PEM."""
    default: Profile
    """The profile of the tasks that name none."""
