"""The `ballista` rule: a scheduler's waiting and running tasks, and the executors in use."""

from ebbtide.model.reading import Reading, Value
from ebbtide.model.signal import HoldProbe, Signal, SignalContext
from ebbtide.model.units import Duration
from ebbtide.signals._common.http import HttpSource
from ebbtide.signals.ballista.api import SchedulerApi
from ebbtide.signals.ballista.probe import BallistaProbe
from ebbtide.support.text import plural, quoted

JOBS_IN_A_READ = 50
"""Each job that is counted costs a request. Those beyond this number count as one task each."""


class BallistaRule(HttpSource):
    """Reads a Ballista scheduler's waiting and running tasks. An executor in use has a hold."""

    safe_keys = "result_ttl"

    result_ttl: Duration = 300.0
    """An executor that has a job's result is held for this long after the job ends. The default is
    the time for which a stock scheduler keeps the files."""

    def open(self, context: SignalContext) -> Signal:
        return _BallistaSignal(self, context)

    def open_probe(self) -> HoldProbe:
        return BallistaProbe(self, self.result_ttl)


class _BallistaSignal:
    """Owns the connection, and the sizes of the stages of the unfinished jobs."""

    def __init__(self, rule: BallistaRule, context: SignalContext) -> None:
        self._api = SchedulerApi(rule.client())
        self._enough = context.enough
        self._sizes: dict[str, dict[str, int | None]] = {}
        """By job and stage, the number of partitions. None if the scheduler does not show it."""

    async def read(self) -> Reading:
        jobs = [job for job in (await self._api.jobs()).jobs if not job.has_ended]
        jobs.sort(key=lambda job: (job.status == "Queued", job.start_time, job.job_id))
        self._sizes = {job.job_id: self._sizes.get(job.job_id, {}) for job in jobs}

        # A job counts as at least one task, or the pool would shrink while it is being planned.
        total, notes = len(jobs), []
        for counted, job in enumerate(jobs):
            if total >= self._enough() or counted == JOBS_IN_A_READ:
                notes.append(f"it counted {plural(len(jobs) - counted, 'job')} as one task each")
                break
            total += max(await self._tasks(job.job_id) - 1, 0)
        if unsized := [job for job, sizes in self._sizes.items() if None in sizes.values()]:
            notes.append(f"the scheduler does not show how many tasks job {quoted(unsized[0])} has")
        return Value(total, "; ".join(notes) or None)

    async def close(self) -> None:
        await self._api.close()

    async def _tasks(self, job_id: str) -> int:
        """Counts the unfinished partitions of the stages that can run. Each needs one core."""
        stages = [stage for stage in await self._api.stages(job_id) if stage.can_run]
        sizes = self._sizes[job_id]
        if new := [stage.stage_id for stage in stages if stage.stage_id not in sizes]:
            shown = await self._api.stage_sizes(job_id)
            sizes |= {stage_id: shown.get(stage_id) for stage_id in new}

        total = 0
        for stage in stages:
            running, size = stage.partitions("Running"), sizes[stage.stage_id]
            # Without a size, assume that one task waits, so that full executors bring another.
            left = running + 1 if size is None else size - stage.partitions("Successful")
            total += max(left, running)
        return total
