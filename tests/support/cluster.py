"""A real Kubernetes cluster with three kubelets.

The tests of a run share it. Those that disturb all of it take turns. To keep it between runs:

    export TEST_CLUSTER_DIR=/tmp/cluster
    tools/test-cluster up --kubelet
"""

import contextlib
import ctypes
import fcntl
import json
import os
import signal
import ssl
import subprocess
import tempfile
import time
import uuid
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import image
from tests.support.servers import missing
from tests.support.waiting import TIMEOUT, until

SCRIPT = Path(__file__).parents[2] / "tools" / "test-cluster"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TOOLS = Path(os.environ.get("TEST_CLUSTER_TOOLS") or _CACHE / "test-cluster")
NODES = ("node-1", "node-2", "node-3")
ALONE = pytest.mark.xdist_group("whole_cluster")
"""For a test that uses `whole_cluster`, so that no process of pytest idles while it waits."""
_POLL_INTERVAL = 0.4
_CLONE_NEWNET = 0x40000000
_GROUPS = {
    **dict.fromkeys(("pods", "events", "configmaps", "serviceaccounts"), "api/v1"),
    **dict.fromkeys(("deployments", "statefulsets"), "apis/apps/v1"),
    **dict.fromkeys(("scaledjobs", "scaledobjects"), "apis/keda.sh/v1alpha1"),
    "jobs": "apis/batch/v1",
    "poddisruptionbudgets": "apis/policy/v1",
}
"""The kinds that tests poll, which are read without kubectl."""


