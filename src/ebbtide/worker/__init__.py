"""For use inside a worker. It needs only the standard library."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar, cast

from ebbtide._holding import HoldClaim
from ebbtide.model.errors import BadInput, Draining
from ebbtide.worker._assignments import Follower, Share

__all__ = ["Draining", "Share", "assignments", "hold"]

_F = TypeVar("_F", bound=Callable[..., Any])

_FRAMEWORKS = frozenset(
    {"arq", "celery", "django_q", "dramatiq", "huey", "procrastinate", "rq", "saq", "taskiq"}
)
"""Packages that take a task from its queue before they call the user's code."""
_task_in_hand: ContextVar[HoldClaim | None] = ContextVar("task_in_hand", default=None)


def assignments() -> Iterator[dict[str, Share]]:
    """In a worker of a shards pool: all that it should run, by tenant, each time that changes.

    Asking for the next one acknowledges this one, so first stop what it leaves out and start the
    rest. Under `handoff: exclusive` an empty one comes when the lease is running out, and the
    process is ended unless that is acknowledged in time.
    """
    return Follower().follow()


def hold(name: str = "work", *, running: bool = False) -> "_Hold":
    """Keeps this worker from being stopped during a `with` block or a decorated function.

    A hold on work that the worker has already taken is never refused. That is so with `running`,
    in a decorated function that is given arguments, in a task of a known framework, and inside
    another such hold. Any other raises `Draining` if the worker is being stopped, so take it
    before the work.

    While the controller is away the block runs all the same, unless the worker was draining, and
    the hold is registered when the controller is back. Outside Ebbtide this does nothing.
    """
    if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
        raise BadInput("a hold's name must be 1 to 200 printable characters, as in hold('job-7')")
    return _Hold(name, running)


class _Hold:
    """A context manager and decorator. It owns one claim for each block that is open."""

    def __init__(self, name: str, running: bool) -> None:
        self._name = name
        self._running = running
        self._claims: list[HoldClaim] = []

    def __enter__(self) -> None:
        claim = self._claim()
        claim.take()
        self._entered(claim)

    def __exit__(self, *exception: object) -> None:
        self._claims.pop().drop()

    async def __aenter__(self) -> None:
        import asyncio

        claim = self._claim()
        try:
            await asyncio.to_thread(claim.take)
        except asyncio.CancelledError:
            # The thread goes on, and would leave a hold that nobody drops.
            threading.Thread(target=claim.drop).start()
            raise
        self._entered(claim)

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.shield(asyncio.to_thread(self._claims.pop().drop))

    def __call__(self, function: _F) -> _F:
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("the hold would end before the generator began; use 'with' inside it")

        # A call with arguments has been handed its task, which `Draining` would drop.
        def held(*args: Any, **kwargs: Any) -> Any:
            with _Hold(self._name, self._running or bool(args or kwargs)):
                return function(*args, **kwargs)

        async def held_async(*args: Any, **kwargs: Any) -> Any:
            async with _Hold(self._name, self._running or bool(args or kwargs)):
                return await function(*args, **kwargs)

        wrapper = held_async if inspect.iscoroutinefunction(function) else held
        return cast(_F, functools.wraps(function)(wrapper))

    def _claim(self) -> HoldClaim:
        outer = _task_in_hand.get()
        in_a_task = (outer is not None and outer.is_wanted) or _is_called_by_a_framework()
        return HoldClaim(self._name, running=self._running or in_a_task)

    def _entered(self, claim: HoldClaim) -> None:
        self._claims.append(claim)
        outer = _task_in_hand.get()
        if claim.is_running and not (outer and outer.is_wanted):
            _task_in_hand.set(claim)


def _is_called_by_a_framework() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] not in _FRAMEWORKS:
        frame = frame.f_back
    return frame is not None
