"""Submitting, listing and cancelling batch jobs, as an ordinary user on a login node."""

import asyncio
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ebbtide.backends.processes import logs
from ebbtide.backends.remote.backend import RemoteBackend
from ebbtide.backends.remote.scheduler import (
    Allocation,
    AllocationPhase,
    InDoubt,
    SchedulerContext,
    TryLater,
    WorkerRequest,
)
from ebbtide.backends.slurm import commands, job, queue
from ebbtide.backends.slurm.settings import SlurmSettings
from ebbtide.model.backend import Completed, LogChunk
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.worker import GroupId

_UNANSWERED = re.compile(
    r"timed out|Zero Bytes were transmitted|(send|receive|shutdown) failure|Unexpected message"
    r"|Connection reset|Broken pipe",
    re.IGNORECASE,
)
_PASSING = re.compile(
    r"Submit\w*(Limit|PerAccount)|connect failure|temporarily|try again|standby mode"
    r"|submissions disabled|inactive or drain|rate limit",
    re.IGNORECASE,
)
_GONE = re.compile(r"Invalid job id|already completing or completed")
_REFRESH_INTERVAL = 60.0
"""How often the licences are listed again, and a directory of logs is pruned, at most."""


class Slurm:
    """Owns what is remembered between commands: the licences, and which jobs still have logs."""

    min_interval = 2.0
    parallel_submissions = 4

    def __init__(self, context: SchedulerContext) -> None:
        self._context = context.backend
        self._installation = context.installation
        self._commands = Path()
        self._live: set[str] = set()
        self._licences: dict[str, str] = {}
        self._refreshed_at: dict[object, float] = {}

    async def prepare(self, settings: SlurmSettings) -> None:
        if self._commands == Path():
            self._commands = commands.directory_of_commands()

    async def submit(self, request: WorkerRequest[SlurmSettings]) -> str:
        keys, directory = request.settings.slurm, self._context.directory.absolute()
        log = logs.path_of(self._logs(request.settings, request.group), request.name)
        await self._make_room(log.parent)
        resources = request.profile.executor.resources if request.profile else {}
        if resources.keys() - {"gpu", *keys.gres, *self._licences}:
            await self._list_licences()
        ticket = replace(
            request.ticket,
            workdir=str(directory / (request.ticket.workdir or "")),
            log=str(log),
            scheduler_signals_all=True,
        )
        name = queue.job_name(request.name, self._installation)
        options = job.options(name, keys, request.profile, self._licences, ticket)
        script = job.script(ticket, directory / (keys.python or sys.executable), self._commands)
        self._context.fence()
        try:
            result = await commands.run("sbatch", *options, input=os.fsencode(script))
        except EbbtideError as error:
            raise InDoubt(describe(error)) from None
        return _job_id(result)

    async def survey(self) -> Mapping[str, Allocation]:
        filters = "--all", "--states=all", f"--user={os.getuid()}"
        text = await commands.output_of(
            "squeue", "--noheader", *filters, f"--Format={queue.FORMAT}"
        )
        found = queue.parse(text, self._installation)
        self._live = {
            name for name, each in found.items() if each.phase is not AllocationPhase.ENDED
        }
        return found

    async def cancel(self, allocations: Sequence[Allocation]) -> None:
        result = await commands.run("scancel", *(each.id for each in allocations))
        if result.code != 0 and not _GONE.search(result.stderr):
            raise EbbtideError(f"scancel failed: {commands.complaint(result)}")

    async def logs(
        self, settings: SlurmSettings, group: GroupId, worker: str, lines: int, cursor: str | None
    ) -> LogChunk:
        return await logs.read(self._logs(settings, group), worker, lines, cursor)

    async def close(self) -> None:
        """Nothing stays open between commands."""

    def _logs(self, settings: SlurmSettings, group: GroupId) -> Path:
        return (
            self._context.directory.absolute() / (settings.slurm.logs or "slurm-logs") / group.pool
        )

    def _is_due(self, subject: object) -> bool:
        now = self._context.clock.now()
        if now < self._refreshed_at.get(subject, -math.inf) + _REFRESH_INTERVAL:
            return False
        self._refreshed_at[subject] = now
        return True

    async def _make_room(self, directory: Path) -> None:
        """Makes the directory for logs, without which Slurm fails a job, and prunes old logs."""
        try:
            await asyncio.to_thread(directory.mkdir, mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise EbbtideError(
                f"cannot make {directory}: {error.strerror}; set the pool's slurm.logs"
            ) from None
        if self._is_due(directory):
            await asyncio.to_thread(logs.prune, directory, self._live)

    async def _list_licences(self) -> None:
        if not self._is_due("licences"):
            return
        try:
            text = await commands.output_of("scontrol", "show", "licenses")
        except EbbtideError as error:
            del self._refreshed_at["licences"]
            raise TryLater(describe(error)) from None
        # A licence that the accounting database serves is called NAME@SERVER.
        names = re.findall(r"LicenseName=(\S+)", text)
        self._licences = {name.partition("@")[0]: name for name in sorted(names, reverse=True)}


def _job_id(result: Completed) -> str:
    # A site's wrapper may print more than the id, and a federation adds the cluster's name.
    if result.code == 0 and (ids := re.findall(r"^(\d+)(?:;\S+)?$", result.stdout, re.MULTILINE)):
        return str(ids[-1])
    complaint = commands.complaint(result)
    if result.code <= 0 or not result.stderr.strip() or _UNANSWERED.search(complaint):
        raise InDoubt(f"sbatch gave no job id: {complaint}")
    if _PASSING.search(complaint):
        raise TryLater(f"Slurm takes no more jobs at present: {complaint}")
    raise EbbtideError(f"Slurm refuses the job: {complaint}")


class SlurmBackend(RemoteBackend[SlurmSettings]):
    def open_scheduler(self, settings: SlurmSettings, context: SchedulerContext) -> Slurm:
        return Slurm(context)
