"""The command that starts Spark's worker, set up so that its executors can leave without loss."""

import json
import os
import random
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ebbtide.kinds.spark import runtime
from ebbtide.kinds.spark.messages import MasterAccess
from ebbtide.kinds.spark.program_settings import MOVING_DATA
from ebbtide.kinds.spark.shapes import worker_cores
from ebbtide.model.address import LOOPBACK
from ebbtide.model.profile import Profile

DECOMMISSION_SIGNAL = signal.SIGUSR1
"""Spark's own choice is SIGPWR, which only Linux has."""
_EXECUTOR_DEFAULTS = {
    **dict.fromkeys(MOVING_DATA, "true"),
    # An executor exits one such interval after its data has moved. Spark's default is 30 s.
    "spark.storage.decommission.replicationReattemptInterval": "1s",
    # Executors on one host would otherwise read each other's files, which go when those exit.
    "spark.shuffle.readHostLocalDisk": "false",
}


@dataclass(frozen=True, slots=True)
class Launch:
    directory: Path
    """Only this user may read it, since it has the secret and the programs' data."""
    host: str
    id_pattern: str
    profile: Profile
    devices: Mapping[str, Sequence[str]]

    @property
    def output(self) -> Path:
        """The named pipe to which executors write."""
        return self.directory / "output"

    def command(self, master: MasterAccess) -> list[str]:
        memory = self.profile.executor.memory
        return [
            *(runtime.java(), "-Xmx256m", *runtime.DAEMON_OPTIONS),
            *("-cp", str(runtime.spark_home() / "jars" / "*")),
            "org.apache.spark.deploy.worker.Worker",
            *("--host", self._own_host(), "--webui-port", "0"),
            *("--cores", str(worker_cores(self.profile))),
            *(("--memory", f"{memory}m") if memory else ()),
            *("--work-dir", str(self.directory / "work")),
            *("--properties-file", str(self._write_settings(master))),
            master.url,
        ]

    def variables(self) -> dict[str, str]:
        variables = runtime.daemon_variables()
        variables["JAVA_HOME"] = str(self._write_java())
        variables["SPARK_SCALA_VERSION"] = "2.13"
        variables.setdefault("SPARK_LOCAL_DIRS", str(self.directory))
        # Executors run `python3`, which must be the one that has PySpark and the user's packages.
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        if "gpu" in self.devices:  # Programs take Spark's addresses for the machine's own.
            variables.pop("CUDA_VISIBLE_DEVICES", None)
        return variables

    def _own_host(self) -> str:
        """A host that no executor has.

        When a worker stops, every driver forgets all shuffle data on that worker's host, also
        that of other workers there. The master needs no route to it, but tells workers apart by it.
        """
        if self.host == LOOPBACK:
            return "localhost"
        return ".".join(["127", *(str(random.randint(1, 254)) for _ in range(3))])

    def _write_settings(self, master: MasterAccess) -> Path:
        allocations = [
            {"id": {"componentName": "spark.worker", "resourceName": name}, "addresses": addresses}
            for name, addresses in self.devices.items()
        ]
        (resources := self.directory / "resources.json").write_text(json.dumps(allocations))
        settings = runtime.daemon_settings(master.secret) | {
            "spark.worker.idPattern": self.id_pattern,
            "spark.worker.decommission.signal": DECOMMISSION_SIGNAL.name.removeprefix("SIG"),
            # A worker that gave up on a dead master would kill its executors.
            "spark.worker.maxRegistrationRetries": str(2**31 - 1),
            "spark.worker.resourcesFile": str(resources),
            "spark.worker.cleanup.enabled": "true",
        }
        for name, addresses in self.devices.items():
            settings[f"spark.worker.resource.{name}.amount"] = str(len(addresses))
        path = self.directory / "worker.conf"
        path.write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        return path

    def _write_java(self) -> Path:
        """Returns a JAVA_HOME whose `java` starts executors with the machine's real address.

        Its options are defaults, so a program's own settings override them.
        """
        options = [f"-D{key}={value}" for key, value in _EXECUTOR_DEFAULTS.items()]
        home = os.environ.get("JAVA_HOME")
        (path := self.directory / "java" / "bin" / "java").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            "#!/bin/sh\n"
            + (f"JAVA_HOME={shlex.quote(home)}\n" if home else "unset JAVA_HOME\n")
            + f'exec {shlex.join([runtime.java(), *options])} "$@" '
            + shlex.join(["--hostname", runtime.bracketed(self.host)])
            + f" >{shlex.quote(str(self.output))} 2>&1\n"
        )
        path.chmod(0o700)
        return path.parents[1]
