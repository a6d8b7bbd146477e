"""Letting a probe prepare the workers that are to be stopped, and clean up after them."""

import asyncio
import contextlib
import copy
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ebbtide.control.notes import ProbeNotes
from ebbtide.model.backend import Fleet
from ebbtide.model.clock import Clock
from ebbtide.model.errors import describe
from ebbtide.model.signal import DrainingProbe, Notes, StopMoment
from ebbtide.model.worker import Worker, WorkerState
from ebbtide.scaling.stopping import stop_moment

log = logging.getLogger(__name__)

_WHILE_FINISHING = 0.2

_Drain = tuple[str, float]
"""A worker's uid, and when its drain began. An answer says nothing about a later drain."""


class _Answer(NamedTuple):
    moment: StopMoment
    at: float


class Preparation:
    """Owns what one `DrainingProbe` has said about when each draining worker may be signalled."""

    def __init__(
        self,
        clock: Clock,
        probe: DrainingProbe,
        fleet: Fleet,
        notes: ProbeNotes,
        has_revision: Callable[[str], bool],
    ) -> None:
        self._clock = clock
        self._probe = probe
        self._fleet = fleet
        self._store = notes
        self._has_revision = has_revision
        self._notes: Notes | None = None
        self._latest: dict[_Drain, _Answer] = {}
        self._published: dict[_Drain, _Answer] = {}

    @property
    def has_notes(self) -> bool:
        """Whether the probe has notes. Also true until the stored notes have been read."""
        return self._notes is None or bool(self._notes)

    def moment(self, worker: Worker) -> StopMoment:
        if worker.state is not WorkerState.DRAINING or worker.instance.stopping:
            return StopMoment.ANY_TIME
        answer = self._published.get(_drain_of(worker))
        return answer.moment if answer else StopMoment.NOT_YET

    async def step(self, workers: Sequence[Worker]) -> bool:
        """Returns whether a note has changed, or the moment at which a worker may be signalled."""
        leaving = [worker for worker in workers if worker.state is WorkerState.DRAINING]
        notes, last = self._notes, self._latest
        said = await self._ask(workers, {worker.name for worker in leaving}) or {}
        now, self._latest = self._clock.now(), {}
        for worker in leaving:
            before = last.get(_drain_of(worker), _Answer(StopMoment.NOT_YET, now))
            moment = stop_moment(said.get(worker.name), before.moment, now - before.at)
            at = now if worker.name in said else before.at
            self._latest[_drain_of(worker)] = _Answer(moment, at)
        return notes != self._notes or _moments(last) != _moments(self._latest)

    def publish(self) -> None:
        """Makes the last step's answers count. Call it after the poll that followed `step`."""
        self._published = self._latest

    async def finish(self, workers: Sequence[Worker]) -> None:
        remaining = {worker.instance.uid for worker in workers}
        while await self._ask(workers, ()) is not None:
            if (self._notes or {}).keys() <= remaining:
                return
            await asyncio.sleep(_WHILE_FINISHING)

    async def _ask(
        self, workers: Sequence[Worker], leaving: Collection[str]
    ) -> Mapping[str, StopMoment] | None:
        """None if the probe fails. The poll that follows reports a broker that is down."""
        probe, instances = self._probe, {w.instance.uid: w.instance for w in workers}
        said: Mapping[str, StopMoment] | None = {}
        before, after = None, {}
        try:
            async with asyncio.timeout(probe.timeout):
                before = await self._store.read(probe.name, self._has_revision)
                after = copy.deepcopy(before)
                if workers or before:
                    said = await probe.drain([*instances.values()], leaving, self._fleet, after)
        except Exception as error:
            log.debug("probe %s cannot prepare workers: %s", probe.name, describe(error))
            said = None
        if before is not None:
            self._store.change(probe.name, before, after, instances)
            self._notes = after
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._store.save(), probe.timeout)
        return said


def _drain_of(worker: Worker) -> _Drain:
    return worker.instance.uid, worker.since


def _moments(answers: Mapping[_Drain, _Answer]) -> dict[_Drain, StopMoment]:
    return {drain: answer.moment for drain, answer in answers.items()}
