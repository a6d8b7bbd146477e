"""What a PySpark program connects to."""

import contextlib
import os
from typing import Self

from ebbtide.client import Client
from ebbtide.embedded.cluster import CONNECT_TIMEOUT, EngineCluster
from ebbtide.kinds.spark.messages import MasterAccess
from ebbtide.kinds.spark.runtime import authentication, bracketed
from ebbtide.kinds.spark.settings import MASTER_GROUP
from ebbtide.spark._defaults import spark_defaults
from ebbtide.support.routing import address_towards


class Cluster(EngineCluster):
    """A spark pool. Give `master_url` to `SparkSession.builder.master`.

    Until it is closed, `conf` is the default of each Spark session that this process or a child
    of it starts.
    """

    _kind, _coordinator = "spark", MASTER_GROUP
    master_url: str
    conf: dict[str, str]
    """The Spark settings that the master needs of a program. They include its secret."""
    _defaults: contextlib.ExitStack | None = None

    @classmethod
    def connect(
        cls,
        pool: str,
        *,
        url: str | None = None,
        token: str | None = None,
        state: str | os.PathLike[str] | None = None,
        timeout: float = CONNECT_TIMEOUT,
    ) -> Self:
        """Joins a pool of a running controller, which is found as by `ebbtide.Client`."""
        return cls._connect(Client(url, token, state=state), pool, timeout)

    def close(self) -> Self:
        if self._defaults:
            self._defaults.close()
        return super().close()

    def __repr__(self) -> str:
        return f"<Cluster {self.pool} at {self.master_url}>"

    def _join(self, timeout: float) -> None:
        access = MasterAccess.model_validate(self._admission({}, timeout))
        self.master_url = access.url
        # Executors connect to the driver, and its host's name often leads nowhere from them.
        host = {"spark.driver.host": bracketed(address_towards(access.url))}
        # An executor that is decommissioned as it starts would otherwise stay for ever.
        remembered = {"spark.scheduler.maxRetainedUnknownDecommissionExecutors": "1000"}
        self.conf = authentication(access.secret) | remembered
        self._defaults = contextlib.ExitStack()
        self._defaults.enter_context(spark_defaults(self.conf | host))
