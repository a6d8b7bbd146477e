"""Submitting a group's workers to a scheduler. Each is stored before it is submitted."""

import asyncio
import math
from collections.abc import Callable, Collection
from pathlib import Path

from ebbtide.backends.identity import free_ordinals, new_worker_name
from ebbtide.backends.remote.cluster import RemoteCluster
from ebbtide.backends.remote.scheduler import InDoubt, RemoteSettings, TryLater, WorkerRequest
from ebbtide.backends.remote.ticket import Ticket
from ebbtide.backends.remote.worker import RemoteWorker, WorkerRecord
from ebbtide.client._transport import read_text
from ebbtide.model.errors import EbbtideError, NotReady, describe
from ebbtide.model.settings import Command
from ebbtide.model.template import Template, fingerprint
from ebbtide.model.worker import GroupId, WorkerId

RETRY_INTERVAL = 30.0
"""The time between two tries at a scheduler's limit, unless an allocation ends before that."""
_AFTER_A_REFUSAL = 10.0
"""How long to wait after a refusal. A busy group would otherwise submit many times a second."""


def cluster_of(settings: RemoteSettings) -> str:
    return fingerprint(settings.identity())


class Submitter:
    """Owns what a group's new workers are made from, and why none can be submitted at present."""

    def __init__(
        self, cluster: RemoteCluster, group: GroupId, settings: RemoteSettings, template: Template
    ) -> None:
        self.settings = settings
        self.template = template
        self.revision = fingerprint([template.revision, settings.of_workers()])
        self.obstacle: str | None = None
        self._cluster = cluster
        self._group = group
        self._retry_at = -math.inf
        self._retry_events = 0
        self._refusal = "", -math.inf

    @property
    def must_wait(self) -> bool:
        cluster = self._cluster
        is_early = cluster.context.clock.now() < self._retry_at
        return bool(cluster.outage) or (is_early and cluster.retry_events == self._retry_events)

    async def submit(
        self,
        count: int,
        others: Collection[RemoteWorker],
        add: Callable[[RemoteWorker], None],
        drop: Callable[[RemoteWorker], None],
    ) -> None:
        """Stops at the first failure. `drop` gets the workers that were certainly not submitted."""
        if self._cluster.context.clock.now() < self._refusal[1]:
            raise EbbtideError(self._refusal[0])
        cluster = self._cluster
        ordinals = free_ordinals({worker.record.ordinal for worker in others})
        controller = dict(cluster.context.variables)
        path = controller.pop("EBBTIDE_CA_FILE", None)
        certificate = read_text(Path(path)) if path else None
        unsent = dict(self._plan(next(ordinals), controller, certificate) for _ in range(count))
        for worker in unsent:
            add(worker)
        sent: list[RemoteWorker] = []
        errors: list[EbbtideError] = []

        async def send(most: int) -> None:
            while unsent and most and not errors:
                most, worker = most - 1, next(iter(unsent))
                try:
                    await self._send(worker, unsent.pop(worker))
                    sent.append(worker)
                except EbbtideError as error:
                    errors.append(error)
                    if not isinstance(error, InDoubt):
                        drop(worker)

        try:
            await cluster.save(*unsent)
            if (parallel := cluster.scheduler.parallel_submissions) > 1:
                await send(1)  # A request that is refused is then refused only once.
            await asyncio.gather(*(send(count) for _ in range(parallel)))
        finally:
            for worker in unsent:
                drop(worker)
        # A quick worker may have ended already. After a crash here, a survey finds the ids again.
        if live := [worker for worker in sent if worker.record.name in cluster.workers]:
            cluster.save(*live)
        self._note(errors)

    def _note(self, errors: list[EbbtideError]) -> None:
        cluster = self._cluster
        self.obstacle, self._retry_at = None, -math.inf
        if errors and isinstance(errors[0], NotReady):  # The controller may no longer lead.
            raise errors[0]
        if errors and not isinstance(errors[0], TryLater | InDoubt):
            self._refusal = str(errors[0]), cluster.context.clock.now() + _AFTER_A_REFUSAL
            raise errors[0]
        cluster.survey_soon()
        if errors:
            self.obstacle, self._retry_events = describe(errors[0]), cluster.retry_events
        if any(isinstance(error, TryLater) for error in errors):
            self._retry_at = cluster.context.clock.now() + RETRY_INTERVAL
            cluster.wants_surveys_until = self._retry_at  # A survey wakes the group to try again.

    async def _send(self, worker: RemoteWorker, request: WorkerRequest[RemoteSettings]) -> None:
        cluster = self._cluster
        try:
            cluster.context.fence()
            worker.record.allocation = await cluster.scheduler.submit(request)
        finally:
            worker.submitted_by = cluster.context.clock.now()

    def _plan(
        self, ordinal: int, controller: dict[str, str], certificate: str | None
    ) -> tuple[RemoteWorker, WorkerRequest[RemoteSettings]]:
        template, group, now = self.template, self._group, self._cluster.context.clock.now()
        name = new_worker_name(group.pool)
        token, digest = self._cluster.tokens.issue(WorkerId(group, name, name))
        record = WorkerRecord(
            *(name, *group, cluster_of(self.settings), self.revision, ordinal, digest),
            stop_signal=template.stop_signal,
            submitted_at=now,
        )
        worker = RemoteWorker(record, now)
        worker.template, worker.submitted_by = template, math.inf
        command = template.run or ("python", "-P", "-m", str(template.module))
        is_python = template.forks or template.run is None
        resources = template.profile.executor.resources if template.profile else {}
        ticket = Ticket(
            *(name, group.pool, ordinal, token, controller),
            command=_plain(command[1:] if is_python else command),
            is_python=is_python,
            certificate=certificate,
            env={**template.default_variables(name), **template.env},
            workdir=str(template.workdir) if template.workdir else None,
            port=template.port,
            stop_signal=template.stop_signal,
            devices={n: each.amount for n, each in resources.items()} if template.profile else None,
            discovery_scripts={
                n: _plain(each.discovery_script)
                for n, each in resources.items()
                if each.discovery_script
            },
        )
        return worker, WorkerRequest(name, group, self.settings, template.profile, ticket)


def _plain(command: Command) -> str | list[str]:
    return command if isinstance(command, str) else list(command)
