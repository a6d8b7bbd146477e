"""From a service's load to the workers that it needs. Pure."""

from fractions import Fraction
from typing import NamedTuple

from ebbtide.model.decision import Demand
from ebbtide.scaling.decide import replicas_for
from ebbtide.support.text import number, plural


class Load(NamedTuple):
    qps: float = 0.0
    concurrency: float = 0.0
    """The mean of the last second, of requests in flight or waiting."""
    active: int = 0
    """The requests in flight or waiting at this moment."""
    waiting: int = 0


def demand_for(
    load: Load, target_qps: float | None, target_concurrency: float | None, limit: int | None
) -> Demand:
    # The mean smooths out jitter, but reacts too slowly once requests are waiting.
    concurrency = max(load.concurrency, load.active if load.waiting else 0)
    if target_concurrency is None and (target_qps is None or load.waiting):
        target_concurrency = limit

    counts, targets = [int(any(load))], []
    for value, target, unit in (
        (load.qps, target_qps, "a second"),
        (concurrency, target_concurrency, "at once"),
    ):
        if target is not None:
            counts.append(replicas_for(value, Fraction(repr(target))))
            targets.append(f"{number(target)} {unit}")

    if not any(load):
        return Demand("requests", 0, "there are no requests")
    reason = f"requests are at {number(load.qps)} a second and {number(concurrency)} at once"
    if load.waiting:
        reason += f", with {plural(load.waiting, 'request')} waiting"
    if targets:
        reason += f"; the target is {' or '.join(targets)} for each worker"
    return Demand("requests", max(counts), reason)
