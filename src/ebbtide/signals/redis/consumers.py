"""Which workers have a task, judged by their connections to Redis. This does no I/O.

A consumer is idle while it is blocked in a pop. Redis shows only each connection's last command,
so a worker that has been busy since it started may never have been seen to pop. A consumer that
polls is idle only just after a poll that can have found nothing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ebbtide.model.address import Connection
from ebbtide.model.signal import Activity, Taken, Unrecognised, Unsure
from ebbtide.model.worker import Instance
from ebbtide.signals.redis.clients import MOVES, Client, Clients
from ebbtide.support.text import plural

_NO_MATCH = "none of Redis's connections can be matched to it, as behind a proxy or NAT"
_MAY_BE_OWN = f"{_NO_MATCH}, and a connection that may be its own is not waiting"
_POLLS = "it has not waited in a blocking pop, and Redis does not show who is busy otherwise"
_NOT_POLLING = (
    "it polls for tasks, and has not just found its queue empty; "
    "if it takes no tasks from Redis, give the rule 'find_holds: false'"
)
_UNSEEN = (
    "it uses Redis, and has not been seen to wait for a task; "
    "if it never uses a blocking pop, give the rule 'find_holds: false'"
)
_JUST_STARTED = 0.1
"""Few programs can connect and pop within this many seconds of their start."""
_SILENT = 2
"""A worker that polls for tasks is seldom silent for this many seconds."""
_EMPTY_FOR = _SILENT + 0.5
"""Once a queue has been empty for this long, a worker that popped its last task is silent."""


@dataclass(slots=True)
class _Consumer:
    """What the polls so far have shown of one worker."""

    pops_before: int | None
    """The server's count of blocking pops before the worker connected."""
    may_have_popped: bool = False
    slots: int = 0
    """The most pops in which the worker has waited at once, as with one for each thread."""
    was_idle: bool = False
    has_had_a_turn: bool = False
    """The worker has most likely taken a task, although it has not been seen to pop."""
    tasks: int = 0
    """The worker has had at least this many tasks for a whole interval."""
    least: int = 0
    since: float = 0.0
    """The worker has had at least `least` tasks at every poll since this time."""


