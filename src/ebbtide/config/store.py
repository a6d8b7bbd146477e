"""Finding a file's store, whatever else is wrong with the file."""

import os
from pathlib import Path

from ebbtide.config.checking import Checker
from ebbtide.config.controller import ControllerSettings
from ebbtide.config.encoding import decode
from ebbtide.config.importers import sets_in
from ebbtide.config.loading import read
from ebbtide.config.problems import START, Problems
from ebbtide.config.syntax import only_root, read_documents
from ebbtide.config.tree import Map, Part
from ebbtide.config.variables import Variables


def store_in(path: Path) -> str | None:
    """None stands for SQLite. A backup must not need the variables of the pools."""
    problems = Problems(path)
    root = only_root(read_documents(decode(read(path), problems), problems, sets_in), problems)
    if not isinstance(root, Map):
        problems.stop(START, "the file must be a map; begin it with 'pools:'")
    own = Variables(os.environ, problems, ()).fill(root.only(["store"]))
    checker = Checker(path.absolute().parent, problems)
    settings = checker.settings(ControllerSettings, Part("the file", root.at, own))
    problems.raise_any()
    assert settings
    return settings.store
