"""What RQ shows `target_wait`: each worker's count of its jobs, and the age of the oldest job."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ebbtide.model.flow import Consumer, Flow, Totals
from ebbtide.signals.rq.jobs import Keys

if TYPE_CHECKING:
    from redis.asyncio import Redis
    from redis.asyncio.client import Pipeline

_COUNTS = ["successful_job_count", "failed_job_count", "total_working_time"]
_FIELDS = ["hostname", "pid", "state", "death", *_COUNTS]


class RqCounters:
    """Owns the keys of the workers that listen on the queues, or did so at the last read."""

    def __init__(self, redis: "Redis", prefix: str, queues: Collection[Keys]) -> None:
        self._redis = redis
        self._prefix = prefix
        self._queues = queues
        self._listening: set[str] = set()
        self._asked: list[str] = []

    async def add_queries(self, transaction: "Pipeline") -> None:
        """Joins the transaction that reads the lengths, or one job's end could count twice."""
        pipeline = self._redis.pipeline(transaction=False)
        for keys in self._queues:
            pipeline.smembers(keys.workers)
            pipeline.lindex(keys.queued, 0)
        replies = await pipeline.execute()
        before, self._listening = self._listening, set().union(*replies[::2])
        # A worker that has just left keeps its entry for a minute, with its last job counted.
        self._asked = sorted(before | self._listening)
        for key in self._asked:
            transaction.hmget(key, _FIELDS)
        for job in filter(None, replies[1::2]):
            transaction.hget(f"{self._prefix}:job:{job}", "enqueued_at")

    def flow(self, replies: Sequence[Any], waiting: int, running: int, wall: float) -> Flow:
        """`replies` are those to the queries that were added."""
        totals, consumers = {}, {}
        for key, reply in zip(self._asked, replies, strict=False):
            host, pid, state, death, good, failed, work = reply
            if pid or work:
                finished = int(good or 0) + int(failed or 0)
                totals[key] = Totals(finished=finished, work=float(work or 0))
            if (pid or "").isdigit() and not death and key in self._listening:
                consumers[key] = Consumer(host or "", int(pid), running=int(state == "busy"))
        ages = [wall - at for text in replies[len(self._asked) :] if (at := _timestamp(text))]
        oldest = max(*ages, 0.0) if ages else None
        return Flow(waiting, running, running, totals, True, consumers, oldest)


def _timestamp(text: str | None) -> float | None:
    try:
        return datetime.fromisoformat(text or "").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
