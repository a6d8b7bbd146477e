"""Handing jobs to evaluators, taking their results, and noticing when one is lost."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence

from sqlalchemy import Connection

from ebbtide.kinds.jobs import outcomes
from ebbtide.kinds.jobs.board import Board
from ebbtide.kinds.jobs.crew import Crew, Evaluator
from ebbtide.kinds.jobs.ledger import Ledger, News
from ebbtide.kinds.jobs.messages import AttemptId, Instructions, Report, Result, Task
from ebbtide.kinds.jobs.settings import JobsSettings
from ebbtide.kinds.jobs.turns import Contender
from ebbtide.model.clock import Clock
from ebbtide.model.errors import NotReady
from ebbtide.model.job import Attempt, DefinitionId, Lessee, Stage
from ebbtide.model.text import duration, plural
from ebbtide.model.waker import Waker
from ebbtide.model.worker import DrainCause, GroupId
from ebbtide.store.jobs import running
from ebbtide.store.jobs.changes import Changes

log = logging.getLogger(__name__)

LONGEST_POLL = 5.0
MOST_AT_ONCE = 100
TICK = 1.0
_USUAL_LEASE = JobsSettings.model_fields["lease"].default


class Dispatch:
    def __init__(self, ledger: Ledger, board: Board, clock: Clock) -> None:
        self._ledger = ledger
        self._board = board
        self._clock = clock
        self._ticked_at: float | None = None
        self._waker = Waker(clock, self._tick)

    def hear(self, news: News) -> None:
        for lessee in news.lessees:
            if lessee in self._ledger.leases or lessee.group in self._board.crews:
                self._evaluator(lessee).news.set()

    def output(self, job: int) -> str | None:
        """Of the attempt that is running, if any."""
        if attempt := self._ledger.running.get(job):
            return self._evaluator(attempt.lessee).outputs.get((job, attempt.number), "")
        return None

    def bury(self, group: GroupId, uid: str | None = None) -> None:
        """Frees the jobs of this worker, or of all, if they are no longer in the group."""
        crew = self._board.crew(group)
        for evaluator in crew.evaluators(uid):
            worker = crew.workers.get(evaluator.lessee.worker)
            if worker is None or worker.instance.uid != evaluator.lessee.uid:
                evaluator.is_gone = True
                evaluator.news.set()
                self._waker.wake()

    async def close(self) -> None:
        await self._waker.close()

    async def attend(
        self, lessee: Lessee, report: Report, may_work: Callable[[], bool]
    ) -> Instructions:
        evaluator, crew = self._evaluator(lessee), self._board.crew(lessee.group)
        if report.sequence <= evaluator.sequence:
            raise NotReady("a later report has overtaken this one")
        evaluator.sequence, evaluator.silence = report.sequence, 0.0
        evaluator.heard_at = now = self._clock.now()
        evaluator.news.set()  # Ends the poll that this one replaces.
        deadline = now + min(LONGEST_POLL, self._lease(lessee) / 3) * report.wait

        async with evaluator.turn:
            self._note(evaluator, report, may_work)
            results: Sequence[Result] = report.results
            try:
                while evaluator.sequence == report.sequence:
                    await self._exchange(crew, evaluator, results)
                    reply, left = self._instructions(crew, evaluator), deadline - self._clock.now()
                    has_news = reply.start or reply.stop or reply.leave or results
                    if has_news or left <= 0 or evaluator.is_gone:
                        return reply
                    await self._wait(crew, evaluator, left)
            finally:
                crew.offer_work()  # It may have been woken for work that it did not take.
        raise NotReady("a later report has overtaken this one")

    def _evaluator(self, lessee: Lessee) -> Evaluator:
        if self._ticked_at is None:
            self._waker.wake()
        return self._board.crew(lessee.group).evaluator(lessee, self._clock.now())

    def _lease(self, lessee: Lessee) -> float:
        member = self._board.members.get(lessee.pool)
        return member.offer.settings.lease if member else float(_USUAL_LEASE)

    def _note(self, evaluator: Evaluator, report: Report, may_work: Callable[[], bool]) -> None:
        before, outputs = evaluator.reported, evaluator.outputs
        evaluator.slots, evaluator.may_work = report.slots, may_work
        evaluator.may_leave = report.may_leave
        evaluator.reported = {(each.id, each.attempt): each for each in report.running}
        evaluator.outputs = {
            key: each.output or outputs.get(key, "") for key, each in evaluator.reported.items()
        }
        if before.keys() - evaluator.reported.keys():
            self._board.touch(evaluator.lessee.group)

    async def _wait(self, crew: Crew, evaluator: Evaluator, seconds: float) -> None:
        evaluator.news.clear()
        crew.waiting[evaluator] = None
        crew.offer_work()  # Some may have come during the exchange.
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await evaluator.news.wait()
        finally:
            del crew.waiting[evaluator]

    async def _exchange(self, crew: Crew, evaluator: Evaluator, results: Sequence[Result]) -> None:
        """Takes results and claims their successors in one commit."""
        if self._ledger.in_doubt:
            raise NotReady("the store has failed")
        lessee, leases, now = evaluator.lessee, crew.leases(evaluator), self._clock.wall()
        endings, fenced = {}, []
        for result in results:
            if (attempt := leases.get(result.id)) and attempt.number == result.attempt:
                definition = self._ledger.lines[attempt.definition].definition
                code, timed_out = result.exit_code, result.timed_out
                outcome = outcomes.after_exit(attempt, definition, code, timed_out, now)
                endings[result.id] = attempt, outcome, result.output
            else:
                fenced.append(result)
        wanted = self._choose(crew, evaluator, [attempt for attempt, _, _ in endings.values()])
        if not (results or wanted):
            return

        def exchange(db: Connection, changes: Changes) -> None:
            for attempt, outcome, output in endings.values():
                running.end(db, changes, attempt, outcome, output)
            for result in fenced:
                running.keep_last_words(db, result.id, result.attempt, lessee, result.output)
            for id, count in wanted.items():
                running.claim(db, changes, id, count, lessee, now)

        lines = [(crew.lines[id], count) for id, count in wanted.items()]

        def reserve(sign: int) -> None:
            evaluator.claiming += sign * wanted.total()
            for line, count in lines:
                line.claiming += sign * count

        reserve(+1)
        try:
            await self._ledger.commit(exchange, lambda: reserve(-1))
        finally:
            self._board.touch(lessee.group)

    def _choose(
        self, crew: Crew, evaluator: Evaluator, ending: Sequence[Attempt]
    ) -> Counter[DefinitionId]:
        ended = Counter(attempt.definition for attempt in ending)
        contenders = [
            Contender(
                id, line.counts[Stage.RUNNING] + line.claiming - ended[id], line.due - line.claiming
            )
            for id, line in crew.lines.items()
        ]
        priorities = {id.project: line.project.priority for id, line in crew.lines.items()}
        count = min(crew.free_slots(evaluator, len(ending)), MOST_AT_ONCE)
        return crew.turns.take(contenders, priorities, count) if count > 0 else Counter()

    def _instructions(self, crew: Crew, evaluator: Evaluator) -> Instructions:
        """Whatever makes its state agree with the store's, so a lost reply costs no attempt."""
        if self._ledger.in_doubt:
            raise NotReady("the store has failed")
        leased = {(each.job, each.number): each for each in crew.leases(evaluator).values()}
        reported = evaluator.reported
        dismissed = evaluator.may_leave and evaluator.lessee.uid in crew.dismissed
        return Instructions(
            start=[self._task(each) for key, each in leased.items() if key not in reported],
            stop=[
                AttemptId(id=each.id, attempt=each.attempt)
                for key, each in reported.items()
                if key not in leased and not each.stopping
            ],
            leave=dismissed and not (leased or reported),
        )

    def _task(self, attempt: Attempt) -> Task:
        return Task(
            id=attempt.job,
            attempt=attempt.number,
            project=attempt.definition.project,
            task_definition=attempt.definition.name,
            command=attempt.command,
            env=attempt.env,
            timeout=outcomes.timeout_of(attempt, self._ledger.lines[attempt.definition].definition),
        )

    async def _tick(self) -> float | None:
        now = self._clock.now()
        # No more than a tick, so that a controller which stood still blames nobody for it.
        passed = min(now - (self._ticked_at or now), TICK)
        self._ticked_at = now
        crews = self._board.crews.values()
        everyone = [(crew, evaluator) for crew in crews for evaluator in crew.evaluators()]
        losses = []
        for crew, evaluator in everyone:
            member = self._board.members.get(evaluator.lessee.pool)
            if not (member and member.loop.is_cut_off(evaluator.lessee.group_name)):
                evaluator.silence += passed
            if evaluator.is_gone or evaluator.silence > self._lease(evaluator.lessee):
                losses.append(self._lose(crew, evaluator))
        await asyncio.gather(*losses)
        if any(True for crew in self._board.crews.values() for _ in crew.evaluators()):
            return now + TICK
        self._ticked_at = None
        return None

    async def _lose(self, crew: Crew, evaluator: Evaluator) -> None:
        lessee, now = evaluator.lessee, self._clock.wall()
        why = "ended" if evaluator.is_gone else f"was silent for {duration(self._lease(lessee))}"
        if attempts := list(crew.leases(evaluator).values()):
            outputs = dict(evaluator.outputs)

            def lose(db: Connection, changes: Changes) -> None:
                for each in attempts:
                    output = outputs.get((each.job, each.number))
                    running.end(db, changes, each, outcomes.after_loss(each, why, now), output)

            try:
                await self._ledger.commit(lose)
            except NotReady:
                return  # The next tick tries again.
            jobs, about = plural(len(attempts), "job"), {"pool": lessee.pool}
            log.warning("%s %s while it had %s", lessee.worker, why, jobs, extra=about)
        in_use = evaluator.turn.locked() or evaluator.claiming or crew.leases(evaluator)
        if (evaluator.is_gone or evaluator.silence) and not (in_use or self._ledger.in_doubt):
            crew.forget(evaluator)
            # Unless another has started in it, the worker would count as supply for ever.
            member = self._board.members.get(lessee.pool)
            if member and not (evaluator.is_gone or any(crew.evaluators(lessee.uid))):
                member.loop.replace(lessee.group_name, lessee.worker, DrainCause.UNHEALTHY)
            self._board.touch(lessee.group)
