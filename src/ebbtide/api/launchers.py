"""What a launcher, which runs a worker on a cluster's node, and the controller tell each other.

Each side sends its whole state, so a message that is lost or repeated does no harm.
"""

from typing import Annotated, Protocol, runtime_checkable

from pydantic import ConfigDict, Field, IPvAnyAddress

from ebbtide.api.routes import Input, Reply

_Short = Annotated[str, Field(max_length=255)]


class CommandResult(Input):
    code: int = 0
    stdout: str = ""
    stderr: str = ""
    error: str | None = None
    """Why the command gave no exit code."""


class LauncherReport(Input):
    # A node may have a later release than the controller, in the middle of an upgrade.
    model_config = ConfigDict(extra="ignore")

    session: _Short
    """Tells this launcher from any other that was given the same ticket."""
    sequence: int
    hostname: _Short
    host: IPvAnyAddress
    port: Annotated[int, Field(gt=0, le=65535)]
    has_started: bool = False
    is_signalled: bool = False
    """The worker has had its stop signal, from the controller or from the scheduler."""
    is_killed: bool = False
    exit_code: int | None = None
    pids: frozenset[int] = frozenset()
    sockets: frozenset[tuple[_Short, int]] = frozenset()
    """The local addresses of the worker's TCP connections."""
    running: frozenset[_Short] = frozenset()
    """The ids of the commands that are running."""
    results: dict[_Short, CommandResult] = Field(default_factory=dict)


class CommandOrder(Reply):
    command: str | tuple[str, ...]
    timeout: float


class LauncherOrders(Reply):
    leave: bool = False
    """The worker is no longer wanted, and must not be started. Any other reply starts it."""
    stop_signal: str | None = None
    kill: bool = False
    commands: dict[str, CommandOrder] = Field(default_factory=dict)


@runtime_checkable
class HasLaunchers(Protocol):
    """For a `Fleet` whose workers are run by launchers."""

    async def on_report(self, worker: str, report: LauncherReport) -> LauncherOrders:
        """Records a launcher's report, and long-polls until there is an order for it."""
