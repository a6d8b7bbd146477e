"""The workers as owners of vreplicas: their leases, and what is stored of them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ebbtide.kinds.session import LongPoll, SilenceTimer
from ebbtide.kinds.shards.messages import Assignment
from ebbtide.kinds.shards.ownership import Seat, Vreplica
from ebbtide.model.worker import Worker

_Workers = Callable[[], Mapping[str, Worker]]


@dataclass(eq=False, slots=True)
class Member:
    """Owns one worker's lease and assignment. It outlasts the process while the lease may run."""

    uid: str
    seat: Seat
    workers: _Workers
    node: str | None = None
    """The node that the planner was last asked about."""
    has_stopped: bool = False
    """Whether the worker's process is known to have ended."""
    joined_at: float | None = None
    """When the worker first asked for its assignment."""
    lease: float = 0.0
    """The longest lease that the worker has been given."""
    unleased: int = 0
    """The last version sent without a lease, until the worker acknowledges a later one."""
    silence: SilenceTimer | None = None
    """None until the worker has a lease."""
    timeout: float = 0.0
    """How long the current lease runs, from the start of the silence."""
    published: Assignment | None = None
    """The stored assignment. Sending an unstored one could give a vreplica two owners."""
    changes: LongPoll = field(default_factory=LongPoll)

    @property
    def worker(self) -> Worker | None:
        """The worker, or None if it has gone or a new controller has not seen it yet."""
        worker = self.workers().get(self.seat.name)
        return worker if worker and worker.instance.uid == self.uid else None

    @property
    def expires_at(self) -> float:
        return self.silence.since + self.timeout if self.silence else math.inf

    @property
    def load(self) -> int:
        return len(self.seat.granted) + len(self.seat.revoked)

    def renew(self, lease: float, now: float) -> None:
        # The file may shorten the lease while a longer one runs.
        self.timeout = max(lease, self.expires_at - now) if self.silence else lease
        self.lease, self.silence = max(self.lease, lease), SilenceTimer(now)

    def given_up_at(self, now: float) -> float:
        margin = max(1.0, self.lease / 10)  # The worker's clock may run slower than ours.
        return self.silence.due_at(self.timeout, now, margin) if self.silence else math.inf

    def publish(self, assignment: Assignment | None) -> None:
        self.published = assignment
        self.changes.notify()

    def snapshot(self) -> Self:
        seat = replace(
            self.seat, granted=self.seat.granted.copy(), revoked=self.seat.revoked.copy()
        )
        return replace(self, seat=seat)

    def record(self) -> dict[str, Any]:
        seat = self.seat
        return {
            "name": seat.name,
            "version": seat.version,
            "lease": self.lease,
            "unleased": self.unleased,
            "granted": [(*vreplica, epoch) for vreplica, epoch in seat.granted.items()],
            "revoked": [(*vreplica, version) for vreplica, version in seat.revoked.items()],
        }

    @classmethod
    def restored(cls, uid: str, record: Mapping[str, Any], workers: _Workers, now: float) -> Self:
        granted, revoked = (
            {Vreplica(tenant, number): version for tenant, number, version in record[key]}
            for key in ("granted", "revoked")
        )
        member = cls(uid, Seat(record["name"], granted, revoked, record["version"]), workers)
        member.joined_at, member.unleased = -math.inf, record["unleased"]
        member.renew(record["lease"], now)
        return member
