"""How a task carries its profile to the scheduler: in its callable.

Annotations would not do. Bags and arrays lose them when they are optimised, and dataframes ignore
them.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

Scope = Literal["stage", "step"]


class Mark(NamedTuple):
    profile: str
    """The profile's JSON, or its name in the file."""
    scope: Scope


class Marked:
    """A task's function, wrapped together with its mark."""

    def __init__(self, function: Callable[..., Any], mark: Mark) -> None:
        self.function = function
        self.mark = mark
        # Dask names a task after this attribute, and keeps durations by that name.
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    @property
    def __signature__(self) -> inspect.Signature:
        """Dask passes `block_info` or `partition_info` only to a function that names it."""
        return inspect.signature(self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __dask_tokenize__(self) -> object:
        from dask.tokenize import normalize_token

        # Without the mark, a call under a second profile would get the first one's result.
        return normalize_token(self.function), *self.mark


def marked_function(function: Callable[..., Any], mark: Mark) -> Callable[..., Any]:
    marked = Marked(function, mark)
    # A worker awaits the result only if the task's own callable is a coroutine function.
    return partial(_awaited, marked) if inspect.iscoroutinefunction(function) else marked


async def _awaited(function: Marked, /, *args: Any, **kwargs: Any) -> Any:
    return await function(*args, **kwargs)


def same(value: Any) -> Any:
    return value


def listed(partition: Any) -> Any:
    """Evaluates a bag's lazy partition, which would otherwise run on the worker that reads it."""
    return list(partition) if isinstance(partition, Iterator) else partition
