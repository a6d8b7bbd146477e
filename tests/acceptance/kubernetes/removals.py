"""Removing busy pods in every usual way, with or without Ebbtide. A benchmark runs this too."""

import contextlib
import itertools
import json
import threading
import time
from collections import Counter
from http.client import HTTPException
from urllib.request import urlopen

from ebbtide import Client, EbbtideError
from tests.acceptance.kubernetes.release import CONTROLLER, Release, reachable_store
from tests.support.ledger import DECLARING, SERVING, Backlog, Ledger
from tests.support.waiting import until

NAMES = ("declared", "rq", "service")
_OURS = f"--selector=app in ({','.join(NAMES)})"
_TIMEOUT = 240


class Removals:
    """Three Deployments under a steady backlog. Each step ends with all their pods at work."""

    def __init__(self, cluster, directory, replicas, *, with_ebbtide):
        self.cluster, self.replicas = cluster, replicas
        self.ledger = Ledger(directory, cluster.image(bare=True))
        self.release = Release(cluster, directory) if with_ebbtide else None
        self.removed = {}
        """By the name of each pod that has gone, the step that removed it."""
        self.waits = []
        """The seconds from each pod's drain in a rollout until it had gone."""
        self._directory = directory
        self._stack = contextlib.ExitStack()
        self._images = itertools.cycle([cluster.image(), cluster.image(bare=True)])
        self._ended = threading.Event()

    def __enter__(self):
        with self._stack:
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def steps(self):
        usual = self.scale_in, self.set_image, self.undo, self.restart, self.delete, self.drain
        return [*usual, self.kill_the_leader] if self.release else usual

    def interrupted(self):
        """By Deployment, the tasks that were cut short."""
        pods = (pod for pod, _ in self.ledger.unfinished() if pod in self.removed)
        return Counter(pod.partition("-")[0] for pod in pods)

    def scale_in(self):
        self._scale(1)
        self._settle("scale-in", lambda pods: len(pods) == len(NAMES))
        self._scale(self.replicas)
        self._settle("scale-in")

    def set_image(self):
        self._roll("set image", "set", "image", "deployments", _OURS, f"app={next(self._images)}")

    def undo(self):
        next(self._images)
        self._roll("rollout undo", "rollout", "undo", "deployments", _OURS)

    def restart(self):
        self._roll("rollout restart", "rollout", "restart", "deployments", _OURS)

    def delete(self):
        old = self._pods().keys()
        self.cluster.kubectl("delete", "pods", _OURS, "--wait=false", check=False)
        self._settle("delete", lambda pods: self._is_renewed(pods, old))

    def drain(self):
        """The workloads have a disruption budget of their own. Ebbtide's pods stay."""
        nodes = {name: pod["spec"]["nodeName"] for name, pod in self._pods().items()}
        [(node, _)] = Counter(nodes.values()).most_common(1)
        self.cluster.kubectl("drain", node, _OURS.replace("--", "--pod-"), f"--timeout={_TIMEOUT}s")
        self.cluster.kubectl("uncordon", node)
        old = {name for name in nodes if nodes[name] == node}
        self._settle("drain", lambda pods: self._is_renewed(pods, old))

    def kill_the_leader(self):
        """The leader dies in a rollout, while it has refused deletions to see through."""
        cluster, old = self.cluster, self._pods().keys()
        leader = self.release.client.status()["leader"]["name"].partition(":")[0]
        cluster.kubectl("rollout", "restart", "deployments", _OURS)
        until(lambda: "ebbtide/draining" in json.dumps(self._pods()), _TIMEOUT)
        cluster.kubectl("exec", leader, "--", "sh", "-c", "kill -9 -1", check=False)
        self._settle("a killed leader", lambda pods: self._is_renewed(pods, old))
        self._await_controllers()

    def _start(self):
        cluster, ledger, stack = self.cluster, self.ledger, self._stack
        backlog = stack.enter_context(contextlib.closing(Backlog(cluster.host, self._directory)))
        backlog.fill("rq", 3000)
        probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
        ports = [{"containerPort": 8080}]
        cluster.apply(
            ledger.workload("declared", ["python", "-c", DECLARING]),
            ledger.workload("rq", backlog.worker("rq")),
            ledger.workload(
                "service", ["python", "-c", SERVING], ports=ports, readinessProbe=probe
            ),
        )
        for name in NAMES:
            cluster.kubectl(
                "create", "pdb", name, f"--selector=app={name}", "--max-unavailable=50%"
            )
        if self.release:
            address = self._install(backlog, stack.enter_context(reachable_store(cluster)))
        else:
            cluster.kubectl("expose", "deployment", "service")
            address = cluster.get("service", "service")["spec"]["clusterIP"]
        self._scale(self.replicas)
        stack.callback(self._ended.set)
        for _ in range(3 * self.replicas):
            threading.Thread(target=self._request, args=[address], daemon=True).start()
        self._settle("the start")

    def _install(self, backlog, store):
        """Returns the proxies' address."""
        release = self.release
        self._stack.callback(release.close)
        common = {"max_replicas": 2 * self.replicas, "downscale_delay": 0}
        pools = {
            name: {"workload": {"kind": "Deployment", "name": name}, **common} for name in NAMES
        }
        pools["rq"]["rules"] = [backlog.rule("rq")]
        pools["service"] |= {"kind": "service", "target_concurrency": 3}
        pools["declared"]["rules"] = [{"type": "event", "name": "load", "target": 1}]
        release.helm(
            "install",
            "ebbtide",
            config={"store": store, "pools": pools},
            advertise=release.address,
            service={"clusterIP": release.address},
            proxy={"replicas": 1, "preStopSeconds": 0, "terminationGracePeriodSeconds": 1},
        )
        release.client = Client(f"http://{release.address}:7311", release.token(), timeout=20)
        self._await_controllers()
        return release.proxies()

    def _await_controllers(self):
        def are_two():
            pods = self.cluster.get("pods", None, CONTROLLER)
            ready = [s["ready"] for pod in pods for s in pod["status"].get("containerStatuses", ())]
            with contextlib.suppress(EbbtideError):
                return ready == [True, True] and self.release.client.status()["leader"]["followers"]

        until(are_two, _TIMEOUT)

    def _request(self, address):
        while not self._ended.wait(0.05):
            try:
                urlopen(f"http://{address}:8080/", timeout=60).close()
            except (OSError, HTTPException):
                self._ended.wait(0.5)

    def _scale(self, count):
        if self.release:
            for name in NAMES:
                self.release.client.pause(name, count)
        else:
            self.cluster.kubectl("scale", "deployments", _OURS, f"--replicas={count}")

    def _roll(self, step, *command):
        old, drained_at = self._pods().keys(), {}
        self.cluster.kubectl(*command)

        def is_over(pods):
            now = time.monotonic()
            for name in old & pods.keys():
                head = pods[name]["metadata"]
                if "deletionTimestamp" in head or "ebbtide/draining" in head.get("annotations", {}):
                    drained_at.setdefault(name, now)
            self.waits += [now - drained_at.pop(name) for name in drained_at.keys() - pods.keys()]
            return self._is_renewed(pods, old)

        self._settle(step, is_over)

    def _pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.cluster.get("pods", None, _OURS)}

    def _is_renewed(self, pods, old):
        return len(pods) == len(NAMES) * self.replicas and not old & pods.keys()

    def _settle(self, step, is_over=None):
        def is_settled():
            at_work, pods = {pod for pod, _ in self.ledger.tasks()}, self._pods()
            for name in at_work - pods.keys() - self.removed.keys():
                self.removed[name] = step
            is_done = is_over(pods) if is_over else self._is_renewed(pods, set())
            is_going = any("deletionTimestamp" in pod["metadata"] for pod in pods.values())
            return is_done and not is_going and pods.keys() <= at_work

        until(is_settled, _TIMEOUT)
