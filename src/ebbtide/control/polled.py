"""The holds that are found by asking."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence

from ebbtide.control.context import Context
from ebbtide.control.versions import Probing, Versions
from ebbtide.model.backend import Fleet
from ebbtide.model.budget import Amounts
from ebbtide.model.errors import describe
from ebbtide.model.kind import PoolSpec
from ebbtide.model.reading import Unavailable
from ebbtide.model.signal import Activity, HoldProbe
from ebbtide.model.text import duration
from ebbtide.model.waker import Waker
from ebbtide.model.worker import Hold, Worker, WorkerState

log = logging.getLogger(__name__)

_WHILE_DRAINING = 1.0
"""The longest time between two polls while a worker waits to be stopped."""

_Phase = tuple[float | None, bool, bool]


def _phase(worker: Worker) -> _Phase:
    """An answer says nothing about a later drain, nor about the time after a start or SIGTERM."""
    draining = worker.state is WorkerState.DRAINING
    return worker.since if draining else None, worker.instance.running, worker.instance.stopping


class Poller:
    """Polls one probe for as long as there are workers to ask about."""

    def __init__(
        self,
        context: Context,
        probe: HoldProbe,
        fleet: Fleet,
        changed: Callable[[], None],
        *,
        finishes_on_sigterm: bool,
    ) -> None:
        self.graceful = finishes_on_sigterm or probe.finishes_on_sigterm
        self.primed = False
        self._context = context
        self._probe = probe
        self._fleet = fleet
        self._changed = changed
        self._workers: Sequence[Worker] = ()
        self._answers: dict[str, tuple[_Phase, Hold | None]] = {}
        self._waker = Waker(context.clock, self._step)

    def follow(self, workers: Sequence[Worker]) -> None:
        known = {(worker.instance.uid, _phase(worker)) for worker in self._workers}
        self._workers = workers
        if any((worker.instance.uid, _phase(worker)) not in known for worker in workers):
            self._waker.wake()

    def hold(self, worker: Worker) -> Hold | None:
        phase, hold = self._answers.get(worker.instance.uid, (None, None))
        if hold is None and worker.state is WorkerState.DRAINING and phase != _phase(worker):
            return self._hold(worker.since, "waiting for the next poll", assumed=True)
        return hold

    async def close(self) -> None:
        await self._waker.close()
        try:
            await asyncio.wait_for(self._probe.close(), self._probe.timeout)
        except Exception as error:
            log.warning("cannot close probe %s: %s", self._probe.name, describe(error))

    async def _step(self) -> float | None:
        if not (workers := self._workers):
            self._answers = {}
            return None
        began = self._context.clock.now()
        activities = await self._poll(workers)
        answers = {}
        for worker in workers:
            _, before = self._answers.get(worker.instance.uid, (None, None))
            activity = activities.get(worker.name, Unavailable("it says nothing of this worker"))
            hold = self._hold_for(activity, before.since if before else began)
            answers[worker.instance.uid] = _phase(worker), hold
        if answers != self._answers:
            self._answers, self.primed = answers, True
            self._changed()

        interval = self._probe.interval
        if any(worker.state is WorkerState.DRAINING for worker in self._workers):
            interval = min(interval, _WHILE_DRAINING)
        return began + interval

    async def _poll(self, workers: Sequence[Worker]) -> Mapping[str, Activity]:
        try:
            async with asyncio.timeout(self._probe.timeout):
                return await self._probe.poll([w.instance for w in workers], self._fleet)
        except TimeoutError:
            cause = f"no answer within {duration(self._probe.timeout)}"
        except Exception as error:
            cause = describe(error)
        return {worker.name: Unavailable(cause) for worker in workers}

    def _hold_for(self, activity: Activity, since: float) -> Hold | None:
        if isinstance(activity, Unavailable):
            detail = f"the poll failed, which counts as busy: {activity.cause}"
            return self._hold(since, detail, assumed=True)
        return None if activity is None else self._hold(since, activity, assumed=False)

    def _hold(self, since: float, detail: str, *, assumed: bool) -> Hold:
        return Hold(self._probe.name, since, self._context.redact(detail), self.graceful, assumed)


class PolledHolds:
    """A group's probes. During an update, old workers keep the probes that were made for them."""

    def __init__(
        self,
        context: Context,
        group: str,
        versions: Versions,
        fleet: Fleet,
        changed: Callable[[], None],
    ) -> None:
        self._context = context
        self._group = group
        self._versions = versions
        self._fleet = fleet
        self._changed = changed
        self._current: list[Poller] = []
        self._revision: str | None = None
        self._earlier: dict[str, list[Poller]] = {}
        self._graceful: dict[str | None, bool] = {}
        """By revision, the pool's `finishes_on_sigterm`."""
        self._unused: list[Poller] = []
        self._followed: list[Poller] = []

    @property
    def primed(self) -> bool:
        """Until then, busy workers cannot be told from idle ones."""
        return all(poller.primed for poller in self._followed)

    def configure(self, spec: PoolSpec, revision: str | None, amounts: Amounts) -> None:
        if self._revision is None:
            earlier = self._versions.earlier(self._group, revision)
            self._earlier |= {old: self._open(probing) for old, probing in earlier.items()}
            self._graceful |= {old: each.finishes_on_sigterm for old, each in earlier.items()}
        if self._revision is not None and self._revision != revision:
            self._earlier[self._revision] = self._current
        else:
            self._unused += self._current
        probes = spec.open_probes(self._context.vault.probe)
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
            self._unused += self._earlier.pop(revision)
            del self._graceful[revision]
            self._versions.forget(self._group, revision)

    def of(self, worker: Worker) -> list[Hold]:
        return [hold for poller in self._pollers(worker) if (hold := poller.hold(worker))]

    def covers(self, worker: Worker) -> bool:
        """Whether a probe asks about this worker, so that it is known to be idle without a hold."""
        return bool(self._pollers(worker))

    def finishes_all(self, worker: Worker) -> bool:
        """Whether the worker's version said that it finishes its work after its stop signal."""
        revision = worker.instance.revision
        return self._graceful.get(revision if revision in self._earlier else self._revision, False)

    def finishes_tasks(self, worker: Worker) -> bool:
        """Whether it finishes at least the tasks that its framework has taken, as RQ does."""
        return self.finishes_all(worker) or any(each.graceful for each in self._pollers(worker))

    async def tidy(self) -> None:
        while self._unused:
            await self._unused.pop().close()

    async def close(self) -> None:
        self._unused += [p for pollers in (self._current, *self._earlier.values()) for p in pollers]
        self._current, self._earlier = [], {}
        await self.tidy()

    def forget(self) -> None:
        if self._revision is not None:
            self._versions.forget(self._group, self._revision)

    def _open(self, probing: Probing) -> list[Poller]:
        graceful = probing.finishes_on_sigterm
        return [
            Poller(self._context, probe, self._fleet, self._changed, finishes_on_sigterm=graceful)
            for probe in probing.probes
        ]

    def _pollers(self, worker: Worker) -> list[Poller]:
        return self._earlier.get(worker.instance.revision, self._current)
