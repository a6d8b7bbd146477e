"""Which Ballista executors a job or a client may still need."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ebbtide.model.address import LOOPBACK, Address
from ebbtide.model.backend import Fleet
from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Unavailable
from ebbtide.model.signal import Activity
from ebbtide.model.worker import Instance
from ebbtide.signals._common.http import HttpSource
from ebbtide.signals.ballista.api import JobList, SchedulerApi
from ebbtide.support.text import duration, quoted

LOOKUPS_IN_A_POLL = 20
"""The most results that one poll locates. Until its turn, a result holds every executor."""


@dataclass(slots=True)
class _Result:
    """The output of a job's last stage, which its client fetches from the executors."""

    ended_at: float
    was_looked_up: bool = False
    locations: Collection[Address] | None = None


class BallistaProbe:
    """Owns the connection, and what it has learnt of the jobs that are unfinished or recent.

    The scheduler does not say where a task runs, so an unfinished job holds every executor. Nor
    does it learn when a client has fetched a result, so a result is a hold until it expires.
    """

    # On SIGTERM an executor ends its tasks, but then exits without serving their output.
    finishes_on_sigterm = False

    def __init__(self, rule: HttpSource, result_ttl: float) -> None:
        self.name = rule.name
        self.source = rule.source()
        self.interval = rule.interval
        self.timeout = rule.timeout
        self._rule = rule
        self._result_ttl = result_ttl
        self._api: SchedulerApi | None = None
        self._unfinished: set[str] = set()
        self._results: dict[str, _Result] = {}
        self._retired: set[str] = set()
        """The uids of the workers that were idle after their signal, and so get no more tasks."""

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        api = self._api = self._api or SchedulerApi(self._rule.client())
        registered = await api.executors()
        if not self._unfinished:
            await self._locate_results(api)
        # List the jobs last. One that arrives between this reply and a stop signal is not seen.
        self._take_in(await api.jobs())

        ports = {address.port for address in registered}
        by_port = self._results_by_port()
        activities: dict[str, Activity] = {}
        for worker in workers:
            if worker.uid in self._retired or (worker.stopping and worker.port not in ports):
                activities[worker.name] = None
            elif worker.port is None or worker.port not in ports:
                activities[worker.name] = Unavailable(
                    f"the scheduler lists no executor on this worker's port, {worker.port}; "
                    "if that lasts, check 'url', and give the executor --bind-port $PORT"
                )
            else:
                own = _own_result(worker, by_port.get(worker.port, {}), registered)
                activities[worker.name] = self._activity(own)
        self._retired = {w.uid for w in workers if w.stopping and activities[w.name] is None}
        return activities

    async def close(self) -> None:
        if self._api:
            await self._api.close()

    def _take_in(self, listed: JobList) -> None:
        """Keeps a result that the scheduler has forgotten: its client still knows where it is."""
        # A job is missing from the list for a moment as it ends, and for good after a restart of
        # the scheduler. Either way it may have succeeded.
        for job_id in self._unfinished - {job.job_id for job in listed.jobs}:
            self._results[job_id] = _Result(listed.now + 1, was_looked_up=True)
        self._unfinished = {job.job_id for job in listed.jobs if not job.has_ended}

        oldest = listed.now - self._result_ttl
        for job in listed.jobs:
            known, ended_at = self._results.get(job.job_id), job.end_time / 1000
            if not job.has_succeeded or ended_at <= oldest:
                self._results.pop(job.job_id, None)
            elif known is None or known.ended_at != ended_at:
                self._results[job.job_id] = _Result(ended_at)
        self._results = {job: each for job, each in self._results.items() if each.ended_at > oldest}

    async def _locate_results(self, api: SchedulerApi) -> None:
        waiting = [pair for pair in self._results.items() if not pair[1].was_looked_up]
        for job_id, result in waiting[:LOOKUPS_IN_A_POLL]:
            # Mark the result before asking, or one slow lookup would make every poll time out.
            result.was_looked_up = True
            with contextlib.suppress(EbbtideError):
                result.locations = await api.result_locations(job_id)

    def _results_by_port(self) -> dict[int, dict[str, str]]:
        """By an executor's port and then its host, the id of one job whose result is there."""
        found: dict[int, dict[str, str]] = {}
        for job_id, result in self._results.items():
            for host, port in result.locations or ():
                found.setdefault(port, {})[host] = job_id
        return found

    def _activity(self, own_result: str | None) -> Activity:
        if self._unfinished:
            return f"may have tasks or shuffle data of job {quoted(min(self._unfinished))}"
        unlocated = (job for job, result in self._results.items() if result.locations is None)
        if job_id := own_result or next(unlocated, None):
            return (
                f"{'has' if own_result else 'may have'} a result of job {quoted(job_id)} "
                f"that is within its result_ttl of {duration(self._result_ttl)}"
            )
        return None


def _own_result(
    worker: Instance, by_host: Mapping[str, str], registered: Collection[Address]
) -> str | None:
    """Of the results on the worker's port, one that may be the worker's own.

    An executor can register under another name than its worker's address, and a loopback address
    may mean another machine to the scheduler. In those cases the port alone decides.
    """
    if worker.host and worker.host != LOOPBACK and (worker.host, worker.port) in registered:
        return by_host.get(worker.host)
    return next(iter(by_host.values()), None)
