"""Sending holds to the controller, and seeing them through while it is away."""

import contextlib
import json
import os
import select
import sys
import threading
import time
from pathlib import Path
from typing import Any, ClassVar

from ebbtide.client import _transport
from ebbtide.model.errors import BadInput, Draining, EbbtideError

TIMEOUT = 5.0
RETRY_INTERVAL = 0.5
"""A controller stops no worker in its first 10 s, which leaves time for many tries."""
GIVE_UP_AFTER = 86400.0


def is_worker() -> bool:
    if "EBBTIDE_JOB" in os.environ and "EBBTIDE_WORKER_TOKEN" not in os.environ:
        return False  # A job is a hold already, and does not get its evaluator's token.
    names = ("EBBTIDE_WORKER", "EBBTIDE_WORKER_TOKEN", "EBBTIDE_WORKER_TOKEN_FILE")
    # In a pod that lacks only its token, a hold must fail rather than do nothing.
    in_a_pod = {"KUBERNETES_SERVICE_HOST", "EBBTIDE_URL"} <= os.environ.keys()
    return any(map(os.environ.get, names)) or in_a_pod or _transport.POD_TOKEN_FILE.exists()


class HoldClaim:
    """Owns one use of a hold. `holder` tells it from other uses of the same name."""

    _is_draining: ClassVar[bool] = False
    """Whether the controller's last answer to this process said that the worker is draining."""

    def __init__(self, name: str, *, running: bool) -> None:
        self._name = name
        self.is_running = running
        self._holder = os.urandom(8).hex()
        self._pid = os.getpid()
        self.is_wanted = True
        self._sent = False
        self._delegated = False
        self._lock = threading.Lock()

    def take(self) -> None:
        try:
            with self._lock:
                if self.is_wanted and is_worker():
                    self._take()
        except (Draining, BadInput):
            raise
        except BaseException:  # A signal handler raised, perhaps after the request was sent.
            self.drop()
            raise

    def drop(self) -> None:
        if self._pid != os.getpid():
            return  # A forked child is leaving its parent's block.
        with self._lock:
            self.is_wanted, cause = False, ""
            try:
                if self._sent and not self._delegated:
                    HoldClaim._is_draining = _drop(self._name, self._holder)
                    self._sent = False
            except EbbtideError as error:
                cause = str(error)
            finally:
                if self._sent or self._delegated:
                    self._delegate(cause)

    def _take(self) -> None:
        self._sent = True
        try:
            _put(self._name, self._holder, self._pid, running=self.is_running)
        except (Draining, BadInput) as error:
            self._sent = False
            HoldClaim._is_draining |= isinstance(error, Draining)
            raise
        except EbbtideError as error:
            self._sent = not isinstance(error, _transport.Unreachable)
            if HoldClaim._is_draining and not self.is_running:
                # The controller may have ordered the stop already, and would never hear this hold.
                self.is_wanted = False
                if self._sent:
                    self._delegate(str(error))
                raise Draining("this worker is draining, and must take no more work") from None
            self._delegate(str(error))
        else:
            HoldClaim._is_draining &= self.is_running  # Only such a hold is granted in a drain.
            _retrier.dismiss()

    def _delegate(self, cause: str) -> None:
        self._delegated = True
        _retrier.tell([self._name, self._holder, self._pid, self.is_wanted, self._sent], cause)


class _Retrier:
    """Owns a process that retries holds. A thread would stall while a task has the GIL."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._open: set[str] = set()
        self._lock = threading.RLock()

    def tell(self, note: list[Any], cause: str) -> None:
        with self._lock:
            _, holder, _, wanted, _ = note
            self._open = self._open | {holder} if wanted else self._open - {holder}
            for _ in range(2):  # The second try replaces a retrier that has died.
                pipe = self._start(cause) if self._pipe is None else self._pipe
                try:
                    os.write(pipe, json.dumps(note).encode() + b"\n")
                    return
                except BrokenPipeError:
                    self._close()

    def dismiss(self) -> None:
        """Lets the retrier deliver what it has left and exit, now that the controller is back."""
        with self._lock:
            if not self._open:
                self._close()

    def forked(self) -> None:
        self._close()
        self._open, self._lock = set(), threading.RLock()

    def _close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None

    def _start(self, cause: str) -> int:
        import logging
        import subprocess

        logging.getLogger("ebbtide.worker").warning("working on, and trying again: %s", cause)
        theirs, self._pipe = os.pipe()
        # Name this package's path, since it may have been found through a change to sys.path.
        home = str(Path(__file__).parents[1])
        code = f"import sys; sys.path.append({home!r}); import {__name__} as h; h.deliver(0)"
        try:
            if not Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
                raise FileNotFoundError  # The executable is a program that embeds Python.
            nowhere = subprocess.DEVNULL
            child = subprocess.Popen(
                [sys.executable, "-c", code], stdin=theirs, stdout=nowhere, stderr=nowhere
            )
        except OSError:
            threading.Thread(target=deliver, args=[theirs], daemon=True).start()
        else:
            os.close(theirs)
            threading.Thread(target=child.wait, daemon=True).start()
        return self._pipe


def deliver(pipe: int) -> None:
    """Runs the retrier. The end of its input means that all of its holds have ended."""
    held: dict[tuple[str, str], int] = {}
    sent: set[tuple[str, str]] = set()  # The controller may have these holds.
    confirmed: set[tuple[str, str]] = set()  # The controller certainly has these holds.
    unread, deadline = b"", None
    while deadline is None or (sent and time.monotonic() < deadline):
        pending = held.keys() - confirmed or sent - held.keys()
        if deadline is not None:
            time.sleep(RETRY_INTERVAL)
        elif select.select([pipe], [], [], RETRY_INTERVAL if pending else None)[0]:
            *lines, unread = (unread + (data := os.read(pipe, 2**20))).split(b"\n")
            for name, holder, pid, wanted, was_sent in map(json.loads, lines):
                held.pop((name, holder), None)
                held |= {(name, holder): pid} if wanted else {}
                sent |= {(name, holder)} if was_sent else set()
            if not data:
                os.close(pipe)
                held, deadline = {}, time.monotonic() + GIVE_UP_AFTER
        with contextlib.suppress(EbbtideError):
            _settle(held, sent, confirmed)


def _settle(
    held: dict[tuple[str, str], int], sent: set[tuple[str, str]], confirmed: set[tuple[str, str]]
) -> None:
    for key in held.keys() - confirmed:
        was_sent = key in sent
        sent.add(key)
        try:
            _put(*key, held[key], running=True)
        except BadInput:
            continue  # The other holds may still be accepted.
        except _transport.Unreachable:
            sent -= set() if was_sent else {key}
            raise
        confirmed.add(key)
    for key in sent - held.keys():
        _drop(*key)
        sent.discard(key)
        confirmed.discard(key)


def _put(name: str, holder: str, pid: int, *, running: bool) -> None:
    namespace = _transport.pid_namespace()
    body = {"holder": holder, "pid": pid, "pid_namespace": namespace, "running": running}
    _transport.request_as_worker("PUT", _transport.route("holds", name), body=body, timeout=TIMEOUT)


def _drop(name: str, holder: str) -> bool:
    """Returns whether the worker is draining."""
    reply = _transport.request_as_worker(
        "DELETE", _transport.route("holds", name), query={"holder": holder}, timeout=TIMEOUT
    )
    return bool(reply.get("draining"))


_retrier = _Retrier()
os.register_at_fork(after_in_child=_retrier.forked)
