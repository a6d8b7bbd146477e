"""What `distributed.Client` connects to."""

import contextlib
import html
import math
import numbers
import os
import warnings
from collections.abc import Generator
from typing import Any, Self

import distributed
from dask.utils import parse_bytes, parse_timedelta
from distributed.core import Status

from ebbtide.client import Client
from ebbtide.client._transport import route
from ebbtide.embedded.cluster import CONNECT_TIMEOUT, EngineCluster
from ebbtide.kinds.dask import link
from ebbtide.kinds.dask.messages import CLUSTER_CLIENT, SCALE, WAIT, Admission
from ebbtide.kinds.dask.settings import SCHEDULER_GROUP
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.profile import MANAGER
from ebbtide.support.certificates import Key

_TUNING = {"interval", "target_duration", "wait_count", "worker_key"}
"""The arguments that only Dask's own autoscaler has a use for."""


class Cluster(EngineCluster):
    """A dask pool. Pass it to `distributed.Client`."""

    _kind, _coordinator = "dask", SCHEDULER_GROUP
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

    @property
    def dashboard_link(self) -> str:
        """The address of Dask's dashboard, on the controller's page.

        If this program started the controller, the link also signs in. It does that only once, so
        each read of this property gives a new link. It is empty once the cluster is closed.
        """
        if self.status is Status.closed:
            return ""
        url, code = self.controller._find(for_browser=True)[0].full_url, ""
        if self._finalizer:
            reply = self.controller._request("POST", route("page", "code"), repeatable=True)
            code = f"code={reply['code']}"
        return f"{url.rstrip('/')}/#{code}/pools/{self.pool}/dashboard"

    def get_client(self) -> distributed.Client:
        """The current client if it is this cluster's, or else a new one."""
        with contextlib.suppress(ValueError):
            client: distributed.Client = distributed.Client.current()  # type: ignore[no-untyped-call]
            if client.cluster is self:
                return client
        return distributed.Client(self)  # type: ignore[no-untyped-call]

    def scale(self, n: int = 0, memory: str | None = None, cores: int | None = None) -> Self:
        """Keeps `n` default workers, or enough for the memory and cores, until the cluster closes.

        Zero lets idle workers go at once, and returns to autoscaling.
        """
        count = max([_count(n), *map(math.ceil, self._workers_for(cores, memory))])
        return self._ask(SCALE, minimum=count, maximum=count)

    def adapt(
        self,
        *,
        minimum: int | None = 0,
        maximum: float | None = None,
        minimum_cores: int | None = None,
        maximum_cores: int | None = None,
        minimum_memory: str | None = None,
        maximum_memory: str | None = None,
        **tuning: Any,
    ) -> Self:
        """Autoscales the default workers between these bounds, within the pool's own limits."""
        if unknown := tuning.keys() - _TUNING:
            raise TypeError(f"adapt() got an unexpected keyword argument {min(unknown)!r}")
        if tuning:
            advice = "the pool's downscale_delay and allocation_ratio set its pace"
            warnings.warn(f"adapt() ignores {', '.join(tuning)}; {advice}", stacklevel=2)
        floors = map(math.ceil, self._workers_for(minimum_cores, minimum_memory))
        caps = [math.floor(each) for each in self._workers_for(maximum_cores, maximum_memory)]
        if 0 in caps:
            raise BadInput("maximum_cores or maximum_memory is less than one worker has")
        caps += [] if maximum in (None, math.inf) else [_count(maximum)]
        least, most = max([_count(minimum or 0), *floors]), min(caps, default=None)
        if most is not None and most < least:
            raise BadInput(f"minimum ({least}) is more than maximum ({most})")
        return self._ask(SCALE, minimum=least, maximum=most)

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

    def _workers_for(self, cores: int | None, memory: str | None) -> list[float]:
        """For each amount that is given, how many default workers have that much."""
        counts = []
        if cores is not None:
            counts.append(_count(cores) / float(self._default.executor.cores or 1))
        if memory is not None:
            if not self._default.total_memory:
                raise BadInput("the default profile has no memory; ask for workers or cores")
            counts.append(parse_bytes(memory) / (self._default.total_memory * 2**20))
        return counts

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
        MANAGER.default = self._default = admission.default


def _count(value: Any) -> int:
    if not (isinstance(value, numbers.Real) and float(value).is_integer() and float(value) >= 0):
        raise BadInput(f"workers and cores are whole numbers, 0 or more, and not {value!r}")
    return int(float(value))
