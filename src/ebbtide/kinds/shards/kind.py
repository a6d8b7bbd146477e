"""One shards pool. A single step plans, hands over and sizes, so that none of these can race."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from ebbtide import placement
from ebbtide.kinds.session import LongPoll
from ebbtide.kinds.shards import membership, rebalancing, tenants, workers
from ebbtide.kinds.shards.bursts import Bursts
from ebbtide.kinds.shards.membership import Member
from ebbtide.kinds.shards.ownership import Ownership
from ebbtide.kinds.shards.placement_inputs import PlacementInputs
from ebbtide.kinds.shards.plan_requests import PlanReply, PlanRequest, TenantDemand
from ebbtide.kinds.shards.planning import Planning
from ebbtide.kinds.shards.settings import ShardsSettings
from ebbtide.model.decision import Demand
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.kind import GroupSpec, KindContext, KindReport, PoolPhase, PoolSpec
from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.problem import ProblemType, StatusProblem
from ebbtide.model.settings import typed
from ebbtide.model.worker import DEFAULT_GROUP, DrainCause, Hold, Instance, Worker, WorkerState
from ebbtide.placement import Availability
from ebbtide.support.pacing import give_way, paced
from ebbtide.support.text import listing, plural, quoted
from ebbtide.support.waker import Waker, earliest

log = logging.getLogger(__name__)

_CHUNK = 500
"""The number of vreplicas to hand over before other tasks get to run."""
_RETRY_INTERVAL = 1.0
_PLAN_TIMEOUT = 10.0
_STUCK_AFTER = 10.0
"""Vreplicas are a problem once they have been pending this long with no worker on its way."""
_TENANTS_LISTED = 5


class Shards:
    """Owns the pool's plan, and the step that brings the workers into line with it."""

    def __init__(self, context: KindContext) -> None:
        self.ownership = Ownership()
        self.membership = membership.Membership(context, self.ownership, self._wake)
        self.tenants = tenants.Tenants(context, self._tenant_changed)
        self.planning = Planning(context.clock, self._wake)
        self.latest: PlanReply | None = None
        """The planner's latest reply."""
        self.placement_inputs: PlacementInputs
        self.redact = context.redact
        self._context = context
        self._groups: dict[str, GroupSpec] = {}
        self._settings: ShardsSettings | None = None
        self._adopted = False
        self._is_new = False
        self._begins_at = self._time_to_join = 0.0
        self._ending = False
        self._must_plan = True
        self._changed_tenants: dict[str, None] = {}
        self._being_planned: dict[str, None] | None = None
        self._bursts = Bursts()
        self._planned: dict[Member, placement.Worker] = {}
        self._configs: dict[str, dict[str, Any]] = {}
        self._failure: str | None = None
        self._stuck_since = math.inf
        self._rebalancing = rebalancing.Rebalancing()
        self._stepped = LongPoll()
        self._waker = Waker(context.clock, self._step)

    async def configure(self, spec: PoolSpec[ShardsSettings]) -> None:
        settings = spec.settings
        if self._settings is None:
            await self._load()  # Load first, so that no watch is left open if the store fails.
        placement_inputs = PlacementInputs(settings)
        await placement_inputs.open(spec.backend_settings, self._context.shared, self._wake)
        if self._settings:
            self.placement_inputs.close()
        self.placement_inputs, self._settings = placement_inputs, settings
        self._time_to_join = (settings.readiness_probe or ReadinessProbe(tcp=True)).deadline
        self.ownership.capacity = settings.capacity
        self.ownership.exclusive = settings.handoff == "exclusive"
        self.membership.pool, self.membership.lease = spec.name, settings.lease
        await self.tenants.configure(spec, settings.tenants)
        self._groups = {DEFAULT_GROUP: GroupSpec(spec.template)}
        self._wake()

    def groups(self) -> Mapping[str, GroupSpec]:
        return self._groups

    def zone_of(self, worker: Instance) -> str | None:
        node = self.placement_inputs.node_of(worker)
        return node.zone if node else None

    def demand(self, group: str, now: float) -> Demand:
        if self.latest is None or self._failure:
            return Demand("vreplicas", None, "the tenants' placement has yet to be worked out")
        return Demand("vreplicas", self.latest.size.workers, self.latest.size.reason)

    def observe(self, group: str, worker: Worker) -> None:
        self.membership.observe(worker)

    def adopted(self, group: str) -> None:
        self._adopted = True
        # Workers that are older than the pool may still have leases from a removed pool.
        if self._is_new and self.ownership.exclusive and self._context.workers(group):
            self._begins_at = self._context.clock.now() + 1.1 * self.membership.lease
        self._wake()

    def holds(self, group: str, worker: str) -> Sequence[Hold]:
        known = self._context.workers(group)[worker]
        if not (member := self.membership.members[known.instance.uid]).load:
            return ()
        detail = f"{member.load} in all"
        if revoked := len(member.seat.revoked):
            detail += f", of which it has been told to stop {revoked}"
        return [Hold("vreplicas", known.since, detail)]

    def report(self) -> KindReport:
        pending = self.latest.plan.pending.values() if self.latest else ()
        details = {
            "tenants": len(self.tenants.all),
            "vreplicas": sum(map(len, self.ownership.targets.values())),
            "pending": sum(each.vreplicas for each in pending),
            "unacknowledged": sum(
                len(m.seat.revoked) + sum(e > m.seat.acknowledged for e in m.seat.granted.values())
                for m in self.membership.members.values()
                if m.seat.acknowledged != m.seat.version
            ),
        }
        return KindReport(details, list(self._problems()))

    def _problems(self) -> Iterator[StatusProblem]:
        now, members = self._context.clock.now(), self.membership.present.values()
        for text in self.placement_inputs.problems:
            yield StatusProblem(ProblemType.BACKEND, text)
        rules = self.tenants.problems | self.tenants.failing_rules
        yield from _of_tenants(ProblemType.FAILING_RULE, rules.values(), len(rules))
        if self._failure:
            yield StatusProblem(ProblemType.STUCK_WORK, self._failure)
        if silent := [each.seat.name for each in members if each.seat.is_silent]:
            yield StatusProblem(ProblemType.WORKER, f"worker {listing(silent)} fell silent")
        never_asked = (m.worker for m in members if m.worker and m.joined_at is None)
        late = now - self.membership.lease
        if names := [
            w.name for w in never_asked if w.state is WorkerState.READY and w.since < late
        ]:
            text = f"worker {listing(names)} never asked for an assignment"
            yield StatusProblem(ProblemType.WORKER, text)
        if self.latest and now >= self._stuck_since + _STUCK_AFTER:
            pending = self.latest.plan.pending
            texts = (
                f"tenant {quoted(name)} has no place for {plural(each.vreplicas, 'vreplica')}, "
                f"because {each.reason}"
                for name, each in pending.items()
            )
            yield from _of_tenants(ProblemType.STUCK_WORK, texts, len(pending))

    def expect(self, phase: PoolPhase) -> None:
        self._ending = phase is not PoolPhase.RUNNING
        self._changed_tenants |= dict.fromkeys(self.tenants.all)
        self._wake()

    async def close(self) -> None:
        await self._waker.close(_PLAN_TIMEOUT)
        await self.planning.close()
        await self.tenants.close()
        if self._settings:
            self.placement_inputs.close()

    async def planned_unless_in_a_burst(self, tenant: str) -> None:
        if self._bursts.due_at is None:
            await self.planned(tenant)
            self._bursts.waited(self._context.clock.now())

    async def planned(self, tenant: str | None = None) -> None:
        """Waits, up to a timeout, until the plan has the last change to this or any tenant."""
        deadline = self._context.clock.now() + _PLAN_TIMEOUT
        awaited = self._changed_tenants  # Each plan takes this dict and leaves a new one.
        if awaited and (tenant is None or tenant in awaited):
            self._wake()
        elif self._being_planned is not None:
            awaited = self._being_planned
        else:
            return
        while awaited is self._changed_tenants or awaited is self._being_planned:
            if not self._is_ready or self._failure or self._context.clock.now() > deadline:
                return
            await self._stepped.wait()

    @property
    def _is_ready(self) -> bool:
        return self._adopted and self.placement_inputs.is_settled

    async def _load(self) -> None:
        records = await self._context.records.load()

        def under(prefix: str) -> dict[str, Any]:
            return {k.removeprefix(prefix): v for k, v in records.items() if k.startswith(prefix)}

        self._is_new = membership.EPOCH not in records
        self.membership.load(under(membership.RECORD), records.get(membership.EPOCH, 0))
        granted = {
            each for member in self.membership.members.values() for each in member.seat.granted
        }
        had = Counter(vreplica.tenant for vreplica in granted)
        self._changed_tenants |= dict.fromkeys(had)
        await self.tenants.load(under(tenants.RECORD), had)

    def _tenant_changed(self, name: str) -> None:
        self._changed_tenants[name] = None
        has_timer = self._bursts.due_at is not None
        if not self._bursts.puts_off(len(self.tenants.all), self._context.clock.now()):
            self._wake()
        elif not has_timer:
            self._wake(must_plan=False)

    def _wake(self, must_plan: bool = True) -> None:
        self._must_plan |= must_plan
        self._waker.wake()

    async def _step(self) -> float | None:
        try:
            if not self._is_ready:
                return None
            now = self._context.clock.now()
            if now < self._begins_at:
                return self._begins_at
            again = self.membership.expire(self._is_lost)
            is_due = self._bursts.due_at is not None and self._bursts.due_at <= now
            if self._must_plan or is_due or self._join_windows():
                await self._plan(now)
            while self.ownership.has_work:
                self.ownership.settle(_CHUNK)
                await give_way()
            await self.membership.publish(self._configs.__getitem__)
            self._failure = None
            times = *self._replace_workers(now), *self._join_windows()
            return earliest(again, self._bursts.due_at, *times)
        except EbbtideError as error:
            if self._failure != (failure := f"vreplicas cannot be placed: {describe(error)}"):
                log.error("%s", failure, extra={"pool": self.membership.pool})
            self._failure = failure
            return self._context.clock.now() + _RETRY_INTERVAL
        finally:
            self._being_planned = None
            self._stepped.notify()
            self._context.changed(DEFAULT_GROUP)

    def _join_windows(self) -> list[float]:
        """When each new worker stops waiting for those that started with it."""
        return [
            member.joined_at + workers.JOIN_WINDOW
            for member, planned in self._planned.items()
            if planned.availability is Availability.STARTING and member.joined_at is not None
            if member.worker and member.worker.state is WorkerState.READY
        ]

    def _is_lost(self, member: Member) -> bool:
        node = self.placement_inputs.node_of(member.worker.instance) if member.worker else None
        return node is not None and node.is_unreachable

    async def _plan(self, now: float) -> None:
        if is_new := await self.planning.prepare(self.tenants.most):
            self._changed_tenants |= dict.fromkeys([*self.tenants.all, *self.ownership.targets])
        self._must_plan = False
        self._bursts.plan_begins()
        described, before = self._describe_workers(now), self._planned
        changed, self._changed_tenants = self._changed_tenants, {}
        self._being_planned = changed
        # A worker that is back at work goes on with what it still had.
        kept = {
            vreplica.tenant
            for member, each in described.items()
            if each.availability is Availability.SCHEDULABLE and not member.seat.is_open
            for vreplica in member.seat.granted
        }
        to_restore = changed.keys() if is_new or self.latest is None else kept
        seats = {each.name: member.seat for member, each in described.items()}
        starts = {
            name: {
                s.name: n for s, n in self.ownership.layout(name).items() if seats.get(s.name) is s
            }
            async for name in paced(to_restore, tenants.TENANTS_AT_ONCE)
        }
        names = paced((*changed, *sorted(kept)), tenants.TENANTS_AT_ONCE)
        request = PlanRequest(
            policies=self.placement_inputs.policies,
            cluster=self._cluster(),
            workers=list(described.values()),
            tenants={name: self._for_planner(name) async for name in names},
            starts=starts,
        )
        try:
            reply = await self.planning.plan(request)
        except EbbtideError:
            self._must_plan, self._changed_tenants = True, changed | self._changed_tenants
            raise
        self._planned = described
        async for name, layout in paced(reply.layouts.items(), tenants.TENANTS_AT_ONCE):
            pending = reply.plan.pending.get(name)
            total = sum(layout.values()) + (pending.vreplicas if pending else 0)
            self.ownership.aim(name, total, {seats[worker]: n for worker, n in layout.items()})
            self._follow_config(name, total)
        for member in before | described:
            is_fit = (
                member in described and described[member].availability is Availability.SCHEDULABLE
            )
            is_ready = member.worker and member.worker.state is WorkerState.READY
            if is_fit and is_ready:
                self.ownership.open(member.seat)
            else:
                member.seat.is_open = False
        if self.latest is None:
            for member in self.membership.members.values():
                self.ownership.renew(member.seat)
        if reply.plan.moves:
            moves = plural(reply.plan.moves, "vreplica")
            log.info("is moving %s", moves, extra={"pool": self.membership.pool})
        self.latest = reply
        is_growing = any(each.availability is Availability.STARTING for each in described.values())
        is_stuck = reply.plan.pending and not is_growing
        self._stuck_since = min(self._stuck_since, now) if is_stuck else math.inf

    def _describe_workers(self, now: float) -> dict[Member, placement.Worker]:
        # A pod that reuses an ended pod's name must not seem to have that pod's vreplicas.
        taken = {each.name for member, each in self._planned.items() if member.worker is None}
        present = [each for name, each in self.membership.present.items() if name not in taken]
        if len(present) < len(self.membership.present):
            self._wake()
        return workers.for_planner(
            present, self.placement_inputs.node_of, self.ownership.capacity, now
        )

    def _cluster(self) -> placement.Cluster:
        assert self._settings
        nodes = [
            placement.CandidateNode(name=node.name, zone=node.zone, labels=node.labels)
            for node in self.placement_inputs.nodes.values()
            if node.takes_workers
        ]
        step = self._settings.scale_step
        return placement.Cluster(capacity=self.ownership.capacity, nodes=nodes, scale_step=step)

    def _for_planner(self, name: str) -> TenantDemand | None:
        if (tenant := self.tenants.all.get(name)) is None:
            return None
        own = tenant.settings
        return 0 if self._ending else tenant.wanted, own.node_selector, own.partitions

    def _follow_config(self, name: str, total: int) -> None:
        if not total:
            self._configs.pop(name, None)
        elif (tenant := self.tenants.all.get(name)) is None:
            self._configs.setdefault(name, {})  # The tenant was removed during the plan.
        elif (config := typed(tenant.settings.config)) != self._configs.get(name):
            self._configs[name] = config
            self.ownership.announce(name)

    def _replace_workers(self, now: float) -> list[float]:
        """Replaces silent, absent and misplaced workers. Returns when to check again."""
        times = []
        for member in self.membership.present.values():
            if member.seat.is_silent and not member.load:
                time = member.expires_at + self.membership.lease
            elif (
                member.joined_at is None and member.worker and not member.worker.instance.is_queued
            ):
                time = member.worker.instance.launched_at + self._time_to_join
            else:
                continue
            if time > now:
                times.append(time)
            else:
                self._context.replace(DEFAULT_GROUP, member.seat.name, DrainCause.UNHEALTHY)
        if name := self._misplaced(now):
            self._context.replace(DEFAULT_GROUP, name, DrainCause.REBALANCE)
        elif now < self._rebalancing.due_at < math.inf:
            times.append(self._rebalancing.due_at)
        return times

    def _misplaced(self, now: float) -> str | None:
        reply, seats = self.latest, [member.seat for member in self.membership.present.values()]
        at_rest = all(seat.is_open and seat.acknowledged == seat.version for seat in seats)
        if self._must_plan or not (at_rest and reply and seats and reply.size.workers):
            return None
        if reply.size.workers > len(seats) and self._context.may_grow():
            return None  # The new workers may restore the balance.
        if not self._can_spare_a_worker():
            return None
        planned = list(self._planned.values())
        if not self.placement_inputs.has_real_nodes:
            return rebalancing.beyond_a_gap(planned)
        if not reply.spreads_widely:
            return None
        return self._rebalancing.choose(planned, {node.zone for node in self._cluster().nodes}, now)

    def _can_spare_a_worker(self) -> bool:
        """Whether a worker's vreplicas have somewhere to go. If not, its drain would never end."""
        members = self.membership.present.values()
        room = self.ownership.capacity * (len(members) - 1)
        return self._context.may_grow() or sum(m.load for m in members) <= room


def _of_tenants(type: ProblemType, texts: Iterable[str], count: int) -> Iterator[StatusProblem]:
    yield from (StatusProblem(type, text) for text in islice(texts, _TENANTS_LISTED))
    if count > _TENANTS_LISTED:
        others = plural(count - _TENANTS_LISTED, "more tenant")
        yield StatusProblem(type, f"the same goes for {others}; see 'ebbtide tenants'")
