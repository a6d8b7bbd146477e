"""Pools and generated traces for replays."""

import json
from pathlib import Path

import numpy as np

from ebbtide.config.loading import parse
from ebbtide.simulate.replay import replay

MONDAY = 1_700_438_400.0
"""At midnight, UTC."""


def pool(**keys):
    file = json.dumps({"pools": {"pool": {"run": "work", "max_replicas": 200, **keys}}})
    return parse(file, Path("ebbtide.yaml")).pools["pool"]


def service(**keys):
    return pool(**{"kind": "service", "concurrency": 1, **keys})


def poisson(rate, seconds, mean, *, after=0, seed=0):
    """Times, and exponential durations."""
    random = np.random.default_rng(seed)
    times = np.sort(random.uniform(0, seconds, random.poisson(rate * seconds)))
    return after + times, random.exponential(mean, len(times))


def batch(count, duration, at=0):
    return np.full(count, float(at)), np.full(count, float(duration))


def evenly(rate, seconds, duration, after=0):
    times = after + np.arange(0, seconds, 1 / rate)
    return times, np.full(len(times), float(duration))


def play(spec, *parts, start_delay=10, until=0, **options):
    """The parts' times count from `MONDAY`."""
    times, durations = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(times, kind="stable")
    span = {"start": MONDAY, "end": MONDAY + until}
    arrivals = MONDAY + times[order]
    return replay(spec, arrivals, durations[order], start_delay=start_delay, **span, **options)


def replicas_at(result, *times):
    return [next(n for at, n in reversed(result.timeline) if at <= time) for time in times]


def cost(result):
    return result.worker_seconds / result.work_seconds
