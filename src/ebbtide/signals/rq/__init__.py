"""The `rq` rule: RQ's queued and started jobs, and which of its workers are busy."""

import logging
from typing import ClassVar

from ebbtide.model.reading import Reading, Value
from ebbtide.model.settings import Flag, Text, Texts
from ebbtide.model.signal import DrainingProbe, Signal, SignalContext
from ebbtide.signals._common.redis import RedisSource
from ebbtide.signals.rq.flow import RqCounters
from ebbtide.signals.rq.jobs import Keys, started_ids
from ebbtide.signals.rq.probe import RqProbe
from ebbtide.support.text import listing, plural, quoted

log = logging.getLogger(__name__)

_WARN_AT_READ = 30
"""A pool that has lost its scheduler needs a while to start the worker that brings a new one."""


class RqRule(RedisSource):
    """Reads the jobs that are queued or started in RQ. A busy RQ worker has a hold."""

    shows_flow: ClassVar[bool] = True
    safe_keys = "queue scheduled requeue_stranded prefix"

    queue: Texts = ("default",)
    """The rule reads this queue, or sums a list of queues."""
    scheduled: Flag = True
    """Scheduled jobs and retries count once they are due, and a worker is replaced if the pool has
    lost its scheduler. The workers need --with-scheduler."""
    requeue_stranded: Flag = True
    """A job that a worker took but never started is put back. This is the rule's only write."""
    prefix: Text = "rq"
    """RQ's keys begin with this. Set it if the workers have RQ_KEY_PREFIX."""

    def open(self, context: SignalContext) -> Signal:
        return _RqSignal(self, context)

    def open_probe(self) -> DrainingProbe:
        return RqProbe(
            self,
            self.prefix,
            self.queue,
            requeue_stranded=self.requeue_stranded,
            keeps_a_scheduler=self.scheduled,
        )


class _RqSignal:
    """Owns a Redis client, and counts the reads in a row that found due jobs with no scheduler."""

    def __init__(self, rule: RqRule, context: SignalContext) -> None:
        self._rule = rule
        self._clock = context.clock
        self._redis = rule.client()
        self._queues = {name: Keys(rule.prefix, name) for name in rule.queue}
        self._wants_flow = context.wants_flow
        self._counters = RqCounters(self._redis, rule.prefix, self._queues.values())
        self._stalled_reads = 0

    async def read(self) -> Reading:
        now = self._clock.wall()
        # Read in one transaction, or a job on its way from queued to started could be missed.
        pipeline = self._redis.pipeline(transaction=True)
        for keys in self._queues.values():
            pipeline.sismember(f"{self._rule.prefix}:queues", keys.queued)
            pipeline.llen(keys.queued)
            pipeline.zcard(keys.ready)
            pipeline.lrange(keys.taken, 0, -1)
            pipeline.zrange(keys.started, 0, -1, withscores=True)
            pipeline.zcount(keys.scheduled, "-inf", now)
            pipeline.exists(keys.scheduler_lock)
            pipeline.exists(keys.workers)
        if wants_flow := self._wants_flow():
            await self._counters.add_queries(pipeline)
        replies = iter(await pipeline.execute())

        total, abandoned, unknown = 0, 0, []
        overdue, stalled = 0, []
        all_waiting = all_started = 0
        for name in self._queues:
            known, queued, ready, taken, started, due = (next(replies) for _ in range(6))
            has_scheduler, has_workers = next(replies), next(replies)
            due = due if self._rule.scheduled else 0
            waiting = queued + ready + len(set(taken) - started_ids([job for job, _ in started]))
            # An abandoned job counts: only a running worker ever retries or fails it.
            total += waiting + len(started) + (due if has_scheduler else 0)
            all_waiting, all_started = all_waiting + waiting, all_started + len(started)
            if due and not has_scheduler:
                overdue += due
                stalled += [quoted(name)] if has_workers else []
            abandoned += sum(expires < now for _, expires in started)
            if not known and not waiting:
                unknown.append(quoted(name))

        notes = []
        if unknown:
            notes.append(f"RQ has never had a job in {listing(unknown)}; check the name")
        if abandoned:
            notes.append(f"RQ has yet to clean up {plural(abandoned, 'job')} of dead workers")
        if stalled:
            notes.append(
                f"scheduled jobs are due in {listing(stalled)}, but no worker runs a scheduler; "
                "start the workers with --with-scheduler, or set 'scheduled: false'"
            )
        self._stalled_reads = self._stalled_reads + 1 if stalled else 0
        if self._stalled_reads == _WARN_AT_READ:
            log.warning("%s", notes[-1])
        flow = None
        if wants_flow:
            flow = self._counters.flow(list(replies), all_waiting, all_started - abandoned, now)
        # Only a scheduler can enqueue due jobs. One worker brings it, and more would not help.
        return Value(max(total, 1) if overdue else total, "; ".join(notes) or None, flow=flow)

    async def close(self) -> None:
        await self._redis.aclose()
