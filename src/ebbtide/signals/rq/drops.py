"""Putting back the job that an RQ worker drops as it ends, whoever has stopped it.

RQ drops a job if its stop signal arrives between taking the job and marking itself busy. No
moment is safe from that, since an idle worker can be handed a job at any time. A worker of one
queue leaves such a job in RQ's intermediate list. For any other, all of RQ's jobs are searched.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

from ebbtide.signals.rq.fronts import Front, Fronts, left_too_early, left_too_late
from ebbtide.signals.rq.jobs import Job, UnlistedJobs
from ebbtide.signals.rq.workers import Register, Registration
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from redis.asyncio import Redis

log = logging.getLogger(__name__)

STRANDED_AFTER = 10.0
"""A worker starts a job within milliseconds of taking it. RQ fails the job after a minute."""
_ENDS_WITHIN = 10.0
"""A worker that has dropped a job signs off within this time."""
_BEATS_WITHIN = 2.0
"""A worker writes a heartbeat just before it pops a job, and another within this time after."""
_TOO_MANY = 20
"""If unlisted jobs outnumber ended workers by this many, somebody has deleted a queue."""


class Baseline(TypedDict):
    """What a search found just before Ebbtide signalled a worker."""

    queues: list[str]
    unlisted: list[list[str]]


@dataclass
class _Ending:
    """What is known of one RQ worker that has ended."""

    search_after: float
    ended_at: float
    popped_since: float
    """The earliest time at which the worker may have taken a job that it then dropped."""
    fronts: Mapping[str, Sequence[Front]]
    """By queue, the fronts up to the worker's end. It has only the queues that need a search."""
    suspects: set[Job] | None = None


@dataclass
class _Leaving:
    """A worker that is draining, and has not been signalled yet."""

    since: float
    search_due_at: float
    unlisted_since: dict[Job, float] = field(default_factory=dict)


