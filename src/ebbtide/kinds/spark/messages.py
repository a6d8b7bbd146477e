"""What the controller, the master and the workers tell each other."""

from typing import Annotated, Literal

from pydantic import Field

from ebbtide.model.described import Described
from ebbtide.model.profile import Executor

DEFAULT_PROFILE = 0
"""The id that Spark gives to each program's default resource profile."""

_Count = Annotated[int, Field(ge=0, le=2**62)]


class MasterAccess(Described):
    url: str
    """The spark:// URL to which a program submits."""
    secret: Annotated[str, Field(repr=False)]
    """Spark's `spark.authenticate.secret`. Each master makes its own."""


class ProfileLoad(Described):
    """What one program needs of the executors that have one of its resource profiles."""

    executor: Executor
    wanted: _Count = 0
    """How many executors the program can use now."""
    tasks: _Count = 0
    """The unfinished tasks of its active stages."""
    next_wanted: _Count = 0
    next_tasks: _Count = 0
    """Like `wanted` and `tasks`, for the stages that wait only for active ones."""
    next_in: float | None = None
    """The seconds until the first of those can start. None until a task has been timed."""
    is_active: bool = False
    """Whether a stage is active. This and what follows stay true for 2 s, to span two jobs."""
    may_write: bool = False
    """Whether an active stage may write shuffle data."""
    reads: list[int] = []
    """The profiles whose executors wrote the shuffle data that these stages read."""


class ExecutorUse(Described):
    """What a driver knows of one of its executors. Sizes are in bytes."""

    tasks: _Count = 0
    cached_blocks: _Count = 0
    cached_in_memory: _Count = 0
    cached_on_disk: _Count = 0
    free_memory: _Count = 0
    may_have_received: bool = False
    """The executor may have data of any profile, since another was decommissioned while it ran."""
    may_expire: bool = False
    """The driver is about to remove the executor for being idle, unless it has data."""


class SparkProgram(Described):
    name: str
    loads: dict[int, ProfileLoad] = {}
    """By the id of the resource profile."""
    executors: dict[str, ExecutorUse] = {}
    jobs: list[int] | None = None
    """The ids of the jobs that are running. None if the driver cannot be read."""
    why_immovable: str | None = None
    """Why only the driver can release the program's executors."""
    is_stale: bool = False
    """The driver's last reply is too old to close a worker on."""
    problem: str | None = None


class MasterReport(Described):
    access: MasterAccess
    programs: dict[str, SparkProgram] = {}
    """By the id of the application."""
    workers: list[str] = []
    """The names of the workers on which the master may place executors."""


class MasterOrders(Described):
    executors: dict[str, int] = {}
    """By program, how many default executors it must have so that its data has a place to go."""


class ExecutorProcess(Described):
    program: str
    id: str
    profile: int
    cores: Annotated[int, Field(ge=1)] = 1
    shuffle_bytes: _Count = 0


class SparkWorkerStatus(Described):
    state: Literal["closed", "open", "closing"] = "closed"
    """Closed: Spark's worker does not run. Open: it runs. Closing: it is being decommissioned."""
    host: str = ""
    cores: Annotated[int, Field(ge=1)] = 1
    executors: list[ExecutorProcess] = []
    free_disk: _Count = 0

    def essentials(self) -> object:
        """The part of the status on which it depends whether the worker may close."""
        return self.state, [(e.program, e.id, bool(e.shuffle_bytes)) for e in self.executors]


class SparkWorkerOrders(Described):
    is_open: bool
    master: MasterAccess | None = None
    """None while the controller has not heard from a master."""
