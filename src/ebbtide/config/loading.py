"""The steps from a path to a `Config`."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ebbtide.config.checking import Checker
from ebbtide.config.document import read_document
from ebbtide.config.encoding import decode
from ebbtide.config.problems import START, ConfigError, Problem, Problems
from ebbtide.config.syntax import read_tree
from ebbtide.config.tree import Entry, Map, Scalar
from ebbtide.config.variables import Variables
from ebbtide.model.kind import PoolSpec
from ebbtide.model.settings import FrozenDict

MAX_BYTES = 8 * 2**20


@dataclass(frozen=True, slots=True)
class Config:
    path: Path
    """As it was given."""
    directory: Path
    """Absolute. The file's paths are relative to it."""
    pools: Mapping[str, PoolSpec] = field(repr=False)
    """In file order."""
    secrets: frozenset[str] = field(repr=False)
    """For a `Redactor`."""
    warnings: tuple[Problem, ...] = ()
    """In file order."""


def load(
    path: Path,
    environment: Mapping[str, str] | None = None,
    *,
    backend: str | None = None,
    to_run: bool = True,
) -> Config:
    return parse(read(path), path, environment, backend=backend, to_run=to_run)


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        message = "the file does not exist; check the path, or write one with 'ebbtide init'"
    except IsADirectoryError:
        message = "this is a directory; name the file in it"
    except OSError as error:
        message = f"the file cannot be read ({error.strerror}); check it and its permissions"
    else:
        if len(data) <= MAX_BYTES:
            return data
        message = f"the file is larger than {MAX_BYTES >> 20} MiB; check the path, or split it"
    raise ConfigError([Problem(path, *START, message)])


def parse(
    data: bytes | str,
    path: Path,
    environment: Mapping[str, str] | None = None,
    *,
    backend: str | None = None,
    to_run: bool = True,
) -> Config:
    """Without an environment, variables come from that of the process.

    `backend` replaces the one at the top of the file. Without `to_run`, another tool's file may
    lack what only starting a worker needs.
    """
    environment = os.environ if environment is None else environment
    return _parse(data, path, environment, ("run",), backend)


def recall(source: str, path: Path) -> Config:
    """Reads a stored `PoolSpec.source`, in order to drain its workers."""
    try:
        return parse(source, path)
    except ConfigError:
        # A variable may have gone with the pool. Draining needs none of the worker's own.
        return _parse(
            source,
            path.with_name("the stored pool"),
            os.environ,
            ("run", "env", "image", "pod_template"),
        )


def _parse(
    data: bytes | str,
    path: Path,
    environment: Mapping[str, str],
    unfilled: Collection[str],
    backend: str | None = None,
) -> Config:
    problems = Problems(path)
    directory = _directory(path, problems)
    root = read_tree(decode(data, problems), problems)
    if backend is not None and isinstance(root, Map):
        root = Map(root.at, {**root.entries, "backend": Entry(START, Scalar(START, backend))})
    variables = Variables(environment, problems, unfilled)
    pools = read_document(root, variables, Checker(directory, problems))
    problems.raise_any()
    return Config(
        path, directory, FrozenDict(pools), frozenset(problems.secrets), problems.warnings()
    )


def _directory(path: Path, problems: Problems) -> Path:
    """Follows no link that it need not: a mounted ConfigMap links into a folder that changes."""
    try:
        directory = Path()
        for part in path.absolute().parent.parts:
            # With `..` left in, starting from another directory would replace every worker.
            directory = directory.resolve().parent if part == ".." else directory / part
    except (OSError, RuntimeError, ValueError):
        problems.stop(START, "the file's directory cannot be found; give its full path")
    return directory
