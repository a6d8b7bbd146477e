"""What the controller and a proxy tell each other."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ebbtide.model.history import Second
from ebbtide.proxy.settings import ProxySettings, WorkerProtocol

MOST_SECONDS = 3600
"""The most seconds of history that a proxy keeps for a controller that is away."""
UNLIMITED = 10**9
WAIT_BOUNDS = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)
"""The upper bounds of the buckets in which waits are counted, in seconds."""
RefusalCause = Literal["queue_full", "queue_timeout", "workers_failing", "stopping"]
_Amount = Annotated[int, Field(ge=0, le=UNLIMITED)]
_Figure = Annotated[float, Field(ge=0, le=UNLIMITED)]
_Count = Annotated[int, Field(ge=0, le=2**40)]
_Sum = Annotated[float, Field(ge=0, le=1e24)]


class ProxyMessage(BaseModel):
    """Unknown fields are ignored, since a controller and a proxy may be of different releases."""

    model_config = ConfigDict(frozen=True)


class SlotGrant(ProxyMessage):
    host: str
    port: int
    slots: _Amount
    """How many requests this proxy may have there at once."""
    protocol: WorkerProtocol = "http1"


class ProxyAssignment(ProxyMessage):
    version: int
    settings: ProxySettings
    workers: dict[str, SlotGrant]
    """The workers that are ready."""
    expect_workers: bool = True
    target_wait: float | None = None
    failure: str | None = None
    """Why no worker is to be expected soon. Clients are told this."""


class RequestStats(ProxyMessage):
    """What has become of counted requests since the last report. Each is sent only once."""

    seconds: Annotated[
        list[tuple[_Count, _Count, _Count, _Sum]], Field(max_length=MOST_SECONDS)
    ] = []
    started: _Count = 0
    late: _Count = 0
    work_squared: _Sum = 0
    outcomes: dict[str, tuple[_Count, _Count]] = {}
    """By worker, the good attempts and the failed: a 5xx, a timeout or a lost connection."""
    replies: dict[Annotated[int, Field(ge=0, le=9)], _Count] = {}
    """The replies by their status's first digit, with 0 for a client that left before any."""
    refusals: dict[RefusalCause, _Count] = {}
    waits: dict[Annotated[int, Field(ge=0, le=len(WAIT_BOUNDS))], _Count] = {}
    """By the index of their bucket, how long requests waited until they began or were given up."""
    waited: _Sum = 0

    def history(self) -> list[Second]:
        return [Second(*each) for each in self.seconds]


class ProxyReport(ProxyMessage):
    version: int = 0
    """The version of the assignment in force."""
    slots: dict[str, _Amount] = {}
    in_flight: dict[str, _Amount] = {}
    overdue: dict[str, _Amount] = {}
    """The requests in flight whose clients left long ago."""
    qps: _Figure = 0
    concurrency: _Figure = 0
    active: _Amount = 0
    running: _Amount = 0
    """The active requests that a worker has begun, not counting tunnels."""
    tunnels: _Amount = 0
    waiting: _Amount = 0
    longest_wait: _Figure = 0
    url: str | None = None
    problem: str | None = None
    news: RequestStats | None = None
