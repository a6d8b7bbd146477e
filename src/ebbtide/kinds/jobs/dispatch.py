"""Handing jobs to evaluators, taking their results, and noticing when one is lost."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy import Connection

from ebbtide.kinds.jobs import outcomes, prefetch
from ebbtide.kinds.jobs.fair_share import Contender
from ebbtide.kinds.jobs.group import Evaluator, JobGroup
from ebbtide.kinds.jobs.ledger import Ledger, LedgerUpdate
from ebbtide.kinds.jobs.messages import AttemptId, Instructions, Launch, Report, Result
from ebbtide.kinds.jobs.queries import running
from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.queries.outputs import Piece
from ebbtide.kinds.jobs.results import parse_result
from ebbtide.kinds.jobs.router import Router
from ebbtide.kinds.jobs.settings import JobsSettings
from ebbtide.kinds.jobs.values import Attempt, DefinitionId, LeaseHolder, Stage
from ebbtide.kinds.session import SilenceTimer
from ebbtide.model.clock import Clock
from ebbtide.model.errors import NotReady
from ebbtide.model.team import name_in
from ebbtide.model.worker import DrainCause, GroupId
from ebbtide.support.text import duration, plural
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_LONGEST_POLL = 5.0
_MAX_CLAIMS = 100
_TICK = 1.0
_DEFAULT_LEASE = JobsSettings.model_fields["lease"].default


class Dispatch:
    """Answers the evaluators' polls, and owns the timer that looks for silent evaluators."""

    def __init__(self, ledger: Ledger, router: Router, clock: Clock) -> None:
        self._ledger = ledger
        self._router = router
        self._clock = clock
        self._ticked_at: float | None = None
        self._waker = Waker(clock, self._tick)

    def on_update(self, update: LedgerUpdate) -> None:
        for holder in update.holders:
            if holder in self._ledger.leases or holder.group in self._router.groups:
                self._evaluator(holder).changes.notify()

    def live_tail(self, job: int) -> Piece | None:
        """Returns the unstored end of the output of the job's running attempt, if any."""
        if attempt := self._ledger.running.get(job):
            return self._evaluator(attempt.holder).tails.get((job, attempt.number))
        return None

    def obstacle(self, job: int) -> str | None:
        """Returns why the files of the job's running attempt cannot be moved, if they cannot."""
        if attempt := self._ledger.running.get(job):
            report = self._evaluator(attempt.holder).reported.get((job, attempt.number))
            if report and report.obstacle:
                return f"its files wait, because {report.obstacle}"
        return None

    def free_jobs_of_ended_workers(self, id: GroupId, uid: str | None = None) -> None:
        """Frees the jobs of this worker, or of all, if they are no longer in the group."""
        group = self._router.group(id)
        for evaluator in group.evaluators(uid):
            worker = group.workers().get(evaluator.holder.worker)
            if worker is None or worker.instance.uid != evaluator.holder.uid:
                evaluator.is_gone = True
                evaluator.changes.notify()
                self._waker.wake()

    async def close(self) -> None:
        await self._waker.close()

    async def poll(
        self, holder: LeaseHolder, report: Report, may_work: Callable[[], bool]
    ) -> Instructions:
        evaluator, group = self._evaluator(holder), self._router.group(holder.group)
        if report.sequence <= evaluator.sequence:
            raise NotReady("a later report has overtaken this one")
        now = self._clock.now()
        evaluator.sequence, evaluator.silence = report.sequence, SilenceTimer(now)
        evaluator.changes.notify()  # Ends the poll that this one replaces.
        deadline = now + min(_LONGEST_POLL, self._lease(holder) / 3) * report.wait

        async with evaluator.lock:
            self._note(evaluator, report, may_work)
            try:
                await self._keep_blocks(holder, report)
                while evaluator.sequence == report.sequence:
                    await self._exchange(group, evaluator, report)
                    if not report.handles_files:
                        await self._take_back_jobs_with_files(group, evaluator)
                    reply, left = self._instructions(group, evaluator), deadline - self._clock.now()
                    has_changes = reply.start or reply.stop or reply.leave or report.results
                    if has_changes or report.returned or left <= 0 or evaluator.is_gone:
                        return reply
                    await self._wait(group, evaluator, left)
            finally:
                group.offer_work()  # This evaluator may have been woken for work that it left.
        raise NotReady("a later report has overtaken this one")

    def _evaluator(self, holder: LeaseHolder) -> Evaluator:
        if self._ticked_at is None:
            self._waker.wake()
        return self._router.group(holder.group).evaluator(holder, self._clock.now())

    def _lease(self, holder: LeaseHolder) -> float:
        pool = self._router.pools.get(holder.pool)
        return pool.offer.settings.lease if pool else float(_DEFAULT_LEASE)

    def _note(self, evaluator: Evaluator, report: Report, may_work: Callable[[], bool]) -> None:
        before, tails = evaluator.reported, evaluator.tails
        evaluator.slots, evaluator.may_work = report.slots, may_work
        evaluator.may_leave = report.may_leave
        evaluator.reported = {(each.id, each.attempt): each for each in report.running}
        evaluator.tails = {
            # A block includes the tail that was sent before it.
            key: None if each.blocks else each.last_piece or tails.get(key)
            for key, each in evaluator.reported.items()
        }
        if before.keys() - evaluator.reported.keys():
            self._router.touch(evaluator.holder.group)

    async def _keep_blocks(self, holder: LeaseHolder, report: Report) -> None:
        def keep(db: Connection, changes: Changes) -> None:
            for each in report.running:
                if blocks := [block.piece for block in each.blocks]:
                    running.keep_blocks(db, changes, each.id, each.attempt, holder, blocks)

        if any(each.blocks for each in report.running):
            await self._ledger.commit(keep)

    async def _wait(self, group: JobGroup, evaluator: Evaluator, seconds: float) -> None:
        seen = evaluator.changes.version
        group.waiting[evaluator] = None
        group.offer_work()  # Jobs may have arrived during the exchange.
        try:
            await evaluator.changes.until(lambda: evaluator.changes.version != seen, seconds)
        finally:
            del group.waiting[evaluator]

    async def _exchange(self, group: JobGroup, evaluator: Evaluator, report: Report) -> None:
        """Takes results and claims their successors in one commit."""
        if self._ledger.in_doubt:
            raise NotReady("the store has failed")
        holder, leases, now = evaluator.holder, group.leases(evaluator), self._clock.wall()
        endings, fenced = {}, []
        for result in report.results:
            if (attempt := leases.get(result.id)) and attempt.number == result.attempt:
                endings[result.id] = self._ending(attempt, result, now)
            else:
                fenced.append(result)
        keys = {(each.id, each.attempt) for each in report.returned if each.id not in endings}
        returned = [each for each in leases.values() if (each.job, each.number) in keys]
        wanted = self._choose(group, evaluator, [e.attempt for e in endings.values()] + returned)
        if not (report.results or returned or wanted):
            return
        extra = self._extra_jobs(group, holder, wanted) if report.prefetches else 0

        def exchange(db: Connection, changes: Changes) -> None:
            running.end(db, changes, endings.values())
            running.give_back(db, changes, returned)
            for result in fenced:
                running.keep_cancelled_tail(
                    db, changes, result.id, result.attempt, holder, result.last_piece
                )
            for id, count in wanted.items():
                running.claim(db, changes, id, count, holder, now, extra)

        queues = [(group.queues[id], count + extra) for id, count in wanted.items()]

        def reserve(sign: int) -> None:
            evaluator.claiming += sign * wanted.total()
            for queue, count in queues:
                queue.claiming += sign * count

        reserve(+1)
        try:
            await self._ledger.commit(exchange, lambda: reserve(-1))
        finally:
            self._router.touch(holder.group)

    async def _take_back_jobs_with_files(self, group: JobGroup, evaluator: Evaluator) -> None:
        """Replaces an evaluator that would run these jobs in the wrong place."""
        holder, why = evaluator.holder, "is of an earlier release, which cannot handle files"
        attempts, now = [a for a in group.leases(evaluator).values() if a.files], self._clock.wall()

        def take_back(db: Connection, changes: Changes) -> None:
            endings = [running.Ending(a, outcomes.after_loss(a, why, now), None) for a in attempts]
            running.end(db, changes, endings)

        if attempts:
            await self._ledger.commit(take_back)
            if pool := self._router.pools.get(holder.pool):
                pool.context.replace(holder.group_name, holder.worker, DrainCause.UNHEALTHY)

    def _ending(self, attempt: Attempt, result: Result, now: float) -> running.Ending:
        definition, problem = self._ledger.queues[attempt.definition].definition, result.problem
        try:
            values = parse_result(result.values)
        except ValueError as error:
            values, problem = {}, problem or str(error)
        code, timed_out = result.exit_code, result.timed_out
        outcome = outcomes.after_exit(attempt, definition, code, timed_out, now, problem)
        if not result.has_run:
            outcome = outcome._replace(exit_code=None)
        outcome = outcome._replace(seconds=result.seconds)
        return running.Ending(attempt, outcome, result.last_piece, values)

    def _choose(
        self, group: JobGroup, evaluator: Evaluator, ending: Sequence[Attempt]
    ) -> Counter[DefinitionId]:
        ended = Counter(attempt.definition for attempt in ending)
        contenders = [
            Contender(
                id,
                queue.counts[Stage.RUNNING] + queue.claiming - ended[id],
                queue.due - queue.claiming,
            )
            for id, queue in group.queues.items()
        ]
        priorities = {id.project: queue.project.priority for id, queue in group.queues.items()}
        count = min(group.free_slots(evaluator, len(ending)), _MAX_CLAIMS)
        return group.fair_share.take(contenders, priorities, count) if count > 0 else Counter()

    def _extra_jobs(
        self, group: JobGroup, holder: LeaseHolder, wanted: Counter[DefinitionId]
    ) -> int:
        """Prefetches only where a batch cannot spoil a fair share, or the timing of a wait."""
        queues = [each for each in group.queues.values() if each.due]
        pool = self._router.pools.get(holder.pool)
        if len(queues) != 1 or pool is None or pool.offer.settings.target_wait:
            return 0
        [queue] = queues
        extra = prefetch.extra_jobs(wanted.total(), queue.due - queue.claiming, queue.run_time)
        return min(extra, _MAX_CLAIMS - wanted.total())

    def _instructions(self, group: JobGroup, evaluator: Evaluator) -> Instructions:
        """Compares the last report with the store, so the next reply makes up for a lost one."""
        if self._ledger.in_doubt:
            raise NotReady("the store has failed")
        leased = {(each.job, each.number): each for each in group.leases(evaluator).values()}
        reported = evaluator.reported
        dismissed = evaluator.may_leave and evaluator.holder.uid in group.dismissed
        return Instructions(
            start=[self._launch(each) for key, each in leased.items() if key not in reported],
            stop=[
                AttemptId(id=each.id, attempt=each.attempt)
                for key, each in reported.items()
                if key not in leased and not each.stopping
            ],
            leave=dismissed and not (leased or reported),
        )

    def _launch(self, attempt: Attempt) -> Launch:
        return Launch(
            id=attempt.job,
            attempt=attempt.number,
            project=name_in(attempt.definition.project),
            task_definition=attempt.definition.name,
            command=attempt.command,
            env=attempt.env,
            files=attempt.files,
            timeout=outcomes.timeout_of(
                attempt, self._ledger.queues[attempt.definition].definition
            ),
        )

    async def _tick(self) -> float | None:
        now = self._clock.now()
        passed, self._ticked_at = now - (self._ticked_at or now), now
        losses = []
        for id, group in self._router.groups.items():
            pool = self._router.pools.get(id.pool)
            # Time in which the controller was stalled or cut off does not count against a lease.
            excused = passed if pool and pool.context.is_cut_off(id.name) else passed - _TICK
            for evaluator in group.evaluators():
                evaluator.silence.excuse(max(excused, 0.0), now)
                if self._is_lost(evaluator):
                    losses.append(self._lose(group, evaluator))
        await asyncio.gather(*losses)
        if any(True for group in self._router.groups.values() for _ in group.evaluators()):
            return now + _TICK
        self._ticked_at = None
        return None

    def _is_lost(self, evaluator: Evaluator) -> bool:
        now, lease = self._clock.now(), self._lease(evaluator.holder)
        return evaluator.is_gone or evaluator.silence.due_at(lease, now) <= now

    async def _lose(self, group: JobGroup, evaluator: Evaluator) -> None:
        holder, now = evaluator.holder, self._clock.wall()
        why = "ended" if evaluator.is_gone else f"was silent for {duration(self._lease(holder))}"
        if attempts := list(group.leases(evaluator).values()):
            endings = [
                running.Ending(
                    each,
                    outcomes.after_loss(each, why, now),
                    evaluator.tails.get((each.job, each.number)),
                )
                for each in attempts
            ]
            try:
                await self._ledger.commit(partial(running.end, endings=endings))
            except NotReady:
                return  # The next tick tries again.
            jobs, about = plural(len(attempts), "job"), {"pool": holder.pool}
            log.warning("%s %s while it had %s", holder.worker, why, jobs, extra=about)
        in_use = evaluator.lock.locked() or evaluator.claiming or group.leases(evaluator)
        if self._is_lost(evaluator) and not (in_use or self._ledger.in_doubt):
            group.forget(evaluator)
            # Replace a worker that has no evaluator left, or it would count as capacity for ever.
            pool = self._router.pools.get(holder.pool)
            if pool and not (evaluator.is_gone or any(group.evaluators(holder.uid))):
                pool.context.replace(holder.group_name, holder.worker, DrainCause.UNHEALTHY)
            self._router.touch(holder.group)