class Run:
    """A directory for one run of pytest. However the run ends, its cluster is taken down."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="ebbtide-tests-"))
        # `read` also returns if this process is killed.
        script = """read _
            { [ ! -d "$1/cluster" ] || "$0" --dir "$1/cluster" down; } && rm -rf "$1" """
        self._sweeper = subprocess.Popen(
            ["sh", "-c", script, SCRIPT, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self):
        self._sweeper.communicate(b"\n")
        assert self._sweeper.returncode == 0, f"a cluster is left in {self.directory}"


class Cluster:
    """The cluster as one test sees it. Commands act in the test's own namespace."""

    host = "10.200.0.1"
    """Where pods reach a server that the test starts."""
    server = f"https://{host}:6443"

    def __init__(self, directory, run_directory):
        self.directory = directory
        self.namespace = f"test-{uuid.uuid4().hex[:10]}"
        self.kubeconfig = run_directory / f"{self.namespace}.conf"
        self._run_directory = run_directory
        self._called_at = {}
        self._tls = ssl.create_default_context(cafile=directory / "pki/ca.crt")
        self._tls.load_cert_chain(directory / "pki/admin.crt", directory / "pki/admin.key")
        admin = (directory / "admin.conf").read_text()
        context = f"user: test, namespace: {self.namespace}}}"
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(admin.replace("user: test}", context))

    def kubectl(self, *args, input=None, check=True):
        # Each call costs a tenth of a second of CPU, so a test that polls would starve its pods.
        time.sleep(max(0, self._called_at.get(args, 0) + _POLL_INTERVAL - time.monotonic()))
        self._called_at[args] = time.monotonic()
        return self._tool("kubectl", args, input, check)

    def helm(self, *args):
        return self._tool("helm", args)

    def apply(self, *objects):
        everything = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "-f", "-", input=json.dumps(everything))

    def get(self, kind, name=None, *flags):
        """One object, or the list of them."""
        plural = f"{kind.lower().removesuffix('s')}s"
        if plural in _GROUPS:
            labels = ",".join(flag.removeprefix("--selector=") for flag in flags)
            tail = f"/{name}" if name else f"?labelSelector={quote(labels)}"
            found = self._request("GET", self._path(plural) + tail)
            sort = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
            return found if name else [sort | item for item in found["items"]]
        found = json.loads(self.kubectl("get", kind, *([name] if name else []), *flags, "-ojson"))
        return found["items"] if found["kind"] == "List" else found

    def remove(self, pod, *, evicts=False, **options):
        """Asks once to delete or evict the pod. Returns the refusal's status, or None."""
        path = f"{self._path('pods')}/{pod}"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        if evicts:
            reply = self._send("POST", f"{path}/eviction", {**eviction, "deleteOptions": options})
        else:
            reply = self._send("DELETE", path, options)
        return reply if reply.get("status") == "Failure" else None

    def stop_apiserver(self):
        _run([SCRIPT, "--dir", self.directory, "stop-apiserver"])

    def start_apiserver(self):
        """Afterwards, a watch from a version older than the last is answered with a 410."""
        _run([SCRIPT, "--dir", self.directory, "start-apiserver"])

    def image(self, *, bare=False, extra="kubernetes,postgres,redis"):
        """The name of an image with Python and the current Ebbtide, present on every node.

        A bare one lacks the dependencies, which are slow to load. `ebbtide.worker` needs none.
        """
        extra = None if bare else extra
        chosen = self._run_directory / f"{extra or 'bare'}.image"
        with _locked(self.directory / "image.lock"):
            if not chosen.exists():
                base = TOOLS / "layers" / "python.tar"
                chosen.write_text(image.build(base, self.directory / "share", self._load, extra))
        return chosen.read_text()

    def _load(self, name, *layers):
        _run([SCRIPT, "--dir", self.directory, "load-image", name, "@python", *layers])

    def _tool(self, name, args, input=None, check=True):
        cache = self.directory / "cache"
        environment = {
            **os.environ,
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(cache),
            "GOGC": "400",
            **{f"HELM_{each}_HOME": str(cache / "helm") for each in ("CACHE", "CONFIG", "DATA")},
        }
        return _run([TOOLS / "bin" / name, *args], check, input=input, env=environment)

    def _path(self, plural):
        return f"/{_GROUPS[plural]}/namespaces/{self.namespace}/{plural}"

    def _request(self, method, path, body=None):
        reply = self._send(method, path, body)
        assert reply.get("status") != "Failure", f"{method} {path}: {reply}"
        return reply

    def _send(self, method, path, body):
        connection = HTTPSConnection(self.host, 6443, timeout=TIMEOUT, context=self._tls)
        with contextlib.closing(connection):
            headers = {"Content-Type": "application/json"}
            connection.request(method, path, json.dumps(body) if body else None, headers)
            return json.load(connection.getresponse())

    def _create_namespace(self):
        self._request("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        # Pods are refused until the first exists, and cannot start without the second.
        until(lambda: self.get("serviceaccounts") and self.get("configmaps"))

    def _delete_namespace(self):
        # A guard's webhooks outlive its controller, and would refuse to delete held pods.
        for sort in ("validating", "mutating"):
            path = f"/apis/admissionregistration.k8s.io/v1/{sort}webhookconfigurations"
            for each in self._request("GET", path)["items"]:
                if self.namespace in json.dumps(each):
                    self._request("DELETE", f"{path}/{each['metadata']['name']}")
        # The namespace goes first, so that nothing can replace the pods.
        self._request("DELETE", f"/api/v1/namespaces/{self.namespace}")
        self._request("DELETE", self._path("pods"), {"gracePeriodSeconds": 0})

    def _restore(self):
        self.start_apiserver()
        for node in self.get("nodes"):
            name = node["metadata"]["name"]
            if name not in NODES:
                self.kubectl("delete", "node", name, "--wait=false")
            elif node["spec"].get("unschedulable") or node["spec"].get("taints"):
                spec = {"spec": {"unschedulable": None, "taints": None}}
                self.kubectl("patch", "node", name, "-p", json.dumps(spec))


@contextlib.contextmanager
def use_cluster(run_directory, monkeypatch, *, alone):
    directory = _find_or_start(run_directory)
    with _turn(directory, alone), _network(directory):
        cluster = Cluster(directory, run_directory)
        monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
        for name in list(os.environ):
            if name.lower() in ("http_proxy", "https_proxy", "all_proxy"):
                monkeypatch.delenv(name)  # None is reachable from inside.
        cluster._create_namespace()
        try:
            yield cluster
        finally:
            if alone:
                cluster._restore()
            cluster._delete_namespace()


def _find_or_start(run_directory):
    if os.geteuid() != 0:
        missing("the test cluster, and run as root")
    if not (TOOLS / "bin" / "helm").exists():
        missing("the test cluster (tools/test-cluster install)")
    if (kept := os.environ.get("TEST_CLUSTER_DIR")) and _is_up(Path(kept)):
        return Path(kept).resolve()
    directory, failure = run_directory / "cluster", run_directory / "cluster.failure"
    with _locked(run_directory / "cluster.lock"):
        if not directory.exists():
            if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
                missing("the test cluster on a machine that allows network namespaces")
            command = [SCRIPT, "--dir", directory, "up", "--kubelet"]
            failure.write_text(subprocess.run(command, capture_output=True, text=True).stderr)
    if not _is_up(directory):
        reason = failure.read_text() if failure.exists() else "interrupted"
        pytest.fail(f"the test cluster did not start: {reason}")
    return directory


def _is_up(directory):
    return (directory / "ready").exists() and _network_file(directory).exists()


def _network_file(directory):
    return Path("/run/netns") / (directory / "cluster-id").read_text().strip()


@contextlib.contextmanager
def _network(directory):
    """Moves this thread, and so the threads and processes that it starts, into the cluster."""
    with Path("/proc/thread-self/ns/net").open() as home, _network_file(directory).open() as inside:
        _enter(inside)
        try:
            yield
        finally:
            _enter(home)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter the network namespace")


@contextlib.contextmanager
def _turn(directory, alone):
    with contextlib.ExitStack() as stack:
        # Without the queue, overlapping sharers would keep out a test that must be alone.
        with _locked(directory / "queue.lock"):
            mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
            stack.enter_context(_locked(directory / "use.lock", mode))
        yield


@contextlib.contextmanager
def _locked(path, mode=fcntl.LOCK_EX):
    with path.open("a") as file:
        # Waiting for other tests does not count against this test's timeout.
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            fcntl.flock(file, mode)
        finally:
            signal.setitimer(signal.ITIMER_REAL, left)
        yield


def _run(command, check=True, **options):
    command = [str(word) for word in command]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert not (check and done.returncode), f"{' '.join(command)}\n{done.stdout}{done.stderr}"
    return done.stdout
