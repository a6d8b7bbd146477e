"""What `distributed.Client` connects to."""

import html
import math
import numbers
import os
from collections.abc import Generator
from typing import Any, Self

import distributed
from dask.utils import parse_timedelta
from distributed.core import Status

from ebbtide.client import Client
from ebbtide.embedded.cluster import CONNECT_TIMEOUT, EngineCluster
from ebbtide.kinds.dask import link
from ebbtide.kinds.dask.messages import CLUSTER_CLIENT, SCALE, WAIT, Admission
from ebbtide.kinds.dask.settings import SCHEDULER_GROUP
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.profile import MANAGER
from ebbtide.support.certificates import Key


class Cluster(EngineCluster):
    """A dask pool. Pass it to `distributed.Client`."""

    kind, coordinator = "dask", SCHEDULER_GROUP
    _client: distributed.Client | None = None
    """The client is made on first use. What `scale` asks for lasts as long as its connection."""

    @classmethod
    def connect(
        cls,
        pool: str,
        *,
        url: str | None = None,
        token: str | None = None,
        state: str | os.PathLike[str] | None = None,
        address: str | None = None,
        timeout: float = CONNECT_TIMEOUT,
    ) -> Self:
        """Joins a pool of a running controller, which is found as by `ebbtide.Client`.

        `address` is where this machine reaches the scheduler, if not at its own.
        """
        cluster = cls._connect(Client(url, token, state=state), pool, timeout)
        if address:
            cluster.scheduler_address = f"tls://{address.removeprefix('tls://')}"
        return cluster

    def scale(self, n: int) -> Self:
        """Keeps `n` default workers until this cluster closes. Zero returns to autoscaling."""
        return self.adapt(minimum=n, maximum=n)

    def adapt(self, *, minimum: int = 0, maximum: float | None = None) -> Self:
        """Autoscales the default workers between these counts, within the pool's own limits."""
        most = None if maximum in (None, math.inf) else _count(maximum)
        if most is not None and most < _count(minimum):
            raise BadInput(f"minimum ({minimum}) is more than maximum ({maximum})")
        return self._ask(SCALE, minimum=_count(minimum), maximum=most)

    def wait_for_workers(self, n_workers: int, timeout: float | str | None = None) -> Self:
        """Starts that many workers and waits for them. They stay until tasks are submitted."""
        return self._ask(WAIT, count=_count(n_workers), timeout=parse_timedelta(timeout))

    def close(self) -> Self:
        """Closes the cluster, but leaves a joined pool running. `Client.shutdown` awaits this."""
        self.status = Status.closed
        if client := self._client:
            self._client = None
            client.close()  # type: ignore[no-untyped-call]
        return super().close()

    def __await__(self) -> Generator[None, None, Self]:
        """`distributed.Client` awaits its cluster."""
        yield from ()
        return self

    def __repr__(self) -> str:
        return f"<Cluster {self.pool} at {self.scheduler_address}>"

    def _repr_html_(self) -> str:
        """A notebook calls this method when it shows the client."""
        return html.escape(repr(self))

    def _ask(self, operation: str, **arguments: Any) -> Self:
        if self.status is Status.closed:
            raise EbbtideError("the cluster has been closed")
        if self._client is None:
            self._client = distributed.Client(  # type: ignore[no-untyped-call]
                self.scheduler_address,
                security=self.security,
                name=CLUSTER_CLIENT,
                set_as_default=False,
            )
            for topic in ("print", "warn"):  # The program's own client shows these.
                self._client.unsubscribe_topic(topic)  # type: ignore[no-untyped-call]
        call = getattr(self._client.scheduler, operation)
        self._client.sync(call, client=self._client.id, **arguments)  # type: ignore[no-untyped-call]
        return self

    def _join(self, timeout: float) -> None:
        key = Key()
        admission = Admission.model_validate(self._admission({"public_key": key.public}, timeout))
        self.status = Status.running
        self.scheduler_address = str(admission.address)
        self.security = link.security(admission, key)
        MANAGER.default = admission.default


def _count(value: Any) -> int:
    if not (isinstance(value, numbers.Real) and float(value).is_integer() and float(value) >= 0):
        raise BadInput(f"a number of workers must be a whole number, 0 or more, not {value!r}")
    return int(float(value))
