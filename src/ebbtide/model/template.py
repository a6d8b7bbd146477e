"""What a kind wants a backend to start."""

import hashlib
import json
import re
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.profile import Profile
from ebbtide.model.settings import Command, Environment, FrozenDict, SettingError, Settings

StopSignal = Literal["SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGWINCH"]
WORKER_NAME = "$EBBTIDE_WORKER"


class Shape(StrEnum):
    """What a kind needs of its workers' identities. The backend picks objects to match."""

    INDIVIDUAL = "individual"
    """Any worker can be removed."""
    ORDINAL = "ordinal"
    """Workers are numbered from 0 without gaps, and removed from the top."""
    RUN_TO_COMPLETION = "run_to_completion"
    """Each worker exits by itself when it is done."""
    INTERCHANGEABLE = "interchangeable"
    """Only the number of workers matters."""


class Template(Settings):
    run: Command | None = None
    module: str | None = None
    """In place of `run`: a program of Ebbtide's that needs only the standard library."""
    forks: bool = False
    """`run` is python -m MODULE ARGUMENTS. A backend may import MODULE once, call its `warm_up()`,
    and then call `main(arguments)` in a fork for each worker."""
    image: str | None = None
    env: Environment = FrozenDict()
    default_env: Environment = FrozenDict()
    """Variables that the pool's rules ask for, and that any other source of variables overrides.
    `WORKER_NAME` in a value tells apart the workers of one host."""
    workdir: Path | None = None
    port: int | None = None
    profile: Profile | None = None
    readiness_probe: ReadinessProbe | None = None
    shape: Shape = Shape.INDIVIDUAL
    spread: bool = False
    """Workers should be in different zones, and on different machines."""
    leased: bool = False
    """Workers stop when their lease expires, so one on an unreachable node can be replaced without
    confirming that it has ended."""
    isolated: bool = Field(False, exclude=True)
    """The worker runs other people's commands, so it must not inherit the controller's secrets."""
    stop_signal: StopSignal = Field("SIGTERM", exclude=True)
    stop_timeout: float | None = Field(300.0, exclude=True)
    """For a backend that must know the timeout in advance. None if a worker without holds may
    still have work, so that it must not be killed on a timer. A change replaces nobody."""

    def require_command(self) -> None:
        """Raises `SettingError` unless a process can be started without an image."""
        if self.run is None and self.module is None:
            raise SettingError("has no 'run'; add the command that starts a worker")

    def default_variables(self, worker: str | None) -> dict[str, str]:
        """`worker` is None where each worker has a host name of its own, and so needs no other."""
        return {
            name: value.replace(WORKER_NAME, worker or "")
            for name, value in self.default_env.items()
            if worker or WORKER_NAME not in value
        }

    @property
    def runs_hold_command(self) -> bool:
        """Whether `run` itself calls `ebbtide hold`. If not, the worker may still take holds."""
        line = self.run if isinstance(self.run, str) else " ".join(self.run or ())
        return bool(re.search(r"(?<![\w-])ebbtide hold\s", line))

    @cached_property
    def revision(self) -> str:
        """Changes exactly when running workers must be replaced."""
        # Leave out defaults, so that a release which adds a field replaces no worker.
        data = self.model_dump(mode="json", exclude_defaults=True)
        return fingerprint(data)


def fingerprint(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]
