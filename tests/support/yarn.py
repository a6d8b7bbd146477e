"""A real YARN cluster, in a network namespace of its own."""

import contextlib
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

from ebbtide.backends.yarn.rest import listed
from tests.support.cluster import _enter
from tests.support.project import ROOT
from tests.support.servers import missing, program
from tests.support.waiting import until

TOOL = ROOT / "tools" / "yarn-cluster"
HOST = "10.202.0.1"
"""Where controllers listen, since they refuse to give workers a loopback address."""
PLAIN_NODE, GPU_NODE = "127.0.0.2", "127.0.0.3"
# The cluster ends with its input, and so also if the tests are killed.
_HOLDER = f"""
ip link set lo up && ip address add {HOST}/32 dev lo && "$0" up "$@" && read -r _
"$0" down "$1"
"""


def jars():
    return runpy.run_path(str(TOOL))["LIBRARY"]


def requests_in(report):
    return listed(report, "resourceRequests")


class YarnCluster:
    """Owns the process that holds the cluster. Its methods work inside `network`."""

    backend, host = "yarn", HOST

    def __init__(self, directory, *options):
        program("java", "default-jdk-headless")
        if not jars().exists():
            missing("Hadoop (tools/yarn-cluster install)")
        if os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
            missing("the YARN cluster as root, on a machine that allows network namespaces")
        self.directory = directory
        command = ["unshare", "--net", "sh", "-c", _HOLDER, TOOL, directory, *options]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._holder = subprocess.Popen(command, start_new_session=True, **pipes)
        self.url = self._holder.stdout.readline().strip()
        assert self.url, "the YARN cluster did not start"

    def close(self):
        self._holder.communicate("")

    @contextlib.contextmanager
    def network(self):
        inside = Path(f"/proc/{self._holder.pid}/ns/net")
        with Path("/proc/thread-self/ns/net").open() as home, inside.open() as theirs:
            _enter(theirs)
            try:
                yield self
            finally:
                _enter(home)

    @property
    def keys(self):
        return {"yarn": {"url": self.url, "python": sys.executable}}

    def tool(self, command, *arguments):
        subprocess.run([TOOL, command, self.directory, *arguments], check=True)

    def ask(self, path, method="GET", body=None):
        url = f"{self.url}/ws/v1/cluster/{path}{'&' if '?' in path else '?'}user.name=root"
        data = body and json.dumps(body).encode()
        with urlopen(Request(url, data, {"Content-Type": "application/json"}, method=method)) as it:
            return json.load(it)

    def applications(self, states="ACCEPTED,RUNNING"):
        return listed(self.ask(f"apps?states={states}"), "apps", "app")

    def kill(self, application):
        self.ask(f"apps/{application['id']}/state", "PUT", {"state": "KILLED"})

    def kill_all(self):
        """Waits for the ends, since YARN lists an application for a while after the order."""

        def are_gone():
            left = self.applications("NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING")
            for application in left:
                self.kill(application)
            return not left

        until(are_gone)

    def attempts(self, application):
        attempts = self.ask(f"apps/{application['id']}/appattempts")["appAttempts"]["appAttempt"]
        return sorted(attempts, key=lambda each: each["id"])

    def containers(self, application):
        """The workers' containers, by id."""
        attempt = self.attempts(application)[-1]
        path = f"apps/{application['id']}/appattempts/{attempt['appAttemptId']}/containers"
        found = {each["containerId"]: each for each in listed(self.ask(path), "container")}
        found.pop(attempt["containerId"], None)
        return found

    def requests(self, application):
        """The shape of each container that the application is still asking for."""
        requests = requests_in(self.ask(f"apps/{application['id']}")["app"])
        return [each["capability"] for each in requests for _ in range(each["numContainers"])]

    def workers(self, pool):
        """A request, or a container that has yet to start, has no name and counts as "?"."""
        names = set()
        for application in self.applications("RUNNING"):
            names |= {self.name_of(each) or "?" for each in self.containers(application)}
            names |= {"?" for _ in self.requests(application)}
        return {name for name in names if name.rpartition("-")[0] in (pool, "")}

    def name_of(self, container):
        for script in self.directory.glob(f"*/logs/*/{container}/launch_container.sh"):
            if found := re.search(r"bootstrap\.py '\S+' '(\S+)'", script.read_text()):
                return found[1]
        return None

    def processes(self):
        """The daemons, the masters and the workers, each with its variables."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if (variables := process.environ()).get("YARN_CLUSTER_DIR") == str(self.directory):
                    yield process, variables

    def master(self, application):
        container = self.attempts(application)[-1]["containerId"]
        its = (each for each, its in self.processes() if its.get("CONTAINER_ID") == container)
        return next(each for each in its if each.name() == "java")
