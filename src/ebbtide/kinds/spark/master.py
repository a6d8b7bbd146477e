"""Spark's standalone master, in a JVM that this process can look into.

The master's web page shows neither a driver's address nor what it asks for by profile. So this
file reads the master's own objects, and is the only one that relies on Spark's private classes.
"""

import os
import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

from ebbtide.kinds.spark import runtime
from ebbtide.kinds.spark.messages import DEFAULT_PROFILE, MasterAccess

_SETTINGS = {
    "spark.master.rest.enabled": "false",  # That port would take programs without the secret.
    "spark.port.maxRetries": "0",
    # Workers' ids begin with their rank, so executors fill the cheapest workers first.
    "spark.deploy.workerSelectionPolicy": "WORKER_ID",
    "spark.deploy.spreadOutApps": "false",
}


@dataclass(slots=True)
class Application:
    """A program, as the master knows it."""

    id: str
    name: str
    web_url: str
    max_cores: int | None
    _info: Any

    def targets(self) -> dict[int, int]:
        """By profile, how many executors the master has been asked for."""
        profiles = _each(self._info.getRequestedRPIds())
        return {id: self._info.getTargetExecutorNumForRPId(id) for id in profiles}

    def executor_resources(self, profile: int) -> dict[str, dict[str, Any]]:
        """The profile's requests, in the form that a driver's REST API gives them."""
        requests = self._info.getResourceProfileById(profile).executorResources().values()
        return {
            each.resourceName(): {
                "amount": each.amount(),
                "discoveryScript": each.discoveryScript(),
                "vendor": each.vendor(),
            }
            for each in _each(requests)
        }

    def default_executors(self) -> int:
        return int(self._info.getOrUpdateExecutorsForRPId(DEFAULT_PROFILE).size())


class Master:
    """Owns the JVM, which ends when this process does."""

    def __init__(self, host: str, port: int) -> None:
        os.environ.update(runtime.daemon_variables())
        gateway_port, token = launch_gateway(
            classpath=str(runtime.spark_home() / "jars" / "*"),
            java_path=runtime.java(),
            javaopts=["-Xmx1g", *runtime.DAEMON_OPTIONS],
            die_on_exit=True,
            enable_auth=True,
            redirect_stdout=sys.stdout,
            redirect_stderr=sys.stderr,
        )
        parameters = GatewayParameters(port=gateway_port, auth_token=token)
        self._jvm = jvm = JavaGateway(gateway_parameters=parameters).jvm
        self._spark = spark = jvm.org.apache.spark
        host, secret = runtime.bracketed(host), secrets.token_hex(32)
        self.access = MasterAccess(url=f"spark://{host}:{port}", secret=secret)
        conf = spark.SparkConf()
        for key, value in (runtime.daemon_settings(secret) | _SETTINGS).items():
            conf.set(key, value)
        rpc = spark.deploy.master.Master.startRpcEnvAndEndpoint(host, port, 0, conf)._1()
        self._endpoint = rpc.setupEndpointRef(rpc.address(), "Master")
        self._any = jvm.scala.reflect.ClassTag.Any()
        self._state_request = getattr(self._message("RequestMasterState$"), "MODULE$")

    def state(self) -> tuple[list[Application], list[str]]:
        """The programs that are connected, and the ids of the workers that take executors."""
        state = self._ask(self._state_request)
        applications = []
        for info in state.activeApps():
            about = info.desc()
            cores = limit.get() if (limit := about.maxCores()).isDefined() else None
            applications.append(Application(info.id(), about.name(), about.appUiUrl(), cores, info))
        return applications, [worker.id() for worker in state.workers() if worker.isAlive()]

    def set_target(self, application: Application, count: int) -> None:
        """Asks for default executors as a driver does. A lower count ends no executor."""
        profile = application._info.getResourceProfileById(DEFAULT_PROFILE)
        counts = getattr(self._jvm.scala.collection.immutable, "Map$Map1")(profile, count)
        self._ask(self._message("RequestExecutors")(application.id, counts))

    def dismiss(self, application: Application, reason: str) -> None:
        """Fails the program's jobs. A driver that merely loses its master waits for ever."""
        application._info.driver().send(self._message("ApplicationRemoved")(reason))

    def _message(self, name: str) -> Any:
        return getattr(self._spark.deploy, f"DeployMessages${name}")

    def _ask(self, message: Any) -> Any:
        return self._endpoint.askSync(message, self._any)


def _each(collection: Any) -> Iterator[Any]:
    items = collection.iterator()
    while items.hasNext():
        yield items.next()
