"""RQ's register of its workers, and which of a pool's workers each entry belongs to."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ebbtide.model.abilities import owner_of_process
from ebbtide.model.backend import Fleet
from ebbtide.model.reading import Unavailable
from ebbtide.model.signal import Activity, Unrecognised
from ebbtide.model.worker import Instance
from ebbtide.signals.rq.jobs import unix_time
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from redis.asyncio import Redis

_FIELDS = [
    *("state", "hostname", "pid", "queues", "current_job"),
    *("shutdown_requested_date", "last_heartbeat", "death"),
]
_IDLE_TTL = 400
"""An idle worker's heartbeat keeps its entry for 480 seconds, and a busy one's for 90."""


class Registration(NamedTuple):
    """One RQ worker's entry. Any part of it may be missing after Redis has lost data."""

    key: str
    state: str | None = None
    hostname: str | None = None
    pid: str | None = None
    queues: tuple[str, ...] = ()
    job: str | None = None
    was_signalled_in_a_job: bool = False
    has_left: bool = False
    heartbeat_at: float | None = None
    died_at: float | None = None
    ttl: int = -2

    @property
    def activity(self) -> Activity:
        if self.has_left:
            return None
        # The state may be out of date if Redis has restarted from a snapshot.
        if self.state == "busy" or self.was_signalled_in_a_job:
            return f"running job {quoted(self.job)}" if self.job else "running a job"
        if self.state or (self.pid is None and self.ttl > _IDLE_TTL):
            return None
        return Unavailable("Redis has lost this worker's registration")


def activity_of(registrations: Collection[Registration]) -> Activity:
    """A pool's worker has several registrations if it is an `rq worker-pool`."""
    if not registrations:
        return Unrecognised()
    activities = [each.activity for each in registrations if each.activity]
    return min(activities, key=lambda each: isinstance(each, Unavailable), default=None)


class Register:
    """Remembers the keys of each worker's registrations, since Redis may lose whose they are."""

    def __init__(self, redis: "Redis", prefix: str) -> None:
        self.keys: dict[str, dict[str, bool]] = {}
        """By a worker's uid, the keys of its registrations, and whether each has left."""
        self._redis = redis
        self._prefix = prefix

    async def read(
        self, workers: Sequence[Instance], fleet: Fleet
    ) -> dict[str, list[Registration]]:
        """Returns each worker's registrations, by its uid."""
        # Read every queue's workers, since ours may be busy with a job from another queue.
        listed = set(map(str, await self._redis.smembers(f"{self._prefix}:workers")))
        known = {key: w.uid for w in workers for key in self.keys.get(w.uid, ())}
        uids = {worker.name: worker.uid for worker in workers}
        found: dict[str, list[Registration]] = {worker.uid: [] for worker in workers}
        for each in await self.fetch(sorted(listed | known.keys())):
            if each.pid and each.pid.isdigit() and not each.has_left:
                uid = uids.get(owner_of_process(fleet, each.hostname, int(each.pid)) or "")
            elif uid := known.get(each.key):
                each = each._replace(has_left=each.has_left or self.keys[uid][each.key])
            if uid:
                found[uid].append(each)

        for worker in workers:
            theirs = found[worker.uid]
            # A restarted container, or a shell loop, leaves behind the entries of ended processes.
            if not worker.stopping and any(each.key in listed and each.pid for each in theirs):
                theirs[:] = [each for each in theirs if each.ttl != -2 and not each.has_left]
        self.keys = {uid: {each.key: each.has_left for each in found[uid]} for uid in found}
        return found

    async def fetch(self, keys: Collection[str]) -> list[Registration]:
        pipeline = self._redis.pipeline(transaction=False)
        for key in keys:
            pipeline.hmget(key, _FIELDS)
            pipeline.srandmember(f"{key}:executions")  # Newer releases name the job only here.
            pipeline.ttl(key)
        replies, registrations = iter(await pipeline.execute()), []
        for key in keys:
            state, hostname, pid, queues, job, signalled_at, heartbeat_at, died_at = next(replies)
            execution = next(replies) or ""
            registrations.append(
                Registration(
                    key,
                    state,
                    hostname,
                    pid,
                    queues=tuple(queues.split(",")) if queues else (),
                    job=job or execution.rpartition(":")[0],
                    was_signalled_in_a_job=bool(signalled_at),
                    has_left=bool(died_at),
                    heartbeat_at=unix_time(heartbeat_at),
                    died_at=unix_time(died_at),
                    ttl=next(replies),
                )
            )
        return registrations
