"""The holds that are found by asking."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ebbtide.control.context import Context
from ebbtide.control.notes import ProbeNotes
from ebbtide.control.preparation import Preparation
from ebbtide.control.versions import Probing, Versions
from ebbtide.model.backend import Fleet
from ebbtide.model.budget import Amounts
from ebbtide.model.errors import describe
from ebbtide.model.kind import PoolSpec
from ebbtide.model.reading import Unavailable
from ebbtide.model.signal import Activity, DrainingProbe, HoldProbe, StopMoment, Unrecognised
from ebbtide.model.worker import GroupId, Hold, Worker, WorkerState
from ebbtide.support.text import duration
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_WHILE_DRAINING = 1.0
"""The longest time between two polls while a worker waits to be stopped."""
_FINISH_TIMEOUT = 20.0
"""The longest time that a group's end waits for a probe to clean up after its workers."""

_Phase = tuple[float | None, bool, bool]


def _phase(worker: Worker) -> _Phase:
    """The phase for which an answer holds. A drain, a start or SIGTERM begins a new one."""
    draining = worker.state is WorkerState.DRAINING
    return worker.since if draining else None, worker.instance.running, worker.instance.stopping


class Poller:
    """Polls one probe for as long as there are workers to ask about, or notes of them.

    It owns the probe, and the probe's last answers.
    """

    def __init__(
        self,
        context: Context,
        probe: HoldProbe,
        fleet: Fleet,
        changed: Callable[[], None],
        *,
        finishes_on_sigterm: bool,
        preparation: Preparation | None,
    ) -> None:
        self.name = probe.name
        self.graceful = finishes_on_sigterm or probe.finishes_on_sigterm
        self.primed = False
        self._context = context
        self._probe = probe
        self._fleet = fleet
        self._changed = changed
        self._preparation = preparation
        self._workers: Sequence[Worker] = ()
        self._unrecognised: set[str] = set()
        self._has_followed = False
        self._answers: dict[str, tuple[_Phase, Hold | None]] = {}
        self._waker = Waker(context.clock, self._step)

    @property
    def has_notes(self) -> bool:
        return self._preparation is not None and self._preparation.has_notes

    def follow(self, workers: Sequence[Worker]) -> None:
        known = {(worker.instance.uid, _phase(worker)) for worker in self._workers}
        is_news = any((worker.instance.uid, _phase(worker)) not in known for worker in workers)
        # An earlier controller may have left notes of workers that have gone.
        if is_news or (self.has_notes and not self._has_followed):
            self._waker.wake()
        self._workers, self._has_followed = workers, True

    def recognises(self, worker: Worker) -> bool:
        return worker.instance.uid not in self._unrecognised

    def hold(self, worker: Worker) -> Hold | None:
        phase, hold = self._answers.get(worker.instance.uid, (None, None))
        if hold is None and worker.state is WorkerState.DRAINING and phase != _phase(worker):
            hold = self._hold(worker.since, "waiting for the next poll", assumed=True)
        moment = self._preparation.moment(worker) if self._preparation else StopMoment.ANY_TIME
        if moment is StopMoment.NOT_YET:
            hold = hold or self._hold(worker.since, "preparing its stop", assumed=True)
        if hold and moment is not StopMoment.ANY_TIME:
            hold = replace(hold, finishes_on_sigterm=False)
        return hold

    async def finish(self) -> None:
        """Lets the probe give back the workers that remain, and clean up after the others."""
        if self._preparation and self._has_followed:
            await self._waker.close()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FINISH_TIMEOUT):
                    await self._preparation.finish(self._workers)

    async def close(self) -> None:
        await self._waker.close()
        try:
            await asyncio.wait_for(self._probe.close(), self._probe.timeout)
        except Exception as error:
            log.warning("cannot close probe %s: %s", self._probe.name, describe(error))

    async def _step(self) -> float | None:
        workers, began = self._workers, self._context.clock.now()
        # Prepare before the poll, or a worker could take a task after the poll found it idle.
        has_moved = self._preparation is not None and await self._preparation.step(workers)
        if not workers:
            self._answers = {}
            if has_moved:
                self._changed()
            return began + _WHILE_DRAINING if self.has_notes else None
        activities = await self._poll(workers)
        answers = {}
        for worker in workers:
            _, before = self._answers.get(worker.instance.uid, (None, None))
            activity = activities.get(worker.name, Unavailable("it says nothing of this worker"))
            hold = self._hold_for(activity, before.since if before else began)
            answers[worker.instance.uid] = _phase(worker), hold
        unrecognised = {
            w.instance.uid for w in workers if isinstance(activities.get(w.name), Unrecognised)
        }
        if self._preparation:
            self._preparation.publish()
        if has_moved or (answers, unrecognised) != (self._answers, self._unrecognised):
            self._answers, self._unrecognised, self.primed = answers, unrecognised, True
            self._changed()

        interval = self._probe.interval
        if any(worker.state is WorkerState.DRAINING for worker in self._workers):
            interval = 0 if has_moved else min(interval, _WHILE_DRAINING)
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
        return self._hold(since, activity, assumed=False) if isinstance(activity, str) else None

    def _hold(self, since: float, detail: str, *, assumed: bool) -> Hold:
        return Hold(self._probe.name, since, self._context.redact(detail), self.graceful, assumed)


class PolledHolds:
    """Owns a group's probes. During an update, old workers keep their own version's."""

    def __init__(
        self,
        context: Context,
        group: GroupId,
        versions: Versions,
        fleet: Fleet,
        changed: Callable[[], None],
    ) -> None:
        self._context = context
        self._group = group.name
        self._notes = ProbeNotes(context.store.records(f"pool/{group.pool}/probes/{group.name}"))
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

    def covers(self, worker: Worker) -> bool:
        """Whether a probe asks about this worker, so that it is known to be idle without a hold."""
        return any(poller.recognises(worker) for poller in self._pollers(worker))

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
                    finishes_on_sigterm=probing.finishes_on_sigterm,
                    preparation=preparation,
                )
            )
        return pollers

    def _in_use(self) -> list[Poller]:
        return [p for pollers in (self._current, *self._earlier.values()) for p in pollers]

    def _pollers(self, worker: Worker) -> list[Poller]:
        return self._earlier.get(worker.instance.revision, self._current)
