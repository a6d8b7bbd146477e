"""Why another tool's file is being read, and what its translation has to work with."""

from collections import ChainMap
from collections.abc import Collection, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from ebbtide.config import plugins
from ebbtide.config.checking import Checker
from ebbtide.config.problems import Problems
from ebbtide.config.variables import Variables


class Purpose(Enum):
    RUN = auto()
    CHECK = auto()
    IMPORT = auto()


class Request(NamedTuple):
    """What the caller wants of a file."""

    purpose: Purpose = Purpose.RUN
    backend: str | None = None
    earlier_pools: Collection[str] | None = None
    """Among several files, the pools of those before this one. None for a file on its own."""


class Context:
    def __init__(
        self,
        request: Request,
        path: Path,
        directory: Path,
        environment: Mapping[str, str],
        problems: Problems,
    ) -> None:
        self.purpose = request.purpose
        self.backend = request.backend or plugins.DEFAULT_BACKEND
        self.earlier_pools = request.earlier_pools
        self.path = path
        self.directory = directory
        self.problems = problems
        self.checker = Checker(directory, problems)
        self.assumed: dict[str, str] = {}
        """Values for the variables that an importer has told the user to set."""
        self.environment = ChainMap(self.assumed, dict(environment))
        self.variables = Variables(self.environment, problems)
