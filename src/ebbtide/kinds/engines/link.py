"""How an engine's coordinator and workers reach the controller."""

import logging
import os
import time
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from ebbtide.client import _transport
from ebbtide.model.address import LOOPBACK
from ebbtide.model.errors import EbbtideError
from ebbtide.support.routing import address_towards

log = logging.getLogger(__name__)

LONG_POLL = 10.0
RETRY_INTERVAL = 0.25


class Link:
    """Owns the connections of one thread to a kind's routes."""

    def __init__(self, kind: str) -> None:
        _transport.worker_credentials()  # Fail at once without them, since retries cannot help.
        self._kind = kind
        self._connections: _transport.Connections = {}

    def send(self, subject: str, message: Callable[[], BaseModel]) -> Any:
        """Blocks until a controller answers. Each try sends the message as it is by then."""
        path, last_error = _transport.route(self._kind, subject), None
        while True:
            body = message().model_dump(mode="json")
            try:
                return _transport.request_as_worker(
                    "POST", path, body=body, timeout=2 * LONG_POLL, connections=self._connections
                )
            except EbbtideError as error:
                if str(error) != last_error:
                    log.warning("waiting for the controller: %s", last_error := str(error))
            time.sleep(RETRY_INTERVAL)


def own_address() -> str:
    """In a pod, the address that routes to the controller. An engine's own guess can be wrong."""
    if (host := os.environ.get("HOST", LOOPBACK)) != "0.0.0.0":
        return host
    return address_towards(_transport.worker_credentials()[0].full_url)
