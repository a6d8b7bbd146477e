"""Finding the workers of an earlier controller, and handing them to their clusters and fleets."""

import asyncio
import contextlib
import ipaddress
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Generic
from urllib.parse import urlsplit
from weakref import WeakSet

from ebbtide.backends.identity import WorkerTokens
from ebbtide.backends.remote.cluster import RemoteCluster
from ebbtide.backends.remote.fleet import RemoteFleet, work_key
from ebbtide.backends.remote.scheduler import S, Scheduler, SchedulerContext
from ebbtide.backends.remote.submitter import cluster_of
from ebbtide.backends.remote.worker import KEY, RemoteWorker, WorkerRecord
from ebbtide.listening.limits import allow_more_descriptors
from ebbtide.model.backend import BackendContext, Fleet
from ebbtide.model.errors import EbbtideError
from ebbtide.model.template import Template
from ebbtide.model.worker import GroupId, LongestWork, WorkerId
from ebbtide.model.worker_tls import WorkerTls


class RemoteBackend(ABC, Generic[S]):
    """Owns the clusters, the workers' tokens, and what was stored for fleets yet to come."""

    def __init__(self, context: BackendContext) -> None:
        self._context = context
        self._installation = secrets.token_hex(6)
        self._tokens = WorkerTokens()
        self._clusters: dict[str, RemoteCluster] = {}
        self._fleets: WeakSet[RemoteFleet] = WeakSet()
        self._unclaimed: list[WorkerRecord] = []
        self._longest_work: dict[str, LongestWork] = {}
        self._is_reachable = context.dry_run

    @abstractmethod
    def open_scheduler(self, settings: S, context: SchedulerContext) -> Scheduler[S]: ...

    async def start(self) -> None:
        allow_more_descriptors()
        if require_tls := self._context.shared.get(WorkerTls).require:
            self._context = replace(self._context, variables=await require_tls())
        stored = await self._context.records.load()
        self._installation = stored.get("installation", self._installation)
        if "installation" not in stored and not self._context.dry_run:
            await self._context.records.save({"installation": self._installation})
        for key, value in stored.items():
            if key.startswith(KEY):
                self._unclaimed.append(record := WorkerRecord(**value))
                self._tokens.restore(record.token_digest, record.id)
            elif key.startswith("work/"):
                self._longest_work[key] = LongestWork(*value)

    async def prepare(self, settings: S) -> None:
        if not self._is_reachable:
            await _check_address(self._context.variables.get("EBBTIDE_URL", ""))
            self._is_reachable = True
        if (cluster := self._clusters.get(key := cluster_of(settings))) is None:
            opener = partial(self.open_scheduler, settings)
            cluster = RemoteCluster(self._context, self._installation, self._tokens, opener)
            self._clusters[key], now = cluster, self._context.clock.now()
            # The cluster must know every record before it surveys, or it would cancel their jobs.
            its = (record for record in self._unclaimed if record.cluster == key)
            cluster.workers |= {record.name: RemoteWorker(record, now) for record in its}
        await cluster.scheduler.prepare(settings)

    def attach(
        self, group: GroupId, settings: S, template: Template, changed: Callable[[], None]
    ) -> Fleet:
        cluster = self._clusters[cluster_of(settings)]
        longest_work = self._longest_work.pop(work_key(group), None)
        fleet = RemoteFleet(cluster, group, settings, template, changed, longest_work)
        self._fleets.add(fleet)
        cluster.fleets[group] = fleet
        found = [worker for worker in cluster.workers.values() if worker.record.id.group == group]
        for worker in found:
            fleet.adopt(worker)
        if found or not cluster.has_surveyed:
            cluster.survey_soon()
        return fleet

    async def identify(self, token: str) -> WorkerId | None:
        return self._tokens.identify(token)

    async def close(self) -> None:
        await asyncio.gather(*(cluster.close() for cluster in self._clusters.values()))
        await asyncio.gather(*(fleet.close() for fleet in self._fleets))


async def _check_address(url: str) -> None:
    host, addresses = urlsplit(url).hostname, []
    with contextlib.suppress(OSError):  # The name may be one that only the nodes know.
        found = await asyncio.get_running_loop().getaddrinfo(host, 1, type=socket.SOCK_STREAM)
        addresses = [ipaddress.ip_address(each[4][0]) for each in found]
    if addresses and all(address.is_loopback for address in addresses):
        raise EbbtideError(
            f"workers on a cluster's nodes cannot reach a controller at {host}, which is a "
            "loopback address; give 'ebbtide up' --listen ADDRESS:7311, with an address of this "
            "machine that the nodes can reach"
        )
