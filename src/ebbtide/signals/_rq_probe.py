"""Finding which RQ workers are busy, and making sure that stopping one loses no job.

RQ drops a job if its stop signal arrives between taking the job and marking itself busy. No
moment is safe from that, since an idle worker can be handed a job at any time. So the jobs that
are in no list are noted before the signal, and any new one is put back once the worker has left.
"""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ebbtide.model.backend import Fleet
from ebbtide.model.errors import describe
from ebbtide.model.signal import Activity, Notes, StopMoment
from ebbtide.model.worker import Instance
from ebbtide.signals._redis import RedisSource
from ebbtide.signals._rq_jobs import Job, UnlistedJobs
from ebbtide.signals._rq_workers import Register, Registration, activity_of
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from redis.asyncio import Redis

log = logging.getLogger(__name__)

STRANDED_AFTER = 10.0
"""A worker starts a job within milliseconds of taking it. RQ fails the job after a minute."""
_TOO_MANY = 20
"""If unlisted jobs outnumber stopped workers by this many, somebody has deleted a queue."""


class RqProbe:
    """Owns the connection, and the jobs that may have been dropped until their fate is known.

    A worker's note has the `keys` of its registrations. From its drain until its jobs are
    accounted for, it also has `stop`: the queues that were searched, and their `unlisted` jobs.
    """

    finishes_on_sigterm = True

    def __init__(
        self, rule: RedisSource, prefix: str, queues: Sequence[str], *, requeue_stranded: bool
    ) -> None:
        self.name = rule.name
        self.source = f"{rule.server()} {prefix}"
        self.interval = rule.interval
        self.timeout = rule.timeout
        self._rule = rule
        self._prefix = prefix
        self._queues = queues
        self._requeue_stranded = requeue_stranded
        self._leaving_since: dict[str, float] = {}
        self._unlisted_since: dict[Job, float] = {}
        self._search_due_at: dict[str, float] = {}
        self._left_at: dict[str, float] = {}
        self._suspects: dict[str, set[Job]] = {}
        """By the uid of a worker that has left, the jobs that it may have dropped."""
        self._unstarted_since: dict[Job, float] = {}
        self._refusal: str | None = None

    @cached_property
    def _redis(self) -> "Redis":
        return self._rule.client()

    @cached_property
    def _register(self) -> Register:
        return Register(self._redis, self._prefix)

    @cached_property
    def _jobs(self) -> UnlistedJobs:
        return UnlistedJobs(self._redis, self._prefix)

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        found = await self._register.read(workers, fleet)
        return {worker.name: activity_of(found[worker.uid]) for worker in workers}

    async def drain(
        self, workers: Sequence[Instance], leaving: Collection[str], fleet: Fleet, notes: Notes
    ) -> Mapping[str, StopMoment]:
        from redis.exceptions import MasterDownError, OutOfMemoryError, ReadOnlyError, ResponseError

        for uid, note in notes.items():
            self._register.keys.setdefault(uid, note["keys"])
        found = await self._register.read(workers, fleet) if leaving else {}
        for worker in workers:
            if keys := self._register.keys.get(worker.uid):
                notes.setdefault(worker.uid, {})["keys"] = keys
            if worker.name not in leaving:
                notes.get(worker.uid, {}).pop("stop", None)

        moments = dict.fromkeys(leaving, StopMoment.ANY_TIME)
        present = {worker.uid for worker in workers}
        left = {uid for uid in notes if uid not in present or _all_left(found.get(uid, ()))}
        try:
            if self._requeue_stranded:
                unsignalled = [w for w in workers if w.name in leaving and not w.stopping]
                # With one time for all, the workers that leave together share one search.
                now, due_at, since = _now(), self._search_due_at, self._leaving_since
                self._leaving_since = {w.uid: since.get(w.uid, now) for w in unsignalled}
                self._search_due_at = {w.uid: due_at.get(w.uid, now) for w in unsignalled}
                for worker in unsignalled:
                    if worker.uid not in left:
                        moments[worker.name] = await self._prepare(worker, found[worker.uid], notes)
                left = await self._recover(left, notes)
        except (MasterDownError, OutOfMemoryError, ReadOnlyError):
            raise  # These errors are temporary, so the notes are kept for another try.
        except ResponseError as error:
            if self._refusal != (refusal := describe(error)):
                log.warning("cannot requeue the jobs that stopped RQ workers drop: %s", refusal)
            self._refusal = refusal
        for uid in left:
            notes[uid].pop("stop", None)
            if uid not in present:
                del notes[uid]
        return moments

    async def close(self) -> None:
        if "_redis" in vars(self):
            await self._jobs.close()
            await self._redis.aclose()

    async def _prepare(
        self, worker: Instance, registrations: Sequence[Registration], notes: Notes
    ) -> StopMoment:
        """Notes the jobs that are unlisted already, such as those that a user has removed."""
        note = notes.setdefault(worker.uid, {"keys": {}})
        ours = self._queues
        if registrations and all(len(r.queues) == 1 and r.queues[0] in ours for r in registrations):
            # A worker of one queue leaves its job in the intermediate list, so no search is needed.
            note["stop"] = {"queues": [], "unlisted": []}
            return StopMoment.ANY_TIME
        queues = frozenset(ours).union(*(each.queues for each in registrations))
        since = self._search_due_at[worker.uid]
        if since <= _now() and (search := await self._jobs.search(queues, since)):
            if not self._may_be_starting(worker, registrations, search.jobs):
                unlisted = sorted(map(list, search.jobs))
                note["stop"] = {"queues": sorted(queues), "unlisted": unlisted}
            # The stop signal may come much later, so repeat the search after a pause.
            self._search_due_at[worker.uid] = _now() + max(1.0, 10 * search.duration)
        return StopMoment.ANY_TIME if "stop" in note else StopMoment.NOT_YET

    def _may_be_starting(
        self, worker: Instance, registrations: Sequence[Registration], unlisted: Collection[Job]
    ) -> bool:
        """Whether the worker may have taken one of these jobs, and is only slow to start it."""
        now, since = _now(), self._unlisted_since
        self._unlisted_since = {job: since.get(job, now) for job in unlisted}
        unexplained = set(unlisted).difference(*self._suspects.values())
        return (
            now - self._leaving_since[worker.uid] < STRANDED_AFTER
            and any(each.state != "busy" for each in registrations)
            and any(now - self._unlisted_since[job] < STRANDED_AFTER for job in unexplained)
        )

    async def _recover(self, left: set[str], notes: Notes) -> set[str]:
        """Requeues stranded jobs. Returns those of `left` whose jobs are all accounted for."""
        stopped = {uid for uid in left if "stop" in notes[uid]}
        now = _now()
        self._left_at = {uid: self._left_at.get(uid, now) for uid in stopped}
        self._suspects = {uid: jobs for uid, jobs in self._suspects.items() if uid in stopped}
        taken = await self._jobs.taken(self._queues)
        for uid in stopped - self._suspects.keys():
            dropped = await self._dropped_by(notes[uid], self._left_at[uid], len(stopped))
            if dropped is not None:
                self._suspects[uid] = dropped | taken

        unstarted = await self._jobs.not_started(taken.union(*self._suspects.values()))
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
        settled = {uid for uid, jobs in self._suspects.items() if not jobs & unstarted}
        return (left - stopped) | settled

    async def _dropped_by(self, note: Any, left_at: float, stopped: int) -> set[Job] | None:
        """The jobs that a worker may have dropped, or None while the search is running."""
        queues = frozenset(note["stop"]["queues"])
        registrations = await self._register.fetch(note["keys"])
        if not queues or (registrations and all(r.was_signalled_in_a_job for r in registrations)):
            return set()
        if (search := await self._jobs.search(queues, left_at)) is None:
            return None
        before = {Job(*job) for job in note["stop"]["unlisted"]}
        dropped = {job for job in search.jobs - before if job.queue in queues}
        if len(dropped) > stopped + len(registrations) + _TOO_MANY:
            log.warning(
                "%d RQ jobs vanished from their queues while a worker was stopped; "
                "they were probably removed on purpose, and are not requeued",
                len(dropped),
            )
            return set()
        return dropped


def _all_left(registrations: Collection[Registration]) -> bool:
    return bool(registrations) and all(each.has_left for each in registrations)


def _now() -> float:
    return asyncio.get_running_loop().time()
