"""For use inside a worker. It needs only the standard library."""

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from ebbtide import _transport
from ebbtide.model.errors import BadInput, Draining, EbbtideError

__all__ = ["Draining", "hold"]

_F = TypeVar("_F", bound=Callable[..., Any])

_TIMEOUT = 5.0
# A controller stops nobody for its first 10 s, which is many tries.
_RETRY_INTERVAL = 0.5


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
        self._claims: list[_Claim] = []

    def __enter__(self) -> None:
        claim = _Claim(self._name, os.urandom(8).hex())
        claim.take()
        self._claims.append(claim)

    def __exit__(self, *exception: object) -> None:
        self._claims.pop().drop()

    async def __aenter__(self) -> None:
        import asyncio

        claim = _Claim(self._name, os.urandom(8).hex())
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


class _Claim:
    """One use of a hold. Its `holder` keeps it apart from others that have the same name."""

    def __init__(self, name: str, holder: str) -> None:
        self.name = name
        self.holder = holder
        self.wanted = True
        self.may_be_registered = False
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def take(self) -> None:
        try:
            with self._lock:
                if self.wanted and os.environ.get("EBBTIDE_WORKER"):
                    self._put(running=False)
        except (Draining, BadInput):
            self.may_be_registered = False
            raise
        except EbbtideError as error:
            _backlog.add(self, error)
        except BaseException:  # A signal handler raised, perhaps after the request was sent.
            self.drop()
            raise

    def drop(self) -> None:
        if self._pid != os.getpid():
            return  # A forked child is leaving its parent's block.
        self.wanted = False
        try:
            self.settle()
        except EbbtideError as error:
            _backlog.add(self, error)
        except BaseException as error:
            _backlog.add(self, error)
            raise

    def settle(self) -> None:
        """Tells the controller how things stand."""
        with self._lock:
            if self.wanted:
                self._put(running=True)
            elif self.may_be_registered:
                _send("DELETE", self.name, query={"holder": self.holder})
                self.may_be_registered = False

    def _put(self, *, running: bool) -> None:
        before, self.may_be_registered = self.may_be_registered, True
        body = {"holder": self.holder, "pid": self._pid, "running": running}
        try:
            _send("PUT", self.name, body=body)
        except _transport.Unreachable:
            self.may_be_registered = before
            raise


class _Backlog:
    """The claims of which the controller has yet to hear."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._claims: dict[_Claim, object] = {}
        self._retrying = False

    def add(self, claim: _Claim, cause: BaseException) -> None:
        with self._lock:
            self._claims[claim] = object()
            if self._retrying:
                return
            self._retrying = True
        import logging

        logging.getLogger(__name__).warning("%s; working on, and trying again", cause)
        threading.Thread(target=self._retry, name="ebbtide-holds", daemon=True).start()

    def _retry(self) -> None:
        while True:
            time.sleep(_RETRY_INTERVAL)
            with self._lock:
                if not (claims := dict(self._claims)):
                    self._retrying = False
                    return
            for claim, ticket in claims.items():
                try:
                    claim.settle()
                except EbbtideError:
                    continue
                with self._lock:
                    if self._claims[claim] is ticket:  # Otherwise it has changed meanwhile.
                        del self._claims[claim]

    def hand_over(self) -> None:
        """The worker may outlive this process, and must not be held for work that has ended."""
        if left := [claim for claim in list(self._claims) if claim.may_be_registered]:
            import subprocess

            words = [word for claim in left for word in (claim.name, claim.holder)]
            nowhere = subprocess.DEVNULL
            command = [sys.executable, "-m", __name__, *words]
            subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)


def _send(method: str, name: str, **content: Any) -> None:
    variables = os.environ
    endpoint = _transport.Endpoint(
        variables.get("EBBTIDE_URL", ""), variables.get("EBBTIDE_CA_FILE")
    )
    # Both files are read each time: a controller may move, and a pod's token is rotated.
    if path := variables.get("EBBTIDE_ENDPOINT_FILE"):
        endpoint = _transport.read_endpoint(Path(path)) or endpoint
    token = variables.get("EBBTIDE_WORKER_TOKEN")
    if not token and (path := variables.get("EBBTIDE_WORKER_TOKEN_FILE")):
        token = _transport.read_text(Path(path))
    if not token or not endpoint.url:
        raise BadInput("a hold needs EBBTIDE_URL, and EBBTIDE_WORKER_TOKEN or its _FILE")
    path = _transport.route("holds", name)
    _transport.request(endpoint, token, method, path, timeout=_TIMEOUT, **content)


def _drop_for_another_process(words: list[str]) -> None:
    for name, holder in zip(words[::2], words[1::2], strict=True):
        while True:
            try:
                _send("DELETE", name, query={"holder": holder})
                break
            except EbbtideError:
                time.sleep(_RETRY_INTERVAL)


_backlog = _Backlog()
os.register_at_fork(after_in_child=_backlog.reset)
atexit.register(_backlog.hand_over)

if __name__ == "__main__":
    _drop_for_another_process(sys.argv[1:])
