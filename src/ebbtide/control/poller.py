"""Polling one probe, and turning its answers into holds."""

import asyncio
import contextlib
import logging
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ebbtide.control.context import Context
from ebbtide.control.preparation import Preparation
from ebbtide.model.backend import Fleet
from ebbtide.model.errors import describe
from ebbtide.model.reading import Unavailable
from ebbtide.model.signal import (
    Activity,
    HoldProbe,
    Replace,
    StopMoment,
    Taken,
    Unrecognised,
    Unsure,
)
from ebbtide.model.worker import Hold, Worker, WorkerState
from ebbtide.support.text import duration
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_WHILE_DRAINING = 1.0
"""The longest time between two polls while a worker waits to be stopped."""
_BEFORE_A_STOP = 0.25
"""The time between polls once a stop is near. A task that begins after the last is cut short."""
_FINISH_TIMEOUT = 20.0
"""The longest time that a group's end waits for a probe to clean up after its workers."""

_Phase = tuple[float | None, bool, bool]


def _phase(worker: Worker) -> _Phase:
    """The phase for which an answer holds. A drain, a start or SIGTERM begins a new one."""
    draining = worker.state is WorkerState.DRAINING
    return worker.since if draining else None, worker.instance.running, worker.instance.stopping


def _progress(worker: Worker) -> tuple[str, _Phase, bool]:
    return worker.instance.uid, _phase(worker), worker.stop_ordered_at is not None


def _tasks(activity: Activity) -> int | None:
    if isinstance(activity, Taken | Unsure):
        return activity.at_work
    return None if isinstance(activity, Unavailable | Unrecognised) else int(activity is not None)


class Poller:
    """Owns one probe and its last answers. Polls while there are workers, or notes about them."""

    def __init__(
        self,
        context: Context,
        probe: HoldProbe,
        fleet: Fleet,
        changed: Callable[[], None],
        replace_worker: Callable[[Worker, str], None],
        *,
        finishes_on_sigterm: bool,
        preparation: Preparation | None,
    ) -> None:
        self.name = probe.name
        self.graceful = finishes_on_sigterm or probe.finishes_on_sigterm
        self.primed = False
        self.tasks_seen: dict[str, int | None] = {}
        """By a worker's uid, how many tasks it had at the last poll, if that showed them."""
        self._context = context
        self._probe = probe
        self._fleet = fleet
        self._changed = changed
        self._replace_worker = replace_worker
        self._preparation = preparation
        self._workers: Sequence[Worker] = ()
        self._unrecognised: dict[str, str | None] = {}
        self._has_followed = False
        self._answers: dict[str, tuple[_Phase, Hold | None]] = {}
        self._waker = Waker(context.clock, self._step)

    @property
    def has_notes(self) -> bool:
        return self._preparation is not None and self._preparation.has_notes

    def follow(self, workers: Sequence[Worker]) -> None:
        is_news = not set(map(_progress, workers)) <= set(map(_progress, self._workers))
        # An earlier controller may have left notes of workers that have gone.
        if is_news or (self.has_notes and not self._has_followed):
            self._waker.wake()
        self._workers, self._has_followed = workers, True

    def recognises(self, worker: Worker) -> bool:
        return worker.instance.uid not in self._unrecognised

    def blind_spot(self, worker: Worker) -> str | None:
        cause = self._unrecognised.get(worker.instance.uid)
        return cause and self._context.redact(cause)

    def hold(self, worker: Worker) -> Hold | None:
        phase, hold = self._answers.get(worker.instance.uid, (None, None))
        if hold is None and worker.state is WorkerState.DRAINING and phase != _phase(worker):
            hold = self._hold(worker.since, "waiting for the next poll", assumed=True)
            hold = replace(hold, seems_idle=True)
        moment = self._preparation.moment(worker) if self._preparation else StopMoment.ANY_TIME
        if moment is StopMoment.NOT_YET:
            hold = hold or self._hold(worker.since, "preparing its stop", assumed=True)
        if hold and moment is not StopMoment.ANY_TIME:
            hold = replace(hold, finishes_on_sigterm=False)
        return hold

    async def finish(self) -> None:
        """Lets the probe put the remaining workers back to work, and clean up after the others."""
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
        self.tasks_seen = {
            w.instance.uid: _tasks(activities[w.name]) for w in workers if w.name in activities
        }
        answers, is_stop_near = {}, False
        for worker in workers:
            _, before = self._answers.get(worker.instance.uid, (None, None))
            activity = activities.get(worker.name, Unavailable("it says nothing of this worker"))
            if isinstance(activity, Replace):
                # A worker that has started since the poll began may be the one that is needed.
                if set(map(_progress, self._workers)) == set(map(_progress, workers)):
                    self._replace_worker(worker, activity.reason)
                activity = activity.activity
            if isinstance(activity, Unsure) and activity.seems_idle:
                is_draining = worker.state is WorkerState.DRAINING
                if not is_draining or began >= worker.since + activity.lasts:
                    activity = None
                is_stop_near |= activity is not None
            hold = self._hold_for(activity, before.since if before else began)
            answers[worker.instance.uid] = _phase(worker), hold
            is_ordered = worker.stop_ordered_at is not None and not worker.instance.stopping
            is_stop_near |= is_ordered and hold is None
        unrecognised = {
            worker.instance.uid: activity.cause
            for worker in workers
            if isinstance(activity := activities.get(worker.name), Unrecognised)
        }
        if self._preparation:
            self._preparation.publish()
        if has_moved or (answers, unrecognised) != (self._answers, self._unrecognised):
            self._answers, self._unrecognised, self.primed = answers, unrecognised, True
            self._changed()

        interval = self._probe.interval
        if any(worker.state is WorkerState.DRAINING for worker in self._workers):
            longest = _BEFORE_A_STOP if is_stop_near and not self.graceful else _WHILE_DRAINING
            return began + (0 if has_moved else min(interval, longest))
        # The probes of one source poll at the same instants, so that one query can answer them all.
        offset = zlib.crc32(self._probe.source.encode(errors="replace")) / 2**32
        return (math.ceil(began / interval - offset + 0.1) + offset) * interval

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
        match activity:
            case Unavailable(cause):
                detail = f"the poll failed, which counts as busy: {cause}"
                return self._hold(since, detail, assumed=True)
            case Unsure(cause, seems_idle):
                hold = self._hold(since, cause, assumed=True)
                return replace(hold, inferred=True, seems_idle=seems_idle)
            case Taken(detail, tasks):
                return replace(self._hold(since, detail, assumed=False), inferred=True, tasks=tasks)
            case str():
                return self._hold(since, activity, assumed=False)
        return None

    def _hold(self, since: float, detail: str, *, assumed: bool) -> Hold:
        return Hold(self._probe.name, since, self._context.redact(detail), self.graceful, assumed)
