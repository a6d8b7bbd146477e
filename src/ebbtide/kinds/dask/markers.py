"""The tasks that `with_resources` adds to a graph."""

from collections.abc import Callable
from typing import Any

from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ebbtide.kinds.dask.internals import _Unfusable
from ebbtide.kinds.dask.marks import Mark, Marked, same

NAME = "with_resources"
"""The prefix of every marker's key."""


def unfusable(key: Key, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Task:
    """A task that Dask's optimiser joins with neither its input nor its reader."""
    return _Unfusable(key, function, *args, **kwargs)


def marker(key: Key, source: Key, mark: Mark) -> Task:
    """A task that passes a result on unchanged. Its mark also covers the task that made it."""
    return unfusable(key, Marked(same, mark), TaskRef(source))
