"""Turning a program's jobs into requests."""

import json
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ebbtide.model.errors import BadInput
from ebbtide.model.submitted import MAX_SWEEP_RANGES

_BATCH = 2000
_BATCH_BYTES = 8 * 2**20
_BATCH_VALUES = 100_000
_ID_BYTES = 64
"""An id of this size takes the place of each input's path."""


def batches(jobs: Iterable[Mapping[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Splits the jobs into batches so small that a worker's claim never waits long."""
    batch: list[dict[str, Any]] = []
    size = values = 0
    for job in jobs:
        batch.append(as_json(job))
        size += len(text := json.dumps(batch[-1], default=str))
        size += _ID_BYTES * len(batch[-1].get("inputs") or ())
        values += text.count(",")
        if len(batch) == _BATCH or size > _BATCH_BYTES or values > _BATCH_VALUES:
            yield batch
            batch, size, values = [], 0, 0
    if batch:
        yield batch


def id_ranges(ids: Iterable[int]) -> list[list[int]]:
    """Returns the first and the last id of each run, or nothing if there are too many runs."""
    ranges: list[list[int]] = []
    for id in sorted(set(ids)):
        if ranges and ranges[-1][1] == id - 1:
            ranges[-1][1] = id
        else:
            ranges.append([id, id])
    return ranges if len(ranges) <= MAX_SWEEP_RANGES else []


def as_json(job: Mapping[str, Any]) -> dict[str, Any]:
    """Converts numbers and paths. Any other mistake is left for the controller to name."""
    job = dict(job)
    if isinstance(command := job.get("command"), list | tuple):
        job["command"] = list(map(_text, command))
    if isinstance(env := job.get("env"), Mapping):
        job["env"] = {name: _text(value) for name, value in env.items()}
    if isinstance(parameters := job.get("parameters"), Mapping):
        job["parameters"] = {name: _plain(value) for name, value in parameters.items()}
    if (after := job.get("after")) is not None:
        is_one = isinstance(after, str) or not isinstance(after, Iterable)
        job["after"] = list(map(_plain, [after] if is_one else after))
    if workdir := job.get("workdir"):
        # The user means a directory here, and the worker may have started in any other.
        job["workdir"] = str(Path(_path(workdir)).absolute())
    for key in ("inputs", "outputs"):
        if (paths := job.get(key)) is not None:
            is_one = isinstance(paths, str | bytes) or not isinstance(paths, Iterable)
            job[key] = list(map(_path, [paths] if is_one else paths))
    return job


def _path(value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise BadInput("give paths in workdir, inputs and outputs")
    return os.fsdecode(value)


def _text(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    # True is a number too, but no program agrees with another on how to spell it.
    is_number = isinstance(value, numbers.Number) and not isinstance(value, bool)
    return str(value) if is_number else value


def _plain(value: Any) -> object:
    """Returns a built-in number for one of NumPy's, and text for a path or a decimal."""
    if isinstance(value, numbers.Integral):
        return value if isinstance(value, bool) else int(value)
    return float(str(value)) if _is_float(value) else _text(value)


def _is_float(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational)
