"""Talking to a running controller."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ebbtide import _transport
from ebbtide._transport import Endpoint, route
from ebbtide.model.errors import BadInput, EbbtideError

__all__ = ["Client"]


class Client:
    """Replies are the API's JSON, and failures are `EbbtideError`s. Threads may share one.

    Without arguments it uses `EBBTIDE_URL` and `EBBTIDE_TOKEN`, or else finds the controller that
    runs in the current directory.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        state: str | os.PathLike[str] | None = None,
        ca_file: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        self._url = url or (None if state else os.environ.get("EBBTIDE_URL"))
        self._token = token or os.environ.get("EBBTIDE_TOKEN")
        self._state = state or os.environ.get("EBBTIDE_STATE")
        self._ca_file = ca_file or os.environ.get("EBBTIDE_CA_FILE")
        self._timeout = timeout

    def event(self, name: str, value: float | None = None, *, add: float | None = None) -> float:
        """Sets the reading of the `event` rules with this name, or adds to it. Returns it."""
        if (value is None) == (add is None):
            raise BadInput("give either a value or add")
        body = {"value": value} if add is None else {"add": add}
        return float(self._request("POST", route("events", name), body)["value"])

    def status(self) -> dict[str, Any]:
        """The `pools`, and the `problems` of the controller itself."""
        return self._request("GET", route("pools"))

    def pools(self) -> list[dict[str, Any]]:
        return list(self.status()["pools"])

    def pool(self, name: str) -> dict[str, Any]:
        return self._request("GET", route("pools", name))

    def explain(self, pool: str) -> dict[str, Any]:
        """Why the pool has this many workers, and what it is waiting for."""
        return self._request("GET", route("pools", pool, "explain"))

    def pause(self, pool: str, replicas: int | None = None) -> dict[str, Any]:
        """Keeps the pool at its present count, or at `replicas`, until it is resumed."""
        return self._request("POST", route("pools", pool, "pause"), {"replicas": replicas})

    def resume(self, pool: str) -> dict[str, Any]:
        return self._request("POST", route("pools", pool, "resume"))

    def drain(self, pool: str, worker: str, *, force: bool = False) -> dict[str, Any]:
        """Stops one worker once its holds are gone. With `force` they are disregarded."""
        path = route("pools", pool, "workers", worker, "drain")
        return self._request("POST", path, {"force": force})

    def logs(
        self, pool: str, worker: str, *, lines: int = 100, cursor: str | None = None
    ) -> dict[str, Any]:
        """The `text` of a worker's last lines, and a `cursor` with which to get what follows."""
        path = route("pools", pool, "workers", worker, "logs")
        return self._request("GET", path, query={"lines": lines, "cursor": cursor})

    def _request(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        query: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        endpoint, token = self._find()
        return dict(
            _transport.request(
                endpoint, token, method, path, body=body, query=query, timeout=self._timeout
            )
        )

    def _find(self, token: str | None = None) -> tuple[Endpoint, str]:
        """For each request, because a controller that restarts may listen elsewhere."""
        state = Path(self._state or _transport.STATE_DIRECTORY)
        if not self._state:
            state = Path(_transport.read_text(state / _transport.ELSEWHERE_FILE) or state)
        local = _transport.read_endpoint(state / _transport.ENDPOINT_FILE)
        token, ca_file = token or self._token, self._ca_file
        url = self._url or (local.url if local else None)
        if url is None:
            raise EbbtideError(
                f"no controller has run with the state directory {state}; "
                "start one with 'ebbtide up', or set EBBTIDE_URL"
            )
        # The token on disk is for that controller alone.
        if local and url.rstrip("/") in (local.url, local.url.partition("://")[2]):
            token = token or _transport.read_text(state / _transport.TOKEN_FILE)
            ca_file = ca_file or local.ca_file
        if not token:
            raise EbbtideError("there is no token for this controller; set EBBTIDE_TOKEN")
        return Endpoint(url, ca_file), token.strip()
