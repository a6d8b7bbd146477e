"""How the scheduler and the workers reach the controller, and are admitted to the pool."""

import logging
import os
import time
from collections.abc import Callable
from typing import Any

from distributed import Security

from ebbtide.client import _transport
from ebbtide.kinds.dask.messages import LONG_POLL, Admission, Applicant, DaskMessage
from ebbtide.model.address import LOOPBACK
from ebbtide.model.errors import EbbtideError
from ebbtide.support.certificates import Key
from ebbtide.support.routing import address_towards

log = logging.getLogger(__name__)

RETRY_INTERVAL = 0.25


class Link:
    """Owns the connections of one thread to the controller."""

    def __init__(self) -> None:
        self._connections: _transport.Connections = {}

    def send(self, subject: str, message: Callable[[], DaskMessage]) -> Any:
        """Blocks until a controller answers. Each try sends the message as it is by then."""
        path, last_error = _transport.route("dask", subject), None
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


def join() -> tuple[Admission, Security]:
    """Blocks until the controller has admitted this process to the pool."""
    _transport.worker_credentials()  # Fail at once without credentials, since retries cannot help.
    key = Key()
    reply = Link().send("admission", lambda: Applicant(public_key=key.public))
    admission = Admission.model_validate(reply)
    return admission, security(admission, key)


def security(admission: Admission, key: Key) -> Security:
    own = {"cert": admission.certificate, "key": key.private}
    roles = ("client", "scheduler", "worker")
    settings = {f"tls_{role}_{part}": pem for role in roles for part, pem in own.items()}
    settings["tls_ca_file"] = admission.authority
    return Security(require_encryption=True, **settings)  # type: ignore[no-untyped-call]


def own_address() -> str:
    """In a pod, the address that routes to the controller. Dask would probe a route to 8.8.8.8."""
    if (host := os.environ.get("HOST", LOOPBACK)) != "0.0.0.0":
        return host
    return address_towards(_transport.worker_credentials()[0].full_url)
