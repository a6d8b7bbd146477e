"""Short ways to write down settings and workers."""

from ebbtide.model.decision import Bounds
from ebbtide.model.pool import PoolSettings
from ebbtide.model.reading import Unavailable, Value
from ebbtide.model.worker import DrainCause, Instance, Worker, WorkerState
from ebbtide.scaling.decide import Inputs, Memory, decide, propose
from ebbtide.signals.event import EventRule

DOWN = Unavailable("connection refused")


def settings(**keys):
    return PoolSettings(**{"max_replicas": 100, **keys})


def rule(name="queue", **keys):
    return EventRule(**{"type": "event", "name": name, "target": 1, **keys})


def worker(name, *, state=WorkerState.READY, cause=None, since=0, ordered=None, free=None, **keys):
    """The digits in the name are its ordinal and its start time."""
    number = int("".join(filter(str.isdigit, name)) or 0)
    ready = state is not WorkerState.STARTING
    keys = {"started_at": number, "ordinal": number, "revision": "new", "ready": ready, **keys}
    return Worker(Instance(name, name, **keys), state, since, cause, ordered, free)


def draining(name, cause=DrainCause.SCALE_IN, **keys):
    return worker(name, state=WorkerState.DRAINING, cause=cause, **keys)


class Timeline:
    """One pool's decisions, one after the other."""

    def __init__(self, *rules, memory=None, **keys):
        self.settings = settings(**keys)
        self.rules = rules or (rule(),)
        self.memory = memory or Memory()
        self.decision = None

    def at(self, now, *readings, bounds=None, holds=0, **inputs):
        readings = [r if isinstance(r, Unavailable | Value) else Value(r) for r in readings]
        inputs = Inputs(
            bounds=bounds or Bounds(self.settings.min_replicas, self.settings.max_replicas),
            proposals=[propose(*pair, holds) for pair in zip(self.rules, readings, strict=True)],
            spare_replicas=self.settings.spare_replicas,
            **inputs,
        )
        self.decision, self.memory = decide(self.settings, inputs, self.memory, now)
        return self.decision.desired

    def through(self, readings):
        return [self.at(now, reading) for now, reading in readings.items()]
