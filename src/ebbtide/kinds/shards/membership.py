"""The members of a pool: giving each its assignment, and noticing when one falls silent."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Self

from ebbtide.kinds.session import LongPoll, SilenceTimer
from ebbtide.kinds.shards.messages import Assignment, Progress, TenantShare
from ebbtide.kinds.shards.ownership import Ownership, Seat, Vreplica
from ebbtide.model.errors import NotReady
from ebbtide.model.kind import KindContext
from ebbtide.model.worker import DEFAULT_GROUP, Worker, WorkerState
from ebbtide.support.pacing import give_way
from ebbtide.support.waker import earliest

_Workers = Callable[[], Mapping[str, Worker]]
log = logging.getLogger(__name__)

RECORD = "worker/"
EPOCH = "epoch"
_LONGEST_POLL = 5.0
FEW_VREPLICAS = 100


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


class _Change(NamedTuple):
    member: Member
    record: dict[str, Any]
    assignment: Assignment | None
    """None for a worker that has gone."""


async def _give_way_if_large(member: Member) -> None:
    """A large assignment takes milliseconds to build, send, acknowledge, and even to free."""
    if member.load > FEW_VREPLICAS:
        await give_way()


class Membership:
    """Owns the members' leases, and stores each assignment before its worker hears of it."""

    def __init__(
        self, context: KindContext, ownership: Ownership, changed: Callable[[bool], None]
    ) -> None:
        """`changed` is called with whether a new plan is needed."""
        self.members: dict[str, Member] = {}
        """The members by uid, including workers that have gone but whose leases still run."""
        self.pool = ""
        self.lease = 0.0
        self._context = context
        self._ownership = ownership
        self._changed = changed
        self._by_seat: dict[Seat, Member] = {}
        self._acknowledging = asyncio.Lock()
        self._workers = partial(context.workers, DEFAULT_GROUP)

    @property
    def present(self) -> dict[str, Member]:
        """By name, the members whose workers exist."""
        return {name: self.members[w.instance.uid] for name, w in self._workers().items()}

    def load(self, records: Mapping[str, Any], epoch: int) -> None:
        clock = self._context.clock
        # Start from the wall clock, so that epochs also rise when a pool is created again.
        self._ownership.epoch = max(epoch, int(clock.wall() * 1000))
        for uid, record in records.items():
            member = self._add(Member.restored(uid, record, self._workers, clock.now()))
            self._ownership.restore(member.seat)

    def observe(self, worker: Worker) -> None:
        uid = worker.instance.uid
        member = self.members.get(uid) or self._add(Member(uid, Seat(worker.name), self._workers))
        member.node = worker.instance.node
        member.has_stopped = worker.state.has_ended and not worker.instance.running
        member.seat.is_open &= worker.state is WorkerState.READY
        self._changed(True)

    async def poll(self, worker: Worker, progress: Progress) -> Assignment:
        member = self.members[worker.instance.uid]
        if progress.acknowledged > member.seat.acknowledged:
            async with self._acknowledging:  # All the workers may answer a change at once.
                await _give_way_if_large(member)
            if member.worker is None:
                raise NotReady(f"{worker.name} has ended")
        seat, lease, now = member.seat, self.lease, self._context.clock.now()
        if lease > member.lease or (
            member.published and member.published.lease != self._announced_lease
        ):
            member.publish(None)  # Store the new lease first, so that the next controller knows it.
            self._ownership.renew(seat)
        if 0 < member.unleased < progress.acknowledged <= seat.version:
            member.unleased = 0
            self._ownership.changed.add(seat)
        member.renew(lease, now)
        # The worker has a node by now, which it may not have had when it last changed state.
        is_new = member.joined_at is None or seat.is_silent or member.node != worker.instance.node
        member.node, seat.is_silent = worker.instance.node, False
        member.joined_at = now if member.joined_at is None else member.joined_at
        if (
            self._ownership.acknowledge(seat, progress.acknowledged)
            or is_new
            or not member.published
        ):
            self._changed(is_new)

        await member.changes.until(
            lambda: member.published and member.published.version != progress.wait_after,
            min(_LONGEST_POLL, lease / 6),
        )
        if not member.published:
            raise NotReady("the assignment is not stored yet")
        if member.published.lease:
            # A leader that has lost the store may have a successor that it does not know of. That
            # successor takes this worker to have stopped after one lease, and moves its vreplicas.
            self._context.fence()
        return member.published

    def expire(self, is_lost: Callable[[Member], bool]) -> float | None:
        """Gives up on workers that have gone or fallen silent. Returns when to check again."""
        ownership, now, times = self._ownership, self._context.clock.now(), []
        for member in list(self.members.values()):
            seat, is_gone = member.seat, member.worker is None
            is_over = member.has_stopped or (is_gone and not (ownership.exclusive and member.load))
            # A worker that has not heard of the change to `exclusive` has no lease to stop it.
            works_on = ownership.exclusive and member.unleased and not is_lost(member)
            is_excused = not ownership.exclusive and self._context.is_cut_off(DEFAULT_GROUP)
            if (works_on or is_excused) and not is_gone and member.expires_at <= now:
                member.renew(self.lease, now)
            if not (is_over or seat.is_silent) and (time := member.given_up_at(now)) > now:
                times.append(time if member.joined_at is not None else None)
                continue
            has_stopped = is_gone or is_lost(member) or (ownership.exclusive and not works_on)
            if not seat.is_silent or (has_stopped and member.load):
                if not is_gone and not seat.is_silent:
                    log.warning("%s has fallen silent", seat.name, extra={"pool": self.pool})
                ownership.give_up_on(seat, has_stopped=has_stopped)
                # A reply must not renew the vreplicas that the worker has lost.
                member.publish(None)
                ownership.renew(seat)
                self._changed(True)
            if is_gone:
                ownership.changed.add(seat)
        return earliest(*times)

    async def publish(self, config_of: Callable[[str], dict[str, Any]]) -> None:
        """Stores what has changed, and then answers the polls that wait for it."""
        ownership, records = self._ownership, self._context.records
        seats, ownership.changed = ownership.changed, set()
        members = [self._by_seat[seat] for seat in seats if seat in self._by_seat]
        members.sort(key=attrgetter("uid"))  # So that a seeded run can be repeated.
        gone = [each for each in members if each.worker is None and not each.load]
        if not members:
            return
        for member in members:
            if member.worker and not ownership.exclusive:
                member.unleased = member.seat.version
        # Copy all members at one instant, since acknowledgements go on while they are serialised.
        copies, epoch, terms = (
            {m: m.snapshot() for m in members},
            ownership.epoch,
            self._announced_lease,
        )

        present = {member for member in members if member.worker}

        changes = []
        for member in members:
            copy = copies.pop(member)
            await _give_way_if_large(copy)
            sent = self._assignment(copy.seat, config_of, terms) if member in present else None
            await _give_way_if_large(copy)
            changes.append(_Change(member, copy.record(), sent))
        try:
            # Use one commit, so that a release is stored with the grant that it made room for.
            await records.save({EPOCH: epoch} | {RECORD + c.member.uid: c.record for c in changes})
        except NotReady:
            ownership.changed |= seats
            raise
        while changes:
            member, _, assignment = changes.pop(0)
            if assignment:
                member.publish(assignment)
            await _give_way_if_large(member)
        if gone:
            records.delete([RECORD + member.uid for member in gone])
        for member in gone:
            del self.members[member.uid], self._by_seat[member.seat]

    @property
    def _announced_lease(self) -> float | None:
        return self.lease if self._ownership.exclusive else None

    def _add(self, member: Member) -> Member:
        self.members[member.uid] = self._by_seat[member.seat] = member
        return member

    def _assignment(
        self, seat: Seat, config_of: Callable[[str], dict[str, Any]], terms: float | None
    ) -> Assignment:
        shares: dict[str, TenantShare] = {}
        for vreplica in sorted(seat.granted):
            tenant, number = vreplica
            if tenant not in shares:
                total = len(self._ownership.targets[tenant])
                shares[tenant] = TenantShare({}, total, config_of(tenant))
            shares[tenant].vreplicas[number] = seat.granted[vreplica]
        return Assignment.model_construct(version=seat.version, tenants=shares, lease=terms)
