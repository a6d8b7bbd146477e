"""Dating the holds of an engine's processes, whose reports do not say when work began."""

from collections.abc import Mapping
from typing import NamedTuple

from ebbtide.model.clock import Clock
from ebbtide.model.worker import Hold


class Reason(NamedTuple):
    """A hold, without its name and the time at which it began."""

    detail: str
    movable: bool = False
    assumed: bool = False


class HoldTimes:
    """Owns the time at which each worker's present holds were first seen."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since: dict[str, dict[str, float]] = {}

    def holds(self, worker: str, reasons: Mapping[str, Reason]) -> list[Hold]:
        """Returns a hold for each reason. A name that the last call also had keeps its time."""
        before, now = self._since.get(worker, {}), self._clock.now()
        self._since[worker] = since = {name: before.get(name, now) for name in reasons}
        return [Hold(name, since[name], **reason._asdict()) for name, reason in reasons.items()]

    def forget(self, worker: str) -> None:
        self._since.pop(worker, None)