class Consumers:
    """Owns what has been learnt of each worker, and of the program that they all run."""

    def __init__(
        self, interval: float, *, adds_tasks: bool, counts_moved: bool, is_schedule: bool
    ) -> None:
        """`counts_moved` says that the rule reads the list to which a pop may move its item."""
        # A schedule, or a list of work in progress, need never be empty.
        self._empties = adds_tasks and not (counts_moved or is_schedule)
        self._interval = interval
        self._adds_tasks = adds_tasks
        self._counts_moved = counts_moved
        self._known: dict[str, _Consumer] = {}
        self._have_waited: set[Connection] = set()
        self._program_polls = False
        self._server_has_pollers = False
        self._has_polling_workers = False
        self._empty_since = math.inf
        """Every look at the queue since this time has found it empty."""
        self._last_pops: int | None = 0
        self._awaiting_backlog: list[_Consumer] = []

    @property
    def wants_backlog(self) -> bool:
        """Whether it would help the next judgement to know if the queue is empty."""
        return self._adds_tasks and (self._has_polling_workers or bool(self._awaiting_backlog))

    def is_known_to_wait(self, worker: Instance) -> bool:
        return self._known[worker.uid].slots > 0

    def note_queue(self, now: float, *, is_empty: bool) -> None:
        """Follows each judgement. `is_empty` is false if nobody looked."""
        self._empty_since = min(self._empty_since, now) if is_empty else math.inf
        # What was waiting when the workers began to use Redis has been taken.
        for consumer in self._awaiting_backlog if is_empty else ():
            consumer.has_had_a_turn = True

    def judge(
        self,
        workers: Sequence[Instance],
        clients: Clients,
        own: Mapping[str, Sequence[Client]],
        others: Sequence[Client],
        reported: Mapping[str, int],
        now: float,
    ) -> dict[str, Activity]:
        """`reported` has the number of tasks of each worker that can be asked for it."""
        pops = clients.blocking_pops
        self._known = {w.uid: self._updated(w, own[w.name], pops, now) for w in workers}
        self._credit_pops(clients, workers, own)
        unmatched = [w for w in workers if not (own[w.name] or self.is_known_to_wait(w))]
        self._awaiting_backlog = []
        self._server_has_pollers, self._has_polling_workers = clients.has_pollers, False
        activities = {
            w.name: self._matched(w, own[w.name], reported.get(w.name, 0), now) for w in workers
        }
        activities |= self._unmatched(unmatched, others)
        self._have_waited = {
            each.connection
            for each in clients.every
            if each.is_waiting or each.connection in self._have_waited
        }
        return activities

    def _updated(
        self, worker: Instance, own: Sequence[Client], pops: int | None, now: float
    ) -> _Consumer:
        consumer = self._known.get(worker.uid)
        if consumer is None:
            # An adopted worker, or a quick one, may have popped before its first poll.
            is_new = not (own or (worker.running and now > worker.started_at + _JUST_STARTED))
            consumer = _Consumer(pops if is_new else 0)
        consumer.may_have_popped |= pops is None or pops != consumer.pops_before
        waiting, has_popped = sum(c.is_waiting for c in own), any(c.has_popped for c in own)
        consumer.slots = max(consumer.slots, waiting, has_popped)
        if self._counts_moved and any(client.command in MOVES for client in own):
            self._adds_tasks = False
        return consumer

    def _credit_pops(
        self, clients: Clients, workers: Sequence[Instance], own: Mapping[str, Sequence[Client]]
    ) -> None:
        """New pops that no other connection accounts for must be those of the unseen workers."""
        before, self._last_pops = self._last_pops, clients.blocking_pops
        if before is None or clients.blocking_pops is None:
            return
        unseen = [worker for worker in workers if not self.is_known_to_wait(worker)]
        # `redis-cli` closes its connection at once, and a pod may pop before its address is known.
        suspects = [worker for worker in unseen if own[worker.name]] or unseen
        visible = sum(c.is_waiting or (c.has_popped and not c.silent_for) for c in clients.every)
        if visible < clients.blocking_pops - before <= visible + len(suspects):
            for worker in suspects:
                self._known[worker.uid].has_had_a_turn = True

    def _matched(
        self, worker: Instance, own: Sequence[Client], reported: int, now: float
    ) -> Activity:
        consumer = self._known[worker.uid]
        if reported:
            return self._busy(worker, reported, now, "it has not said that it is idle")
        if not consumer.slots:
            return self._unseen(worker, own, now)
        tasks = consumer.slots - sum(client.is_waiting for client in own)
        # A client's pool may keep a spare connection whose last command was a pop. So those
        # count only until the number of slots is known.
        if not consumer.was_idle:
            fresh = (c for c in own if c.has_popped and c.connection not in self._have_waited)
            tasks = max(tasks, len(list(fresh)))
        consumer.was_idle |= not tasks
        return self._busy(worker, tasks, now, "it is not waiting in a pop")

    def _unseen(self, worker: Instance, own: Sequence[Client], now: float) -> Activity:
        """Judges a worker that has never been seen in a blocking pop."""
        consumer = self._known[worker.uid]
        if not any(client.may_have_taken for client in own):
            return Unrecognised()
        self._program_polls |= any(client.polls for client in own)
        program_waits = any(each.slots for each in self._known.values())
        is_silent = all(c.silent_for >= _SILENT for c in own if c.may_have_taken)
        if not consumer.may_have_popped or (self._program_polls and not program_waits):
            return self._polling(now, is_silent=is_silent)
        # A worker that is still loading must not count as demand, or each would start another.
        self._awaiting_backlog += [] if consumer.has_had_a_turn else [consumer]
        tasks = int(consumer.has_had_a_turn and is_silent)
        return self._busy(worker, tasks, now, _UNSEEN) or Unsure(_UNSEEN, at_work=1)

    def _polling(self, now: float, *, is_silent: bool) -> Activity:
        """A silent poller may be asleep or at work, so its stop waits for its next poll."""
        if not (self._program_polls or self._server_has_pollers):
            return Unrecognised(_POLLS)
        self._has_polling_workers = True
        may_have_popped = self._empties and now < self._empty_since + _EMPTY_FOR
        if is_silent or may_have_popped:
            return Unsure(_NOT_POLLING, seems_idle=True)
        return Unrecognised()

    def _busy(self, worker: Instance, tasks: int, now: float, doubt: str) -> Activity:
        """A task counts once it has lasted from one poll to the next.

        Otherwise the instant between two pops would count as demand, and so would a task that
        the last reading still had in the queue.
        """
        consumer = self._known[worker.uid]
        least = min(consumer.least, tasks)
        if not least:
            consumer.tasks, consumer.least, consumer.since = 0, tasks, now
        elif now >= consumer.since + 0.8 * self._interval and not worker.stopping:
            consumer.tasks, consumer.least, consumer.since = least, tasks, now
        else:
            consumer.tasks, consumer.least = min(consumer.tasks, tasks), least
        if consumer.tasks:
            detail = f"it has taken {plural(consumer.tasks, 'task')}"
            return Taken(detail, consumer.tasks if self._adds_tasks else 0, tasks)
        return Unsure(doubt, at_work=tasks) if tasks else None

    def _unmatched(
        self, workers: Sequence[Instance], others: Sequence[Client]
    ) -> dict[str, Activity]:
        """Any connection that is no older than these workers may be theirs, through a proxy."""
        began = min((worker.started_at for worker in workers), default=0.0)
        young = [client for client in others if client.opened_at >= began - 1]
        at_work = [c for c in young if c.may_have_taken and not c.polls]
        has_popped = any(c.has_popped or c.connection in self._have_waited for c in at_work)
        are_too_few_idle = sum(c.is_waiting or c.polls for c in young) < len(workers)
        is_in_doubt = has_popped or (bool(at_work) and are_too_few_idle)
        activities: dict[str, Activity] = {}
        for worker in workers:
            consumer = self._known[worker.uid]
            if is_in_doubt and consumer.may_have_popped:
                activities[worker.name] = Unsure(_MAY_BE_OWN)
            elif are_too_few_idle and consumer.has_had_a_turn:
                activities[worker.name] = Unsure(_UNSEEN, at_work=1)
            else:
                activities[worker.name] = Unrecognised(_NO_MATCH)
        return activities
