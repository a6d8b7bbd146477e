"""What a kind or a backend may offer beyond its protocol."""

import ssl
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from ebbtide.model.address import Address, Connection
from ebbtide.model.backend import Completed, LogChunk
from ebbtide.model.errors import EbbtideError
from ebbtide.model.history import Page
from ebbtide.model.profile import Profile
from ebbtide.model.reading import Reading
from ebbtide.model.route import Entrance
from ebbtide.model.settings import Command
from ebbtide.model.usage import Consumable, Meter
from ebbtide.model.worker import Instance, Outcomes


class BacklogMetrics(NamedTuple):
    """A group's unfinished work, as Prometheus knows it."""

    metrics: tuple[str, ...]
    """Gauges with the same labels, to be added up."""
    labels: Mapping[str, str | None]
    """Every label that the gauges have. None stands for any value."""
    per_replica: int
    max_replicas: int | None = None
    """The group's own cap, within the pool's."""


@runtime_checkable
class Routed(Protocol):
    """For a `KindSettings` whose pool takes requests on a port that others may share."""

    def entrance(self) -> Entrance | None:
        """None if the system chooses the port."""


def entrance_of(settings: object) -> Entrance | None:
    return settings.entrance() if isinstance(settings, Routed) else None


@runtime_checkable
class Measured(Protocol):
    """For a `KindSettings` whose demand can be worked out from the controller's metrics."""

    def backlog(self, group: str, profile: Profile | None) -> BacklogMetrics:
        """Raises `BadInput` if the pool can have no such group."""


@runtime_checkable
class ListsProfiles(Protocol):
    """For a `KindSettings` that names profiles besides the pool's own."""

    def listed_profiles(self) -> Mapping[tuple[str, ...], str]:
        """The names, by the path of the key that has each."""

    def check_fit(self, profiles: Mapping[str, Profile], own: Profile | None) -> None:
        """Raises `SettingError` if a task-only one does not fit the pool's default executor."""


@runtime_checkable
class Dismissing(Protocol):
    """For a `Kind` that talks to its workers, and so can ask one to leave without a signal."""

    def dismiss(self, group: str, worker: str) -> None:
        """Asks a worker to leave. This is repeated from its stop order until it has gone."""


@runtime_checkable
class CountsOutcomes(Protocol):
    """For a `Kind` that sees its workers' work fail. Updates are then judged by that too."""

    def outcomes(self, group: str, worker: str) -> Outcomes:
        """The worker's totals, which never fall while it lives."""


@runtime_checkable
class FollowsQueues(Protocol):
    """For a `Kind` whose settings have `queue_rules`."""

    def observe_queue(self, rule: str, reading: Reading) -> None:
        """Called after every read of such a rule, even if nothing has changed."""


class HistoryReader(Protocol):
    async def read(self, since: float) -> Page: ...


@runtime_checkable
class Recording(Protocol):
    """For a `Kind` that sees each piece of work arrive and end, which `ebbtide export` prints."""

    @property
    def history(self) -> HistoryReader | None:
        """None if the pool's settings do not let the kind see its work."""


@runtime_checkable
class Locating(Protocol):
    """For a `Kind` that knows where its workers are."""

    def zone_of(self, worker: Instance) -> str | None: ...


class Dashboard(NamedTuple):
    """An engine's own web pages, as the controller reaches them. Their links must be relative."""

    address: Address
    tls: ssl.SSLContext
    home: str
    """The path of the first page, without a leading slash."""


@runtime_checkable
class HasDashboard(Protocol):
    """For a `Kind` whose engine has web pages, which the page shows to those who may read it."""

    def dashboard(self) -> Dashboard:
        """Raises `NotFound` while there is none."""


@runtime_checkable
class EventLog(Protocol):
    """For a `Fleet` whose platform has an event log of its own, as Kubernetes has."""

    def warn(self, worker: Instance, reason: str, message: str) -> None:
        """`reason` is one word in CamelCase. This neither blocks nor raises."""


@runtime_checkable
class RunsCommands(Protocol):
    async def execute(self, worker: str, command: Command, timeout: float) -> Completed:
        """Runs a command where the worker runs, with its variables."""


@runtime_checkable
class KeepsLogs(Protocol):
    async def logs(self, worker: str, lines: int, cursor: str | None) -> LogChunk:
        """The last lines of a worker's output. Raises `NotFound` once they are gone."""


@runtime_checkable
class FindsProcesses(Protocol):
    def owner(self, hostname: str | None, pid: int) -> str | None:
        """The worker that has this live process. No host name means the controller's machine."""


@runtime_checkable
class WatchesProcesses(FindsProcesses, Protocol):
    def is_alive(self, pid: int, namespace: str | None = None) -> bool | None:
        """Whether a worker's process runs. None if the fleet cannot see into that pid namespace."""


@runtime_checkable
class FindsConnections(Protocol):
    async def owners(self, connections: Collection[Connection]) -> Mapping[Connection, str]:
        """The worker that opened each connection. Those that are not certain are left out."""


@runtime_checkable
class Metered(Protocol):
    def meter(self, resource: Consumable, container: str | None) -> Meter:
        """Makes a meter. A fleet without containers measures the whole worker."""


@runtime_checkable
class RecallsStops(Protocol):
    async def stopped_at(self, uids: Collection[str]) -> Mapping[str, float]:
        """When the platform stopped workers that have vanished, as far as it still knows.

        The pool's cost is estimated from this. It must answer within seconds, and not raise.
        """


@runtime_checkable
class Resumable(Protocol):
    async def resume(self) -> None:
        """An operator wants the count managed again, whatever made the fleet stand back."""


@runtime_checkable
class InCluster(Protocol):
    """For a `BackendSettings` whose Kubernetes cluster is the default for the rest of its pool."""

    context: str | None
    namespace: str | None

    @property
    def pod_namespace(self) -> str | None: ...


def owner_of_process(fleet: object, hostname: str | None, pid: int) -> str | None:
    """Raises an error in place of None, which would let a busy worker pass for idle."""
    if not isinstance(fleet, FindsProcesses):
        raise EbbtideError("the pool's backend cannot tell which worker a process belongs to")
    return fleet.owner(hostname, pid)
