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
    """The pools of the earlier files in an import, or None if there is only one file."""


class ImportContext:
    """Owns the variables and the problems of one file while it is translated."""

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
