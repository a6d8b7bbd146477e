"""What a kind or a fleet may offer beyond its protocol."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from ebbtide.model.history import Page
from ebbtide.model.profile import Profile
from ebbtide.model.worker import Instance


class BacklogMetrics(NamedTuple):
    """A group's unfinished work, as Prometheus knows it."""

    metrics: tuple[str, ...]
    """Gauges with the same labels, to be added up."""
    labels: Mapping[str, str | None]
    """Every label that they have. None stands for any value."""
    per_replica: int
    max_replicas: int | None = None
    """The group's own cap, within the pool's."""


@runtime_checkable
class Measured(Protocol):
    """For a `KindSettings` whose demand can be worked out from the controller's metrics."""

    def backlog(self, group: str, profile: Profile | None) -> BacklogMetrics:
        """Raises `BadInput` if the pool can have no such group."""


@runtime_checkable
class Dismissing(Protocol):
    """For a `Kind` that talks to its workers, and so can ask one to leave without a signal."""

    def dismiss(self, group: str, worker: str) -> None:
        """The worker has been ordered to stop. Repeated until it does."""


class HistoryReader(Protocol):
    async def read(self, since: float) -> Page: ...


@runtime_checkable
class Recording(Protocol):
    """For a `Kind` that sees each piece of work arrive and end, which `ebbtide export` prints."""

    @property
    def history(self) -> HistoryReader: ...


@runtime_checkable
class Locating(Protocol):
    """For a `Kind` that knows where its workers are."""

    def zone_of(self, worker: Instance) -> str | None: ...


@runtime_checkable
class EventLog(Protocol):
    """For a `Fleet` whose platform has an event log of its own, as Kubernetes has."""

    def warn(self, worker: Instance, reason: str, message: str) -> None:
        """`reason` is one word in CamelCase. This neither blocks nor raises."""
