"""The local workers of one group."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ebbtide.backends.identity import TOKEN_VARIABLE
from ebbtide.backends.local.machine import Machine
from ebbtide.backends.local.moved_log import MovedLog
from ebbtide.backends.local.process import Process, Record
from ebbtide.backends.local.starter import Starter
from ebbtide.backends.local.usage import CpuMeter, MemoryMeter
from ebbtide.backends.processes import logs, system
from ebbtide.client._transport import pid_namespace
from ebbtide.model.address import Connection
from ebbtide.model.backend import BackendSettings, Completed, FleetView, LogChunk, Orders, Traits
from ebbtide.model.errors import EbbtideError, NotFound, describe
from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.settings import Command
from ebbtide.model.template import Shape, Template
from ebbtide.model.usage import Consumable, Meter
from ebbtide.model.worker import Exit, GroupId, Instance
from ebbtide.probes import readiness
from ebbtide.probes.command import inherited_environment, run_command
from ebbtide.support.tasks import BackgroundTasks

_FEW = 16
"""Up to this many workers, each is watched closely while it starts."""
BATCH = 100
"""The most workers to start before the loop gets another look at the demand."""


class LocalFleet:
    """Owns a group's processes, the tasks that supervise them, and their unreported exits."""

    def __init__(
        self, machine: Machine, group: GroupId, template: Template, changed: Callable[[], None]
    ) -> None:
        self._machine = machine
        self._context = machine.context
        self._group = group
        self._template = template
        self._changed = changed
        self._logs = machine.context.state_directory / "logs" / group.pool
        self._processes: dict[str, Process] = {}
        self._ended: list[tuple[Instance, Exit]] = []
        self._tasks = BackgroundTasks()
        self._shortage: str | None = None
        self._busy: frozenset[str] = frozenset()
        self._starter = Starter(machine, group, template, self._logs, self._processes)

    @property
    def traits(self) -> Traits:
        ordinal = self._template.shape is Shape.ORDINAL
        return Traits(removes_highest_ordinal=ordinal, ends_with_controller=True)

    def adopt(self, process: Process) -> None:
        # An older version's probe is no longer known, and the new one might not suit it.
        if process.record.revision == self._template.revision:
            process.template = self._template
        self._watch(process)
        if process.template is None and process.record.unready:
            unhealthy = "it was not ready when the last controller ended, and is out of date"
            self._update(process, ready=False, unhealthy=unhealthy)

    def configure(self, settings: BackendSettings, template: Template) -> None:
        self._template = template
        self._starter.configure(template)
        # An older version's workers keep their own stop signal, which may be another program's.
        for record in (process.record for process in self._processes.values()):
            if record.revision == template.revision and record.stop_signal != template.stop_signal:
                record.stop_signal = template.stop_signal
                self._save(record)

    def observe(self) -> FleetView:
        ended, self._ended = self._ended, []
        instances = [process.instance for process in self._processes.values()]
        advice = self._starter.ports.note(
            self._template, instances, [instance for instance, _ in ended]
        )
        return FleetView(
            instances=instances,
            revision=self._template.revision,
            new_exits=ended,
            problems=[problem for problem in (self._shortage, advice) if problem],
            devices=self._starter.known_devices or {},
            ended_earlier=self._machine.lifetimes.ended_earlier.get(self._group, ()),
        )

    async def apply(self, orders: Orders) -> None:
        self._busy = orders.busy
        try:
            await self._apply(orders)
        except OSError as error:
            raise EbbtideError(f"cannot manage the workers: {describe(error)}") from None

    def owner(self, hostname: str | None, pid: int) -> str | None:
        if hostname not in (None, socket.gethostname()) or not self.is_alive(pid):
            return None
        session = system.session_of(pid)
        return next((n for n, p in self._processes.items() if p.record.pid == session), None)

    async def owners(self, connections: Collection[Connection]) -> Mapping[Connection, str]:
        sessions = await self._machine.sockets.sessions(connections)
        names = {process.record.pid: name for name, process in self._processes.items()}
        return {each: names[session] for each, session in sessions.items() if session in names}

    def is_alive(self, pid: int, namespace: str | None = None) -> bool | None:
        if namespace is not None and namespace != pid_namespace():
            return None
        try:
            return system.birth(pid) is not None
        except OSError:
            return True  # In doubt, the process keeps its hold.

    async def execute(self, worker: str, command: Command, timeout: float) -> Completed:
        if (process := self._processes.get(worker)) is None:
            raise NotFound(f"{worker} has ended")
        # Use the worker's own directory and variables. A new version's could give another answer.
        record = process.record
        variables = self._machine.variables(
            process.template or self._template, record, inherited_environment()
        )
        if process.template is None:
            variables |= await asyncio.to_thread(system.variables_of, record.pid)
            variables.pop(TOKEN_VARIABLE, None)
        variables["EBBTIDE_PID"] = str(record.pid)
        return await run_command(command, process.directory(), variables, timeout)

    async def logs(self, worker: str, lines: int, cursor: str | None) -> LogChunk:
        return await logs.read(self._logs, worker, lines, cursor)

    def meter(self, resource: Consumable, container: str | None) -> Meter:
        return (CpuMeter if resource == "cpu" else MemoryMeter)(self._context.clock)

    async def release(self) -> None:
        """Ends the fork server, unless another group uses it. The logs stay."""
        await asyncio.to_thread(self._machine.forks.release, self._group)

    async def close(self) -> None:
        await self._tasks.close()
        await self.release()

    async def _apply(self, orders: Orders) -> None:
        for name in orders.stop & self._processes.keys():
            if not (process := self._processes[name]).record.signalled:
                process.terminate()
                self._save(process.record)
                self._update(process, stopping=True)
        doomed = [self._processes[name] for name in orders.kill & self._processes.keys()]
        await asyncio.gather(*(process.kill() for process in doomed if not process.killed))

        # An exit that the loop has not seen yet may call for a back-off, not a replacement.
        alive = [*(p.instance for p in self._processes.values()), *(i for i, _ in self._ended)]
        missing = orders.size - sum(not instance.stopping for instance in alive)
        shortage = None
        if missing > 0:
            started, shortage = await self._starter.start(min(missing, BATCH))
            self._machine.lifetimes.began(process.record for process in started)
            for process in started:
                self._watch(process)
        # Adopted workers have devices too, which another pool may be waiting for.
        is_unsearched = self._processes and self._starter.known_devices is None
        if is_unsearched and await self._starter.find_devices():
            self._changed()
        if shortage:
            # Register only now: a failed start frees its devices, and would wake itself for ever.
            self._machine.claims.when_a_device_is_free(self._changed)
        if shortage != self._shortage:
            self._shortage = shortage
            self._changed()

    def _save(self, record: Record) -> Awaitable[None]:
        return self._context.records.save({record.name: asdict(record)})

    def _log(self, worker: str) -> Path:
        return logs.path_of(self._logs, worker)

    def _watch(self, process: Process) -> None:
        probe = process.template.readiness_probe if process.template else None
        self._processes[process.record.name] = process
        self._update(process, ready=probe is None)
        self._tasks.start(self._supervise(process, probe))

    def _update(self, process: Process, **changes: Any) -> None:
        process.instance = replace(process.instance, **changes)
        self._changed()

    async def _supervise(self, process: Process, probe: ReadinessProbe | None) -> None:
        record, log = process.record, self._log(process.record.name)
        dry_run = self._context.dry_run
        moved = None if dry_run else MovedLog.find(record.pid, log)
        helpers = (
            []
            if dry_run
            else [self._tasks.start(moved.follow() if moved else logs.rotate_forever(log))]
        )
        if probe:
            helpers.append(self._tasks.start(self._follow_readiness(process, probe)))
        code = await process.wait(None if dry_run else self._save)
        ended_at = self._context.clock.now()
        for helper in helpers:
            helper.cancel()
        if moved:
            await asyncio.to_thread(moved.close)

        live = {worker.name for worker in self._machine.tokens.workers.values()}
        output = "" if dry_run else await asyncio.to_thread(logs.finish, log, live)
        del self._processes[record.name]
        self._machine.unregister(record)
        if not dry_run:
            self._context.records.delete([record.name])
            self._machine.lifetimes.ended(record.name)
        self._ended.append((replace(process.instance, ended_at=ended_at), Exit(code, output)))
        self._changed()

    async def _follow_readiness(self, process: Process, probe: ReadinessProbe) -> None:
        async def check() -> readiness.Miss | None:
            return await readiness.check_once(probe, process.instance, self)

        def urgent() -> Instance | None:
            return process.instance if len(self._processes) <= _FEW else None

        def report(verdict: readiness.Verdict) -> None:
            now = process.instance
            if verdict != (now.ready, now.problem, now.unhealthy):
                self._update(process, **verdict._asdict())
            if process.record.unready == verdict.ready and not self._context.dry_run:
                process.record.unready = not verdict.ready
                self._save(process.record)

        await readiness.follow(
            probe, check, report, urgent, lambda: process.record.name in self._busy
        )
