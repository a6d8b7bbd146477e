"""Finding the workers of an earlier controller, and handing them to their fleets."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from weakref import WeakSet

from ebbtide.backends.local.fleet import LocalFleet
from ebbtide.backends.local.machine import Machine
from ebbtide.backends.local.process import Process, Record, digest
from ebbtide.backends.local.spawn import let_children_hear_signals
from ebbtide.listening.limits import allow_more_descriptors
from ebbtide.model.backend import BackendContext, BackendSettings, Fleet
from ebbtide.model.template import Template
from ebbtide.model.worker import GroupId, WorkerId


class LocalBackend:
    def __init__(self, context: BackendContext) -> None:
        self._machine = Machine(context)
        self._unclaimed: dict[GroupId, list[Process]] = defaultdict(list)
        self._fleets: WeakSet[LocalFleet] = WeakSet()

    async def start(self) -> None:
        allow_more_descriptors()
        let_children_hear_signals()
        records = self._machine.context.records
        found = [Process(Record(**data)) for data in (await records.load()).values()]
        alive = await asyncio.to_thread(lambda: [process for process in found if process.members()])
        for process in alive:
            self._machine.register(process.record)
            self._unclaimed[process.record.group_id].append(process)
        if not self._machine.context.dry_run:
            await records.delete(process.record.name for process in set(found) - set(alive))

    async def prepare(self, settings: BackendSettings) -> None:
        """A local pool has no settings of its own to check."""

    def attach(
        self,
        group: GroupId,
        settings: BackendSettings,
        template: Template,
        changed: Callable[[], None],
    ) -> Fleet:
        fleet = LocalFleet(self._machine, group, template, changed)
        self._fleets.add(fleet)
        for process in self._unclaimed.pop(group, ()):
            fleet.adopt(process)
        return fleet

    async def identify(self, token: str) -> WorkerId | None:
        record = self._machine.by_token.get(digest(token))
        return WorkerId(record.group_id, record.name, record.name) if record else None

    async def close(self) -> None:
        await asyncio.gather(*(fleet.close() for fleet in self._fleets))
