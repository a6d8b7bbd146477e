"""Starting or joining an engine's pool from a program."""

import time
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from ebbtide.client import Client
from ebbtide.client._transport import Unreachable, route
from ebbtide.embedded.process import Embedded, document
from ebbtide.kinds.engines.link import RETRY_INTERVAL
from ebbtide.model.errors import EbbtideError, NotReady
from ebbtide.model.profile import Profile

CONNECT_TIMEOUT = 120.0


class EngineCluster:
    """Owns a program's access to one pool, and the pool's controller if the program started it."""

    _kind: ClassVar[str]
    _coordinator: ClassVar[str]
    controller: Client
    """For the pool's status, as in `cluster.controller.explain(cluster.pool)`."""
    pool: str
    _finalizer: "weakref.finalize[..., Any] | None" = None

    def __init__(
        self,
        *,
        max_replicas: int,
        profile: Profile | None = None,
        profiles: Mapping[Profile | str, Mapping[str, Any]] | None = None,
        listen: str = "127.0.0.1:0",
        advertise: str | None = None,
        timeout: float = CONNECT_TIMEOUT,
        **keys: Any,
    ) -> None:
        """Runs a controller with one pool, which ends with `close` or with this program.

        `profile` is the default one. `profiles` has the settings of a profile or of "default",
        and the other keys are a pool's, as in the file. `listen` and `advertise` are those of
        `ebbtide up`, for pods.
        """
        keys = {"max_replicas": max_replicas, **keys}
        embedded = Embedded(document(self._kind, keys, profile, profiles or {}), listen, advertise)
        self._finalizer = weakref.finalize(self, embedded.close)
        try:
            self.controller, self.pool = embedded.client(), self._kind
            self._join(timeout)
        except BaseException:
            self.close()
            raise

    def close(self) -> Self:
        """Closes the cluster, but leaves a joined pool running."""
        if self._finalizer:
            self._finalizer()
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @classmethod
    def _connect(cls, controller: Client, pool: str, timeout: float) -> Self:
        cluster = cls.__new__(cls)
        cluster.controller, cluster.pool = controller, pool
        cluster._join(timeout)
        return cluster

    def _join(self, timeout: float) -> None:
        """Gets what the engine needs to connect, from `_admission`."""
        raise NotImplementedError

    def _admission(self, body: Mapping[str, Any], timeout: float) -> Any:
        """Waits for the pool's coordinator to start, and returns the controller's reply."""
        controller, deadline = self.controller, time.monotonic() + timeout
        while True:
            try:
                path = route("pools", self.pool, self._kind)
                return controller._request("POST", path, dict(body), repeatable=True)
            except Unreachable:
                raise
            except NotReady as error:
                status = controller.pool(self.pool)
                failed = [each for each in status["ended"] if each["state"] == "failed"]
                hopeless = controller.status()["dry_run"] or (
                    failed and not status["details"][self._coordinator]
                )
                if hopeless or time.monotonic() > deadline:
                    raise EbbtideError(" ".join([f"{error}.", *status["problems"]])) from None
                time.sleep(RETRY_INTERVAL)
