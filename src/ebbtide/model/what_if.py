"""What the controller and the process that replays a pool's history tell each other."""

from typing import NamedTuple

from ebbtide.model.kind import PoolSpec

MAX_REQUESTS = 500_000
"""Only the latest of a longer history are replayed, which bounds the time and the memory."""
CPU_SECONDS = 120
"""The processor time after which the system ends a replay."""
MEMORY_BYTES = 512 * 2**20
"""The memory that a replay may take, which leaves room for the controller in the chart's pod."""
TOO_MUCH = "the replay took too much time or memory; choose a shorter time"


class Question(NamedTuple):
    spec: PoolSpec
    target_wait: float | None
    max_replicas: int | None
    """For each of the two, None keeps the pool's own."""
    start_delay: float
    until: float
    """The end of the history, on the wall clock."""
    concurrency: int | None = None
    """How many tasks a worker has been seen to run at once, if the pool has had to learn that."""


class Score(NamedTuple):
    """How one replay went."""

    worker_seconds: float
    peak_replicas: int
    on_time_share: float
    wait_p50: float
    wait_p99: float
    unserved: int


class Answer(NamedTuple):
    since: float
    requests: int
    is_cut: bool
    """Whether earlier work was left out, to stay within `MAX_REQUESTS`."""
    wait_bound: float
    """The wait that counts as on time, in both replays."""
    present: Score
    changed: Score
