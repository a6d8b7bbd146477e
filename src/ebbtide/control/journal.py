"""Writing down what happens in a group: in the store for the next controller, and in the log."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from ebbtide.control.context import Context
from ebbtide.model.decision import Decision
from ebbtide.model.errors import NotReady
from ebbtide.model.worker import (
    DEFAULT_GROUP,
    DrainCause,
    GroupId,
    Worker,
    WorkerState,
    group_prefix,
)
from ebbtide.scaling.reasons import reasons
from ebbtide.scaling.state import Ended, Moved
from ebbtide.store.state import PastDecision
from ebbtide.support.text import plural

log = logging.getLogger(__name__)

_ENDED_KEPT = 10


class GroupJournal:
    """Owns a group's rows in the store, and its list of the workers that ended last."""

    def __init__(
        self,
        context: Context,
        group: GroupId,
        saved_count: int | None,
        workers: Callable[[], Mapping[str, Worker]],
        redact_output: Callable[[str], str],
    ) -> None:
        self.ended: deque[Ended] = deque(maxlen=_ENDED_KEPT)
        self.endings: Counter[WorkerState] = Counter()
        self.last_failure: Ended | None = None
        self.is_stored = group.name == DEFAULT_GROUP or saved_count is not None
        """Whether a restart would find the group, even if its kind no longer lists it."""
        self._context = context
        self._group = group
        self._workers = workers
        self._redact_output = redact_output
        self._count = saved_count
        self._first_decision: PastDecision | None = None
        self._last_write: tuple[PastDecision, asyncio.Future[None]] | None = None

    def moved(self, move: Moved) -> None:
        worker = move.worker

        def save() -> Awaitable[None]:
            # Save the worker as it is by then, or a retry could undo an order to stop.
            return self._context.store.save_workers(self._group, [self._workers()[worker.name]])

        self._context.writes.start((self, worker.instance.uid), save)
        news = "is back at work" if move.was_revived else f"is {worker.state}"
        if worker.cause not in (None, DrainCause.EXTERNAL):
            why = worker.instance.unhealthy if worker.cause is DrainCause.UNHEALTHY else None
            news += f" ({why or str(worker.cause).replace('_', '-')})"
        self._log(logging.INFO, worker, news)

    def end(self, ended: Ended) -> None:
        worker, output = ended.worker, self._redact_output(ended.exit.output)
        ended = ended._replace(exit=replace(ended.exit, output=output))
        self.ended.appendleft(ended)
        self.endings[worker.state] += 1
        if worker.state is WorkerState.FAILED:
            self.last_failure = ended
            self._log(logging.WARNING, worker, f"failed: it {ended.summary}")
        else:
            self._log(logging.INFO, worker, "has stopped")

    def forget(self, uids: Sequence[str]) -> None:
        for uid in uids:
            self._context.writes.cancel((self, uid))
        self._context.declared.forget(uids)
        self._context.store.forget_workers(self._group.pool, uids)

    def store_now(self, worker: Worker) -> None:
        """Stores the worker no later than the next write."""
        self._context.writes.repeat_now((self, worker.instance.uid))

    def decided(self, decision: Decision, now: float) -> None:
        if decision.desired == self._count:
            return
        self._count, sentences = decision.desired, reasons(decision, now)
        pool, name = self._group
        past = PastDecision(name, self._context.clock.wall(), decision.desired, sentences)
        if self.is_stored:
            self._write(past)
        else:
            self._first_decision = past
        about = {"pool": pool, "desired": decision.desired}
        wants = plural(decision.desired, "worker")
        log.info("%swants %s. %s", group_prefix(name), wants, " ".join(sentences), extra=about)

    async def store_group(self) -> None:
        """Save the group before starting workers, or a restart cannot find it."""
        while past := self._first_decision:
            await self._context.store.add_decision(self._group.pool, past)
            if self._first_decision is past:
                self.is_stored, self._first_decision = True, None

    async def store_count(self) -> None:
        """Waits until the last decision is stored, and writes it again if that has failed."""
        if (last := self._last_write) is None:
            return
        try:
            await asyncio.shield(last[1])
        except NotReady:
            await asyncio.shield(self._write((self._last_write or last)[0]))

    def _write(self, past: PastDecision) -> asyncio.Future[None]:
        write = self._context.store.add_decision(self._group.pool, past)
        self._last_write = past, write
        return write

    def _log(self, level: int, worker: Worker, news: str) -> None:
        about = {"pool": self._group.pool, "worker": worker.name}
        log.log(level, "%s %s", worker.name, news, extra=about)
