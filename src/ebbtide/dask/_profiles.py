"""Giving work a profile, and finding a task's devices."""

from typing import TypeVar, cast, get_args

from dask.base import is_dask_collection
from distributed import Future, get_worker

from ebbtide.kinds.dask import graphs, planning
from ebbtide.kinds.dask.marks import Mark, Scope, marked_function
from ebbtide.kinds.dask.slots import Slots
from ebbtide.kinds.engines.lanes import encode
from ebbtide.model.devices import ResourceInformation
from ebbtide.model.errors import EbbtideError
from ebbtide.model.profile import Profile
from ebbtide.model.units import check_name

T = TypeVar("T")

planning.install()


def with_resources(work: T, profile: Profile | str, *, scope: Scope = "stage") -> T:
    """A copy of `work` that runs on workers with this profile. It computes nothing.

    `work` is a bag, array, dataframe or delayed value, or a function for `Client.submit` or
    `Client.map`. `profile` may be a name in the pool's file. A stage is the one-to-one steps before
    and after, up to a shuffle or other regrouping; `scope="step"` covers only the last step.
    """
    if scope not in get_args(Scope):
        raise ValueError(f"scope must be 'stage' or 'step', not {scope!r}")
    mark = Mark(_text(profile), scope)
    if isinstance(work, Future):
        raise TypeError("a future has been submitted already; give its function the profile")
    if is_dask_collection(work):
        return cast(T, graphs.marked(work, mark))
    if callable(work):
        return cast(T, marked_function(work, mark._replace(scope="step")))
    raise TypeError(f"work must be a Dask collection or a function, not {type(work).__name__}")


def task_resources() -> dict[str, ResourceInformation]:
    """The devices of the task that calls it, by name. Empty if its profile asks for none."""
    try:
        worker = get_worker()
        slots = worker.plugins[Slots.name]
    except (ValueError, KeyError):
        raise EbbtideError(
            "task_resources() works only in a task on a dask pool; "
            "if Dask is calling your function to infer its output, pass meta="
        ) from None
    assert isinstance(slots, Slots)
    return slots.of_current_task(worker)


def _text(profile: Profile | str) -> str:
    if isinstance(profile, Profile):
        return encode(profile)
    if not isinstance(profile, str):
        raise TypeError(
            f"profile must be a built profile or a name, not {type(profile).__name__}; "
            "a builder ends with .build"
        )
    try:
        return check_name(profile)
    except ValueError as error:
        raise ValueError(f"a profile's name {error}") from None
