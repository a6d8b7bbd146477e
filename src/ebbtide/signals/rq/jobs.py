"""Finding RQ jobs that a worker took and never started, and putting them back.

Such a job still has the status `queued`, but is neither in its queue nor among the started jobs.
"""

import asyncio
import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from redis.asyncio import Redis

_SEARCH_WAIT = 0.5
"""How long the first caller waits for a search, which then goes on in the background."""
_RECHECK_DELAYS = (0.05, 1.0)
"""A running worker starts the job that it has taken within these delays."""
_PAGE = 1000

# KEYS: jobs. Returns the position, queue and time of enqueueing of each one that is queued.
_QUEUED = """
local found = {}
for index, key in ipairs(KEYS) do
  local job = redis.call('HMGET', key, 'status', 'origin', 'enqueued_at')
  if job[1] == 'queued' and job[2] and job[3] and job[3] ~= '' then
    found[#found + 1] = {index - 1, job[2], job[3]}
  end
end
return found
"""

# KEYS: the job, its queue, the intermediate list. ARGV: the id, its old and new `enqueued_at`.
# The new time tells whoever else has found the job that it has been put back already.
_REQUEUE = """
local job = redis.call('HMGET', KEYS[1], 'status', 'enqueued_at')
if job[1] ~= 'queued' or job[2] ~= ARGV[2] or redis.call('LPOS', KEYS[2], ARGV[1]) then
  return 0
end
redis.call('LPUSH', KEYS[2], ARGV[1])
redis.call('LREM', KEYS[3], 1, ARGV[1])
redis.call('HSET', KEYS[1], 'enqueued_at', ARGV[3])
return 1
"""


class Keys:
    """The Redis keys of one RQ queue."""

    def __init__(self, prefix: str, queue: str) -> None:
        self.queued = f"{prefix}:queue:{queue}"
        self.taken = f"{self.queued}:intermediate"
        self.started = f"{prefix}:wip:{queue}"
        # Ready jobs have their dependencies met. If their enqueuer died, a worker recovers them.
        self.ready = f"{prefix}:ready:{queue}"
        self.scheduled = f"{prefix}:scheduled:{queue}"
        self.scheduler_lock = f"{prefix}:scheduler-lock:{queue}"
        self.workers = f"{prefix}:workers:{queue}"


def started_ids(entries: Sequence[str]) -> set[str]:
    """Since RQ 2, an entry of the started registry is JOB:EXECUTION."""
    return {*entries, *(entry.rpartition(":")[0] for entry in entries)}


def unix_time(written: object) -> float | None:
    """Reads a time as RQ writes it, or returns None if it is anything else."""
    try:
        return datetime.fromisoformat(str(written)).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


class Job(NamedTuple):
    """A job as it was enqueued once. A retry has the same id, and a later `enqueued_at`."""

    id: str
    queue: str
    enqueued_at: str


class Search(NamedTuple):
    began: float
    duration: float
    queues: frozenset[str]
    jobs: frozenset[Job]


class UnlistedJobs:
    """Owns the search through all of RQ's jobs that is under way, and the last one's result."""

    def __init__(self, redis: "Redis", prefix: str) -> None:
        self._last: Search | None = None
        self._redis = redis
        self._prefix = prefix
        self._job_prefix = f"{prefix}:job:"
        self._searching: asyncio.Task[Search] | None = None

    @property
    def rested_at(self) -> float:
        """Searches that wait for this time keep Redis busy for a tenth of the time at most."""
        return self._last.began + 10 * self._last.duration if self._last else 0.0

    async def taken(self, queues: Collection[str]) -> set[Job]:
        """The jobs in the intermediate lists, which only a worker of a single queue uses."""
        ids: list[str] = []
        for queue in queues:
            ids += map(str, await self._redis.lrange(Keys(self._prefix, queue).taken, 0, -1))
        return await self._queued(ids)

    async def search(self, queues: frozenset[str], since: float) -> Search | None:
        """The result of a search that began no earlier than `since`, or None until there is one."""
        if not self._suits(queues, since):
            if self._searching is None:
                self._searching = asyncio.create_task(self._search(queues))
                await asyncio.wait([self._searching], timeout=_SEARCH_WAIT)
            if self._searching.done():
                done, self._searching = self._searching, None
                self._last = done.result()
        return self._last if self._suits(queues, since) else None

    async def not_started(self, jobs: Collection[Job]) -> set[Job]:
        started: set[str] = set()
        for queue in {job.queue for job in jobs}:
            entries = await self._redis.zrange(Keys(self._prefix, queue).started, 0, -1)
            started |= started_ids([str(entry) for entry in entries])
        return await self._queued([job.id for job in jobs if job.id not in started]) & set(jobs)

    async def requeue(self, job: Job) -> bool:
        keys = Keys(self._prefix, job.queue)
        touched = self._job_prefix + job.id, keys.queued, keys.taken
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return bool(await self._redis.eval(_REQUEUE, 3, *touched, job.id, job.enqueued_at, now))

    async def close(self) -> None:
        if self._searching:
            self._searching.cancel()
            await asyncio.gather(self._searching, return_exceptions=True)

    def _suits(self, queues: frozenset[str], since: float) -> bool:
        last = self._last
        return last is not None and last.began >= since and queues <= last.queues

    async def _search(self, queues: frozenset[str]) -> Search:
        clock = asyncio.get_running_loop().time
        began, cursor, jobs = clock(), None, set()
        pattern = re.sub(r"[*?[\]\\]", r"\\\g<0>", self._job_prefix) + "*"
        while cursor != 0:
            cursor, keys = await self._redis.scan(cursor or 0, pattern, _PAGE, "hash")
            ids = [str(key).removeprefix(self._job_prefix) for key in keys]
            jobs |= {job for job in await self._queued(ids) if job.queue in queues}
        # Read the queues after the jobs, or a job that arrives in between would seem unlisted.
        for queue in {job.queue for job in jobs}:
            listed = set(await self._redis.lrange(Keys(self._prefix, queue).queued, 0, -1))
            jobs = {job for job in jobs if job.queue != queue or job.id not in listed}
        jobs, duration = await self.not_started(jobs), clock() - began

        confirmed = self._last.jobs if self._last else frozenset()
        for delay in _RECHECK_DELAYS:
            if jobs - confirmed:
                await asyncio.sleep(delay)
                jobs = await self.not_started(jobs)
        return Search(began, duration, queues, frozenset(jobs))

    async def _queued(self, ids: Sequence[str]) -> set[Job]:
        jobs = set()
        for start in range(0, len(ids), _PAGE):
            page = ids[start : start + _PAGE]
            keys = [self._job_prefix + id for id in page]
            found = await self._redis.eval(_QUEUED, len(keys), *keys)
            jobs |= {Job(page[index], queue, enqueued_at) for index, queue, enqueued_at in found}
        return jobs
