"""The holds that are found by polling a probe or a broker."""

import asyncio
from collections.abc import Callable, Sequence

from ebbtide.control.context import Context
from ebbtide.control.notes import ProbeNotes
from ebbtide.control.poller import Poller
from ebbtide.control.preparation import Preparation
from ebbtide.control.versions import Probing, Versions
from ebbtide.model.backend import Fleet
from ebbtide.model.budget import Amounts
from ebbtide.model.kind import PoolSpec
from ebbtide.model.signal import DrainingProbe
from ebbtide.model.worker import GroupId, Hold, Worker


class PolledHolds:
    """Owns a group's probes. During an update, old workers keep their own version's."""

    def __init__(
        self,
        context: Context,
        group: GroupId,
        versions: Versions,
        fleet: Fleet,
        changed: Callable[[], None],
        replace_worker: Callable[[Worker, str], None],
    ) -> None:
        self._context = context
        self._group = group.name
        self._notes = ProbeNotes(context.store.records(f"pool/{group.pool}/probes/{group.name}"))
        self._versions = versions
        self._fleet = fleet
        self._changed = changed
        self._replace_worker = replace_worker
        self._current: list[Poller] = []
        self._revision: str | None = None
        self._earlier: dict[str, list[Poller]] = {}
        self._graceful: dict[str | None, bool] = {}
        """By revision, the pool's `finishes_on_sigterm`."""
        self._unused: list[Poller] = []
        self._followed: list[Poller] = []

    @property
    def primed(self) -> bool:
        """Whether every probe has answered. Until then, busy workers look like idle ones."""
        return all(poller.primed for poller in self._followed)

    @property
    def new_workers_finish(self) -> bool:
        """As `finishes_tasks`, for a worker of the present version."""
        by_probe = any(poller.graceful for poller in self._current)
        return by_probe or self._graceful.get(self._revision, False)

    def configure(self, spec: PoolSpec, revision: str | None, amounts: Amounts) -> None:
        if self._revision is None:
            earlier = self._versions.earlier(self._group, revision)
            self._earlier |= {old: self._open(probing) for old, probing in earlier.items()}
            self._graceful |= {old: each.finishes_on_sigterm for old, each in earlier.items()}
        if self._revision is not None and self._revision != revision:
            self._earlier[self._revision] = self._current
        else:
            self._unused += self._current
        probes = spec.open_probes(self._context.credentials.probe)
        probing = Probing(probes, spec.settings.finishes_on_sigterm)
        self._current, self._revision = self._open(probing), revision
        self._graceful[revision] = probing.finishes_on_sigterm
        if revision is not None:
            self._unused += self._earlier.pop(revision, [])
            self._versions.remember(self._group, revision, spec, probing, amounts)

    def follow(self, workers: Sequence[Worker]) -> None:
        self._followed = []
        for pollers in (self._current, *self._earlier.values()):
            if pollers:
                theirs = [worker for worker in workers if self._pollers(worker) is pollers]
                self._followed += pollers if theirs else []
                for poller in pollers:
                    poller.follow(theirs)

    def forget_unused(self, workers: Sequence[Worker]) -> None:
        for revision in self._earlier.keys() - {worker.instance.revision for worker in workers}:
            if not any(poller.has_notes for poller in self._earlier[revision]):
                self._unused += self._earlier.pop(revision)
                del self._graceful[revision]
                self._versions.forget(self._group, revision)
        self._notes.forget_others({poller.name for poller in self._in_use()})

    def of(self, worker: Worker) -> list[Hold]:
        return [hold for poller in self._pollers(worker) if (hold := poller.hold(worker))]

    def asks_about(self, worker: Worker) -> bool:
        return bool(self._pollers(worker))

    def covers(self, worker: Worker) -> bool:
        """Whether a probe recognises this worker, so that it is known to be idle without a hold."""
        return any(poller.recognises(worker) for poller in self._pollers(worker))

    def blind_spot(self, worker: Worker) -> str | None:
        """Why no probe would see this worker's work, if that is something to tell the user."""
        causes = (poller.blind_spot(worker) for poller in self._pollers(worker))
        return None if self.covers(worker) else next(filter(None, causes), None)

    def tasks_seen(self, worker: Worker) -> list[int | None]:
        """How many tasks each of the worker's probes saw at its last poll, if it could tell."""
        return [poller.tasks_seen.get(worker.instance.uid) for poller in self._pollers(worker)]

    def finishes_all(self, worker: Worker) -> bool:
        """Whether the worker's version said that it finishes its work after its stop signal."""
        revision = worker.instance.revision
        return self._graceful.get(revision if revision in self._earlier else self._revision, False)

    def finishes_tasks(self, worker: Worker) -> bool:
        """Whether the worker finishes at least the tasks that its framework has taken, like RQ."""
        return self.finishes_all(worker) or any(each.graceful for each in self._pollers(worker))

    async def tidy(self) -> None:
        while self._unused:
            await self._unused.pop().close()

    async def finish(self) -> None:
        await asyncio.gather(*(poller.finish() for poller in self._in_use()))

    async def close(self) -> None:
        self._unused += self._in_use()
        self._current, self._earlier = [], {}
        await self.tidy()

    def forget(self) -> None:
        if self._revision is not None:
            self._versions.forget(self._group, self._revision)

    def _open(self, probing: Probing) -> list[Poller]:
        pollers: list[Poller] = []

        def has_revision(revision: str) -> bool:
            return self._earlier.get(revision, self._current) is pollers

        context, fleet = self._context, self._fleet
        for probe in probing.probes:
            preparation = None
            if isinstance(probe, DrainingProbe):
                preparation = Preparation(context.clock, probe, fleet, self._notes, has_revision)
            pollers.append(
                Poller(
                    context,
                    probe,
                    fleet,
                    self._changed,
                    self._replace_worker,
                    finishes_on_sigterm=probing.finishes_on_sigterm,
                    preparation=preparation,
                )
            )
        return pollers

    def _in_use(self) -> list[Poller]:
        return [p for pollers in (self._current, *self._earlier.values()) for p in pollers]

    def _pollers(self, worker: Worker) -> list[Poller]:
        return self._earlier.get(worker.instance.revision, self._current)
