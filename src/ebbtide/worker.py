"""For use inside a worker. It needs only the standard library."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from ebbtide._assignments import Follower, Share
from ebbtide._holding import Claim
from ebbtide.model.errors import BadInput, Draining

__all__ = ["Draining", "Share", "assignments", "hold"]

_F = TypeVar("_F", bound=Callable[..., Any])


def assignments() -> Iterator[dict[str, Share]]:
    """In a worker of a shards pool: all that it should run, by tenant, each time that changes.

    Asking for the next one acknowledges this one, so first stop what it leaves out and start the
    rest. Under `handoff: exclusive` an empty one comes when the lease is running out, and the
    process is ended unless that is acknowledged in time.
    """
    return Follower().follow()


def hold(name: str = "work") -> "_Hold":
    """Keeps this worker from being stopped during a `with` block or a decorated function.

    Raises `Draining` if the worker is being stopped, so take the hold before the work. While the
    controller is away the block runs all the same, and the hold is registered when it is back.
    Outside Ebbtide this does nothing.
    """
    if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
        raise BadInput("a hold's name must be 1 to 200 printable characters, as in hold('job-7')")
    return _Hold(name)


class _Hold:
    def __init__(self, name: str) -> None:
        self._name = name
        self._claims: list[Claim] = []

    def __enter__(self) -> None:
        claim = Claim(self._name)
        claim.take()
        self._claims.append(claim)

    def __exit__(self, *exception: object) -> None:
        self._claims.pop().drop()

    async def __aenter__(self) -> None:
        import asyncio

        claim = Claim(self._name)
        try:
            await asyncio.to_thread(claim.take)
        except asyncio.CancelledError:
            # The thread goes on, and would leave a hold that nobody drops.
            threading.Thread(target=claim.drop).start()
            raise
        self._claims.append(claim)

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.shield(asyncio.to_thread(self._claims.pop().drop))

    def __call__(self, function: _F) -> _F:
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("the hold would end before the generator began; use 'with' inside it")

        def held(*args: Any, **kwargs: Any) -> Any:
            with _Hold(self._name):
                return function(*args, **kwargs)

        async def held_async(*args: Any, **kwargs: Any) -> Any:
            async with _Hold(self._name):
                return await function(*args, **kwargs)

        wrapper = held_async if inspect.iscoroutinefunction(function) else held
        return cast(_F, functools.wraps(function)(wrapper))