class DroppedJobs:
    """Owns the jobs that ended workers may have dropped, until their fate is known."""

    def __init__(
        self, redis: "Redis", prefix: str, queues: Sequence[str], register: Register
    ) -> None:
        self._queues = queues
        self._register = register
        self._jobs = UnlistedJobs(redis, prefix)
        self._fronts = Fronts(redis, prefix)
        self._leaving: dict[str, _Leaving] = {}
        self._endings: dict[str, _Ending] = {}
        self._unstarted_since: dict[Job, float] = {}

    async def watch(self, registrations: Collection[Registration]) -> None:
        """Looks at the queues whose jobs would leave no trace if these workers dropped them."""
        await self._fronts.look(self._untraced(r for r in registrations if not r.has_left))

    async def baselines(self, leaving: Mapping[str, Sequence[Registration]]) -> dict[str, Baseline]:
        """By uid, a new baseline for each worker that has one: the jobs that are unlisted now."""
        # With one time for all, the workers that leave together share one search.
        now = _now()
        self._leaving = {uid: self._leaving.get(uid) or _Leaving(now, now) for uid in leaving}
        found: dict[str, Baseline] = {}
        for uid, registrations in leaving.items():
            worker, untraced = self._leaving[uid], self._untraced(registrations)
            if registrations and not untraced:
                found[uid] = {"queues": [], "unlisted": []}
                continue
            queues, due_at = untraced.union(self._queues), worker.search_due_at
            if due_at <= _now() and (search := await self._jobs.search(queues, due_at)):
                if not self._may_be_starting(worker, registrations, search.jobs):
                    unlisted = sorted(map(list, search.jobs))
                    found[uid] = {"queues": sorted(queues), "unlisted": unlisted}
                # The stop signal may come much later, so repeat the search after a pause.
                worker.search_due_at = _now() + max(1.0, 10 * search.duration)
        return found

    async def recover(self, ended: Mapping[str, Baseline | None]) -> set[str]:
        """Requeues stranded jobs. Takes and returns the keys of ended workers' registrations.

        It returns those whose jobs are all accounted for.
        """
        self._endings = {key: each for key, each in self._endings.items() if key in ended}
        now = _now()
        for each in await self._register.fetch(ended.keys() - self._endings.keys()):
            self._endings[each.key] = await self._ending(each, ended[each.key], now)
        taken = await self._jobs.taken(self._queues)
        for key, ending in self._endings.items():
            if ending.suspects is None:
                dropped = await self._dropped(ending, ended[key])
                ending.suspects = None if dropped is None else dropped | taken

        unstarted = await self._jobs.not_started(taken | self._suspects())
        now, since = _now(), self._unstarted_since
        self._unstarted_since = {job: since.get(job, now) for job in unstarted}
        # Requeue the newest first, so that the oldest ends up at the front.
        for job in sorted(unstarted, key=lambda job: job.enqueued_at, reverse=True):
            if now - self._unstarted_since[job] >= STRANDED_AFTER:
                if await self._jobs.requeue(job):
                    log.warning(
                        "requeued RQ job %s, which was taken but not started", quoted(job.id)
                    )
                unstarted.remove(job)
        return {
            key
            for key, ending in self._endings.items()
            if ending.suspects is not None and not ending.suspects & unstarted
        }

    async def close(self) -> None:
        await self._jobs.close()

    def _untraced(self, registrations: Iterable[Registration]) -> frozenset[str]:
        """The queues of these workers, but for a worker that reads just one of the rule's."""
        return frozenset(
            queue
            for each in registrations
            for queue in each.queues
            if len(each.queues) > 1 or queue not in self._queues
        )

    def _suspects(self) -> set[Job]:
        return {job for ending in self._endings.values() for job in ending.suspects or ()}

    def _may_be_starting(
        self, worker: _Leaving, registrations: Sequence[Registration], unlisted: Collection[Job]
    ) -> bool:
        """Whether the worker may have taken one of these jobs, and is only slow to start it."""
        now = _now()
        worker.unlisted_since = {job: worker.unlisted_since.get(job, now) for job in unlisted}
        unexplained = set(unlisted) - self._suspects()
        return (
            now - worker.since < STRANDED_AFTER
            and any(each.state != "busy" for each in registrations)
            and any(now - worker.unlisted_since[job] < STRANDED_AFTER for job in unexplained)
        )

    async def _ending(self, worker: Registration, baseline: Baseline | None, now: float) -> _Ending:
        queues = frozenset(baseline["queues"]) if baseline else self._untraced([worker])
        if worker.state == "busy" or worker.was_signalled_in_a_job:
            # The worker's last job is among the started ones, where RQ finds it.
            queues = frozenset()
        ended_at = worker.died_at or time.time()
        popped_since, search_after = ended_at - _ENDS_WITHIN, now
        if baseline is None:
            popped_since = max(popped_since, (worker.heartbeat_at or 0) - _BEATS_WITHIN)
            # Workers that keep exiting, as with --max-jobs, must not keep Redis busy searching.
            search_after = max(now, self._jobs.rested_at)
        return _Ending(search_after, ended_at, popped_since, await self._fronts.look(queues))

    async def _dropped(self, ending: _Ending, baseline: Baseline | None) -> set[Job] | None:
        """The jobs that a worker may have dropped, or None until they have been searched for."""
        if not (queues := frozenset(ending.fronts)):
            return set()
        if ending.search_after > _now():
            return None
        if (search := await self._jobs.search(queues, ending.search_after)) is None:
            return None
        before = {Job(*job) for job in baseline["unlisted"]} if baseline else set()
        dropped = set()
        for job in search.jobs - before:
            fronts = ending.fronts.get(job.queue)
            if not fronts or left_too_late(job, fronts, ending.ended_at):
                continue
            # After a restart of the controller, only the baseline tells what had left before.
            knows_the_past = baseline is None or fronts[0].at <= ending.popped_since
            if not (knows_the_past and left_too_early(job, fronts, ending.popped_since)):
                dropped.add(job)
        if len(dropped) > len(self._endings) + _TOO_MANY:
            log.warning(
                "%d RQ jobs vanished from their queues while a worker was stopped; "
                "they were probably removed on purpose, and are not requeued",
                len(dropped),
            )
            return set()
        return dropped


def _now() -> float:
    return asyncio.get_running_loop().time()
