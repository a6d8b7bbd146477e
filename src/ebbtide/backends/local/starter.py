"""Starting a group's workers: each gets a port and devices, and is on record before it runs."""

import asyncio
import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from ebbtide.backends.identity import TOKEN_VARIABLE, free_ordinals, new_worker_name
from ebbtide.backends.local.devices import discover
from ebbtide.backends.local.machine import Machine, Shortage
from ebbtide.backends.local.ports import Ports
from ebbtide.backends.local.process import Process, Record
from ebbtide.backends.processes import logs, spawn, system
from ebbtide.model.errors import CannotStart
from ebbtide.model.template import Template
from ebbtide.model.worker import GroupId, WorkerId
from ebbtide.probes.command import inherited_environment


class Started(NamedTuple):
    processes: Sequence[Process]
    shortage: str | None
    """Which devices were too few to start all the workers, if any were."""


class Starter:
    """Owns the template for new workers, its choice of ports, and the devices found for it."""

    def __init__(
        self,
        machine: Machine,
        group: GroupId,
        template: Template,
        log_directory: Path,
        running: Mapping[str, Process],
    ) -> None:
        self._machine = machine
        self._context = machine.context
        self._group = group
        self._logs = log_directory
        self._processes = running
        self._template = template
        self.known_devices: Mapping[str, Sequence[str]] | None = None
        """The devices that were last found for the present profile. None until the first search."""
        self.configure(template)

    def configure(self, template: Template) -> None:
        self.ports = Ports(self._machine.claims)
        if template.profile != self._template.profile:
            self.known_devices = None
        self._template = template
        self._devices: dict[str, list[str]] | None = None

    async def find_devices(self) -> dict[str, list[str]]:
        template = self._template
        if (devices := self._devices) is None:
            self.known_devices = self.known_devices or {}
            devices = await discover(template.profile, self._context.directory)
            if template is self._template:
                self._devices = self.known_devices = devices
        return devices

    async def start(self, count: int) -> Started:
        template, devices = self._template, await self.find_devices()
        planned: list[tuple[Record, str]] = []
        children: list[spawn.Child] = []
        shortage, spawning = None, None
        try:
            try:
                while len(planned) < count and not self.ports.must_wait(
                    template, self._starting(planned)
                ):
                    share = self._machine.share(template.profile, devices)
                    planned.append(self._plan(template, share, [record for record, _ in planned]))
            except Shortage as error:
                shortage = str(error)
            if not planned:
                return Started((), shortage)
            # A thread cannot be cancelled, and what it starts must be undone after it has ended.
            spawning = asyncio.create_task(
                asyncio.to_thread(self._spawn, template, planned, children)
            )
            await asyncio.shield(spawning)
            await self._context.records.save({record.name: asdict(record) for record, _ in planned})
        except BaseException:
            if spawning:
                await asyncio.gather(spawning, return_exceptions=True)
            for record, _ in planned:
                self._machine.unregister(record)
            await asyncio.to_thread(self._abandon, [record for record, _ in planned], children)
            raise
        processes = []
        for (record, _), child in zip(planned, children, strict=True):
            spawn.release(child)
            processes.append(process := Process(record, child))
            process.template = template
        return Started(processes, shortage)

    def _starting(self, planned: Sequence[tuple[Record, str]]) -> list[int]:
        """The ports of the workers that are not ready yet."""
        unready = (p.record for p in self._processes.values() if not p.instance.ready)
        return [record.port for record in (*unready, *(record for record, _ in planned))]

    def _abandon(self, records: list[Record], children: list[spawn.Child]) -> None:
        """Blocks."""
        spawn.abandon(children)
        for record in records:
            with contextlib.suppress(OSError):
                logs.path_of(self._logs, record.name).unlink()

    def _plan(
        self, template: Template, devices: dict[str, list[str]], others: Sequence[Record]
    ) -> tuple[Record, str]:
        taken = {r.ordinal for r in (*others, *(p.record for p in self._processes.values()))}
        name = new_worker_name(self._group.pool)
        port = self.ports.choose(template)
        self._machine.claims.claim(port, devices)
        token, digest = self._machine.tokens.issue(WorkerId(self._group, name, name))
        record = Record(
            name=name,
            pool=self._group.pool,
            group=self._group.name,
            revision=template.revision,
            ordinal=next(free_ordinals(taken)),
            port=port,
            token_digest=digest,
            workdir=str(self._context.directory / (template.workdir or "")),
            devices=devices,
            unready=template.readiness_probe is not None,
            stop_signal=template.stop_signal,
            started_at=self._context.clock.now(),
        )
        return record, token

    def _spawn(
        self,
        template: Template,
        planned: Sequence[tuple[Record, str]],
        children: list[spawn.Child],
    ) -> None:
        """Blocks. Fills `children` as it goes, so that the caller can undo a partial start."""
        command = template.run or (sys.executable, "-P", "-m", str(template.module))
        try:
            self._logs.mkdir(mode=0o700, parents=True, exist_ok=True)
            inherited = inherited_environment()
            for record, token in planned:
                variables = self._machine.variables(template, record, inherited)
                variables[TOKEN_VARIABLE] = token
                log = logs.path_of(self._logs, record.name)
                if template.forks:
                    children.append(
                        self._machine.forks.spawn(self._group, template, variables, log)
                    )
                else:
                    children.append(spawn.spawn(command, Path(record.workdir), variables, log))
                record.pid = children[-1].pid
                record.birth = system.birth(record.pid) or ""
        except OSError as error:
            where = f": {error.filename}" if error.filename else ""
            raise CannotStart(f"cannot start a worker: {error.strerror}{where}") from None
