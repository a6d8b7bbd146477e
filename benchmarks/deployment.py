"""The time from an event to `spec.replicas: 20`, against one bare request to scale.

Both end when a watch of the Deployment shows the count. It starts a cluster of its own with
tools/test-cluster, and so needs root. The cluster has no kubelets: the pods never run.
"""

import json
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from base64 import b64decode
from collections.abc import Callable
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any

from ebbtide import Client

REPLICAS = 20
ROUNDS = 15
TARGET = 5.0
CLUSTER = Path(__file__).parents[1] / "tools" / "test-cluster"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
PODS = "/api/v1/namespaces/default/pods"


class Api:
    """One connection that stays open, so that the floor has no handshake in it."""

    def __init__(self, home: Path) -> None:
        view = ["kubectl", "config", "view", "--minify", "--flatten", "-ojson"]
        config = json.loads(subprocess.check_output(view))
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        authority = b64decode(cluster["certificate-authority-data"]).decode()
        context = ssl.create_default_context(cadata=authority)
        identity = home / "identity.pem"
        parts = (user["client-certificate-data"], user["client-key-data"])
        identity.write_bytes(b"".join(map(b64decode, parts)))
        context.load_cert_chain(identity)
        self._connection = HTTPSConnection(
            cluster["server"].removeprefix("https://"), context=context, timeout=60
        )

    def open(self, method: str, path: str, body: object = None) -> HTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        text = None if body is None else json.dumps(body).encode()
        self._connection.request(method, path, text, {"Content-Type": kind})
        response = self._connection.getresponse()
        if response.status >= 300:
            sys.exit(f"{method} {path}: {response.read().decode()}")
        return response

    def request(self, method: str, path: str, body: object = None) -> Any:
        return json.load(self.open(method, path, body))


def deployment(name: str) -> dict[str, Any]:
    labels = {"app": name}
    pod = {"containers": [{"name": "app", "image": "none"}], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    return {"metadata": {"name": name}, "spec": spec}


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the cluster or the controller did not settle")
        time.sleep(0.1)


def timed(api: Api, watch: HTTPResponse, scale: Callable[[int], object]) -> float:
    def pods() -> int:
        return len(api.request("GET", PODS)["items"])

    time.sleep(0.5)  # Lets the last round's deletions pass.
    began = time.perf_counter()
    scale(REPLICAS)
    while json.loads(watch.readline())["object"]["spec"]["replicas"] != REPLICAS:
        pass
    seconds = time.perf_counter() - began
    until(lambda: pods() == REPLICAS)
    scale(0)
    until(lambda: pods() == 0)
    return seconds


def measure(home: Path, api: Api) -> None:
    client = Client(state=home / "state")

    def directly(count: int) -> None:
        api.request("PATCH", f"{DEPLOYMENTS}/bare/scale", {"spec": {"replicas": count}})

    def by_event(count: int) -> None:
        client.event("load", count)

    def one(name: str, scale: Callable[[int], None]) -> float:
        # A new watch each time, or the last round's changes would have to be read first.
        query = f"watch=1&resourceVersion=0&fieldSelector=metadata.name={name}"
        with Api(home).open("GET", f"{DEPLOYMENTS}?{query}") as watch:
            assert json.loads(watch.readline())["object"]["spec"]["replicas"] == 0
            return timed(api, watch, scale)

    rounds = [(one("bare", directly), one("scaled", by_event)) for _ in range(ROUNDS)]
    floor, ours = (statistics.median(times) for times in zip(*rounds, strict=True))
    verdict = "met" if ours / floor <= TARGET else "MISSED"
    print(
        f"spec.replicas: {ours * 1000:.1f} ms from the event, {floor * 1000:.1f} ms directly: "
        f"{ours / floor:.2f}x (target {TARGET:g}x {verdict})"
    )


def in_cluster(home: Path) -> None:
    api = Api(home)
    for name in ("bare", "scaled"):
        api.request("POST", DEPLOYMENTS, deployment(name))
    pool = {
        "workload": {"kind": "Deployment", "name": "scaled", "namespace": "default"},
        "max_replicas": REPLICAS,
        "downscale_delay": 0,
        "rules": [{"type": "event", "name": "load", "target": 1}],
    }
    (home / "ebbtide.yaml").write_text(json.dumps({"backend": "kubernetes", "pools": {"p": pool}}))
    command = [sys.executable, "-m", "ebbtide", "up", "--listen", "127.0.0.1:0"]
    command += ["--state", str(home / "state")]
    with (home / "log").open("w") as log:
        controller = subprocess.Popen(command, cwd=home, stdout=log)
    try:
        until(lambda: (home / "state/endpoint.json").exists())
        measure(home, api)
    finally:
        controller.terminate()
        controller.wait()


def run_in_new_cluster(script: str) -> None:
    """Runs the script in a new cluster's network, with the cluster's directory as its argument."""
    subprocess.run([CLUSTER, "install"], check=True)
    with tempfile.TemporaryDirectory() as directory:
        cluster = [str(CLUSTER), "--dir", f"{directory}/cluster"]
        try:
            subprocess.run([*cluster, "up"], check=True)
            inside = subprocess.run([*cluster, "exec", sys.executable, script, directory])
        finally:
            subprocess.run([*cluster, "down"])
    sys.exit(inside.returncode)


if __name__ == "__main__":
    in_cluster(Path(sys.argv[1])) if sys.argv[1:] else run_in_new_cluster(__file__)
