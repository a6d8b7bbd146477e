"""One worker on a cluster, as its record, its scheduler and its launcher describe it."""

import asyncio
import math
from dataclasses import dataclass

from ebbtide.backends.remote.link import SILENT_AFTER, LauncherLink
from ebbtide.backends.remote.scheduler import Allocation, AllocationPhase
from ebbtide.model.clock import Clock
from ebbtide.model.template import Template
from ebbtide.model.worker import GroupId, Hold, Instance, WorkerId
from ebbtide.probes.readiness import Verdict

KEY = "worker/"


@dataclass(slots=True)
class WorkerRecord:
    """What the next controller needs in order to adopt a worker. It is stored as JSON."""

    name: str
    pool: str
    group: str
    cluster: str
    revision: str
    ordinal: int
    token_digest: str
    stop_signal: str
    submitted_at: float
    allocation: str | None = None
    """The scheduler's id. None until the submission is known to have worked."""
    launcher: str | None = None
    """The session of the one launcher that has been allowed to start the worker."""
    admitted_at: float | None = None
    host: str | None = None
    port: int | None = None
    unready: bool = True
    """Whether the worker has yet to start, or failed its readiness probe when it was last asked."""
    signalled: bool = False

    @property
    def id(self) -> WorkerId:
        return WorkerId(GroupId(self.pool, self.group), self.name, self.name)


class RemoteWorker:
    """Owns all that is known of one worker, and makes the loop's `Instance` of it."""

    def __init__(self, record: WorkerRecord, now: float) -> None:
        self.record = record
        self.link = LauncherLink()
        self.template: Template | None = None
        """None for an adopted worker of an older version."""
        self.allocation: Allocation | None = None
        self.ends_at: float | None = None
        self.verdict = Verdict()
        self.probing: asyncio.Task[None] | None = None
        self.submitted_by = now
        """When the submission was over. It is infinite while the submission is under way."""
        self.silent_since = now
        self.unreachable_problem: str | None = None
        """The problem to report if the launcher is silent. None while it may yet connect."""
        self.is_to_be_killed = False
        self._running_since = math.inf

    @property
    def is_admitted(self) -> bool:
        return self.record.launcher is not None

    @property
    def is_silent(self) -> bool:
        return self.is_admitted and not self.link.is_in_touch

    @property
    def is_stopping(self) -> bool:
        is_removed = self.allocation is not None and self.allocation.is_removed
        return self.record.signalled or self.link.stop_signal is not None or is_removed

    def see(self, allocation: Allocation, now: float, wall: float, url: str) -> None:
        before, self.allocation = self.allocation, allocation
        if before is None or before.ends_at != allocation.ends_at:
            self.ends_at = allocation.ends_at and allocation.ends_at - wall + now
        is_running = allocation.phase is AllocationPhase.RUNNING
        self._running_since = min(self._running_since, now) if is_running else math.inf
        if now > self._running_since + SILENT_AFTER:
            self.unreachable_problem = f"it has a node, but does not reach the controller at {url}"

    def ended_at(self, clock: Clock) -> float:
        """The time of the worker's end, which has just become known."""
        if self.allocation and self.allocation.ended_at is not None:
            return self.allocation.ended_at - clock.wall() + clock.now()
        return clock.now() if self.link.report else -math.inf

    def instance(self) -> Instance:
        record, allocation = self.record, self.allocation
        holds: tuple[Hold, ...] = ()
        if self.is_silent:
            detail = "its node has not been heard from, so its holds are not known"
            holds = (Hold("node", self.silent_since, detail, assumed=True),)
        impossible = allocation.reason if allocation and allocation.is_impossible else None
        return Instance(
            name=record.name,
            uid=record.name,
            started_at=record.submitted_at,
            revision=record.revision,
            ordinal=record.ordinal,
            ready=self.verdict.ready,
            unhealthy=self.verdict.unhealthy if self.is_admitted else impossible,
            stopping=self.is_stopping,
            node=allocation.node if allocation else None,
            host=record.host,
            port=record.port,
            problem=self._problem(),
            running=self.is_admitted,
            holds=holds,
            left_queue_at=math.inf if record.admitted_at is None else record.admitted_at,
            ends_at=self.ends_at if self.is_admitted else None,
            is_preempted=allocation is not None and allocation.is_preempted,
        )

    def _problem(self) -> str | None:
        reason = self.allocation.reason if self.allocation else None
        if self.link.is_in_touch:
            return self.verdict.problem or reason
        if self.record.allocation is None and not self.is_admitted:
            return "its submission got no answer, so it counts until the queue shows otherwise"
        return reason or self.unreachable_problem
