"""What a launcher is given."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self

LAUNCHER = "ebbtide.backends.remote.launcher"
POLL = 10.0
"""The longest time for which the controller keeps a launcher's request waiting."""


@dataclass(frozen=True, slots=True, repr=False)
class Ticket:
    """All that is needed to run one worker. It has secrets, so other users must not see it."""

    name: str
    pool: str
    ordinal: int
    token: str
    controller: Mapping[str, str]
    """The variables that locate the controller."""
    command: str | list[str]
    is_python: bool = False
    """`command` is a list of arguments for the launcher's own interpreter."""
    certificate: str | None = None
    """The controller's chain, as PEM."""
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    """None for the directory in which the launcher starts."""
    port: int | None = None
    stop_signal: str = "SIGTERM"
    devices: Mapping[str, int] | None = None
    """The amount of each of the profile's resources. None for a worker without a profile."""
    discovery_scripts: Mapping[str, str | list[str]] = field(default_factory=dict)
    log: str | None = None
    """The file that has the launcher's output, if the launcher is to keep it short."""
    scheduler_signals_all: bool = False
    """The scheduler's own SIGTERM goes to every process, so the launcher must not pass it on."""

    def encode(self) -> str:
        """Returns the ticket as one line of ASCII."""
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str | bytes) -> Self:
        # A request may wait in a queue while the release on the nodes changes.
        known = cls.__dataclass_fields__
        return cls(**{key: value for key, value in json.loads(text).items() if key in known})
