"""The workers as owners of vreplicas: their leases, and what is stored of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ebbtide.kinds.broadcast import Broadcast
from ebbtide.kinds.shards.messages import Assignment
from ebbtide.kinds.shards.ownership import Seat, Vreplica
from ebbtide.model.worker import Worker


@dataclass(eq=False, slots=True)
class Member:
    """One worker. It outlasts the process for as long as its lease may run."""

    uid: str
    seat: Seat
    worker: Worker | None = None
    """None once it has gone, and until a new controller has seen it."""
    has_stopped: bool = False
    """Its process is known to have ended."""
    joined_at: float | None = None
    """When it first asked for its assignment."""
    lease: float = 0.0
    """The longest that it has been given."""
    unleased: int = 0
    """The last version that it was sent without a lease, until it acknowledges a later one."""
    expires_at: float = math.inf
    overdue_at: float | None = None
    published: Assignment | None = None
    """Only what is stored is told, or a restart could give a vreplica a second owner."""
    news: Broadcast = field(default_factory=Broadcast)

    @property
    def load(self) -> int:
        return len(self.seat.granted) + len(self.seat.revoked)

    def renew(self, lease: float, now: float) -> None:
        # The file may shorten the lease while a longer one runs.
        self.expires_at = (
            now + lease if self.expires_at == math.inf else max(self.expires_at, now + lease)
        )
        self.lease, self.overdue_at = max(self.lease, lease), None

    def given_up_at(self, now: float) -> float:
        """A margin follows our first look, for clocks that differ and a controller that stalled."""
        if self.overdue_at is None and self.expires_at <= now:
            self.overdue_at = now
        if self.overdue_at is None:
            return self.expires_at
        return self.overdue_at + max(1.0, self.lease / 10)

    def publish(self, assignment: Assignment | None) -> None:
        self.published = assignment
        self.news.notify()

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
    def restored(cls, uid: str, record: Mapping[str, Any], now: float) -> Self:
        granted, revoked = (
            {Vreplica(tenant, number): version for tenant, number, version in record[key]}
            for key in ("granted", "revoked")
        )
        member = cls(uid, Seat(record["name"], granted, revoked, record["version"]))
        member.joined_at, member.unleased = -math.inf, record["unleased"]
        member.renew(record["lease"], now)
        return member
