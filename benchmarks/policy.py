"""Replays `target_wait` against other autoscalers' models, and fails if it misses a target.

The public traces are in the directory that TRACES_DIR names. Without it, only generated ones run.
"""

import json
import os
import statistics
import sys
from datetime import date
from pathlib import Path
from typing import NamedTuple

from harness import verdict
from traces import Trace, azure, generated, taxi

from ebbtide.config.loading import parse
from ebbtide.simulate.replay import replay

CASES = ((10, 5), (60, 5), (10, 30), (60, 30))
"""Start delay and wait bound, in seconds."""
BEST_TUNED = {
    "azure-code": (6.29, 6.37, 1.37, 2.69),
    "azure-conv": (1.12, 1.12, 1.01, 1.02),
    "taxi": (1.29, 1.39, 1.03, 1.11),
}
"""The cheapest baseline that met the aim, with its knobs tuned on the same trace, in a separate
simulation of the same model."""
TAXI_DAY, HISTORY_DAYS = date(2014, 9, 15), 2
SEED = 11


class Score(NamedTuple):
    cost: float
    on_time: float

    @property
    def is_met(self) -> bool:
        return self.on_time >= 0.99

    def __str__(self) -> str:
        return f"{self.cost:5.2f} {self.on_time:7.2%}{' ' if self.is_met else '!'}"


def score(trace: Trace, delay: float, wait: float, model: str | None = None) -> Score:
    pool = {
        "kind": "service",
        "run": "serve",
        "min_replicas": 1,
        "max_replicas": 10_000,
        "target_wait": wait,
        "max_queue": 100_000,
        "queue_timeout": "24h",
    }
    spec = parse(json.dumps({"pools": {"pool": pool}}), Path("ebbtide.yaml")).pools["pool"]
    if model:
        trace = trace.with_warmup_of_at_most(3600)  # No model remembers longer.
    _, start, arrivals, durations, warmup = trace
    result = replay(
        spec, arrivals, durations, start_delay=delay, warmup=warmup, model=model, start=start
    )
    return Score(result.worker_seconds / result.work_seconds, result.on_time_share)


def row(trace: Trace, delay: int, wait: int, *models: str) -> list[Score]:
    scores = [score(trace, delay, wait, model) for model in (None, *models)]
    print(f"{trace.name:11} {delay:2} {wait:2}", *scores, sep=" | ", end="", flush=True)
    return scores


def public(directory: Path) -> bool:
    print("trace, start delay, bound | ebbtide | knative | skypilot | hpa | fixed | best tuned")
    met, to_tuned, to_stock = [], [], {"knative": [], "skypilot": []}
    traces = azure(directory, "code"), azure(directory, "conv")
    for trace in (*traces, taxi(directory, TAXI_DAY, HISTORY_DAYS)):
        for case, tuned in zip(CASES, BEST_TUNED[trace.name], strict=True):
            own, *others = row(trace, *case, *to_stock, "hpa", "fixed")
            print(f" | {tuned:.2f}, {own.cost / tuned:.3f} times")
            met.append(own.is_met)
            to_tuned.append(own.cost / tuned)
            for ratios, other in zip(to_stock.values(), others, strict=False):
                if other.is_met:
                    ratios.append(own.cost / other.cost)
    print(f"99% on time in {sum(met)} of {len(met)} cases: {verdict(all(met))}")
    targets = [("the best tuned baseline", to_tuned, 1.05)]
    targets += [(f"stock {name}", ratios, 0.75) for name, ratios in to_stock.items()]
    for name, ratios, most in targets:
        met.append((median := statistics.median(ratios)) <= most)
        print(f"median of {len(ratios)} costs over {name}: {median:.3f}: {verdict(met[-1])}")
    return all(met)


def others() -> None:
    """There is no target: some of them rise faster than any worker could start."""
    print("trace, start delay, bound | ebbtide | knative | fixed")
    rows = []
    for trace in generated(SEED):
        for case in CASES:
            rows.append(row(trace, *case, "knative", "fixed"))
            print()
    for index, name in enumerate(("ebbtide", "knative")):
        print(f"{name} is on time in {sum(each[index].is_met for each in rows)} of {len(rows)}")
    for index, name in ((1, "knative"), (2, "fixed")):
        both = [each for each in rows if each[0].is_met and each[index].is_met]
        median = statistics.median(each[0].cost / each[index].cost for each in both)
        print(f"median of {len(both)} costs over {name}, where both are on time: {median:.3f}")


if __name__ == "__main__":
    print("Cost is worker-seconds over the work. A share below 99% is marked with !.")
    directory = os.environ.get("TRACES_DIR")
    is_met = public(Path(directory)) if directory else True
    others()
    sys.exit(not is_met)
