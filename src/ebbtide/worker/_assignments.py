"""Following a worker's assignment, and keeping to its lease."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ebbtide.client import _transport
from ebbtide.model.errors import BadInput, EbbtideError

RETRY_INTERVAL = 0.5
TIMEOUT = 10.0
NOTICE = 0.25
"""The part of a lease that is left for stopping."""
EXIT_CODE = 75


class Share(NamedTuple):
    """A worker's part of one tenant."""

    vreplicas: dict[int, int]
    """The epoch of each vreplica that the worker has, by the vreplica's number."""
    total: int
    config: dict[str, Any]


def _now() -> float:
    # This clock keeps counting while the machine sleeps.
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Follower:
    """Owns a worker's last assignment and lease, and the threads that renew and enforce it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._latest: dict[str, Any] | None = None
        self._acknowledged = 0
        self._stop_at = self._ends_at = math.inf
        self._owns = False
        """Whether the caller may be running vreplicas."""
        self._refusal: EbbtideError | None = None
        self._closed = False

    def follow(self) -> Iterator[dict[str, Share]]:
        _transport.worker_credentials()
        for work in (self._poll, self._enforce):
            threading.Thread(target=work, daemon=True).start()
        version, given = 0, None
        try:
            while True:
                version, shares = self._next(version)
                if shares != given:
                    yield {name: _share(each) for name, each in shares.items()}
                given = shares
                with self._changed:
                    self._owns, self._acknowledged = bool(shares), version
                if version:
                    # Acknowledge in a thread, since a slow reply must not delay the notice to stop.
                    threading.Thread(target=self._acknowledge, args=[version], daemon=True).start()
        finally:
            self._closed = True

    def _next(self, version: int) -> tuple[int, dict[str, Any]]:
        """Version 0 stands for having no lease."""
        with self._changed:
            while not self._refusal:
                left = self._stop_at - _now()
                latest = self._latest if left > 0 else None
                if latest and latest["version"] != version:
                    self._owns |= bool(latest["tenants"])
                    return latest["version"], latest["tenants"]
                if version and not latest:
                    return 0, {}
                self._changed.wait(min(left, 1.0) if left > 0 else None)
        raise self._refusal

    def _acknowledge(self, version: int) -> None:
        with contextlib.suppress(EbbtideError):  # Each poll repeats the acknowledgement.
            _ask({"acknowledged": version})

    def _poll(self) -> None:
        connections: _transport.Connections = {}
        has = None
        while not self._closed:
            sent_at = _now()
            try:
                reply = _ask({"acknowledged": self._acknowledged, "wait_after": has}, connections)
            except EbbtideError as error:
                if isinstance(error, BadInput) and self._latest is None:
                    with self._changed:
                        self._refusal = error
                        self._changed.notify_all()
                    return
                # Ask without waiting, so that the next reply and its lease come at once.
                has = None
                time.sleep(RETRY_INTERVAL)
                continue
            has, lease = reply["version"], reply["lease"] or math.inf
            with self._changed:
                self._keep_to_the_lease()  # A lease that has run out cannot be renewed.
                self._latest = reply
                self._stop_at, self._ends_at = sent_at + lease * (1 - NOTICE), sent_at + lease
                self._changed.notify_all()

    def _enforce(self) -> None:
        with self._changed:
            while self._owns or not self._closed:
                self._keep_to_the_lease()
                left = self._ends_at - _now()
                self._changed.wait(min(left, 1.0) if left > 0 else 1.0)

    def _keep_to_the_lease(self) -> None:
        if self._owns and _now() >= self._ends_at:
            with contextlib.suppress(OSError):
                os.write(2, b"ebbtide: the lease ran out before the vreplicas were stopped\n")
            os._exit(EXIT_CODE)


def _share(given: dict[str, Any]) -> Share:
    vreplicas = {int(number): epoch for number, epoch in given["vreplicas"].items()}
    return Share(vreplicas, given["total"], given["config"])


def _ask(body: dict[str, Any], connections: _transport.Connections | None = None) -> Any:
    return _transport.request_as_worker(
        "POST", _transport.route("assignment"), body=body, timeout=TIMEOUT, connections=connections
    )
