"""The `rq` rule: RQ's queued and started jobs, and which of its workers are busy."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ebbtide.model.backend import Fleet
from ebbtide.model.errors import describe
from ebbtide.model.reading import Reading, Value
from ebbtide.model.settings import Flag, Text, Texts
from ebbtide.model.signal import HoldProbe, Signal, SignalContext
from ebbtide.model.text import listing, plural, quoted
from ebbtide.model.worker import Instance
from ebbtide.signals._redis import RedisSource

if TYPE_CHECKING:
    from redis.asyncio import Redis

log = logging.getLogger(__name__)

STRANDED_AFTER = 10.0
"""A worker starts a job within milliseconds of taking it. RQ fails the job after a minute."""

# KEYS: the intermediate list, the queue, the job. Atomic, so two controllers requeue it once.
_REQUEUE = """
if redis.call('HGET', KEYS[3], 'status') ~= 'queued' then return 0 end
if redis.call('LREM', KEYS[1], 1, ARGV[1]) == 0 then return 0 end
return redis.call('LPUSH', KEYS[2], ARGV[1])
"""


class RqRule(RedisSource):
    """Reads the jobs that are queued or started in RQ. A busy RQ worker has a hold."""

    queue: Texts = ("default",)
    """A queue, or a list of them to sum."""
    scheduled: Flag = False
    """Also count scheduled jobs that are due. The workers must run with --with-scheduler."""
    requeue_stranded: Flag = True
    """Put back a job that a worker took but never started. This is the rule's only write."""
    prefix: Text = "rq"
    """RQ's key prefix, if RQ_KEY_PREFIX changes it."""

    def open(self, context: SignalContext) -> Signal:
        return _RqSignal(self, context)

    def open_probe(self) -> HoldProbe:
        return _RqProbe(self)


class _Keys:
    def __init__(self, prefix: str, queue: str) -> None:
        self.queued = f"{prefix}:queue:{queue}"
        self.taken = f"{self.queued}:intermediate"
        self.started = f"{prefix}:wip:{queue}"
        # Jobs whose dependencies are met. If their enqueuer died, only a worker recovers them.
        self.ready = f"{prefix}:ready:{queue}"
        self.scheduled = f"{prefix}:scheduled:{queue}"


def _not_started(taken: Sequence[str], started: Sequence[str]) -> set[str]:
    """Since RQ 2, an entry of the started registry is JOB:EXECUTION."""
    return set(taken) - {*started, *(entry.rpartition(":")[0] for entry in started)}


class _RqSignal:
    def __init__(self, rule: RqRule, context: SignalContext) -> None:
        self._rule = rule
        self._clock = context.clock
        self._redis = rule.client()
        self._queues = {name: _Keys(rule.prefix, name) for name in rule.queue}

    async def read(self) -> Reading:
        now = self._clock.wall()
        # In one transaction, or a job on its way from queued to started could be missed.
        pipeline = self._redis.pipeline(transaction=True)
        for keys in self._queues.values():
            pipeline.sismember(f"{self._rule.prefix}:queues", keys.queued)
            pipeline.llen(keys.queued)
            pipeline.zcard(keys.ready)
            pipeline.lrange(keys.taken, 0, -1)
            pipeline.zrange(keys.started, 0, -1, withscores=True)
            pipeline.zcount(keys.scheduled, "-inf", now)
        replies = iter(await pipeline.execute())

        total, abandoned, unknown = 0, 0, []
        for name in self._queues:
            known, queued, ready, taken, started, due = (next(replies) for _ in range(6))
            waiting = queued + ready + len(_not_started(taken, [entry for entry, _ in started]))
            # An abandoned job counts: only a running worker ever retries or fails it.
            total += waiting + len(started) + (due if self._rule.scheduled else 0)
            abandoned += sum(expires < now for _, expires in started)
            if not known and not waiting:
                unknown.append(quoted(name))

        notes = []
        if unknown:
            notes.append(f"RQ has never had a job in {listing(unknown)}; check the name")
        if abandoned:
            notes.append(f"RQ has yet to clean up {plural(abandoned, 'job')} of dead workers")
        return Value(total, "; ".join(notes) or None)

    async def close(self) -> None:
        await self._redis.aclose()


class _RqProbe:
    finishes_on_sigterm = True

    def __init__(self, rule: RqRule) -> None:
        self.name = rule.name
        self.source = f"{rule.server()} {rule.prefix}"
        self.interval = rule.interval
        self.timeout = rule.timeout
        self._rule = rule
        self._taken_since: dict[tuple[str, str], float] = {}

    @cached_property
    def _redis(self) -> "Redis":
        return self._rule.client()

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, str | None]:
        # Every worker, not just this queue's: ours may be busy with a job from another.
        keys = await self._redis.smembers(f"{self._rule.prefix}:workers")
        pipeline = self._redis.pipeline(transaction=False)
        for key in map(str, keys):
            pipeline.hmget(key, ["state", "hostname", "pid", "current_job"])
            pipeline.srandmember(f"{key}:executions")  # Newer releases name the job only here.
        replies = await pipeline.execute()
        answers: dict[str, str | None] = dict.fromkeys(worker.name for worker in workers)
        for fields, execution in zip(replies[::2], replies[1::2], strict=True):
            state, hostname, pid, job = fields
            job = job or (execution or "").rpartition(":")[0]
            busy = state == "busy" and pid and pid.isdigit()
            if busy and (owner := fleet.owner(hostname, int(pid))):
                answers[owner] = f"running job {quoted(job)}" if job else "running a job"
        if self._rule.requeue_stranded:
            await self._requeue_stranded()
        return answers

    async def close(self) -> None:
        if "_redis" in vars(self):
            await self._redis.aclose()

    async def _requeue_stranded(self) -> None:
        """RQ drops a job if SIGTERM arrives between taking it and becoming busy."""
        from redis import ResponseError

        now = asyncio.get_running_loop().time()
        taken_since = {}
        for queue in self._rule.queue:
            keys = _Keys(self._rule.prefix, queue)
            pipeline = self._redis.pipeline(transaction=True)
            pipeline.lrange(keys.taken, 0, -1)
            pipeline.zrange(keys.started, 0, -1)
            for job in _not_started(*await pipeline.execute()):
                since = self._taken_since.get((queue, job), now)
                if now - since < STRANDED_AFTER:
                    taken_since[queue, job] = since
                    continue
                job_key = f"{self._rule.prefix}:job:{job}"
                try:
                    if await self._redis.eval(_REQUEUE, 3, keys.taken, keys.queued, job_key, job):
                        log.warning(
                            "requeued RQ job %s, which was taken but not started", quoted(job)
                        )
                except ResponseError as error:
                    log.warning("cannot requeue RQ job %s: %s", quoted(job), describe(error))
        self._taken_since = taken_since
