"""What an importer is, and what it is given."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from ebbtide.config import plugins
from ebbtide.config.checking import Checker
from ebbtide.config.problems import Place, Problems
from ebbtide.config.tree import Map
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
        self.stand_ins: dict[str, str] = {}
        """Values for the variables that an importer has told the user to set."""
        self.environment = ChainMap(self.stand_ins, dict(environment))
        self.variables = Variables(self.environment, problems)


class Importer(NamedTuple):
    name: str
    """What its files are called in a message."""
    recognises: Callable[[Map], bool]
    translate: Callable[[Map, Context], Map]
    """Gives an Ebbtide file, with its variables not filled in and its places in the original.

    That file is then checked like any other. So a value whose key is renamed must be checked
    here, and be left out or replaced if it is wrong.
    """
    sets: Callable[[Map], Collection[Place]] = lambda root: ()
    """The maps that may be written as {a, b}. Anywhere else that is a slip."""
