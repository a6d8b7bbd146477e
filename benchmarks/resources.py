"""A restart with 1,000 Pool resources: the time until all are ready, the memory, and the writes.

Each scales a guarded Deployment of its own, in one of ten namespaces. The floor is one client
that lists the same resources, and then reads each Deployment's scale. The benchmark starts a
cluster of its own with tools/test-cluster, and so needs root. The cluster has no kubelets.
"""

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from deployment import Api, deployment, run_in_new_cluster

from ebbtide import Client, EbbtideError
from ebbtide.config.crd import definition
from ebbtide.kube.objects import condition
from ebbtide.kube.pools import POOLS
from ebbtide.kube.resources import DEPLOYMENTS

COUNT = 1000
TEAMS = 10
IDLE = 60.0
GUARD = "127.0.0.1:7314"
"""The cluster has a network of its own, whose loopback the API server shares."""
TARGET_SECONDS = 10.0
TARGET_MEBIBYTES = 200
PLACES = [(f"team-{number % TEAMS}", f"app-{number}") for number in range(COUNT)]
WRITES = re.compile(
    r'^apiserver_request_total\{.*dry_run="".*'
    r'resource="(?:pools|deployments|pods|events|poddisruptionbudgets|\w+webhookconfigurations)"'
    r'.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$',
    re.MULTILINE,
)


def wait(is_met: Callable[[], object], pause: float) -> None:
    deadline = time.monotonic() + 600
    while not is_met():
        if time.monotonic() > deadline:
            sys.exit("the cluster or the controller did not settle")
        time.sleep(pause)


def fill(api: Api) -> None:
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    name = api.request("POST", definitions, definition())["metadata"]["name"]
    wait(lambda: condition(api.request("GET", f"{definitions}/{name}"), "Established"), 0.5)
    for namespace in sorted({namespace for namespace, _ in PLACES}):
        api.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    for namespace, name in PLACES:
        api.request("POST", DEPLOYMENTS.path(namespace), deployment(name))
        spec = {
            "workload": {"kind": "Deployment", "name": name},
            "max_replicas": 5,
            "rules": [{"type": "event", "name": name, "target": 1}],
        }
        pool = {"apiVersion": POOLS.api_version, "kind": POOLS.kind, "metadata": {"name": name}}
        api.request("POST", POOLS.path(namespace), {**pool, "spec": spec})


def are_marked_ready(api: Api) -> bool:
    pools = api.request("GET", POOLS.path())["items"]
    return all(condition(pool, "Ready").get("status") == "True" for pool in pools)


def have_decided(home: Path) -> bool:
    """A restart leaves the statuses alone, so only the controller can say that it is ready."""
    try:
        pools = Client(state=home / "state").pools()
    except EbbtideError:
        return False
    return sum("reads 0" in pool["reasons"][0] for pool in pools) == COUNT


def writes(home: Path) -> int:
    """The API server's own count, so it includes writes that changed nothing."""
    return round(sum(map(float, WRITES.findall(Api(home).open("GET", "/metrics").read().decode()))))


def floor(home: Path) -> float:
    began, api = time.perf_counter(), Api(home)
    api.request("GET", POOLS.path())
    for namespace, name in PLACES:
        api.request("GET", DEPLOYMENTS.path(namespace, name, "scale"))
    return time.perf_counter() - began


def in_cluster(home: Path) -> None:
    def start() -> psutil.Popen:
        command = [sys.executable, "-m", "ebbtide", "up", "--listen", "127.0.0.1:0"]
        command += ["--watch-pools", "--state", str(home / "state"), "--guard-listen", GUARD]
        with (home / "log").open("a") as log:
            return psutil.Popen(command, cwd=home, stdout=log)

    def verdict(is_met: bool) -> str:
        return "met" if is_met else "MISSED"

    fill(Api(home))
    (home / "ebbtide.yaml").write_text("pools: {}")
    began, controller = time.perf_counter(), start()
    try:
        wait(lambda: are_marked_ready(Api(home)), 2)
        print(f"first start: {time.perf_counter() - began:.0f} s until every status says Ready")
        controller.terminate()
        controller.wait()
        wait(lambda: writes(home) == (time.sleep(3) or writes(home)), 0)
        least, before = floor(home), writes(home)

        began, controller = time.perf_counter(), start()
        wait(lambda: have_decided(home), 0.5)
        seconds, used = time.perf_counter() - began, sum(controller.cpu_times()[:2])
        time.sleep(IDLE)
        share = (sum(controller.cpu_times()[:2]) - used) / IDLE
        status = Path(f"/proc/{controller.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        written = writes(home) - before
    finally:
        controller.terminate()
        controller.wait()
    print(
        f"restart: {seconds:.1f} s until ready ({used:.1f} s of CPU), {seconds / least:.1f}x the "
        f"floor of {least:.1f} s (target {TARGET_SECONDS:g} s {verdict(seconds <= TARGET_SECONDS)})"
    )
    print(f"memory: {peak:.0f} MiB at most (target 200 {verdict(peak < TARGET_MEBIBYTES)})")
    print(f"writes in the restart and {IDLE:g} s idle: {written} (target 0 {verdict(not written)})")
    print(f"idle: {share:.1%} of a core")
    sys.exit(seconds > TARGET_SECONDS or peak >= TARGET_MEBIBYTES or written > 0)


if __name__ == "__main__":
    in_cluster(Path(sys.argv[1])) if sys.argv[1:] else run_in_new_cluster(__file__)
