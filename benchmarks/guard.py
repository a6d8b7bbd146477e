"""Tasks that are interrupted when busy pods are removed, with the chart and without Ebbtide.

It also times the deletion of an idle pod, with the guard and without. It starts a cluster of its
own with tools/test-cluster, and so needs root. Name `busy` or `idle` to run only that part.
"""

import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import Targets

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.acceptance.kubernetes.release import Release
from tests.acceptance.kubernetes.removals import NAMES, Removals
from tests.support.cluster import Cluster, Run, use_cluster
from tests.support.ledger import GRACE, TASK, Backlog, Ledger
from tests.support.waiting import until

REMOVALS = 200
REPLICAS = 3
IDLE_ROUNDS = 15
ADDED_AT_MOST = 0.020


class Outcome(NamedTuple):
    removals: Counter[str]
    started: int
    lost: Counter[str]
    waits: list[float]

    def __str__(self) -> str:
        ways = ", ".join(f"{count} by {step}" for step, count in self.removals.items())
        lost = ", ".join(f"{name} {self.lost[name]}" for name in NAMES)
        return (
            f"{self.removals.total()} pods removed ({ways}); "
            f"{self.lost.total()} of {self.started} tasks interrupted ({lost})"
        )


@contextlib.contextmanager
def namespace(run: Run) -> Iterator[tuple[Cluster, Path]]:
    with (
        pytest.MonkeyPatch.context() as patch,
        use_cluster(run.directory, patch, alone=True) as cluster,
        tempfile.TemporaryDirectory() as directory,
    ):
        yield cluster, Path(directory)


def remove_busy_pods(run: Run, *, with_ebbtide: bool) -> Outcome:
    with (
        namespace(run) as (cluster, directory),
        contextlib.redirect_stdout(sys.stderr),
        Removals(cluster, directory, REPLICAS, with_ebbtide=with_ebbtide) as removals,
    ):
        while len(removals.removed) < REMOVALS:
            for step in removals.steps():
                step()
        for pod, _ in removals.ledger.unfinished() if with_ebbtide else ():
            if pod in removals.removed:
                print(f"a task was interrupted on {pod}, removed by {removals.removed[pod]}")
        ways, started = Counter(removals.removed.values()), len(removals.ledger.tasks())
        return Outcome(ways, started, removals.interrupted(), removals.waits)


def delete_idle_pods(run: Run) -> dict[str, float]:
    """The median time of one DELETE, by Deployment. The one called `bare` is in no pool."""
    with (
        namespace(run) as (cluster, directory),
        contextlib.redirect_stdout(sys.stderr),
        contextlib.closing(Backlog(cluster.host, directory)) as backlog,
        contextlib.closing(Release(cluster, directory)) as release,
    ):
        ledger = Ledger(directory, cluster.image(bare=True))
        sleep = ["sh", "-c", "trap exit TERM; sleep 9999 & wait"]
        commands = {"bare": sleep, "plain": sleep, "rq": backlog.worker("rq")}
        for name, command in commands.items():
            cluster.apply(ledger.workload(name, command, replicas=int(name == "bare")))
        one = {"min_replicas": 1, "max_replicas": 1}
        pools = {n: {"workload": {"kind": "Deployment", "name": n}, **one} for n in ("plain", "rq")}
        pools["rq"]["rules"] = [backlog.rule("rq")]
        release.start(pools)

        def running() -> list[str]:
            pods = cluster.get("pods", None, f"--selector=app in ({','.join(commands)})")
            is_settled = len(pods) == len(commands) and "deletionTimestamp" not in json.dumps(pods)
            is_up = all(pod["status"]["phase"] == "Running" for pod in pods)
            return [pod["metadata"]["name"] for pod in pods] if is_settled and is_up else []

        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(IDLE_ROUNDS):
            for name in commands:
                [pod] = [each for each in until(running) if each.startswith(name)]
                until(lambda: backlog.idle_workers() == 1)
                time.sleep(1)  # The last pod's start must not compete for the processor.
                began = time.perf_counter()
                refusal = cluster.remove(pod)
                times[name].append(time.perf_counter() - began)
                assert refusal is None, refusal
    return {name: statistics.median(each) for name, each in times.items()}


def compare_removals(run: Run, targets: Targets) -> None:
    print(f"tasks of {TASK} s, and a grace period of {GRACE} s", flush=True)
    guarded = remove_busy_pods(run, with_ebbtide=True)
    targets.check(f"with the chart: {guarded}", "none", not guarded.lost)
    median, longest = statistics.median(guarded.waits), max(guarded.waits)
    figure = f"  from a drain in a rollout to the pod's end: {median:.1f} s, worst {longest:.1f}"
    targets.check(figure, f"{TASK + 10} s", longest <= TASK + 10)
    sys.stdout.flush()
    print(f"without Ebbtide: {remove_busy_pods(run, with_ebbtide=False)}")


def compare_idle_deletions(run: Run, targets: Targets) -> None:
    times = delete_idle_pods(run)
    print(f"deleting an idle pod of no pool: {times['bare'] * 1000:.1f} ms")
    for name in ("plain", "rq"):
        added = times[name] - times["bare"]
        figure = f"  of the pool {name}: {added * 1000:.1f} ms more"
        targets.check(figure, f"{ADDED_AT_MOST * 1000:.0f} ms", added < ADDED_AT_MOST)


def main() -> None:
    parts, targets = {"busy": compare_removals, "idle": compare_idle_deletions}, Targets()
    with contextlib.closing(Run()) as run:
        for name in sys.argv[1:] or parts:
            parts[name](run, targets)
    targets.exit()


if __name__ == "__main__":
    main()
