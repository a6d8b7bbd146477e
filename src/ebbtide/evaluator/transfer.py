"""Moving one attempt's files between the evaluator and the controller."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, cast

from ebbtide.client import _transport
from ebbtide.client._packing import Packed
from ebbtide.model.errors import BadInput, EbbtideError, describe
from ebbtide.model.files import Manifest
from ebbtide.support.backoff import retry_delay

_TIMEOUT = 150.0
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 5.0


class Transfer:
    """Owns an attempt's connections. It repeats each request until it is granted or refused.

    So a controller that is down or has no room delays a job, and loses none of its work. The
    controller refuses the requests of an attempt that has been cancelled or replaced.
    """

    def __init__(self, job: int, attempt: int, on_delay: Callable[[], None]) -> None:
        """`on_delay` is called when a request first fails, so that the user soon learns why."""
        self.obstacle: str | None = None
        """Why the latest request is being repeated."""
        self._on_delay = on_delay
        self._prefix = "evaluator", "jobs", str(job), str(attempt)
        self._connections: _transport.Connections = {}

    def prerequisites(self) -> Iterator[dict[str, Any]]:
        page: dict[str, Any] = {"next": 0}
        while page["next"] is not None:
            page = self._request("GET", "prerequisites", query={"after": page["next"]})
            yield from page["jobs"]

    def manifest(self, id: str) -> Manifest:
        return cast(Manifest, self._request("GET", "files", id))

    def chunk(self, id: str) -> bytes:
        return cast(bytes, self._request("GET", "chunks", id))

    def send(self, role: str, packed: Packed) -> None:
        reply = self._request("POST", role, body=packed.manifest)
        for id, data in packed.chunks(reply["missing"]):
            self._request("PUT", "chunks", id, body=data)

    def close(self) -> None:
        for spare in self._connections.values():
            while spare:
                spare.pop()[0].close()

    def _request(
        self,
        method: str,
        *segments: str,
        body: Mapping[str, object] | bytes | None = None,
        query: Mapping[str, object] | None = None,
    ) -> Any:
        path, failures = _transport.route(*self._prefix, *segments), 0
        send = partial(_transport.request_as_worker, method, path, body=body, query=query)
        try:
            while True:
                try:
                    return send(timeout=_TIMEOUT, connections=self._connections)
                except BadInput:
                    raise
                except EbbtideError as error:
                    self.obstacle, failures = describe(error), failures + 1
                    if failures == 1:
                        self._on_delay()
                    time.sleep(retry_delay(failures, _FIRST_DELAY, _LONGEST_DELAY))
        finally:
            self.obstacle = None
