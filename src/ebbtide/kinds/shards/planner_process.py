"""A `PlannerSession` in a process of its own, which ends when the controller closes its socket."""

import contextlib
import pickle
import socket
import subprocess
import sys
import threading
from typing import Any, cast

from ebbtide.kinds.shards.plan_requests import PlannerSession, PlanReply, PlanRequest
from ebbtide.model.errors import EbbtideError, NotReady, describe


class PlannerLost(NotReady):
    """The planner's process has ended, and what it was told is gone."""


class PlannerProcess:
    """Owns the process. Its methods block."""

    def __init__(self) -> None:
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                command = [sys.executable, "-P", "-m", __name__]
                # In a session of its own, the process does not get a terminal's Ctrl-C.
                self._process = subprocess.Popen(
                    command, stdin=theirs.fileno(), start_new_session=True
                )
                self._stream = ours.makefile("rwb")
        except OSError as error:
            raise PlannerLost(f"the planner cannot start: {describe(error)}") from None
        self._lock = threading.Lock()
        """Keeps calls apart, since a call goes on in its thread after its task is cancelled."""

    def plan(self, request: PlanRequest) -> PlanReply:
        return cast(PlanReply, self._call("plan", request))

    def explain(self, tenant: str) -> list[str]:
        return cast(list[str], self._call("explain", tenant))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with self._lock, contextlib.suppress(OSError):
            self._stream.close()

    def _call(self, method: str, argument: object) -> Any:
        with self._lock:
            try:
                pickle.dump((method, argument), self._stream)
                self._stream.flush()
                result = pickle.load(self._stream)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                raise PlannerLost("the planner's process has ended") from None
        if isinstance(result, EbbtideError):
            raise result
        return result


def _serve() -> None:
    session, connection = PlannerSession(), socket.socket(fileno=sys.stdin.fileno())
    with contextlib.suppress(EOFError, ConnectionError), connection.makefile("rwb") as stream:
        while True:
            method, argument = pickle.load(stream)
            try:
                result = getattr(session, method)(argument)
            except EbbtideError as error:
                result = error
            pickle.dump(result, stream)
            stream.flush()


if __name__ == "__main__":
    _serve()
