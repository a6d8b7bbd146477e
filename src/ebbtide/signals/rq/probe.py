"""Finding which RQ workers are busy, and seeing that stopping one costs no job and no scheduler."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ebbtide.model.backend import Fleet
from ebbtide.model.errors import describe
from ebbtide.model.signal import Activity, Notes, Replace, StopMoment
from ebbtide.model.worker import Instance
from ebbtide.signals._common.redis import RedisSource
from ebbtide.signals.rq.drops import DroppedJobs
from ebbtide.signals.rq.scheduler import Schedulers
from ebbtide.signals.rq.workers import Register, Registration, activity_of
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from redis.asyncio import Redis

log = logging.getLogger(__name__)


class RqProbe:
    """Owns the connection, and keeps a note of each worker until its jobs are accounted for.

    A note has the `keys` of the worker's registrations, and during a drain its baseline as `stop`.
    Under `ended`, it has the key and the baseline of each registration that may have dropped a job.
    """

    finishes_on_sigterm = True

    def __init__(
        self,
        rule: RedisSource,
        prefix: str,
        queues: Sequence[str],
        *,
        requeue_stranded: bool,
        keeps_a_scheduler: bool,
    ) -> None:
        self.name = rule.name
        self.source = f"{rule.server()} {prefix}"
        self.interval = rule.interval
        self.timeout = rule.timeout
        self._rule = rule
        self._prefix = prefix
        self._queues = queues
        self._requeue_stranded = requeue_stranded
        self._keeps_a_scheduler = keeps_a_scheduler
        self._leaving: Collection[str] = ()
        self._found: Mapping[str, Sequence[Registration]] = {}
        self._refusal: str | None = None

    @cached_property
    def _redis(self) -> "Redis":
        return self._rule.client()

    @cached_property
    def _register(self) -> Register:
        return Register(self._redis, self._prefix)

    @cached_property
    def _drops(self) -> DroppedJobs:
        return DroppedJobs(self._redis, self._prefix, self._queues, self._register)

    @cached_property
    def _schedulers(self) -> Schedulers:
        return Schedulers(self._redis, self._prefix, self._queues)

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        found = self._found = await self._register.read(workers, fleet)
        staying = {w.uid: found[w.uid] for w in workers if w.name not in self._leaving}
        unserved = await self._schedulers.to_replace(staying) if self._keeps_a_scheduler else {}
        doing: dict[str, Activity] = {}
        for worker in workers:
            doing[worker.name] = activity = activity_of(found[worker.uid])
            if queue := unserved.get(worker.uid):
                reason = f"the RQ queue {quoted(queue)} has no scheduler until a new worker starts"
                doing[worker.name] = Replace(reason, activity)
        return doing

    async def drain(
        self, workers: Sequence[Instance], leaving: Collection[str], fleet: Fleet, notes: Notes
    ) -> Mapping[str, StopMoment]:
        from redis.exceptions import MasterDownError, OutOfMemoryError, ReadOnlyError, ResponseError

        self._leaving = leaving
        for uid, note in notes.items():
            self._register.keys.setdefault(uid, note["keys"])
        if leaving:
            self._found = await self._register.read(workers, fleet)
        self._follow(workers, notes)

        moments = dict.fromkeys(leaving, StopMoment.ANY_TIME)
        settled = {key for note in notes.values() for key in note.get("ended", ())}
        try:
            if self._requeue_stranded:
                await self._drops.watch([r for w in workers for r in self._found.get(w.uid, ())])
                moments |= await self._prepare(workers, notes)
                ended = {k: v for note in notes.values() for k, v in note.get("ended", {}).items()}
                settled = await self._drops.recover(ended)
        except (MasterDownError, OutOfMemoryError, ReadOnlyError):
            raise  # These errors are temporary, so the notes are kept for another try.
        except ResponseError as error:
            if self._refusal != (refusal := describe(error)):
                log.warning("cannot requeue the jobs that stopped RQ workers drop: %s", refusal)
            self._refusal = refusal

        present = {worker.uid for worker in workers}
        for uid, note in list(notes.items()):
            if pending := {k: v for k, v in note.pop("ended", {}).items() if k not in settled}:
                note["ended"] = pending
            elif uid not in present:
                del notes[uid]
        return moments

    async def close(self) -> None:
        if "_redis" in vars(self):
            await self._drops.close()
            await self._redis.aclose()

    def _follow(self, workers: Sequence[Instance], notes: Notes) -> None:
        """Brings the notes up to date with the workers, and with their registrations."""
        for worker in workers:
            if keys := self._register.keys.get(worker.uid):
                _note_endings(notes.setdefault(worker.uid, {"keys": {}}), keys)
            if worker.name not in self._leaving:
                notes.get(worker.uid, {}).pop("stop", None)
        for uid in notes.keys() - {worker.uid for worker in workers}:
            note = notes[uid]
            if "stop" in note and not note["keys"]:
                # The worker may have registered, and taken a job, since the last poll.
                note["keys"] = {f"{self._prefix}:worker:{uid}": False}
            _note_endings(note, dict.fromkeys(note["keys"], True))

    async def _prepare(self, workers: Sequence[Instance], notes: Notes) -> dict[str, StopMoment]:
        """Notes a baseline for each worker that is about to be signalled."""
        unsignalled = [
            worker
            for worker in workers
            if worker.name in self._leaving and not worker.stopping
            if not _all_left(self._found[worker.uid])
        ]
        baselines = await self._drops.baselines({w.uid: self._found[w.uid] for w in unsignalled})
        for uid, baseline in baselines.items():
            notes.setdefault(uid, {"keys": {}})["stop"] = baseline
        unready = [worker for worker in unsignalled if "stop" not in notes.get(worker.uid, ())]
        return {worker.name: StopMoment.NOT_YET for worker in unready}


def _note_endings(note: dict[str, Any], keys: Mapping[str, bool]) -> None:
    """`keys` says of each registration whether it has left. One that is missing has left too."""
    for key, had_left in note["keys"].items():
        if not had_left and keys.get(key, True):
            note.setdefault("ended", {})[key] = note.get("stop")
    note["keys"] = keys


def _all_left(registrations: Collection[Registration]) -> bool:
    return bool(registrations) and all(each.has_left for each in registrations)
